// Operators on boxes. The host reads their coordinates, so a model that has one runs eagerly.
#include <cmath>

#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

std::vector<float> floats_in(const Tensor& x) {
  return cast(x, DType::kFloat32).to_vector<float>();
}

struct BoundingBox {
  // From two opposite corners, or from a center and two sides.
  BoundingBox(const float* numbers, bool is_centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      low[axis] = is_centered ? a - b / 2 : std::min(a, b);
      high[axis] = is_centered ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  // The intersection over the union.
  float overlap(const BoundingBox& other) const {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const float side =
          std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
      shared *= std::max(side, 0.0F);
    }
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
};

struct Suppression {
  // The best boxes that overlap no better one too much.
  Shape select(std::span<const BoundingBox> boxes, std::span<const float> scores) const {
    Shape candidates;
    for (size_t i = 0; i < scores.size(); ++i) {
      if (scores[i] > least_score) candidates.push_back(static_cast<int64_t>(i));
    }
    std::ranges::stable_sort(candidates, std::greater(), [&](int64_t i) { return scores[i]; });
    Shape kept;
    for (const int64_t candidate : candidates) {
      if (std::ssize(kept) >= most_boxes) break;
      const auto hides = [&](int64_t i) {
        return boxes[i].overlap(boxes[candidate]) > most_overlap;
      };
      if (std::ranges::none_of(kept, hides)) kept.push_back(candidate);
    }
    return kept;
  }

  int64_t most_boxes;
  float most_overlap;
  float least_score;
};

// Along one axis of a region: the pixels that it reads, and each bin's weights for them.
struct Bins {
  static constexpr int64_t kMostSamples = 1 << 16;
  static constexpr int64_t kMostWeights = 1 << 24;
  static constexpr int64_t kWeightsAtOnce = 1 << 16;  // before they become a tensor, which counts

  Bins(const Tensor& x, int axis, double start, double length, int64_t count, int64_t ratio) {
    const auto size = static_cast<double>(x.extent(axis));
    const double width = length / static_cast<double>(count);
    const double samples = ratio > 0 ? static_cast<double>(ratio) : std::ceil(width);
    if (!std::isfinite(start + length) || samples > kMostSamples) {
      fail(OD_INVALID_ARGUMENT, "a region starts at ", start, " and has a side of ", length);
    }
    const auto inside = [&](double place) { return std::clamp(place, 0.0, size - 1); };
    begin = static_cast<int64_t>(inside(std::min(start, start + length)));
    end = static_cast<int64_t>(inside(std::max(start, start + length) + 1)) + 1;
    if (count > kMostWeights / (end - begin)) {
      fail(OD_UNSUPPORTED, count, " bins over ", end - begin, " pixels have more than ",
           kMostWeights, " weights");
    }
    const int64_t pixels = end - begin;
    std::vector<Tensor> pieces;
    std::vector<double> table;
    for (int64_t bin = 0; bin < count; ++bin) {
      const int64_t row = std::ssize(table);
      table.resize(row + pixels);
      for (int64_t sample = 0; sample < static_cast<int64_t>(samples); ++sample) {
        const double within_bin = (static_cast<double>(sample) + 0.5) / samples;
        const double place = start + (static_cast<double>(bin) + within_bin) * width;
        if (place < -1 || place > size) continue;
        const double low = std::floor(inside(place));
        const auto add = [&](double pixel, double share) {
          const int64_t column = std::clamp(static_cast<int64_t>(pixel), begin, end - 1) - begin;
          table[row + column] += share / samples;
        };
        add(low, 1 - (inside(place) - low));
        add(low + 1, inside(place) - low);
      }
      if (std::ssize(table) < kWeightsAtOnce && bin + 1 < count) continue;
      pieces.push_back(cast(array(table, {row / pixels + 1, pixels}), x.dtype()));
      table.clear();
    }
    weights = beside(x, pieces.size() == 1 ? pieces[0] : concat(pieces));
  }

  int64_t begin = 0;
  int64_t end = 0;
  Tensor weights;
};

}  // namespace

Step non_max_suppression_step(NodeReader& node, const char* /*op*/) {
  return [is_centered = node.flag("center_point_box")](NodeCall& io) {
    const Shape shape = ranked(io, 1, 3, 3).shape();  // (samples, classes, boxes)
    if (io.tensor(0).shape() != Shape{shape[0], shape[2], 4}) {
      fail(OD_INVALID_ARGUMENT, "boxes of shape ", io.tensor(0).shape(),
           " do not go with scores of shape ", shape);
    }
    const Suppression suppression{io.has(2) ? io.integer(2) : 0,
                                  io.has(3) ? io.tensor(3).item<float>() : 0,
                                  io.has(4) ? io.tensor(4).item<float>() : -HUGE_VALF};
    const std::vector<float> numbers = floats_in(io.tensor(0));
    const std::vector<float> scores = floats_in(io.tensor(1));
    std::vector<BoundingBox> boxes;
    for (size_t i = 0; i < numbers.size(); i += 4) boxes.emplace_back(&numbers[i], is_centered);
    Shape selected;
    for (int64_t row = 0; row * shape[2] < std::ssize(scores); ++row) {
      const int64_t sample = row / shape[1];
      for (const int64_t box :
           suppression.select(std::span(boxes).subspan(sample * shape[2], shape[2]),
                              std::span(scores).subspan(row * shape[2], shape[2]))) {
        selected.insert(selected.end(), {sample, row % shape[1], box});
      }
    }
    io.give(beside(io.tensor(0), array(selected, {std::ssize(selected) / 3, 3})));
  };
}

// A mean of bilinear samples is separable, so each region takes two small products.
Step roi_align_step(NodeReader& node, const char* /*op*/) {
  node.choice("mode", {"avg"});
  const bool is_centered =
      node.opset() >= 16 &&
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const int64_t height = node.integer("output_height").value_or(1);
  const int64_t width = node.integer("output_width").value_or(1);
  if (height < 1 || width < 1) fail(OD_BAD_FILE, "its output is ", height, " by ", width);
  return [=, ratio = node.integer("sampling_ratio").value_or(0),
          scale = node.real("spatial_scale").value_or(1)](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 4, 4);
    const Shape samples = cast(io.tensor(2), DType::kInt64).to_vector<int64_t>();
    if (io.tensor(1).shape() != Shape{std::ssize(samples), 4} || x.extent(2) * x.extent(3) == 0) {
      fail(OD_INVALID_ARGUMENT, "regions of shape ", io.tensor(1).shape(), " do not go with ",
           samples.size(), " indices into shape ", x.shape());
    }
    const std::vector<double> corners = cast(io.tensor(1), DType::kFloat64).to_vector<double>();
    // The number of samples hangs on rounding, so it is that of the regions' own dtype.
    const auto rounded = [is_double = io.dtype(1) == DType::kFloat64](double value) {
      return is_double ? value : static_cast<double>(static_cast<float>(value));
    };
    std::vector<Tensor> regions;
    for (size_t i = 0; i < samples.size(); ++i) {
      if (samples[i] < 0 || samples[i] >= x.extent(0)) {
        fail(OD_OUT_OF_RANGE, "shape ", x.shape(), " has no sample ", samples[i]);
      }
      const auto bins = [&](int axis, int64_t count) {
        const double* low = &corners[4 * i + 3 - axis];
        const double start = rounded(low[0] * scale);
        const double length = rounded(rounded(low[2] * scale) - start);
        return Bins(x, axis, start - (is_centered ? 0.5 : 0),
                    is_centered ? length : std::max(length, 1.0), count, ratio);
      };
      const Bins rows = bins(2, height);
      const Bins columns = bins(3, width);
      const Tensor window = slice(
          x,
          {{samples[i], samples[i] + 1}, {}, {rows.begin, rows.end}, {columns.begin, columns.end}});
      regions.push_back(matmul(rows.weights, matmul(window, transpose(columns.weights))));
    }
    io.give(regions.empty() ? beside(x, zeros({0, x.extent(1), height, width}, x.dtype()))
                            : concat(regions));
  };
}

}  // namespace opdock::onnx
