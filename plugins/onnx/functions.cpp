#include "onnx/functions.hpp"

#include "onnx/errors.hpp"

namespace opdock::onnx {
namespace {

const NodeAttribute* named(const std::vector<NodeAttribute>& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &NodeAttribute::name);
  return found != attributes.end() ? &*found : nullptr;
}

bool declares(const Function& function, std::string_view name) {
  return std::ranges::count(function.attributes, name) > 0 ||
         named(function.defaults, name) != nullptr;
}

// Null if the call leaves the attribute out, and it has no default.
const NodeAttribute* referent(const NodeAttribute& use, const Function& function,
                              const Node& call) {
  if (!declares(function, use.reference)) {
    fail(OD_BAD_FILE, "attribute ", quote(use.name), " refers to ", quote(use.reference),
         ", which the function does not have");
  }
  const NodeAttribute* given = named(call.attributes, use.reference);
  if (given == nullptr) given = named(function.defaults, use.reference);
  if (given != nullptr && !given->graphs.empty()) {
    fail(OD_UNSUPPORTED, "attribute ", quote(given->name), " hands a graph to a function");
  }
  return given;
}

void substitute(Graph& graph, const Function& function, const Node& call) {
  for (Node& node : graph.nodes) {
    std::vector<NodeAttribute> attributes;
    const auto add = [&](NodeAttribute& attribute) {
      for (Graph& nested : attribute.graphs) substitute(nested, function, call);
      if (attribute.reference.empty()) return attributes.push_back(std::move(attribute));
      if (const NodeAttribute* given = referent(attribute, function, call)) {
        attributes.emplace_back(*given).name = attribute.name;
      }
    };
    within([&] { return node.description(); },
           [&] { std::ranges::for_each(node.attributes, add); });
    node.attributes = std::move(attributes);
  }
}

}  // namespace

Functions::Functions(const Model& model) {
  for (const Function& function : model.functions) {
    if (!by_name_.insert({{function.domain, function.name, function.overload}, &function}).second) {
      fail(OD_BAD_FILE, "function ", quote(function.name), " is defined twice");
    }
  }
}

const Function* Functions::find(const Node& node) const {
  const auto found = by_name_.find({node.domain, node.type, node.overload});
  return found != by_name_.end() ? found->second : nullptr;
}

Graph body_for(const Function& function, const Node& call) {
  Graph body = function.body;
  if (call.inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
    fail(OD_BAD_FILE, "it has ", call.inputs.size(), " inputs and ", call.outputs.size(),
         " outputs, but the function has ", body.inputs.size(), " and ", body.outputs.size());
  }
  for (const NodeAttribute& given : call.attributes) {
    if (!declares(function, given.name)) {
      fail(OD_BAD_FILE, "the function has no attribute ", quote(given.name));
    }
    if (named(call.attributes, given.name) != &given) {
      fail(OD_BAD_FILE, "attribute ", quote(given.name), " is given twice");
    }
  }
  substitute(body, function, call);
  return body;
}

}  // namespace opdock::onnx
