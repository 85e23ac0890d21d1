// Quantization, and the products of quantized operands.
#include "onnx/ops/integer_products.hpp"
#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

std::optional<DType> stated_dtype(NodeReader& node, std::string_view name) {
  const int64_t type = node.integer(name).value_or(0);
  return type != 0 ? std::optional(dtype_for(type)) : std::nullopt;
}

// Which elements each scale and zero point is for.
struct Granularity {
  static Granularity of(NodeReader& node) {
    const int64_t block = node.integer("block_size").value_or(0);
    if (block < 0) fail(OD_BAD_FILE, "attribute \"block_size\" is negative");
    return {node.integer("axis").value_or(1), block};
  }

  // So that it broadcasts to `x`.
  Tensor spread(const Tensor& factors, const Tensor& x) const {
    if (factors.elements() == 1) return reshape(factors, {});
    const int at = axis_in(axis, x);
    Shape shape = block == 0 ? Shape{x.extent(at)} : x.shape();
    if (block > 0) shape[at] = shape[at] / block + (shape[at] % block != 0 ? 1 : 0);
    if (factors.shape() != shape) {
      fail(OD_INVALID_ARGUMENT, "its scale and zero point must have one element or shape ", shape,
           ", but one has ", factors.shape());
    }
    if (block == 0) return along(factors, at, x.rank());
    return gather(factors, floor_divide(counting(x, x.extent(at)), block), at);
  }

  int64_t axis;
  int64_t block = 0;
};

// A cast to an integer saturates.
Tensor quantized(const Tensor& steps, const Tensor& zero, DType dtype) {
  if (!is_integer(dtype)) fail(OD_UNSUPPORTED, "quantizing to ", name_of(dtype));
  const Tensor rounded = widened(round(steps));
  return cast(zero ? rounded + zero : rounded, dtype);
}

// An 8-bit input less its zero point, as float32. `place` shapes that to broadcast.
template <class Place>
Tensor centered(const NodeCall& io, size_t input, size_t zero, const Place& place) {
  const Tensor& x = io.tensor(input);
  if (!is_integer(x.dtype()) || size_of(x.dtype()) != 1) {
    fail(OD_WRONG_TYPE, "input ", input, " is ", name_of(x.dtype()), ", not int8 or uint8");
  }
  return io.has(zero) ? widened(x) - place(io.tensor(zero)) : widened(x);
}

// The factors of a matrix product's left operand, or of its result, are for its rows.
Tensor for_rows(const Tensor& factors) {
  if (factors.elements() == 1) return reshape(factors, {});
  return factors.rank() == 1 ? expand_dims(factors, 1) : factors;
}
Tensor for_columns(const Tensor& factors) {
  return factors.elements() == 1 ? reshape(factors, {}) : factors;
}

// Its arguments say which inputs are the operands and their zero points.
Tensor integer_matmul(const NodeCall& io, size_t left, size_t left_zero, size_t right,
                      size_t right_zero) {
  const Tensor a = centered(io, left, left_zero, for_rows);
  const Tensor b = centered(io, right, right_zero, for_columns);
  return exact_matmul(a, b);
}

class IntegerConv {
 public:
  explicit IntegerConv(NodeReader& node)
      : window_(node), groups_(node.integer("group").value_or(1)) {}

  Tensor operator()(const NodeCall& io, size_t image, size_t image_zero, size_t weight,
                    size_t weight_zero) const {
    const Tensor x =
        centered(io, image, image_zero, [](const Tensor& z) { return reshape(z, {}); });
    const Tensor w = centered(io, weight, weight_zero, [&](const Tensor& z) {
      return Granularity{0}.spread(z, ranked(io, weight, 3));
    });
    return exact_conv(x, w, window_, groups_);
  }

 private:
  Window window_;
  int64_t groups_;
};

}  // namespace

Step quantize_step(NodeReader& node, const char* /*op*/) {
  node.accept("saturate", AttributeType::kInt);  // it is for 8-bit floats, which are refused
  return [each = Granularity::of(node), stated = stated_dtype(node, "output_dtype"),
          precision = stated_dtype(node, "precision")](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Tensor scale = each.spread(io.tensor(1), x);
    const Tensor zero = io.has(2) ? each.spread(io.tensor(2), x) : Tensor();
    const DType dtype = precision.value_or(scale.dtype());
    io.give(quantized(cast(x, dtype) / cast(scale, dtype), zero,
                      zero ? zero.dtype() : stated.value_or(DType::kUInt8)));
  };
}

Step dequantize_step(NodeReader& node, const char* /*op*/) {
  return [each = Granularity::of(node), stated = stated_dtype(node, "output_dtype")](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    const Tensor scale = each.spread(floats_of(io, 1), x);
    // A float32 does not hold every int32, so their difference comes first.
    const DType exact = io.has(2) && size_of(x.dtype()) > 2 ? DType::kFloat64 : DType::kFloat32;
    Tensor y = cast(x, exact);
    if (io.has(2)) y -= cast(each.spread(io.tensor(2), x), exact);
    y *= scale;
    io.give_as(stated.value_or(io.dtype(1)), y);
  };
}

Step dynamic_quantize_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Tensor& x = floats_of(io, 0);
    const Tensor least = minimum(min(x), 0);
    const Tensor span = maximum(max(x), 0) - least;
    const Tensor scale = where(equal(span, 0), 1, span / 255);
    const Tensor zero = quantized(-least / scale, {}, DType::kUInt8);
    io.give(quantized(x / scale, zero, DType::kUInt8));
    io.give(scale, 1);
    io.give(zero, 2);
  };
}

Step matmul_integer_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) { io.give(integer_matmul(io, 0, 2, 1, 3)); };
}

// Inputs 0 to 2 are a with its scale and zero point, 3 to 5 are b's, and 6 and 7 the result's.
Step qlinear_matmul_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Tensor scale = widened(for_rows(io.tensor(1))) * widened(for_columns(io.tensor(4))) /
                         widened(for_rows(io.tensor(6)));
    io.give(quantized(integer_matmul(io, 0, 2, 3, 5) * scale, for_rows(io.tensor(7)),
                      io.tensor(7).dtype()));
  };
}

Step conv_integer_step(NodeReader& node, const char* /*op*/) {
  return [conv = IntegerConv(node)](NodeCall& io) { io.give(conv(io, 0, 2, 1, 3)); };
}

// As QLinearMatMul, and input 8 is the bias.
Step qlinear_conv_step(NodeReader& node, const char* /*op*/) {
  return [conv = IntegerConv(node), channel = Granularity{1}](NodeCall& io) {
    Tensor y = conv(io, 0, 2, 3, 5);
    if (io.has(8)) y += channel.spread(io.tensor(8), y);
    const Tensor scale =
        reshape(io.tensor(1), {}) * channel.spread(io.tensor(4), y) / reshape(io.tensor(6), {});
    io.give(quantized(y * scale, reshape(io.tensor(7), {}), io.tensor(7).dtype()));
  };
}

}  // namespace opdock::onnx
