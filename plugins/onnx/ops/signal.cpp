// Fourier transforms, as products with a table. The last axis has a real part, or both parts.
#include <cmath>
#include <numbers>

#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

// The table grows with the square of the length.
constexpr int64_t kLongestTransform = 4096;

// cos(2 pi step / length), with exact zeros.
double cosine(int64_t step, int64_t length) {
  step %= length;
  if (4 * step == length || 4 * step == 3 * length) return 0;
  return std::cos(2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(length));
}

struct Transform {
  // (inputs, parts, outputs, parts). Inputs beyond those given count as zeros.
  Tensor table(const Tensor& x, int64_t given) const {
    if (length < 1) fail(OD_INVALID_ARGUMENT, "its length is ", length, ", but must be positive");
    if (length > kLongestTransform) {
      fail(OD_UNSUPPORTED, "its length is ", length, ", but at most ", kLongestTransform, " works");
    }
    const int64_t parts = x.extent(-1);
    if (parts != 1 && parts != 2) {
      fail(OD_INVALID_ARGUMENT, "the last axis of shape ", x.shape(), " must have 1 or 2 parts");
    }
    const int64_t half = length / 2 + 1;
    const int64_t results = is_inverse ? 1 : 2;
    // Only one turn of the circle is computed here, so that the table counts as memory in use.
    std::vector<double> turns;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t turn = is_inverse ? step : length - step;
      for (int64_t from = 0; from < parts; ++from) {
        for (int64_t to = 0; to < results; ++to) {
          turns.push_back(cosine(4 * turn + (4 + from - to) * length, 4 * length) /
                          static_cast<double>(is_inverse ? length : 1));
        }
      }
    }
    const Tensor circle = beside(x, cast(array(turns, {length, parts, results}), x.dtype()));
    const auto places = [&](int64_t count) { return cast(counting(x, count), DType::kInt32); };
    const Tensor n = along(places(std::min(given, is_inverse ? half : length)), 0, 2);
    const Tensor k = places(is_one_sided && !is_inverse ? half : length);
    Tensor entries = gather(circle, remainder(n * k, length));
    if (is_inverse) {
      const Tensor has_mirror = logical_and(n > 0, not_equal(2 * n, length));
      entries *= along(where(has_mirror, 2, scalar(1, x)), 0, 4);
    }
    return transpose(entries, {0, 2, 1, 3});
  }

  int64_t length;
  bool is_one_sided;
  bool is_inverse = false;  // from one side to reals
};

// As (inputs * parts, outputs * parts).
Tensor as_matrix(const Tensor& table) {
  return reshape(table, {table.extent(0) * table.extent(1), table.extent(2) * table.extent(3)});
}

}  // namespace

Step dft_step(NodeReader& node, const char* /*op*/) {
  // The specification's test of it expects one library's rounding errors where the result is 0.
  if (node.flag("inverse") && !node.flag("onesided")) {
    fail(OD_UNSUPPORTED, "the inverse transform is supported only with \"onesided\"");
  }
  return [stated_axis = node.opset() < 20 ? node.integer("axis").value_or(1) : -2,
          is_one_sided = node.flag("onesided"), is_inverse = node.flag("inverse")](NodeCall& io) {
    const Tensor x = widened(ranked(io, 0, 2));
    const int axis = axis_in(io.has(2) ? io.integer(2) : stated_axis, x);
    const int last = x.rank() - 2;
    if (axis > last) fail(OD_INVALID_ARGUMENT, "the last axis holds parts, not a signal");
    const int64_t given = x.extent(axis);
    const int64_t usual = is_inverse ? 2 * (given - 1) : given;
    const Tensor table =
        Transform{io.has(1) ? io.integer(1) : usual, is_one_sided, is_inverse}.table(x, given);
    const Tensor matrix = as_matrix(table);
    const Tensor signals = move_axis(slice_axis(x, axis, 0, table.extent(0)), axis, last);
    Shape shape = signals.shape();
    const Tensor rows =
        reshape(signals, {element_count(Ints(shape).first(last)), matrix.extent(0)});
    shape[last] = table.extent(2);
    shape.back() = table.extent(3);
    io.give(
        cast(move_axis(reshape(matmul(rows, matrix), shape), last, axis), io.tensor(0).dtype()));
  };
}

// A strided convolution, whose filters are the table times the window.
Step stft_step(NodeReader& node, const char* /*op*/) {
  return [is_one_sided = node.flag("onesided", true)](NodeCall& io) {
    const Tensor given = widened(ranked(io, 0, 2, 3));
    const Tensor x = given.rank() == 2 ? expand_dims(given, 2) : given;
    const int64_t length = io.has(3)   ? io.integer(3)
                           : io.has(2) ? io.tensor(2).elements()
                                       : x.extent(1);
    Tensor table = Transform{length, is_one_sided}.table(x, length);
    if (io.has(2)) table *= reshape(io.tensor(2), {length, 1, 1, 1});
    const int64_t bins = table.extent(2);
    const Tensor filters = transpose(reshape(table, {length, x.extent(2), 2 * bins}));
    const Tensor y = conv(transpose(x, {0, 2, 1}), filters, {}, {.stride = {io.integer(1)}});
    io.give(cast(transpose(reshape(y, Sizes{y.size(0), bins, 2, y.size(2)}), {0, 3, 1, 2}),
                 io.tensor(0).dtype()));
  };
}

Step cosine_window_step(NodeReader& node, const char* op) {
  const std::string_view name = op;
  const std::array<double, 3> terms = name == "hann"      ? std::array{0.5, 0.5, 0.0}
                                      : name == "hamming" ? std::array{25.0 / 46, 21.0 / 46, 0.0}
                                                          : std::array{0.42, 0.5, 0.08};
  return [terms, is_periodic = node.flag("periodic", true),
          dtype = dtype_for(node.integer("output_datatype").value_or(1))](NodeCall& io) {
    const int64_t size = io.integer(0);
    const double period = static_cast<double>(size) - (is_periodic ? 0 : 1);
    const Tensor angles = cast(arange(size), DType::kFloat64) * (2 * std::numbers::pi / period);
    io.give(cast(terms[0] - terms[1] * cos(angles) + terms[2] * cos(2 * angles), dtype));
  };
}

}  // namespace opdock::onnx
