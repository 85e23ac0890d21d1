#include "onnx/section.hpp"

#include <unordered_map>
#include <unordered_set>

#include "onnx/errors.hpp"
#include "onnx/order.hpp"

namespace opdock::onnx {
namespace {

using Names = std::unordered_set<std::string_view>;

class Cutter {
 public:
  explicit Cutter(Graph& graph) : graph_(graph) {
    for (const auto& some : {graph.inputs, graph.outputs, inner_values(graph)}) {
      for (const ValueInfo& info : some) described_.emplace(info.name, info);
    }
    for (const Node& node : graph.nodes) {
      for (const std::string_view name : node.outputs) makers_.emplace(name, &node);
    }
    for (const ValueInfo& info : graph.inputs) open_.insert(info.name);
    for (const StoredTensor& stored : graph.initializers) {
      stored_.insert(stored.name);
      open_.erase(stored.name);
    }
  }

  std::vector<ValueInfo> ports(const std::vector<std::string>& names) const {
    std::vector<ValueInfo> all;
    for (const std::string& name : names) {
      if (name.empty() ||
          (!makers_.contains(name) && !open_.contains(name) && !stored_.contains(name)))
        fail(OD_NOT_FOUND, "the model has no tensor ", quote(name));
      const auto known = described_.find(name);
      all.push_back(known != described_.end() ? known->second : ValueInfo{name, true, 0, {}, {}});
    }
    return all;
  }

  void cut(std::optional<std::vector<ValueInfo>> inputs) {
    Names given;
    for (const ValueInfo& info : inputs.value_or(std::vector<ValueInfo>())) {
      if (!given.insert(info.name).second)
        fail(OD_INVALID_ARGUMENT, "input ", quote(info.name), " is named twice");
    }
    const Names needed = needed_without(given);
    for (const ValueInfo& info : graph_.inputs) {
      if (inputs && open_.contains(info.name) && needed.contains(info.name)) {
        fail(OD_INVALID_ARGUMENT, "the outputs also need the model's input ", quote(info.name),
             "; name that among the inputs, or the tensors that it leads to");
      }
    }
    const auto is_needed = [&](std::string_view name) { return needed.contains(name); };
    std::erase_if(graph_.nodes,
                  [&](const Node& node) { return std::ranges::none_of(node.outputs, is_needed); });
    for (Node& node : graph_.nodes) {
      std::ranges::replace_if(
          node.outputs, [&](std::string_view name) { return given.contains(name); }, "");
    }
    std::erase_if(graph_.initializers,
                  [&](const StoredTensor& stored) { return !is_needed(stored.name); });
    std::erase_if(graph_.inputs, [&](const ValueInfo& info) { return !is_needed(info.name); });
    if (inputs) graph_.inputs = std::move(*inputs);
  }

 private:
  Names needed_without(const Names& given) const {
    Names needed;
    std::vector<std::string_view> waiting;
    for (const ValueInfo& info : graph_.outputs) waiting.push_back(info.name);
    while (!waiting.empty()) {
      const std::string_view name = waiting.back();
      waiting.pop_back();
      if (name.empty() || given.contains(name) || !needed.insert(name).second) continue;
      if (const auto maker = makers_.find(name); maker != makers_.end())
        std::ranges::copy(reads_of(*maker->second), std::back_inserter(waiting));
    }
    return needed;
  }

  Graph& graph_;
  std::unordered_map<std::string_view, ValueInfo> described_;
  std::unordered_map<std::string_view, const Node*> makers_;
  Names open_;  // the model's inputs
  Names stored_;
};

}  // namespace

Section::Section(const Value& options) {
  for (const Value& option : options.items()) {
    if (option.key() != "inputs" && option.key() != "outputs")
      fail(OD_INVALID_ARGUMENT, "ONNX has no option \"", option.key(),
           "\" for loading; it has inputs and outputs");
    std::vector<std::string>& names = (option.key() == "inputs" ? inputs : outputs).emplace();
    for (const Value& name : option.items()) names.push_back(name.string());
  }
  if (outputs && outputs->empty()) fail(OD_INVALID_ARGUMENT, "a section needs an output");
}

void Section::cut(Graph& graph) const {
  if (!inputs && !outputs) return;
  Cutter cutter(graph);
  if (outputs) graph.outputs = cutter.ports(*outputs);
  cutter.cut(inputs ? std::optional(cutter.ports(*inputs)) : std::nullopt);
}

}  // namespace opdock::onnx
