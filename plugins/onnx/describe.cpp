#include "onnx/describe.hpp"

#include <set>

#include "onnx/errors.hpp"
#include "onnx/file/weights.hpp"
#include "onnx/functions.hpp"
#include "onnx/ops/table.hpp"

namespace opdock::onnx {
namespace {

std::optional<DType> dtype_if_any(int64_t element_type) {
  const auto* found =
      std::ranges::find(kElementTypes, element_type, &std::pair<int64_t, DType>::first);
  return found != kElementTypes.end() ? std::optional(found->second) : std::nullopt;
}

std::string element_words(int64_t element_type) {
  if (is_4_bit(element_type)) return element_type == kInt4 ? "int4" : "uint4";
  const std::optional<DType> dtype = dtype_if_any(element_type);
  return dtype ? text(name_of(*dtype)) : text("element type ", element_type);
}

Value port_report(const ValueInfo& info) {
  Value axes = info.shape ? Value::list() : Value();
  for (size_t axis = 0; info.shape && axis < info.shape->size(); ++axis) {
    const bool is_named = axis < info.axes.size() && !info.axes[axis].empty();
    axes.push_back(is_named ? Value(as_utf8(std::string(info.axes[axis]))) : Value());
  }
  return Value::map(
      {named("name", as_utf8(std::string(info.name))),
       named("dtype", info.element_type != 0 ? Value(element_words(info.element_type)) : Value()),
       named("shape", info.shape ? Value(*info.shape) : Value()), named("axes", axes)});
}

// The initializers of all graphs, and the tensors of Constant nodes.
Value weights_report(const Graph& graph, const NodesByType& nodes) {
  struct Sums {
    int64_t tensors = 0;
    double elements = 0;  // the file's claims may overflow an integer
  };
  std::map<int64_t, Sums> sums;
  const auto add = [&](const StoredTensor& stored) {
    const auto [element_type, shape] = type_of(stored);
    ++sums[element_type].tensors;
    sums[element_type].elements +=
        std::abs(std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies()));
  };
  std::ranges::for_each(graph.initializers, add);
  for (const auto& entry : nodes) {
    for (const Node* node : entry.second) {
      for (const NodeAttribute& attribute : node->attributes) {
        if (node->type == "Constant" && attribute.type == AttributeType::kTensor)
          add(attribute.tensor);
        for (const Graph& nested : attribute.graphs)
          std::ranges::for_each(nested.initializers, add);
      }
    }
  }
  const auto bounded = [](double count) {
    return count < 0x1p62 ? static_cast<int64_t>(count) : INT64_MAX;
  };
  Value report = Value::map();
  for (const auto& [element_type, sum] : sums) {
    const std::optional<DType> dtype = dtype_if_any(element_type);
    const double size = dtype ? static_cast<double>(size_of(*dtype)) : 0.5;
    const Value bytes =
        dtype || is_4_bit(element_type) ? Value(bounded(sum.elements * size)) : Value();
    report.push_back(
        named(element_words(element_type),
              Value::map({named("tensors", sum.tensors), named("elements", bounded(sum.elements)),
                          named("bytes", bytes)})));
  }
  return report;
}

// The tensors whose elements reach the condition of an If or a Loop, or a Loop's count.
std::set<std::string_view> steering_tensors(const NodesByType& nodes) {
  std::multimap<std::string_view, const Node*> makers;
  std::vector<std::string_view> open;
  for (const auto& [type, all] : nodes) {
    for (const Node* node : all) {
      const size_t deciding = std::min<size_t>(type == "Loop" ? 2
                                               : type == "If" ? 1
                                                              : 0,
                                               node->inputs.size());
      std::copy_n(node->inputs.begin(), deciding, std::back_inserter(open));
      if (type == "Shape" || type == "Size") continue;
      for (const std::string_view output : node->outputs) makers.emplace(output, node);
    }
  }
  std::set<std::string_view> found{""};
  while (!open.empty()) {
    const std::string_view name = open.back();
    open.pop_back();
    if (!found.insert(name).second) continue;
    for (auto [maker, end] = makers.equal_range(name); maker != end; ++maker)
      std::ranges::copy(maker->second->inputs, std::back_inserter(open));
  }
  return found;
}

}  // namespace

Value describe(const Model& model) {
  const NodesByType nodes = nodes_by_type(model.graph, Functions(model));
  const std::set<std::string_view> steering = steering_tensors(nodes);
  std::set<std::string_view> stored;
  for (const StoredTensor& initializer : model.graph.initializers) stored.insert(initializer.name);
  Value inputs = Value::list();
  for (const ValueInfo& info : model.graph.inputs) {
    if (stored.contains(info.name)) continue;
    Value port = port_report(info);
    port.push_back(named("steers", steering.contains(info.name)));
    inputs.push_back(std::move(port));
  }
  Value outputs = Value::list();
  for (const ValueInfo& info : model.graph.outputs) outputs.push_back(port_report(info));
  Value operators = Value::list();
  for (const auto& [type, all] : nodes) {
    operators.push_back(Value::map({named("name", as_utf8(type)), named("count", all.size()),
                                    named("supported", find_mapping(*all[0]) != nullptr)}));
  }
  return Value::map({named("format", model.opset ? text("onnx, opset ", *model.opset) : "onnx"),
                     named("inputs", inputs), named("outputs", outputs),
                     named("operators", operators),
                     named("weights", weights_report(model.graph, nodes))});
}

}  // namespace opdock::onnx
