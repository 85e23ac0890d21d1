// Reading an image at points between its pixels. Coordinates go from -1 to 1, the last axis first.
#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

// One neighbour of every point, along one axis or along several.
struct Tap {
  Tensor index;
  Tensor weight;
};

class Sampler {
 public:
  explicit Sampler(NodeReader& node)
      : mode_(node.opset() >= 20 ? node.choice("mode", {"linear", "nearest", "cubic"})
                                 : node.choice("mode", {"bilinear", "nearest", "bicubic"})),
        padding_(node.choice("padding_mode", {"zeros", "border", "reflection"})),
        aligns_corners_(node.flag("align_corners")) {}

  void operator()(NodeCall& io) const {
    const Tensor& x = ranked(io, 0, 3);
    const Tensor grid = widened(ranked(io, 1, x.rank(), x.rank()));
    const int axes = x.rank() - 2;
    const Ints extents = x.desc().shape().subspan(2);
    if (grid.extent(0) != x.extent(0) || grid.extent(-1) != axes || element_count(extents) == 0) {
      fail(OD_INVALID_ARGUMENT, "a grid of shape ", grid.shape(), " cannot sample shape ",
           x.shape());
    }
    if (mode_ != kNearest && axes > kMostAxes) {
      fail(OD_UNSUPPORTED, "it interpolates along ", axes, " axes, but the limit is ", kMostAxes);
    }
    std::vector<Tap> taps{{along(counting(x, x.extent(0)), 0, x.rank()), scalar(1, grid)}};
    for (int axis = 0; axis < axes; ++axis) {
      std::vector<Tap> combined;
      const Tensor coordinates = slice_axis(grid, -1, axes - 1 - axis, axes - axis);
      for (const Tap& inner : taps_along(coordinates, extents[axis])) {
        for (const Tap& outer : taps) {
          combined.push_back(
              {outer.index * extents[axis] + inner.index, outer.weight * inner.weight});
        }
      }
      taps = std::move(combined);
    }
    // With the channels last, each index fetches a whole pixel.
    const Tensor pixels =
        reshape(move_axis(x, 1, x.rank() - 1), {x.extent(0) * element_count(extents), x.extent(1)});
    Tensor y;
    for (const Tap& tap : taps) {
      const Tensor part = gather(pixels, squeeze(tap.index, -1)) * tap.weight;
      y = y ? y + part : part;
    }
    io.give(cast(move_axis(y, x.rank() - 1, 1), x.dtype()));
  }

 private:
  enum Mode : size_t { kLinear, kNearest, kCubic };
  enum Padding : size_t { kZeros, kBorder, kReflection };

  static constexpr int kMostAxes = 6;  // each multiplies the number of taps

  std::vector<Tap> taps_along(const Tensor& coordinates, int64_t extent) const {
    const auto size = static_cast<double>(extent);
    Tensor place =
        aligns_corners_ ? (coordinates + 1) * ((size - 1) / 2) : ((coordinates + 1) * size - 1) / 2;
    if (mode_ != kCubic) place = brought_inside(place, size);
    const auto tap = [&](const Tensor& pixel, const Tensor& weight) {
      const Tensor wanted = mode_ == kCubic ? brought_inside(pixel, size) : pixel;
      const Tensor nearest = minimum(maximum(wanted, 0), size - 1);
      return Tap{cast(nearest, DType::kInt64), where(equal(nearest, wanted), weight, 0)};
    };
    if (mode_ == kNearest) return {tap(round(place), scalar(1, place))};
    const Tensor low = floor(place);
    const Tensor t = place - low;
    if (mode_ == kLinear) return {tap(low, 1 - t), tap(low + 1, t)};
    // Keys's kernel, within a distance of 1 and beyond it.
    constexpr double kA = -0.75;
    const auto near = [&](const Tensor& d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
    const auto far = [&](const Tensor& d) { return (((d - 5) * d + 8) * d - 4) * kA; };
    return {tap(low - 1, far(t + 1)), tap(low, near(t)), tap(low + 1, near(1 - t)),
            tap(low + 2, far(2 - t))};
  }

  Tensor brought_inside(Tensor place, double size) const {
    if (padding_ == kZeros) return place;
    const double edge = aligns_corners_ ? 0 : -0.5;
    const double span = size - 1 - 2 * edge;
    if (padding_ == kReflection && span > 0) {
      place = span + edge - abs(remainder(place - edge, 2 * span) - span);
    }
    return minimum(maximum(place, 0), size - 1);
  }

  size_t mode_;
  size_t padding_;
  bool aligns_corners_;
};

}  // namespace

Step grid_sample_step(NodeReader& node, const char* /*op*/) { return Sampler(node); }

Step affine_grid_step(NodeReader& node, const char* /*op*/) {
  return [aligns_corners = node.flag("align_corners")](NodeCall& io) {
    const Tensor theta = widened(io.tensor(0));
    const Ints image = io.ints(1);
    const auto axes = static_cast<int>(image.size()) - 2;
    if (axes < 1 || theta.shape() != Shape{image[0], axes, axes + 1}) {
      fail(OD_INVALID_ARGUMENT, "matrices of shape ", theta.shape(), " do not go with size ",
           image);
    }
    Shape column_shape(axes + 2, 1);
    column_shape.front() = image[0];
    column_shape.back() = axes;
    const auto column = [&](int i) {
      return reshape(slice_axis(theta, 2, i, i + 1), column_shape);
    };
    Tensor grid = column(axes);
    for (int axis = 0; axis < axes; ++axis) {
      const int64_t extent = image[2 + axis];
      const Tensor doubled = cast(counting(theta, extent) * 2, theta.dtype());
      const Tensor places =
          aligns_corners ? doubled / std::max<int64_t>(extent - 1, 1) : (doubled + 1) / extent;
      grid = grid + column(axes - 1 - axis) * along(places - 1, 1 + axis, axes + 2);
    }
    io.give(cast(grid, io.tensor(0).dtype()));
  };
}

}  // namespace opdock::onnx
