#include "onnx/scope.hpp"

#include "onnx/errors.hpp"
#include "onnx/training.hpp"

namespace opdock::onnx {
namespace {

// Floats that decide shapes, such as what the scales of a Resize are made of, cannot be parameters.
std::unordered_set<std::string_view> find_settings(const Graph& graph) {
  std::unordered_set<std::string_view> names;
  const auto is_setting = [&](std::string_view name) {
    return !name.empty() && names.contains(name);
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->inputs.empty() || node->type == "Shape" || node->type == "Size") continue;
    if (node->type == "Resize" || node->type == "Upsample") {
      names.insert(node->inputs.begin() + 1, node->inputs.end());
    } else if (std::ranges::any_of(node->outputs, is_setting)) {
      names.insert(node->inputs.begin(), node->inputs.end());
    }
  }
  // These may follow from the model's data, so only an initializer that is used directly counts.
  for (const Node& node : graph.nodes) {
    if (node.type == "Range") names.insert(node.inputs.begin(), node.inputs.end());
    if (node.type == "OneHot" && node.inputs.size() > 1) names.insert(node.inputs[1]);
  }
  return names;
}

}  // namespace

Source constant_source(Datum datum) {
  if (datum.tensor && !datum.small) datum = Datum::constant(std::move(datum.tensor), datum.stated);
  if (datum.small && !datum.tensor) datum.tensor = to_tensor(*datum.small);
  datum.copies = std::make_shared<DeviceCopies>();
  return {std::make_shared<Datum>(std::move(datum))};
}

Scope::Scope(const Graph& graph, Compiled& compiled, const Weights& weights)
    : Scope(graph, compiled.program, weights, nullptr) {
  compiled_ = &compiled;
  settings_ = find_settings(graph);
}

Scope::Scope(const Graph& graph, Program& program, const Weights& weights, Scope* outer)
    : program_(program), weights_(weights), outer_(outer) {
  for (const StoredTensor& stored : graph.initializers) {
    if (!initializers_.emplace(stored.name, &stored).second) {
      fail(OD_BAD_FILE, "two initializers are named ", quote(stored.name));
    }
  }
}

void Scope::define(std::string_view name, Source source) {
  if (name.empty()) return;
  if (is_initializer(name) || !sources_.emplace(name, std::move(source)).second) {
    fail(OD_BAD_FILE, quote(name), " is defined twice");
  }
}

Source Scope::resolve(std::string_view name) {
  if (name.empty()) return {};
  if (const auto found = sources_.find(name); found != sources_.end()) return found->second;
  const auto stored = initializers_.find(name);
  return sources_[name] = stored != initializers_.end() ? decode(*stored->second) : capture(name);
}

Source Scope::decode(const StoredTensor& stored) {
  auto [tensor, has_4_bits] = within([&] { return text("initializer ", quote(stored.name)); },
                                     [&] { return weights_.decode(stored); });
  if (has_4_bits) {
    return {std::make_shared<Datum>(
        Datum{.tensor = std::move(tensor), .bits = 4, .copies = std::make_shared<DeviceCopies>()})};
  }
  if (compiled_ == nullptr || !is_float(tensor.dtype()) || settings_.contains(stored.name))
    return constant_source({std::move(tensor)});
  Source source = new_slot();
  source.parameter = static_cast<int>(compiled_->parameters.size());
  compiled_->parameters.push_back({.name = std::string(stored.name),
                                   .tensor = std::move(tensor),
                                   .slot = source.slot,
                                   .is_weight = !names_a_statistic(stored.name)});
  return source;
}

Source Scope::capture(std::string_view name) {
  if (outer_ == nullptr) {
    fail(OD_BAD_FILE, quote(name), " is undefined: no input, initializer or node gives it");
  }
  Source outside = outer_->resolve(name);
  if (outside.slot == kNoSlot) return outside;
  Source inside = new_slot();
  inside.parameter = outside.parameter;
  captures_.emplace_back(std::move(outside), inside.slot);
  return inside;
}

}  // namespace opdock::onnx
