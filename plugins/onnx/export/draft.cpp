#include "onnx/export/draft.hpp"

#include <bit>

#include "onnx/file/schema.hpp"

namespace opdock::onnx::writer {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

Wires Draft::apply_many(const char* type, const std::vector<DType>& results, const Wires& operands,
                        DraftAttributes attributes) {
  Wires wires;
  wires.reserve(results.size());
  for (const DType dtype : results) wires.push_back(fresh(dtype));
  nodes.push_back({type, operands, wires, std::move(attributes), site});
  return wires;
}

Wire Draft::apply(const char* type, DType result, const Wires& operands,
                  DraftAttributes attributes) {
  return apply_many(type, {result}, operands, std::move(attributes))[0];
}

Wire Draft::apply(const char* type, const Wires& operands, DraftAttributes attributes) {
  return apply(type, operands.back().dtype, operands, std::move(attributes));
}

Wire Draft::change(const char* type, Wire x, Wires rest, DraftAttributes attributes) {
  rest.insert(rest.begin(), x);
  return apply(type, x.dtype, rest, std::move(attributes));
}

Wire Draft::constant(Tensor data, std::string parameter) {
  const Wire wire = fresh(data.dtype());
  constants.push_back({wire, std::move(data), std::move(parameter)});
  return wire;
}

Wire Draft::number(double value, Wire like) {
  if (like.dtype == DType::kFloat64) return constant(array(like.dtype, {}, &value));
  if (like.dtype == DType::kFloat32) {
    const auto single = static_cast<float>(value);
    return constant(array(like.dtype, {}, &single));
  }
  const auto integer = static_cast<int64_t>(value);  // its low bytes serve any width
  return constant(array(like.dtype, {}, &integer));
}

Wire Draft::cast(Wire x, DType dtype) {
  return x.dtype == dtype ? x : apply("Cast", dtype, {x}, {{"to", element_type_of(dtype)}});
}

Wire Draft::transpose(Wire x, const Shape& axes) {
  return std::ranges::is_sorted(axes) ? x : change("Transpose", x, {}, {{"perm", axes}});
}

Wire Draft::squeeze(Wire x, const Shape& axes) {
  return axes.empty() ? x : change("Squeeze", x, {list(axes)});
}

Wire Draft::unsqueeze(Wire x, const Shape& axes) {
  return axes.empty() ? x : change("Unsqueeze", x, {list(axes)});
}

Wire Draft::reshape(Wire x, const Shape& shape) {
  const Wire target = list(shape);
  if (std::ranges::count(shape, 0) > 0) return change("Reshape", x, {target}, {{"allowzero", 1}});
  constants.back().may_leave_one = std::ranges::count(shape, -1) == 0;
  return change("Reshape", x, {target});
}

Wire Draft::slice(Wire x, int64_t axis, int64_t begin, int64_t end, int64_t step) {
  return change("Slice", x, {list({begin}), list({end}), list({axis}), list({step})});
}

Wire Draft::extent(Wire x, int64_t axis) {
  return apply("Shape", DType::kInt64, {x}, {{"start", axis}, {"end", axis + 1}});
}

Wire Draft::join(const Wires& lists) {
  return lists.size() == 1 ? lists[0] : apply("Concat", lists, {{"axis", int64_t{0}}});
}

Wire Draft::counting(Wire count) {
  return apply("Range", {number(0, count), squeeze(count, {0}), number(1, count)});
}

int64_t element_type_of(DType dtype) {
  for (const auto& [code, known] : kElementTypes) {
    if (known == dtype) return code;
  }
  fail(OD_UNSUPPORTED, "ONNX has no type for ", name_of(dtype));
}

std::string bytes_of(const Tensor& tensor) {
  std::string bytes(tensor.elements() * size_of(tensor.dtype()), '\0');
  tensor.read(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace opdock::onnx::writer
