#include "onnx/export/registered.hpp"

#include "onnx/export/encode.hpp"
#include "onnx/export/table.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::onnx::writer {
namespace {

DraftAttribute draft_of(const Value& attribute) {
  const char* name = attribute.key().c_str();
  if (attribute.kind() == OD_FLAG) return {name, int64_t{attribute.flag() ? 1 : 0}};
  if (attribute.kind() == OD_INT) return {name, attribute.integer()};
  if (attribute.kind() == OD_FLOAT) return DraftAttribute::of_real(name, attribute.real());
  if (attribute.kind() == OD_STRING) return {name, attribute.string()};
  if (attribute.kind() == OD_INTS) return {name, attribute.ints()};
  DraftAttribute list(name, Shape());
  list.kind = OD_FLOATS;
  for (const double real : attribute.reals()) list.reals.push_back(static_cast<float>(real));
  return list;
}

DType dtype_of_traced(const Value& tensor) {
  return dtype_named(tensor["dtype"].string()).value_or(DType());
}

// None if ONNX cannot spell the decomposition.
std::optional<Draft> decomposition_of(const Value& node, std::span<const Value> tensors,
                                      const RegisteredOperators& registered) {
  std::vector<Value> examples;
  for (const int64_t id : node["inputs"].ints()) {
    examples.emplace_back(call("broadcast_to", {zeros({}, dtype_of_traced(tensors[id]))},
                               {{"shape", Ints(tensors[id]["shape"].ints())}}));
  }
  const auto forward = [&](const Block& /*self*/, const Value& arguments) {
    std::vector<Tensor> operands;
    for (const Value& argument : arguments.items()) operands.push_back(argument.tensor());
    const LentValues lent(node["attributes"].items());
    const std::vector<Tensor> results =
        call_many(node["op"].string().c_str(), node["outputs"].ints().size(), operands,
                  std::span(lent.data(), lent.size()));
    return Value::tuple({results.begin(), results.end()});
  };
  try {
    return translate(Block::define("body", forward), examples, registered);
  } catch (const Error& error) {
    if (error.code() != OD_UNSUPPORTED) throw;
    return std::nullopt;
  }
}

}  // namespace

RegisteredOperators::RegisteredOperators() {
  const ContextScope& context = ContextScope::current();
  const Value all = Value::made_by(context.api(), [&](od_value* report) {
    return context.api()->runtime_report(context.runtime(), "operators", report);
  });
  for (const Value& op : all.items()) {
    if (op["name"].string().find('.') != std::string::npos)
      decomposes_.emplace(op["name"].string(), op["decomposes"].flag());
  }
}

RegisteredOperators RegisteredOperators::for_a_body() const {
  RegisteredOperators kept = *this;
  std::erase_if(kept.decomposes_, [](const auto& entry) { return entry.second; });
  return kept;
}

std::vector<Value> RegisteredOperators::names() const {
  std::vector<Value> all;
  for (const auto& entry : decomposes_) all.emplace_back(entry.first);
  return all;
}

Wires RegisteredOperators::write(Draft& draft, const Value& node, std::span<const Value> tensors,
                                 const Wires& inputs) const {
  const std::string& op = node["op"].string();
  DraftAttributes attributes;
  for (const Value& attribute : node["attributes"].items()) {
    if (!attribute.is_none()) attributes.push_back(draft_of(attribute));
  }
  std::vector<DType> dtypes;
  for (const int64_t id : node["outputs"].ints()) dtypes.push_back(dtype_of_traced(tensors[id]));
  const size_t dot = op.rfind('.');
  Wires results = draft.apply_many(&op[dot + 1], dtypes, inputs, attributes);
  draft.nodes.back().domain = op.substr(0, dot);
  draft.reads_extents = draft.reads_extents || node.find("sizes") != nullptr;
  if (!decomposes_.at(op)) return results;
  if (std::optional<Draft> body = decomposition_of(node, tensors, for_a_body())) {
    draft.reads_extents = draft.reads_extents || body->reads_extents;
    draft.nodes.back().body = encode_function_body(std::move(*body), attributes);
  }
  return results;
}

}  // namespace opdock::onnx::writer
