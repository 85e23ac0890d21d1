// Integers that stand for floats. They span their whole range, where careless sums saturate.
#include "cli/check/calls/families.hpp"

namespace opdock::cli::checker {
namespace {

Input integers(Shape shape, DType dtype, int bits = 8) {
  const double least = dtype == DType::kInt8 || dtype == DType::kInt16 ? -(1 << (bits - 1)) : 0;
  return {std::move(shape), dtype, Range{least, least + (1 << bits)}};
}

Input scales(Shape shape) { return {std::move(shape), DType::kFloat32, Range{0.001, 0.02}}; }

// An input of bytes, and weights with a scale for each filter.
Call of_bytes(std::string name, const Shape& x, DType x_dtype, const Shape& weight, DType dtype,
              std::vector<Value> attributes = {}) {
  const Shape factors{weight[0], 1};
  return {std::move(name),
          {integers(x, x_dtype), integers(weight, dtype), scales(factors), integers(factors, dtype),
           scales({}), integers({}, x_dtype)},
          std::move(attributes),
          element_count(weight) / weight[0]};
}

// Its input is such numbers already, so that rounding it changes nothing.
Call in_bfloat16(std::string name, const Shape& x, const Shape& weight,
                 std::vector<Value> attributes = {}) {
  attributes.push_back(named("compute", "bfloat16"));
  return {std::move(name),
          {{x, DType::kBFloat16}, {weight, DType::kBFloat16}},
          std::move(attributes),
          element_count(weight) / weight[0]};
}

std::vector<Value> exact_sums() {
  return {named("scaled", false), named("dtype", int64_t{OD_INT32})};
}

}  // namespace

Calls quantizings() {
  const auto to = [](const char* name, const Shape& x, const Shape& factors, DType dtype) {
    return Call{name,
                {{x}, scales(factors), integers(factors, dtype, 4)},
                {named("dtype", int64_t{raw(dtype)})}};
  };
  return {to("ragged", ragged(), {}, DType::kUInt8),
          to("by_channel", ragged(), {19, 1, 1}, DType::kInt8),
          to("signed_words", {5, 67}, {67}, DType::kInt16), to("words", {67}, {}, DType::kUInt16),
          to("large", large(), {}, DType::kInt8)};
}

Calls dequantizings() {
  const auto from = [](const char* name, const Shape& q, const Shape& factors, DType dtype,
                       std::vector<Value> attributes = {}) {
    const int bits = 8 * static_cast<int>(size_of(dtype));
    return Call{name,
                {integers(q, dtype, bits), scales(factors), integers(factors, dtype, 4)},
                std::move(attributes)};
  };
  return {
      from("ragged", ragged(), {}, DType::kUInt8),
      from("by_channel", ragged(), {19, 1, 1}, DType::kInt8),
      from("signed_words", {5, 67}, {67}, DType::kInt16),
      from("words", {67}, {}, DType::kUInt16),
      from("blocks", {3, 48}, {3, 3}, DType::kInt8, {named("block", 16)}),
      from("nibbles", {2, 3, 32}, {2, 3, 2}, DType::kUInt8, {named("bits", 4), named("block", 32)}),
      from("large", large(), {}, DType::kInt8)};
}

Calls quantized_products() {
  using enum DType;
  Calls calls;
  const auto add = [&](std::string_view name, const Shape& x, int64_t columns) {
    const int64_t terms = x.back();
    for (const DType dtype : {kBFloat16, kFloat16})
      calls.push_back(
          {text(name, '_', name_of(dtype)), {{x}, {{columns, terms}, dtype}}, {}, terms});
    for (const auto& [dtype, bits, block] :
         {std::tuple(kInt8, 8, 0), {kUInt8, 8, 16}, {kUInt8, 4, 32}}) {
      if (block > 0 && terms % block != 0) continue;
      const Shape factors{columns, block > 0 ? terms / block : 1};
      calls.push_back({text(name, '_', bits, "_bits_in_", block),
                       {{x},
                        integers({columns, terms * bits / 8}, dtype),
                        scales(factors),
                        integers(factors, dtype, bits)},
                       {named("bits", bits), named("block", block)},
                       terms});
    }
  };
  add("ragged", {13, 19}, 21);
  add("row", {1, 96}, 35);
  add("batched", {2, 7, 64}, 19);
  add("large", {30, 1056}, 70);
  calls.push_back(in_bfloat16("rounded", {13, 67}, {37, 67}));
  calls.push_back(in_bfloat16("rounded_pairs", {13, 66}, {37, 66}));
  calls.push_back(in_bfloat16("rounded_row", {1, 512}, {19, 512}));
  calls.push_back(of_bytes("bytes", {13, 19}, kUInt8, {21, 19}, kInt8));
  calls.push_back(of_bytes("row_of_bytes", {1, 130}, kInt8, {35, 130}, kUInt8));
  calls.push_back(of_bytes("sums", {2, 5, 67}, kUInt8, {19, 67}, kUInt8, exact_sums()));
  calls.push_back(of_bytes("large_sums", {67, 700}, kInt8, {70, 700}, kInt8, exact_sums()));
  return calls;
}

Calls quantized_convolutions() {
  using enum DType;
  const Value padding = ints("padding", {1});
  return {
      of_bytes("ragged", ragged(), kUInt8, {11, 19, 3, 3}, kInt8, {padding}),
      of_bytes("strided", {1, 3, 11, 12}, kInt8, {17, 3, 5, 4}, kUInt8,
               {ints("stride", {2, 3}), ints("padding", {2, 0, 1, 3})}),
      of_bytes("dilated_line", {2, 5, 23}, kInt8, {4, 5, 3}, kInt8,
               {padding, ints("dilation", {3})}),
      of_bytes("volume", {1, 4, 3, 4, 5}, kUInt8, {6, 4, 2, 3, 2}, kInt8, {padding}),
      of_bytes("depthwise", ragged(), kUInt8, {19, 1, 3, 3}, kInt8, {padding, named("groups", 19)}),
      of_bytes("sums", {1, 16, 5, 5}, kUInt8, {33, 16, 1, 1}, kUInt8, exact_sums()),
      of_bytes("skipping", {2, 6, 9, 8}, kUInt8, {5, 6, 1, 1}, kUInt8,
               {ints("stride", {2, 3}), padding}),
      in_bfloat16("rounded", ragged(), {11, 19, 3, 3}, {padding}),
      in_bfloat16("rounded_pairs", {2, 18, 5, 6}, {11, 18, 3, 3}, {padding}),
      of_bytes("large", {1, 37, 19, 21}, kUInt8, {40, 37, 3, 3}, kInt8, {padding})};
}

}  // namespace opdock::cli::checker
