// Fourier transforms. The last axis has a real part, or both parts.
#include <cmath>
#include <numbers>

#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

// Cut or padded with zeros along `axis`.
Tensor fitted(const Tensor& x, int axis, int64_t length) {
  return x.size(axis) > length ? slice_axis(x, axis, 0, length) : lengthened(x, axis, length);
}

Tensor part_at(const Tensor& x, int64_t part) {
  return squeeze(slice_axis(x, -1, part, part + 1), -1);
}

Tensor conjugate(const Tensor& z) { return stack({part_at(z, 0), -part_at(z, 1)}, z.rank() - 1); }

// All `length` bins of a real signal.
Tensor both_sides(const Tensor& x, int64_t length) {
  const Tensor half = rfft(x);
  return concat({half, conjugate(slice(half, -2, {(length - 1) / 2, 0, -1}))}, -2);
}

// Of signals of shape (..., length, parts).
Tensor spectrum_of(const Tensor& x, int64_t length, bool is_one_sided) {
  if (x.size(-1) == 1)
    return is_one_sided ? rfft(part_at(x, 0)) : both_sides(part_at(x, 0), length);
  const Tensor of_imaginary = both_sides(part_at(x, 1), length);
  const Tensor whole = both_sides(part_at(x, 0), length) +
                       stack({-part_at(of_imaginary, 1), part_at(of_imaginary, 0)}, x.rank() - 1);
  return is_one_sided ? slice_axis(whole, -2, 0, length / 2 + 1) : whole;
}

void check_transform(const Tensor& x, int64_t length) {
  if (length < 1) fail(OD_INVALID_ARGUMENT, "its length is ", length, ", but must be positive");
  if (x.size(-1) != 1 && x.size(-1) != 2)
    fail(OD_INVALID_ARGUMENT, "the last axis of shape ", x.shape(), " must have 1 or 2 parts");
}

}  // namespace

Step dft_step(NodeReader& node, const char* /*op*/) {
  return [stated_axis = node.opset() < 20 ? node.integer("axis").value_or(1) : -2,
          is_one_sided = node.flag("onesided"), is_inverse = node.flag("inverse")](NodeCall& io) {
    const Tensor given = widened(ranked(io, 0, 2));
    const int axis = axis_in(io.has(2) ? io.integer(2) : stated_axis, given);
    const int last = given.rank() - 2;
    if (axis > last) fail(OD_INVALID_ARGUMENT, "the last axis holds parts, not a signal");
    const Tensor x = move_axis(given, axis, last);
    const int64_t count = x.size(last).value();
    const int64_t length = io.has(1)                    ? io.integer(1)
                           : is_inverse && is_one_sided ? 2 * (count - 1)
                                                        : count;
    check_transform(x, length);
    Tensor y;
    if (!is_inverse) {
      y = spectrum_of(fitted(x, last, length), length, is_one_sided);
    } else if (is_one_sided) {
      y = expand_dims(irfft(fitted(lengthened(x, last + 1, 2), last, length / 2 + 1), length), -1);
    } else {
      y = conjugate(spectrum_of(conjugate(fitted(lengthened(x, last + 1, 2), last, length)), length,
                                false)) /
          length;
    }
    io.give_as(io.dtype(0), move_axis(y, last, axis));
  };
}

Step stft_step(NodeReader& node, const char* /*op*/) {
  return [is_one_sided = node.flag("onesided", true)](NodeCall& io) {
    const Tensor given = widened(ranked(io, 0, 2, 3));
    const Tensor x = given.rank() == 2 ? expand_dims(given, 2) : given;
    const int64_t length = io.has(3)   ? io.integer(3)
                           : io.has(2) ? io.tensor(2).elements()
                                       : x.extent(1);
    check_transform(x, length);
    // Saved streams have their history with time last.
    Tensor frames = unfold(transpose(x, {0, 2, 1}), 2, length, io.integer(1));
    if (io.has(2)) frames = frames * reshape(io.tensor(2), {length});
    io.give_as(io.dtype(0), spectrum_of(transpose(frames, {0, 2, 3, 1}), length, is_one_sided));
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
