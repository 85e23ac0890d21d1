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

// These are about what a copy takes once it is compiled, apart from tensors and nested graphs.
size_t bytes_of(const NodeAttribute& attribute) {
  return sizeof(attribute) + attribute.string.size() + std::span(attribute.integers).size_bytes() +
         std::span(attribute.reals).size_bytes() + std::span(attribute.strings).size_bytes();
}

size_t bytes_of(const Node& node) {
  return 512 + 2 * node.label().size() + 64 * (node.inputs.size() + node.outputs.size());
}

void substitute(Graph& graph, const Function& function, const Node& call, Allowance& allowance) {
  charge_inlining(allowance,
                  64 * (graph.inputs.size() + graph.outputs.size() + graph.initializers.size()));
  for (Node& node : graph.nodes) {
    charge_inlining(allowance, bytes_of(node));
    std::vector<NodeAttribute> attributes;
    const auto add = [&](NodeAttribute& attribute) {
      charge_inlining(allowance, bytes_of(attribute));
      for (Graph& nested : attribute.graphs) substitute(nested, function, call, allowance);
      if (attribute.reference.empty()) return attributes.push_back(std::move(attribute));
      if (const NodeAttribute* given = referent(attribute, function, call)) {
        charge_inlining(allowance, bytes_of(*given));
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

void charge_inlining(Allowance& allowance, size_t bytes) {
  if (!allowance.take(Allowance::kInlining, static_cast<double>(bytes))) {
    fail(OD_UNSUPPORTED, "functions unfold into more than ", Allowance::kWords);
  }
}

Graph body_for(const Function& function, const Node& call, Allowance& allowance) {
  Graph body = function.body;
  if (call.inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
    fail(OD_BAD_FILE, "it has ", call.inputs.size(), " inputs and ", call.outputs.size(),
         " outputs, but the function has ", body.inputs.size(), " and ", body.outputs.size());
  }
  for (const NodeAttribute& given : call.attributes) {
    if (!declares(function, given.name) && !given.is_internal()) {
      fail(OD_BAD_FILE, "the function has no attribute ", quote(given.name));
    }
    if (named(call.attributes, given.name) != &given) {
      fail(OD_BAD_FILE, "attribute ", quote(given.name), " is given twice");
    }
  }
  substitute(body, function, call, allowance);
  return body;
}

}  // namespace opdock::onnx
