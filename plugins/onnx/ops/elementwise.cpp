// Elementwise operators. Each writes over an input that dies at its node, where it can.
#include <cmath>

#include "onnx/ops/families.hpp"

namespace opdock::onnx {
namespace {

// op(x, others...), in x's memory if this is the only handle to it.
Tensor overwrite(Tensor x, const char* op, const Tensors& others = {}) {
  update(x, op, others);
  return x;
}

// The standard operators would promote these, and so give a dtype that the model does not expect.
void require_same_dtype(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    fail(OD_WRONG_TYPE, "its operands are ", name_of(a.dtype()), " and ", name_of(b.dtype()),
         ", but must have one dtype");
  }
}

Tensor take_floats(NodeCall& io) {
  const DType dtype = io.tensor(0).dtype();
  if (!is_float(dtype)) fail(OD_UNSUPPORTED, "its input is ", name_of(dtype), ", not a float");
  return io.take(0);
}

// Combines all inputs, starting from the one whose memory can hold the result.
Tensor combine(NodeCall& io, const char* op) {
  // The order changes no result. A trace has the same one at every size.
  const auto merit = [&](size_t input) {
    const Sizes sizes = io.tensor(input).sizes();
    const bool varies = std::ranges::any_of(sizes, &Size::is_traced);
    return std::tuple(varies, varies ? std::ssize(sizes) : element_count(examples_of(sizes)),
                      io.dies(input));
  };
  // Only the first two may swap: any other order would round differently.
  const size_t first = io.input_count() > 1 && merit(1) > merit(0) ? 1 : 0;
  Tensor result = io.take(first);
  for (size_t i = 0; i < io.input_count(); ++i) {
    if (i == first) continue;
    require_same_dtype(result, io.tensor(i));
    update(result, op, {io.tensor(i)});
  }
  return result;
}

// ONNX divides integers as C does, toward zero.
Tensor truncating_divide(const Tensor& a, const Tensor& b) {
  Tensor quotient = floor_divide(a, b);
  if (!is_signed_integer(a.dtype())) return quotient;
  quotient += logical_and(quotient < 0, not_equal(remainder(a, b), 0));
  return quotient;
}

// Whether a float32 is known to hold every element of an integer input.
bool fits_float32(const NodeCall& io, size_t input) {
  constexpr int64_t kLargest = 1 << 24;
  const std::optional<Small>& known = io.datum(input).small;
  const auto fits = [](const Size& value) { return value >= -kLargest && value <= kLargest; };
  return size_of(io.dtype(input)) <= 2 || (known && std::ranges::all_of(known->values, fits));
}

// Beyond 2^53 every float64 is even, so there the sign must come from the integer.
Tensor power_of_long_integer(const Tensor& base, const Tensor& exponent) {
  const Tensor rounded = cast(exponent, DType::kFloat64);
  Tensor power = pow(cast(base, DType::kFloat64), rounded);
  if (size_of(exponent.dtype()) < 8) return power;
  const Tensor lost_parity = not_equal(remainder(exponent, 2), remainder(rounded, 2));
  const Tensor has_minus = logical_or(base < 0, 1 / base < 0);
  return where(logical_and(lost_parity, has_minus), -power, power);
}

// These two say how to round to 8-bit floats, which dtype_for refuses.
void accept_float8_options(NodeReader& node) {
  node.accept("saturate", AttributeType::kInt);
  node.accept("round_mode", AttributeType::kString);
}

}  // namespace

Step unary_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) { io.give(overwrite(io.take(0), op)); };
}

Step float_unary_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) { io.give(overwrite(take_floats(io), op)); };
}

Step test_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) { io.give(call(op, {io.tensor(0)})); };
}

Step is_inf_step(NodeReader& node, const char* /*op*/) {
  return [negative = node.flag("detect_negative", true),
          positive = node.flag("detect_positive", true)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    if (!negative && !positive) return io.give(broadcast_to(scalar(false), x.sizes()));
    io.give(negative && positive ? isinf(x) : equal(x, positive ? HUGE_VAL : -HUGE_VAL));
  };
}

Step reciprocal_step(NodeReader& /*node*/, const char* op) {
  return [op, one = Coefficient(1)](NodeCall& io) {
    const Tensor x = take_floats(io);
    io.give(call(op, {one.beside(x), x}));
  };
}

Step leaky_relu_step(NodeReader& node, const char* op) {
  return [op, alpha = Coefficient(node.real("alpha").value_or(0.01F))](NodeCall& io) {
    const Tensor slope = alpha.beside(io.tensor(0));
    io.give(overwrite(take_floats(io), op, {slope}));
  };
}

Step clip_step(NodeReader& node, const char* /*op*/) {
  node.promote("min", AttributeType::kFloat, 1, 11);
  node.promote("max", AttributeType::kFloat, 2, 11);
  return [](NodeCall& io) {
    Tensor x = io.take(0);
    if (io.has(1)) update(x, "maximum", {cast(io.tensor(1), x.dtype())});
    if (io.has(2)) update(x, "minimum", {cast(io.tensor(2), x.dtype())});
    io.give(std::move(x));
  };
}

Step binary_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    require_same_dtype(io.tensor(0), io.tensor(1));
    io.give(overwrite(io.take(0), op, {io.tensor(1)}));
  };
}

Step bit_shift_step(NodeReader& node, const char* /*op*/) {
  if (!node.string("direction")) fail(OD_BAD_FILE, "attribute \"direction\" is missing");
  const bool is_left = node.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return binary_step(node, is_left ? "bitwise_left_shift" : "bitwise_right_shift");
}

Step commutative_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) { io.give(combine(io, op)); };
}

Step mean_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    Tensor total = combine(io, "add");
    total /= io.input_count();
    io.give(std::move(total));
  };
}

Step comparison_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    require_same_dtype(io.tensor(0), io.tensor(1));
    io.give(call(op, {io.tensor(0), io.tensor(1)}));
  };
}

Step prelu_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    require_same_dtype(io.tensor(0), io.tensor(1));
    io.give(overwrite(take_floats(io), op, {io.tensor(1)}));
  };
}

Step div_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    const Tensor& b = io.tensor(1);
    require_same_dtype(io.tensor(0), b);
    io.give(is_float(b.dtype()) ? overwrite(io.take(0), op, {b})
                                : truncating_divide(io.tensor(0), b));
  };
}

Step mod_step(NodeReader& node, const char* op) {
  if (!node.flag("fmod")) return binary_step(node, op);
  return [](NodeCall& io) {  // with the dividend's sign
    const Tensor& a = io.tensor(0);
    const Tensor& b = io.tensor(1);
    require_same_dtype(a, b);
    io.give(is_float(a.dtype()) ? remainder(abs(a), abs(b)) * sign(a)
                                : a - truncating_divide(a, b) * b);
  };
}

// The result has the base's dtype, whatever the exponent's.
Step pow_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    const DType dtype = io.tensor(0).dtype();
    Tensor exponent = io.tensor(1);
    if (is_float(dtype) && is_integer(exponent.dtype()) && !fits_float32(io, 1))
      return io.give(cast(power_of_long_integer(io.tensor(0), exponent), dtype));
    if (!is_float(dtype) && exponent.dtype() != dtype) {
      exponent = cast(exponent, is_float(exponent.dtype()) ? DType::kFloat64 : DType::kInt64);
    }
    io.give(cast(overwrite(io.take(0), op, {exponent}), dtype));
  };
}

Step where_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    require_same_dtype(io.tensor(1), io.tensor(2));
    io.give(call(op, {io.tensor(0), io.tensor(1), io.tensor(2)}));
  };
}

DType cast_target(NodeReader& node) {
  accept_float8_options(node);
  return dtype_for(node.required_integer("to"));
}

Step cast_step(NodeReader& node, const char* /*op*/) {
  return [dtype = cast_target(node)](NodeCall& io) { io.give(cast(io.tensor(0), dtype)); };
}

Step cast_like_step(NodeReader& node, const char* /*op*/) {
  accept_float8_options(node);
  return [](NodeCall& io) { io.give(cast(io.tensor(0), io.dtype(1))); };
}

}  // namespace opdock::onnx
