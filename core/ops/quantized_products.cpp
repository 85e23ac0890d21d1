// Products and convolutions with weights that are narrower than float32.
#include "core/ops/parts.hpp"
#include "core/ops/quantized.hpp"
#include "core/ops/sliding.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

enum QuantizedOperand { kInput, kWeight, kScale, kZero, kInputScale, kInputZero };

void require_bytes(const Signature& call, int values, int zero) {
  const DType dtype = call.input(values).dtype();
  if (!is_integer(dtype) || size_of(dtype) != 1)
    fail(OD_WRONG_TYPE, "operand ", values, " is ", name_of(dtype), ", not int8 or uint8");
  if (call.input(zero).dtype() != dtype) {
    fail(OD_WRONG_TYPE, "operand ", values, " is ", name_of(dtype), ", but its zero point is ",
         name_of(call.input(zero).dtype()));
  }
}

void take_weight_factors(Inference& call, int64_t blocks) {
  require_bytes(call, kWeight, kZero);
  const Shape shape{call.input(kWeight).extent(0), blocks};
  for (const int i : {kScale, kZero}) {
    if (std::ranges::equal(call.input(i).shape(), shape)) continue;
    fail(OD_INVALID_ARGUMENT, i == kScale ? "the scales" : "the zero points", " have shape ",
         call.input(i).shape(), ", but weights of shape ", call.input(kWeight).shape(), " need ",
         shape);
  }
  call.cast_input(kScale, DType::kFloat32);
}

// Gives the result's dtype.
DType take_integer_input(Inference& call) {
  require_bytes(call, kInput, kInputZero);
  for (const int i : {kInputScale, kInputZero}) {
    if (call.input(i).elements() != 1) {
      fail(OD_INVALID_ARGUMENT, "the input has one scale and one zero point, but operand ", i,
           " has shape ", call.input(i).shape());
    }
  }
  call.cast_input(kInputScale, DType::kFloat32);
  const DType dtype = dtype_attribute(call);
  if (dtype != DType::kFloat32 && (dtype != DType::kInt32 || call.flag("scaled")))
    fail(OD_WRONG_TYPE, "it gives float32, or int32 if it is not scaled; not ", name_of(dtype));
  return dtype;
}

void take_float_input(Inference& call) {
  if (!is_float(call.input(kInput).dtype()) || !call.flag("scaled") ||
      dtype_attribute(call) != DType::kFloat32) {
    fail(OD_WRONG_TYPE, "an input without a scale must be of floats, and gives scaled float32");
  }
  call.cast_input(kInput, DType::kFloat32);
}

void require_16_bit_weights(const Signature& call, int64_t block) {
  const DType dtype = call.input(kWeight).dtype();
  if (!is_float(dtype) || size_of(dtype) != 2 || block > 0)
    fail(OD_WRONG_TYPE, "weights without scales are float16 or bfloat16, and have no blocks");
}

void check_compute(const Signature& call) {
  const std::string_view compute = call.string("compute");
  if (compute != "float32" && compute != "bfloat16" && compute != "int8")
    fail(OD_INVALID_ARGUMENT, "compute is \"", compute,
         "\", but must be float32, bfloat16 or int8");
}

void infer_quantized_matmul(Inference& call) {
  const DescView x = call.input(kInput);
  const DescView weight = call.input(kWeight);
  const int count = call.input_count();
  if (count % 2 != 0) fail(OD_INVALID_ARGUMENT, "a scale needs a zero point after it");
  const Shape matrix = unpacked_shape(call, weight);
  if (matrix.size() != 2 || x.rank() < 1 || x.shape().back() != matrix[1]) {
    fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(), " and the weights stand for ",
         matrix, ", but they must be a matrix, whose rows are as long as the input's");
  }
  check_compute(call);
  const int64_t block = call.integer("block");
  if (count > kScale) {
    take_weight_factors(call, block > 0 ? matrix[1] / block : 1);
  } else {
    require_16_bit_weights(call, block);
  }
  DType dtype = DType::kFloat32;
  if (count > kInputScale) {
    if (block > 0 || call.integer("bits") != 8)
      fail(OD_INVALID_ARGUMENT, "an input of integers needs weights of 8 bits, without blocks");
    dtype = take_integer_input(call);
  } else {
    take_float_input(call);
  }
  Shape shape = copy_of(x.shape());
  shape.back() = matrix[0];
  call.add_output(dtype, shape);
}

void infer_quantized_conv(Inference& call) {
  const Shape shape = convolved_shape(call);
  check_compute(call);
  if (call.input_count() == kScale) {
    require_16_bit_weights(call, 0);
    take_float_input(call);
    return call.add_output(DType::kFloat32, shape);
  }
  if (call.input_count() <= kInputZero) {
    fail(OD_INVALID_ARGUMENT, "it takes 2 operands, or 6 with the scales and zero points, not ",
         call.input_count());
  }
  take_weight_factors(call, 1);
  call.add_output(take_integer_input(call), shape);
}

// Only float64 holds every sum of products of bytes. `axis` has the result's filters.
template <class Product>
Tensor sum_in_integers(const Signature& call, const Results& inputs, int axis,
                       const Product& product) {
  const DType exact = call.flag("scaled") ? DType::kFloat32 : DType::kFloat64;
  const auto centered = [&](const Tensor& q, const Tensor& zero) {
    return cast(q, exact) - cast(zero, exact);
  };
  const Tensor sums =
      product(centered(inputs[kInput], reshape(inputs[kInputZero], {})),
              centered(inputs[kWeight], along(inputs[kZero], 0, inputs[kWeight].rank())));
  if (!call.flag("scaled")) return cast(sums, call.output().dtype());
  return sums * reshape(cast(inputs[kInputScale], exact), {}) *
         along(cast(inputs[kScale], exact), axis, sums.rank());
}

Results decompose_quantized_matmul(const Signature& call, const Results& inputs) {
  const auto product = [](const Tensor& x, const Tensor& w) { return matmul(x, transpose(w)); };
  if (inputs.size() > kInputScale)
    return {sum_in_integers(call, inputs, inputs[kInput].rank() - 1, product)};
  return {product(cast(inputs[kInput], DType::kFloat32),
                  inputs.size() > kScale
                      ? dequantize({inputs[kWeight], inputs[kScale], inputs[kZero],
                                    call.integer("bits"), call.integer("block")})
                      : inputs[kWeight])};
}

Results decompose_quantized_conv(const Signature& call, const Results& inputs) {
  const auto product = [&](const Tensor& x, const Tensor& weight) {
    return conv(x, weight, {},
                {copy_of(call.ints("stride")), copy_of(call.ints("padding")),
                 copy_of(call.ints("dilation")), call.integer("groups")});
  };
  if (inputs.size() > kScale) return {sum_in_integers(call, inputs, 1, product)};
  return {product(cast(inputs[kInput], DType::kFloat32), cast(inputs[kWeight], DType::kFloat32))};
}

}  // namespace

void add_quantized_products(Registrar& registrar) {
  const AttributeDef compute{"compute", OD_STRING, "float32"};
  const AttributeDef scaled{"scaled", OD_FLAG, true};
  const AttributeDef dtype{"dtype", OD_INT, int64_t{OD_FLOAT32}};
  add_operator(registrar,
               {.name = "quantized_matmul",
                .summary = "Rows times the rows of a matrix of 16, 8 or 4 bits",
                .min_inputs = 2,
                .max_inputs = 6,
                .attributes = {{"bits", OD_INT, 8}, {"block", OD_INT, 0}, compute, scaled, dtype},
                .flags = OD_OP_TRACES_SIZES,
                .weights = 0b1110,
                .infer = infer_quantized_matmul,
                .decompose = decompose_quantized_matmul});
  add_operator(registrar,
               {.name = "quantized_conv",
                .summary = "A convolution of bytes with bytes, or with weights of 16 bits",
                .min_inputs = 2,
                .max_inputs = 6,
                .attributes = {{"stride", OD_INTS, Shape{1}},
                               {"padding", OD_INTS, Shape{0}},
                               {"dilation", OD_INTS, Shape{1}},
                               {"groups", OD_INT, 1},
                               compute,
                               scaled,
                               dtype},
                .flags = OD_OP_TRACES_SIZES,
                .weights = 0b1110,
                .infer = infer_quantized_conv,
                .decompose = decompose_quantized_conv});
}

}  // namespace opdock::ops
