// Operators that read no elements: constants, and those that hand their input on.
#include "onnx/ops/families.hpp"

namespace opdock::onnx {

Step constant_step(NodeReader& node, const char* /*op*/) {
  std::vector<Tensor> given;
  if (const auto value = node.tensor("value")) given.push_back(*value);
  if (const auto value = node.real("value_float")) given.push_back(scalar(*value));
  if (const auto value = node.reals("value_floats")) given.push_back(array(*value));
  if (const auto value = node.integer("value_int")) given.push_back(scalar(*value));
  if (const auto value = node.integers("value_ints")) given.push_back(array(*value));
  node.refuse_unread_attributes();  // a sparse or string value is unsupported, not missing
  if (given.size() != 1) fail(OD_BAD_FILE, "it has ", given.size(), " values, but needs one");
  return [value = given[0]](NodeCall& io) { io.give(value); };
}

Step constant_of_shape_step(NodeReader& node, const char* /*op*/) {
  const std::optional<Tensor> given = node.tensor("value");
  if (given && given->elements() != 1) {
    fail(OD_BAD_FILE, "attribute \"value\" has shape ", given->shape(), ", not one element");
  }
  return [value = Datum::constant(given ? reshape(*given, {}) : zeros({}))](NodeCall& io) {
    const Sizes& shape = io.sizes(0);
    if (value.small && shape.size() == 1 && !shape[0].is_traced() && shape[0] >= 0 &&
        shape[0] <= Small::kLongest) {
      return io.give(
          Small{Sizes(shape[0].value(), value.small->values[0]), false, value.small->dtype});
    }
    io.give(broadcast_to(value.tensor, shape));
  };
}

Step identity_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) { io.give(io.datum(0)); };
}

// Outside training nothing is dropped, whatever the ratio and the seed.
Step dropout_step(NodeReader& node, const char* /*op*/) {
  node.accept("ratio", AttributeType::kFloat);
  node.accept("seed", AttributeType::kInt);
  return [mask_is_bool = node.opset() >= 10, kept = scalar(true)](NodeCall& io) {
    if (std::ranges::any_of(io.ints(2), [](int64_t training) { return training != 0; })) {
      fail(OD_UNSUPPORTED, "training mode is not supported");
    }
    const Tensor& x = io.tensor(0);
    if (io.wants(1)) io.give(broadcast_to(mask_is_bool ? kept : scalar(true, x), x.sizes()), 1);
    io.give(x);
  };
}

}  // namespace opdock::onnx
