#include "onnx/ops/registered.hpp"

#include "onnx/errors.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::onnx {
namespace {

std::string operator_name(const Node& node) { return text(node.domain, '.', node.type); }

// The operator's schema checks it.
Value attribute_value(NodeReader& node, const NodeAttribute& attribute) {
  const std::string_view name = attribute.name;
  node.accept(name, attribute.type);
  switch (attribute.type) {
    case AttributeType::kInt:
      return attribute.integer;
    case AttributeType::kFloat:
      return double{attribute.real};
    case AttributeType::kString:
      return attribute.string;
    case AttributeType::kInts:
      return attribute.integers;
    case AttributeType::kFloats:
      return std::vector<double>(attribute.reals.begin(), attribute.reals.end());
    default:
      fail(OD_UNSUPPORTED, "attribute ", quote(name),
           " must be a number, a string or a list of numbers");
  }
}

Step registered_step(NodeReader& node, const char* /*op*/) {
  std::vector<Value> attributes;
  for (const NodeAttribute& attribute : node.node().attributes) {
    if (!attribute.is_internal())
      attributes.push_back(named(std::string(attribute.name), attribute_value(node, attribute)));
  }
  return [op = operator_name(node.node()), attributes](NodeCall& io) {
    std::vector<Tensor> operands(io.input_count());
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = io.tensor(i);
    const LentValues lent(attributes);
    const ContextScope& context = ContextScope::current();
    const Tensors handles(operands);
    int32_t count = 0;
    check(context.api(),
          context.api()->call_result_count(context.get(), context.op(op.c_str()), handles.data(),
                                           handles.count(), lent.data(), lent.size(), &count));
    if (io.output_count() > static_cast<size_t>(count))
      fail(OD_BAD_FILE, "it has ", io.output_count(), " outputs, but ", op, " gives ", count);
    const std::vector<Tensor> results =
        call_many(op.c_str(), count, handles, std::span(lent.data(), attributes.size()));
    for (size_t i = 0; i < io.output_count(); ++i) io.give_as(results[i].dtype(), results[i], i);
  };
}

constexpr Mapping kRegistered{"", kOldestOpset, {0, Arity::kAny, Arity::kAny}, registered_step};

}  // namespace

const Mapping* registered_mapping(const Node& node) {
  const std::string name = operator_name(node);
  if (node.domain.empty() || name.find('\0') != std::string::npos) return nullptr;
  const ContextScope& context = ContextScope::current();
  const od_operator* op = nullptr;
  context.api()->error_release(
      context.api()->runtime_operator(context.runtime(), name.c_str(), &op));
  return op != nullptr ? &kRegistered : nullptr;
}

bool is_registered(const Mapping& mapping) { return &mapping == &kRegistered; }

}  // namespace opdock::onnx
