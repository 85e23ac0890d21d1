// Between floats and the integers that stand for them.
#include "onnx/ops/quantized.hpp"

namespace opdock::onnx {
namespace {

// Which elements each scale and zero point is for.
struct Granularity {
  static Granularity of(NodeReader& node) {
    const int64_t block = node.integer("block_size").value_or(0);
    if (block < 0) fail(OD_BAD_FILE, "attribute \"block_size\" is negative");
    return {node.integer("axis").value_or(1), block};
  }

  // So that it broadcasts to `x`.
  Tensor spread(const Tensor& factors, const Tensor& x) const {
    if (count_of(factors) == 1) return reshape(factors, {});
    const int at = axis_in(axis, x);
    require_fit(factors, x);
    if (block == 0) return along(factors, at, x.rank());
    return gather(factors, floor_divide(counting(x, x.size(at)), block), at);
  }

  void require_fit(const Tensor& factors, const Tensor& x) const {
    const int at = axis_in(axis, x);
    Sizes shape = block == 0 ? Sizes{x.size(at)} : x.sizes();
    if (block > 0) shape[at] = ceil_div(x.extent(at), block);
    if (factors.sizes() != shape) {
      fail(OD_INVALID_ARGUMENT, "its scale and zero point must have one element or shape ",
           examples_of(shape), ", but one has ", factors.shape());
    }
  }

  int64_t axis;
  int64_t block = 0;
};

// Two to a byte along the last axis, and unsigned.
Quantized as_nibbles(Quantized q) {
  if (q.values.dtype() == DType::kInt8) {
    for (Tensor* part : {&q.values, &q.zero}) *part = cast(*part + 8, DType::kUInt8);
  }
  q.values = slice(q.values, -1, {.step = 2}) + slice(q.values, -1, {.begin = 1, .step = 2}) * 16;
  q.bits = 4;
  return q;
}

// One number for each nibble of the last axis, up to `count`.
Tensor from_nibbles(const Tensor& bytes, int64_t count) {
  Sizes shape = bytes.sizes();
  shape.back() = 2 * shape.back();
  const Tensor high = floor_divide(bytes, 16);
  return slice(reshape(stack({bytes - high * 16, high}, bytes.rank()), shape), -1, {0, count});
}

int64_t bits_of(NodeReader& node) {
  const int64_t bits = node.integer("bits").value_or(4);
  if (bits != 4 && bits != 8)
    fail(OD_UNSUPPORTED, "weights of ", bits, " bits are not supported; those of 4 and of 8 are");
  return bits;
}

int64_t block_of(NodeReader& node, std::optional<int64_t> usual = {}) {
  const int64_t block =
      usual ? node.integer("block_size").value_or(*usual) : node.required_integer("block_size");
  if (block < 16 || block > INT32_MAX || (block & (block - 1)) != 0)
    fail(OD_BAD_FILE, "attribute \"block_size\" is ", block, ", not a power of two from 16 on");
  return block;
}

Tensor middle_of(int64_t bits) { return cast(scalar(1 << (bits - 1)), DType::kUInt8); }

class MatMulNBits {
 public:
  explicit MatMulNBits(NodeReader& node)
      : terms_(node.required_integer("K")),
        columns_(node.required_integer("N")),
        bits_(bits_of(node)),
        block_(block_of(node)) {
    if (std::min(terms_, columns_) < 1 || std::max(terms_, columns_) > INT32_MAX)
      fail(OD_BAD_FILE, "attributes \"K\" and \"N\" are ", terms_, " and ", columns_);
    // It only permits less accuracy.
    node.accept("accuracy_level", AttributeType::kInt);
    node.insist("weight_prepacked", 0);
  }

  void operator()(NodeCall& io) const {
    refuse_inputs(io, 4, 4, "the groups' indices");
    const Tensor& a = ranked(io, 0, 1);
    if (a.extent(-1) != terms_)
      fail(OD_INVALID_ARGUMENT, "input 0 has shape ", a.shape(), ", but \"K\" is ", terms_);
    const int64_t blocks = ceil_div(terms_, block_);
    const Quantized weight{rows_of(io, 1, "the weights", blocks * block_ * bits_ / 8),
                           rows_of(io, 2, "the scales", blocks), zero_points(io, blocks), bits_,
                           block_};
    const Tensor x = lengthened(floats_of(io, 0), a.rank() - 1, blocks * block_);
    const Tensor y = is_float(weight.zero.dtype()) ? matmul(x, transpose(dequantize(weight)))
                                                   : quantized_matmul(x, weight);
    io.give(io.has(5) ? y + io.tensor(5) : y);
  }

 private:
  Tensor rows_of(const NodeCall& io, size_t input, const char* what, int64_t length) const {
    if (io.tensor(input).elements() != checked_product(columns_, length)) {
      fail(OD_INVALID_ARGUMENT, what, " have shape ", io.tensor(input).shape(), ", but ", terms_,
           " by ", columns_, " weights of ", bits_, " bits in blocks of ", block_, " need ",
           Shape{columns_, length});
    }
    return reshape(io.tensor(input), {columns_, length});
  }

  Tensor zero_points(const NodeCall& io, int64_t blocks) const {
    if (!io.has(3)) return broadcast_to(beside(io.tensor(0), middle_of(bits_)), {columns_, blocks});
    if (bits_ == 8 || is_float(io.tensor(3).dtype()))
      return rows_of(io, 3, "the zero points", blocks);
    return from_nibbles(rows_of(io, 3, "the zero points", ceil_div(blocks, 2)), blocks);
  }

  int64_t terms_;
  int64_t columns_;
  int64_t bits_;
  int64_t block_;
};

}  // namespace

Tensor single(const Tensor& factor) {
  if (count_of(factor) != 1)
    fail(OD_INVALID_ARGUMENT, "a scale or zero point has shape ", factor.shape(),
         ", not one element");
  return reshape(factor, {});
}

Tensor zero_point(const NodeCall& io, size_t input, const Tensor& values) {
  return io.has(input) ? io.tensor(input) : scalar(0, values);
}

Tensor dequantize_along(const Datum& values, const Tensor& scale, const Tensor& zero, int64_t axis,
                        int64_t block) {
  const Tensor& q = values.tensor;
  const Granularity each{axis, block};
  if (size_of(q.dtype()) >
      2) {  // a float32 does not hold every int32, so their difference comes first
    const Tensor centered = cast(q, DType::kFloat64) - cast(each.spread(zero, q), DType::kFloat64);
    return cast(centered, DType::kFloat32) * each.spread(scale, q);
  }
  if (block == 0 || block % 2 != 0 || count_of(scale) == 1 ||
      q.extent(axis_in(axis, q)) % block != 0)
    return dequantize({q, each.spread(scale, q), each.spread(zero, q)});
  each.require_fit(scale, q);
  if (zero.rank() > 0) each.require_fit(zero, q);
  const int at = axis_in(axis, q);
  const auto last = [&](const Tensor& x) { return move_axis(x, at, q.rank() - 1); };
  Quantized blocks{last(q), last(scale), last(broadcast_to(zero, scale.sizes())), 8, block};
  if (values.bits == 4 && zero.dtype() == q.dtype()) blocks = as_nibbles(blocks);
  return move_axis(dequantize(blocks), q.rank() - 1, at);
}

Tensor quantize_to(const Tensor& x, const Tensor& scale, const Tensor& zero) {
  return quantize(x, scale, cast(zero, DType::kFloat32), zero.dtype());
}

Quantized quantize_dynamically(const Tensor& x) {
  const Tensor least = minimum(min(x), 0);
  const Tensor span = maximum(max(x), 0) - least;
  const Tensor scale = where(equal(span, 0), 1, span / 255);
  const Tensor zero = quantize(-least, scale, scalar(0, scale), DType::kUInt8);
  return {quantize_to(x, scale, zero), scale, zero};
}

Step quantize_step(NodeReader& node, const char* /*op*/) {
  node.accept("saturate", AttributeType::kInt);  // it is for 8-bit floats, which are refused
  const int64_t stated = node.integer("output_dtype").value_or(0);
  const int64_t precision = node.integer("precision").value_or(0);
  return [each = Granularity::of(node), stated,
          dtype = stated != 0 ? holder_for(stated) : DType::kUInt8,
          steps_dtype = precision != 0 ? dtype_for(precision) : DType::kFloat32](NodeCall& io) {
    Tensor x = io.tensor(0);
    Tensor scale = each.spread(io.tensor(1), x);
    const Tensor zero =
        io.has(2) ? each.spread(io.tensor(2), x) : beside(x, cast(scalar(0), dtype));
    if (!is_integer(zero.dtype())) fail(OD_UNSUPPORTED, "quantizing to ", name_of(zero.dtype()));
    if (steps_dtype != DType::kFloat32 || x.dtype() == DType::kFloat64) {
      x = round(cast(x, steps_dtype == DType::kFloat32 ? scale.dtype() : steps_dtype) /
                cast(scale, steps_dtype == DType::kFloat32 ? scale.dtype() : steps_dtype));
      scale = beside(x, scalar(1.0));
    }
    const Tensor y = size_of(zero.dtype()) > 2 ? cast(round(x / scale) + zero, zero.dtype())
                                               : quantize_to(x, scale, zero);
    if (io.has(2) ? io.datum(2).bits != 4 : !is_4_bit(stated)) return io.give(y);
    const int least = y.dtype() == DType::kInt8 ? -8 : 0;
    io.give(Datum{.tensor = minimum(maximum(y, least), least + 15), .bits = 4});
  };
}

Step dequantize_step(NodeReader& node, const char* /*op*/) {
  const int64_t stated = node.integer("output_dtype").value_or(0);
  return [each = Granularity::of(node),
          dtype = stated != 0 ? std::optional(dtype_for(stated)) : std::nullopt](NodeCall& io) {
    const Tensor zero = zero_point(io, 2, io.tensor(0));
    io.give_as(dtype.value_or(io.dtype(1)),
               dequantize_along(io.datum(0), floats_of(io, 1), zero, each.axis, each.block));
  };
}

Step dynamic_quantize_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Quantized q = quantize_dynamically(floats_of(io, 0));
    io.give(q.values);
    io.give(q.scale, 1);
    io.give(q.zero, 2);
  };
}

Step matmul_nbits_step(NodeReader& node, const char* /*op*/) { return MatMulNBits(node); }

// Only the rows that are wanted are dequantized.
Step gather_blocks_step(NodeReader& node, const char* /*op*/) {
  return [bits = bits_of(node), block = block_of(node, 128),
          gather_axis = node.integer("gather_axis").value_or(0),
          quantize_axis = node.integer("quantize_axis").value_or(1)](NodeCall& io) {
    const Tensor& table = ranked(io, 0, 1);
    const Tensor& indices = io.tensor(1);
    const Tensor& scales = ranked(io, 2, table.rank(), table.rank());
    const int rows = axis_in(gather_axis, table);
    const int axis = axis_in(quantize_axis, table);
    const bool is_bytes = io.datum(0).bits != 4;
    const bool is_packed = is_bytes && bits == 4;
    if (is_packed && (rows == table.rank() - 1 || axis != table.rank() - 1))
      fail(OD_UNSUPPORTED,
           "packed bytes must be quantized along their last axis, and gathered along another");
    const auto picked = [&](const Tensor& x) {
      return rows == axis ? x : gather(x, indices, rows);
    };
    Tensor q = picked(table);
    Tensor zero = is_bytes ? beside(table, middle_of(bits)) : scalar(0, table);
    if (io.has(3)) zero = picked(ranked(io, 3, table.rank(), table.rank()));
    if (is_packed) q = from_nibbles(q, 2 * table.extent(-1));
    if (is_packed && io.has(3)) zero = from_nibbles(zero, scales.extent(-1));
    const Tensor y = dequantize_along({q}, picked(floats_of(io, 2)), zero,
                                      axis > rows ? axis + indices.rank() - 1 : axis, block);
    io.give_as(io.dtype(2), rows == axis ? gather(y, indices, rows) : y);
  };
}

}  // namespace opdock::onnx
