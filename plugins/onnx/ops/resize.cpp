// Resize and Upsample.
#include <cmath>

#include "onnx/errors.hpp"
#include "onnx/ops/families.hpp"

namespace opdock::onnx {
namespace {

enum class Aspect { kStretch, kNotLarger, kNotSmaller };

// What becomes of one axis. `scale` is 0 if it is the ratio of the extents.
struct Target {
  int64_t axis;
  Size size;
  double scale = 0;
};

Target scaled(const Tensor& x, int64_t axis, double scale, double size) {
  if (!(scale > 0 && size < 0x1p62)) {
    fail(OD_INVALID_ARGUMENT, "axis ", axis, " of shape ", x.shape(), " cannot be scaled by ",
         scale);
  }
  const bool is_ratio = scale * x.extent(static_cast<int>(axis)) == size;
  return {axis, static_cast<int64_t>(size), is_ratio ? 0 : scale};
}

void check_count(const char* name, size_t count, Ints axes) {
  if (count != axes.size()) {
    fail(OD_INVALID_ARGUMENT, "it has ", count, ' ', name, ", but resizes axes ", axes);
  }
}

// In float32, 10 times 0.7 is 7. But that does not hold every size.
constexpr double kLongestRounded = 0x1p24;

// What `by_scale` gives, for any extent of a traced axis; none where only that one can tell.
std::optional<Target> by_traced_scale(int64_t axis, const Size& extent, float scale) {
  constexpr int64_t kMostDivisor = 1 << 12;
  if (!(scale > 0 && scale < kMostDivisor)) return std::nullopt;
  int64_t divisor = 1;
  for (; divisor <= kMostDivisor && scale * divisor != std::floor(scale * divisor); divisor *= 2) {
  }
  if (divisor == 1) return Target{axis, extent * static_cast<int64_t>(scale)};
  if (divisor <= kMostDivisor) {
    const Size product = extent * static_cast<int64_t>(scale * divisor);
    if (product >= static_cast<int64_t>(kLongestRounded)) return std::nullopt;
    // A power of two gives the same coordinates either way.
    const bool is_ratio = scale * divisor != 1 && extent % divisor == 0;
    return Target{axis, product / divisor, is_ratio ? 0 : scale};
  }
  if (extent >= static_cast<int64_t>(kLongestRounded / std::max(scale, 1.0F)) ||
      extent % (2 * kMostDivisor) == 0) {
    return std::nullopt;
  }
  const Tensor exact = cast(integers({extent}), DType::kFloat64) * scale;
  return Target{axis, cast(cast(exact, DType::kFloat32), DType::kInt64).to_sizes()[0], scale};
}

Target by_scale(const Tensor& x, int64_t axis, float scale) {
  const Size extent = x.size(static_cast<int>(axis));
  if (scale == 1) return {axis, extent};
  if (extent.is_traced()) {
    if (const std::optional<Target> target = by_traced_scale(axis, extent, scale)) return *target;
  }
  const double exact = static_cast<double>(extent.value()) * scale;
  return scaled(x, axis, scale,
                std::floor(std::abs(exact) < kLongestRounded ? static_cast<float>(exact) : exact));
}

std::vector<Target> by_scales(const Tensor& x, Ints axes, const std::vector<float>& scales) {
  check_count("scales", scales.size(), axes);
  std::vector<Target> targets;
  for (size_t i = 0; i < axes.size(); ++i) targets.push_back(by_scale(x, axes[i], scales[i]));
  return targets;
}

std::vector<Target> by_sizes(const Tensor& x, Ints axes, const Sizes& sizes, Aspect aspect) {
  check_count("sizes", sizes.size(), axes);
  std::vector<Target> targets;
  if (aspect == Aspect::kStretch) {
    for (size_t i = 0; i < axes.size(); ++i) targets.push_back({axes[i], sizes[i]});
    return targets;
  }
  const auto extent = [&](size_t i) {
    return static_cast<double>(x.extent(static_cast<int>(axes[i])));
  };
  double scale = aspect == Aspect::kNotLarger ? HUGE_VAL : 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const double own = sizes[i].value() / extent(i);
    scale = aspect == Aspect::kNotLarger ? std::min(scale, own) : std::max(scale, own);
  }
  for (size_t i = 0; i < axes.size(); ++i)
    targets.push_back(scaled(x, axes[i], scale, std::round(scale * extent(i))));
  return targets;
}

Tensor resized(const Tensor& x, const std::vector<Target>& targets, ResizeOptions options) {
  Sizes sizes;
  Shape axes;
  options.scales.emplace();
  for (const Target& target : targets) {
    if (target.scale == 0 && target.size == x.size(static_cast<int>(target.axis))) continue;
    sizes.push_back(target.size);
    axes.push_back(target.axis);
    options.scales->push_back(target.scale);
  }
  return axes.empty() ? x : resize(x, sizes, axes, options);
}

// Integers are interpolated as floats that hold them, and then go to the nearest that fits.
template <class Resize>
Tensor in_own_dtype(const Tensor& x, std::string_view mode, const Resize& resize) {
  const DType dtype = x.dtype();
  if (is_float(dtype) || mode == "nearest") return resize(x);
  if (dtype == DType::kBool) fail(OD_WRONG_TYPE, "mode ", quote(mode), " takes numbers, not bool");
  return cast(round(resize(cast(x, size_of(dtype) == 1 ? DType::kFloat32 : DType::kFloat64))),
              dtype);
}

// An input that is left out may also be given as an empty tensor.
bool is_given(NodeCall& io, size_t input) {
  if (!io.has(input)) return false;
  const std::optional<Small>& small = io.datum(input).small;
  return small ? !small->values.empty() : io.tensor(input).elements() > 0;
}

std::vector<float> scales_in(NodeCall& io, size_t input) {
  return cast(io.tensor(input), DType::kFloat32).to_vector<float>();
}

std::string word(NodeReader& node, const char* name,
                 std::initializer_list<std::string_view> choices) {
  return std::string(std::data(choices)[node.choice(name, choices)]);
}

}  // namespace

// Also Resize of opset 10, which has the same inputs and may shrink.
Step upsample_step(NodeReader& node, const char* /*op*/) {
  if (node.input_count() != (node.opset() < 9 ? 1 : 2)) {
    fail(OD_BAD_FILE, "it has ", node.input_count(), " inputs, but in opset ", node.opset(),
         " it takes ", node.opset() < 9 ? 1 : 2);
  }
  const auto fixed = node.opset() < 9 ? node.reals("scales") : std::nullopt;
  if (node.opset() < 9 && !fixed) fail(OD_BAD_FILE, "attribute \"scales\" is missing");
  return [fixed, mode = word(node, "mode", {"nearest", "linear"})](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    std::vector<Target> growing = by_scales(x, axes_from(0, x), fixed ? *fixed : scales_in(io, 1));
    std::vector<Target> shrinking;
    std::erase_if(growing, [&](const Target& target) {
      const bool shrinks = target.size < x.size(static_cast<int>(target.axis));
      if (shrinks) shrinking.push_back(target);
      return shrinks;
    });
    io.give(in_own_dtype(x, mode, [&](const Tensor& image) {
      const Tensor shrunk = resized(image, shrinking, {mode, "asymmetric", "ceil"});
      return resized(shrunk, growing, {mode, "asymmetric", "floor"});
    }));
  };
}

Step resize_step(NodeReader& node, const char* op) {
  if (node.opset() < 11) return upsample_step(node, op);
  // It and input 1 count only with tf_crop_and_resize.
  node.accept("extrapolation_value", AttributeType::kFloat);
  if (node.string("coordinate_transformation_mode") == "tf_crop_and_resize") {
    fail(OD_UNSUPPORTED, "the coordinates of tf_crop_and_resize are not supported");
  }
  const ResizeOptions options{
      .mode = word(node, "mode", {"nearest", "linear", "cubic"}),
      .coordinates = word(node, "coordinate_transformation_mode",
                          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                           "align_corners", "asymmetric", "tf_half_pixel_for_nn"}),
      .rounding =
          word(node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .cubic_a = node.real("cubic_coeff_a").value_or(-0.75F),
      .antialias = node.flag("antialias"),
      .exclude_outside = node.flag("exclude_outside")};
  const auto aspect = static_cast<Aspect>(
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  return [options, aspect, given_axes = node.integers("axes")](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    Shape axes = given_axes.value_or(axes_from(0, x));
    for (int64_t& axis : axes) axis = axis_in(axis, x);
    if (is_given(io, 2) == is_given(io, 3)) {
      fail(OD_INVALID_ARGUMENT, "it needs either scales or sizes, and not both");
    }
    const std::vector<Target> targets = is_given(io, 2) ? by_scales(x, axes, scales_in(io, 2))
                                                        : by_sizes(x, axes, io.sizes(3), aspect);
    io.give(in_own_dtype(x, options.mode,
                         [&](const Tensor& image) { return resized(image, targets, options); }));
  };
}

}  // namespace opdock::onnx
