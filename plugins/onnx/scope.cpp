#include "onnx/scope.hpp"

#include "onnx/errors.hpp"

namespace opdock::onnx {

Source constant_source(Datum datum) {
  if (datum.tensor && !datum.small) datum = Datum::constant(std::move(datum.tensor));
  if (datum.small && !datum.tensor) datum.tensor = to_tensor(*datum.small);
  return {std::make_shared<Datum>(std::move(datum))};
}

Scope::Scope(const Graph& graph, Compiled& compiled, const Weights& weights)
    : Scope(graph, compiled.program, weights, nullptr) {
  compiled_ = &compiled;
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
  Tensor tensor = within([&] { return text("initializer ", quote(stored.name)); },
                         [&] { return weights_.decode(stored); });
  if (compiled_ == nullptr || !is_float(tensor.dtype()))
    return constant_source({std::move(tensor)});
  Source source = new_slot();
  compiled_->parameters.push_back({std::string(stored.name), std::move(tensor)});
  compiled_->parameter_slots.push_back(source.slot);
  return source;
}

Source Scope::capture(std::string_view name) {
  if (outer_ == nullptr) {
    fail(OD_BAD_FILE, quote(name), " is undefined: no input, initializer or node gives it");
  }
  Source outside = outer_->resolve(name);
  if (outside.slot == kNoSlot) return outside;
  Source inside = new_slot();
  captures_.emplace_back(std::move(outside), inside.slot);
  return inside;
}

}  // namespace opdock::onnx
