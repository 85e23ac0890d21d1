// Products and convolutions of bytes, which are exact.
#include "onnx/ops/quantized.hpp"
#include "onnx/ops/window.hpp"

namespace opdock::onnx {
namespace {

// float32 holds any sum of this many products of two numbers from -255 to 255.
constexpr int64_t kExactTerms = 256;

Tensor centered(const Tensor& q, const Tensor& zero, DType dtype) {
  if (!is_integer(q.dtype()) || size_of(q.dtype()) != 1)
    fail(OD_WRONG_TYPE, "an operand is ", name_of(q.dtype()), ", not int8 or uint8");
  return cast(q, dtype) - cast(zero, dtype);
}

// The factors of a matrix product's left operand, or of its result, are for its rows.
Tensor for_rows(const Tensor& factors) {
  if (count_of(factors) == 1) return reshape(factors, {});
  return factors.rank() == 1 ? expand_dims(factors, 1) : factors;
}
Tensor for_columns(const Tensor& factors) {
  return count_of(factors) == 1 ? reshape(factors, {}) : factors;
}

// As one row for each filter.
Tensor for_filters(const Tensor& factors, int64_t filters) {
  if (count_of(factors) != 1 && count_of(factors) != filters) {
    fail(OD_INVALID_ARGUMENT, "a scale or zero point has shape ", factors.shape(),
         ", but must have one element, or one for each of ", filters, " filters");
  }
  return broadcast_to(reshape(factors, {-1, 1}), {filters, 1});
}

// The operands of a quantized product whose scales are not used.
std::vector<Tensor> unscaled(const Tensor& x, const Tensor& x_zero, const Tensor& weight,
                             const Tensor& zero) {
  const Tensor one = beside(x, scalar(1.0));
  const int64_t filters = weight.extent(0);
  return {x, weight, for_filters(one, filters), for_filters(zero, filters), one, single(x_zero)};
}

Tensor as_floats(const Tensor& sums) { return cast(sums, DType::kFloat32); }

// `steps` are in units of the result's scale.
Tensor rounded_to(const Tensor& steps, const Tensor& zero) {
  return quantize_to(steps, scalar(1, steps), zero);
}

class IntegerConv {
 public:
  explicit IntegerConv(NodeReader& node)
      : window_(node), groups_(node.integer("group").value_or(1)) {}

  // Whole numbers: int32, or floats from groups, whose sums are too short for integer kernels.
  Tensor operator()(const NodeCall& io, size_t image_zero, size_t weight,
                    size_t weight_zero) const {
    const Tensor& x = io.tensor(0);
    const Tensor& w = ranked(io, weight, 3);
    const Tensor x_zero = zero_point(io, image_zero, x);
    const Tensor w_zero = zero_point(io, weight_zero, w);
    const Sizes padding = window_.padding(x, window_.taps_of(w));
    const std::array<Attribute, 6> attributes{{{"stride", window_.strides()},
                                               {"padding", padding},
                                               {"dilation", window_.dilations()},
                                               {"groups", groups_},
                                               {"scaled", false},
                                               {"dtype", DType::kInt32}}};
    if (groups_ == 1) return call("quantized_conv", unscaled(x, x_zero, w, w_zero), attributes);
    const DType exact =
        w.elements() <= kExactTerms * w.extent(0) ? DType::kFloat32 : DType::kFloat64;
    return call("conv",
                {centered(x, single(x_zero), exact),
                 centered(w, along(for_filters(w_zero, w.extent(0)), 0, w.rank()), exact)},
                std::span(attributes).first(4));
  }

 private:
  Window window_;
  int64_t groups_;
};

}  // namespace

Tensor integer_matmul(const Tensor& a, const Tensor& a_zero, const Tensor& b,
                      const Tensor& b_zero) {
  if (b.rank() == 2 && a.rank() > 0 && count_of(a_zero) == 1) {
    return call("quantized_matmul", unscaled(a, a_zero, transpose(b), b_zero),
                {{"scaled", false}, {"dtype", DType::kInt32}});
  }
  const bool is_short = a.rank() > 0 && a.size(-1) <= kExactTerms;
  const DType exact = is_short ? DType::kFloat32 : DType::kFloat64;
  return cast(matmul(centered(a, for_rows(a_zero), exact), centered(b, for_columns(b_zero), exact)),
              DType::kInt32);
}

Tensor scaled_matmul(const Quantized& a, const Quantized& b) {
  return as_floats(integer_matmul(a.values, a.zero, b.values, b.zero)) *
         (widened(for_rows(a.scale)) * widened(for_columns(b.scale)));
}

Step matmul_integer_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Tensor& a = io.tensor(0);
    const Tensor& b = io.tensor(1);
    io.give(integer_matmul(a, zero_point(io, 2, a), b, zero_point(io, 3, b)));
  };
}

Step matmul_to_float_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Tensor& a = io.tensor(0);
    const Tensor& b = io.tensor(1);
    const Tensor y = scaled_matmul({a, io.tensor(2), zero_point(io, 4, a)},
                                   {b, io.tensor(3), zero_point(io, 5, b)});
    io.give(io.has(6) ? y + io.tensor(6) : y);
  };
}

Step dynamic_matmul_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Tensor& b = io.tensor(1);
    const Tensor y = scaled_matmul(quantize_dynamically(floats_of(io, 0)),
                                   {b, io.tensor(2), zero_point(io, 3, b)});
    io.give(io.has(4) ? y + io.tensor(4) : y);
  };
}

// Inputs 0 to 2 are a with its scale and zero point, 3 to 5 are b's, and 6 and 7 the result's.
Step qlinear_matmul_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Tensor scale = widened(for_rows(io.tensor(1))) * widened(for_columns(io.tensor(4))) /
                         widened(for_rows(io.tensor(6)));
    const Tensor sums = integer_matmul(io.tensor(0), io.tensor(2), io.tensor(3), io.tensor(5));
    io.give(rounded_to(as_floats(sums) * scale, for_rows(io.tensor(7))));
  };
}

// As QLinearMatMul, with a bias before the result's scale. Without that scale, it gives floats.
Step qgemm_step(NodeReader& node, const char* /*op*/) {
  return [alpha = node.real("alpha").value_or(1), transposes_a = node.flag("transA"),
          transposes_b = node.flag("transB")](NodeCall& io) {
    const Tensor& a = ranked(io, 0, 2, 2);
    const Tensor& b = ranked(io, 3, 2, 2);
    Tensor y = as_floats(integer_matmul(transposes_a ? transpose(a) : a, single(io.tensor(2)),
                                        transposes_b ? transpose(b) : b, io.tensor(5)));
    if (io.has(6)) y += as_floats(io.tensor(6));
    const Tensor scale = single(io.tensor(1)) * for_columns(io.tensor(4)) * alpha;
    io.give(io.has(7) ? rounded_to(y * (scale / single(io.tensor(7))), single(needed(io, 8)))
                      : y * scale);
  };
}

Step conv_integer_step(NodeReader& node, const char* /*op*/) {
  return
      [conv = IntegerConv(node)](NodeCall& io) { io.give(cast(conv(io, 2, 1, 3), DType::kInt32)); };
}

// As QLinearMatMul, and input 8 is the bias.
Step qlinear_conv_step(NodeReader& node, const char* /*op*/) {
  return [conv = IntegerConv(node)](NodeCall& io) {
    Tensor y = as_floats(conv(io, 2, 3, 5));
    const auto by_channel = [&](const Tensor& factors) {
      return along(for_filters(factors, io.tensor(3).extent(0)), 0, y.rank() - 1);
    };
    if (io.has(8)) y += as_floats(by_channel(io.tensor(8)));
    const Tensor scale = single(io.tensor(1)) * by_channel(io.tensor(4)) / single(io.tensor(6));
    io.give(rounded_to(y * scale, single(io.tensor(7))));
  };
}

}  // namespace opdock::onnx
