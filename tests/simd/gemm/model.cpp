#include "simd/gemm/model.hpp"

#include <cmath>

namespace opdock::test {
namespace {

template <class Element>
Array tabulate(const Shape& shape, const Element& element) {
  Array result{shape, {}};
  Shape index(shape.size());
  do {
    result.values.push_back(element(index));
  } while (next_index(index, shape));
  return result;
}

Shape output_shape(const Array& x, int64_t channels, const Window& window) {
  Shape shape{x.shape[0], channels};
  const size_t rank = window.taps.size();
  for (size_t i = 0; i < rank; ++i) {
    const int64_t before_end = x.shape[i + 2] + window.padding[i];
    const int64_t slack =
        before_end + window.padding[rank + i] - (window.taps[i] - 1) * window.dilation[i] - 1;
    const int64_t whole = slack / window.stride[i] + 1;
    const bool partial =
        window.ceil_mode && slack % window.stride[i] != 0 && whole * window.stride[i] < before_end;
    shape.push_back(whole + (partial ? 1 : 0));
  }
  return shape;
}

struct Tap {
  int64_t offset = 0;  // within one channel
  bool in_input = true;
  bool in_padded_input = true;
};

std::vector<Tap> taps_at(const Array& x, const Shape& output, const Window& window) {
  const size_t rank = window.taps.size();
  std::vector<Tap> taps;
  Shape index(rank);
  do {
    Tap& tap = taps.emplace_back();
    for (size_t i = 0; i < rank; ++i) {
      const int64_t extent = x.shape[i + 2];
      const int64_t at =
          output[i + 2] * window.stride[i] + index[i] * window.dilation[i] - window.padding[i];
      tap.offset = tap.offset * extent + at;
      tap.in_input = tap.in_input && at >= 0 && at < extent;
      tap.in_padded_input = tap.in_padded_input && at < extent + window.padding[rank + i];
    }
  } while (next_index(index, window.taps));
  return taps;
}

// Where the matrix that `index` of the result uses starts in `operand`.
int64_t matrix_start(const Array& operand, const Shape& index) {
  int64_t start = 0;
  const size_t rank = operand.shape.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t extent = operand.shape[axis];
    start = start * extent + (axis + 2 < rank ? index[index.size() - rank + axis] % extent : 0);
  }
  return start;
}

}  // namespace

bool next_index(Shape& index, Ints shape) {
  for (size_t axis = shape.size(); axis-- > 0; index[axis] = 0) {
    if (++index[axis] < shape[axis]) return true;
  }
  return false;
}

Array model_matmul(const Array& a, const Array& b) {
  const size_t rank = std::max(a.shape.size(), b.shape.size());
  Shape shape(rank, 1);
  for (const Shape& operand : {a.shape, b.shape}) {
    for (size_t i = 1; i <= operand.size(); ++i) {
      shape[rank - i] = std::max(shape[rank - i], operand[operand.size() - i]);
    }
  }
  const int64_t depth = a.shape.back();
  const int64_t columns = b.shape.back();
  shape[rank - 2] = a.shape[a.shape.size() - 2];
  shape[rank - 1] = columns;
  return tabulate(shape, [&](const Shape& index) {
    const int64_t row = matrix_start(a, index) + index[rank - 2] * depth;
    const int64_t column = matrix_start(b, index) + index[rank - 1];
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += a.values[row + k] * b.values[column + k * columns];
    return sum;
  });
}

Array model_conv(const Array& x, const Array& w, const Array* bias, const Window& window) {
  const int64_t channels = w.shape[1];
  const int64_t plane = element_count(Ints(x.shape).subspan(2));
  return tabulate(output_shape(x, w.shape[0], window), [&](const Shape& index) {
    const int64_t filter = index[1];
    const int64_t first = index[0] * x.shape[1] + filter / (w.shape[0] / window.groups) * channels;
    const std::vector<Tap> taps = taps_at(x, index, window);
    double sum = bias != nullptr ? bias->values[filter] : 0;
    for (int64_t c = 0; c < channels; ++c) {
      for (size_t t = 0; t < taps.size(); ++t) {
        if (!taps[t].in_input) continue;
        sum += x.values[(first + c) * plane + taps[t].offset] *
               w.values[(filter * channels + c) * taps.size() + t];
      }
    }
    return sum;
  });
}

Array model_pool(const Array& x, const Window& window, bool average) {
  const int64_t plane = element_count(Ints(x.shape).subspan(2));
  return tabulate(output_shape(x, x.shape[1], window), [&](const Shape& index) {
    double sum = 0;
    double count = 0;
    double most = -HUGE_VAL;
    for (const Tap& tap : taps_at(x, index, window)) {
      if (window.count_padding ? tap.in_padded_input : tap.in_input) ++count;
      if (!tap.in_input) continue;
      const double value = x.values[(index[0] * x.shape[1] + index[1]) * plane + tap.offset];
      sum += value;
      most = std::max(most, value);
    }
    return average ? sum / count : most;
  });
}

}  // namespace opdock::test
