// Between floats and the integers that stand for them.
#include "core/ops/parts.hpp"
#include "core/ops/quantized.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::ops {
namespace {

// Operands 1 and 2 are a scale and a zero point, which kernels get as float32.
void take_factors(Inference& call, Ints shape, bool must_match) {
  for (const int i : {1, 2}) {
    const Ints own = call.input(i).shape();
    if (must_match ? !std::ranges::equal(own, shape) : !broadcasts_to(own, shape)) {
      fail(OD_INVALID_ARGUMENT, i == 1 ? "the scales" : "the zero points", " have shape ", own,
           must_match ? ", but must have " : ", which does not broadcast to ", shape);
    }
    call.cast_input(i, DType::kFloat32);
  }
}

bool is_short_integer(DType dtype) { return is_integer(dtype) && size_of(dtype) <= 2; }

void infer_quantize(Inference& call) {
  const DType dtype = dtype_attribute(call);
  if (!is_short_integer(dtype))
    fail(OD_WRONG_TYPE, "it gives integers of 8 or 16 bits, not ", name_of(dtype));
  call.cast_input(0, DType::kFloat32);
  take_factors(call, call.input(0).shape(), false);
  call.add_output(dtype, call.input(0).shape());
}

Results decompose_quantize(const Signature& call, const Results& inputs) {
  const auto single = [&](int i) { return cast(inputs[i], DType::kFloat32); };
  return {cast(round(single(0) / single(1)) + single(2), call.output().dtype())};
}

void infer_dequantize(Inference& call) {
  if (!is_short_integer(call.input(0).dtype())) {
    fail(OD_WRONG_TYPE, "it takes integers of 8 or 16 bits, not ", name_of(call.input(0).dtype()));
  }
  const Shape shape = unpacked_shape(call, call.input(0));
  const int64_t block = call.integer("block");
  Shape factors = shape;
  if (block > 0) factors.back() /= block;
  take_factors(call, factors, block > 0);
  call.add_output(DType::kFloat32, shape);
}

// With the last axis cut into pieces of that length.
Tensor in_pieces(const Tensor& x, int64_t length) {
  Sizes shape = x.sizes();
  shape.back() = shape.back() / length;
  shape.emplace_back(length);
  return reshape(x, shape);
}

Tensor joined(const Tensor& pieces) {
  Sizes shape = pieces.sizes();
  shape.end()[-2] = shape.end()[-2] * shape.back();
  shape.pop_back();
  return reshape(pieces, shape);
}

Results decompose_dequantize(const Signature& call, const Results& inputs) {
  Tensor q = cast(inputs[0], DType::kFloat32);
  if (call.integer("bits") == 4) {
    const Tensor high = floor(q / 16);
    q = joined(stack({q - high * 16, high}, q.rank()));
  }
  const Tensor scale = cast(inputs[1], DType::kFloat32);
  const Tensor zero = cast(inputs[2], DType::kFloat32);
  const int64_t block = call.integer("block");
  if (block == 0) return {(q - zero) * scale};
  return {joined((in_pieces(q, block) - expand_dims(zero, -1)) * expand_dims(scale, -1))};
}

void infer_quantize_rows(Inference& call) {
  const DescView matrix = call.input(0);
  if (matrix.rank() != 2 || matrix.extent(1) == 0 || !is_float(matrix.dtype()))
    fail(OD_INVALID_ARGUMENT, "it takes a matrix of floats with columns, not ",
         name_of(matrix.dtype()), " ", matrix.shape());
  const int64_t bits = checked_bits(call);
  const int64_t block = checked_block(call, matrix.extent(1));
  if (bits == 4 && matrix.extent(1) % 2 != 0)
    fail(OD_INVALID_ARGUMENT, "rows of ", matrix.extent(1), " do not fill bytes with 4 bits each");
  const DType dtype = bits == 4 ? DType::kUInt8 : DType::kInt8;
  const Shape factors{matrix.extent(0), matrix.extent(1) / block};
  call.add_output(dtype, Shape{matrix.extent(0), matrix.extent(1) * bits / 8});
  call.add_output(DType::kFloat32, factors);
  call.add_output(dtype, factors);
}

// Bytes are symmetric about zero. Nibbles are too few for that, so they span the range itself, and
// then each block gets the scale that fits its numbers best, by least squares.
Results decompose_quantize_rows(const Signature& call, const Results& inputs) {
  const Tensor blocks =
      in_pieces(cast(inputs[0], DType::kFloat32), checked_block(call, call.input(0).extent(1)));
  const Tensor least = minimum(min(blocks, -1, true), 0);
  const Tensor most = maximum(max(blocks, -1, true), 0);
  const auto or_one = [](const Tensor& x) { return where(equal(x, 0), 1, x); };
  if (call.integer("bits") == 8) {
    const Tensor scale = or_one(maximum(most, -least) / 127);
    return {joined(quantize(blocks, scale, scalar(0, scale), DType::kInt8)), squeeze(scale, -1),
            cast(squeeze(scale * 0, -1), DType::kInt8)};
  }
  const Tensor step = or_one(most / 15 - least / 15);
  const Tensor zero = round(-least / step);
  const Tensor nibbles = minimum(quantize(blocks, step, zero, DType::kUInt8), 15);
  const Tensor steps = cast(nibbles, DType::kFloat32) - zero;
  const Tensor scale = sum(steps * blocks, -1) / or_one(sum(steps * steps, -1));
  const Tensor q = joined(nibbles);
  return {slice(q, 1, {.step = 2}) + slice(q, 1, {.begin = 1, .step = 2}) * 16, scale,
          cast(squeeze(zero, -1), DType::kUInt8)};
}

}  // namespace

int64_t checked_bits(const Signature& call) {
  const int64_t bits = call.integer("bits");
  if (bits != 4 && bits != 8)
    fail(OD_UNSUPPORTED, "numbers of ", bits, " bits are not supported; those of 4 and of 8 are");
  return bits;
}

int64_t checked_block(const Signature& call, int64_t length) {
  const int64_t block = call.integer("block");
  if (block < 0 || block % 2 != 0 || (block > 0 && length % block != 0)) {
    fail(OD_INVALID_ARGUMENT, "the block is ", block, ", but must be 0, or an even divisor of ",
         length);
  }
  return block > 0 ? block : length;
}

Shape unpacked_shape(const Signature& call, const DescView& values) {
  Shape shape = copy_of(values.shape());
  const bool is_packed = checked_bits(call) == 4;
  if (is_packed && values.dtype() != DType::kUInt8)
    fail(OD_WRONG_TYPE, "numbers of 4 bits come in uint8, not ", name_of(values.dtype()));
  if (!is_packed && call.integer("block") == 0) return shape;
  if (shape.empty()) fail(OD_INVALID_ARGUMENT, "blocks and numbers of 4 bits need an axis");
  if (is_packed) shape.back() *= 2;
  checked_block(call, shape.back());
  return shape;
}

DType dtype_attribute(const Signature& call) {
  const int64_t code = call.integer("dtype");
  for (const NamedDType& known : kDTypes) {
    if (code == raw(known.dtype)) return known.dtype;
  }
  fail(OD_WRONG_TYPE, "dtype ", code, " is not known");
}

void add_quantization(Registrar& registrar) {
  const std::vector<AttributeDef> packing{{"bits", OD_INT, 8}, {"block", OD_INT, 0}};
  add_operator(registrar, {.name = "quantize",
                           .summary = "round(x / scale) + zero, saturated",
                           .min_inputs = 3,
                           .attributes = {AttributeDef::required("dtype", OD_INT)},
                           .flags = OD_OP_NO_GRADIENT | OD_OP_TRACES_SIZES,
                           .infer = infer_quantize,
                           .decompose = decompose_quantize});
  add_operator(registrar, {.name = "dequantize",
                           .summary = "(q - zero) * scale, perhaps in blocks and from 4 bits",
                           .min_inputs = 3,
                           .attributes = packing,
                           .flags = OD_OP_TRACES_SIZES,
                           .infer = infer_dequantize,
                           .decompose = decompose_dequantize});
  add_operator(registrar, {.name = "quantize_rows",
                           .summary = "A matrix as integers, scales and zero points",
                           .attributes = packing,
                           .flags = OD_OP_NO_GRADIENT,
                           .infer = infer_quantize_rows,
                           .decompose = decompose_quantize_rows});
}

}  // namespace opdock::ops
