// Operators on boxes.
#include <cmath>

#include "onnx/ops/parts.hpp"
#include "onnx/steering.hpp"

namespace opdock::onnx {
namespace {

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
      pieces.push_back(beside(x, cast(array(table, {row / pixels + 1, pixels}), x.dtype())));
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
  const std::array defaults{scalar(0), scalar(0.0), scalar(-HUGE_VAL)};
  return [defaults, is_centered = node.flag("center_point_box")](NodeCall& io) {
    std::vector<Tensor> operands{io.tensor(0), io.tensor(1)};
    for (size_t i = 0; i < defaults.size(); ++i)
      operands.push_back(beside(operands[0], io.has(2 + i) ? io.tensor(2 + i) : defaults[i]));
    io.give(call("non_max_suppression", operands, {{"centered", is_centered}}));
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
  const Step step = [=, ratio = node.integer("sampling_ratio").value_or(0),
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
  // The host reads the regions.
  return steering(step,
                  [](NodeCall& io) { return is_real(io.tensor(1)) && is_real(io.tensor(2)); });
}

}  // namespace opdock::onnx
