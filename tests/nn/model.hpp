// Plain float64 models of the layers, on the host.
#pragma once

#include <cmath>

#include "support/support.hpp"

namespace opdock::test {

using Numbers = std::vector<double>;

inline Shape unravel(int64_t position, Ints shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

// A list has an entry for each spatial axis; `before` is the padding there.
struct ModelWindow {
  Shape stride, before, dilation;
  int64_t groups = 1;
  bool is_transposed = false;
};

// Visits every pair of a weight and a position on the narrow side: the result, or the input of a
// transposed convolution.
inline Tensor model_conv(const Tensor& x, const Tensor& weight, const Tensor& bias,
                         const ModelWindow& window, const Shape& result) {
  const Shape narrow = window.is_transposed ? x.shape() : result;
  const Shape wide = window.is_transposed ? result : x.shape();
  const Shape taps = weight.shape();
  const Numbers in = values(x);
  const Numbers weights = values(weight);
  const Numbers biases = bias ? values(bias) : Numbers(result[1]);
  Numbers out(element_count(result));
  for (int64_t i = 0; i < std::ssize(out); ++i) out[i] = biases[unravel(i, result)[1]];
  const int64_t per_channel = weight.elements() / taps[0];
  std::vector<Shape> all_taps(per_channel);
  for (int64_t i = 0; i < per_channel; ++i) all_taps[i] = unravel(i, taps);
  for (int64_t here = 0; here < element_count(narrow); ++here) {
    const Shape at = unravel(here, narrow);
    for (int64_t i = 0; i < per_channel; ++i) {
      const Shape& tap = all_taps[i];
      int64_t there = at[0] * wide[1] + at[1] / (narrow[1] / window.groups) * taps[1] + tap[1];
      bool is_inside = true;
      for (size_t k = 0, axis = 2; axis < wide.size(); ++k, ++axis) {
        const int64_t position =
            at[axis] * window.stride[k] + tap[axis] * window.dilation[k] - window.before[k];
        is_inside = is_inside && position >= 0 && position < wide[axis];
        there = there * wide[axis] + position;
      }
      if (!is_inside) continue;
      out[window.is_transposed ? there : here] +=
          weights[at[1] * per_channel + i] * in[window.is_transposed ? here : there];
    }
  }
  return from_values(out, result, x.dtype());
}

struct Statistics {
  double mean = 0;
  double variance = 0;
};

inline Statistics statistics_of(const Numbers& numbers) {
  const auto count = static_cast<double>(numbers.size());
  Statistics all;
  for (const double number : numbers) all.mean += number / count;
  for (const double number : numbers) all.variance += std::pow(number - all.mean, 2) / count;
  return all;
}

// From an element's plain position to the number of its set, or of its weight.
using Selector = std::function<int64_t(int64_t)>;

inline std::vector<Statistics> statistics_by(const Tensor& x, const Selector& set) {
  const Numbers in = values(x);
  std::vector<Numbers> sets(set(x.elements() - 1) + 1);
  for (int64_t i = 0; i < x.elements(); ++i) sets[set(i)].push_back(in[i]);
  std::vector<Statistics> all(sets.size());
  std::ranges::transform(sets, all.begin(), statistics_of);
  return all;
}

inline Tensor model_norm(const Block& layer, const Tensor& x, const Selector& set,
                         const std::vector<Statistics>& statistics, const Selector& parameter) {
  const Numbers weight = values(layer.parameter("weight"));
  const Numbers bias = values(layer.parameter("bias"));
  Numbers y = values(x);
  for (int64_t i = 0; i < x.elements(); ++i) {
    const auto [mean, variance] = statistics[set(i)];
    y[i] = (y[i] - mean) / std::sqrt(variance + 1e-5) * weight[parameter(i)] + bias[parameter(i)];
  }
  return from_values(y, x.shape(), x.dtype());
}

}  // namespace opdock::test
