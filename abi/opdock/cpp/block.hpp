// Blocks: a forward function with named parameters and children.
#pragma once

#include <functional>

#include "opdock/cpp/call.hpp"
#include "opdock/cpp/value.hpp"

namespace opdock {

// See od_port.
struct Port {
  std::string name;
  std::optional<DType> dtype{};
  std::optional<Shape> shape{};
};

// A shared handle: copies are the same block.
class Block : public detail::Handle<od_block, &od_api::block_retain, &od_api::block_release> {
 public:
  // `arguments` is a tuple: index it by position, or by name for a keyword argument.
  using Forward = std::function<Value(const Block& self, const Value& arguments)>;

  using Handle::Handle;

  static Block define(const std::string& type, Forward forward,
                      const std::vector<Port>& inputs = {}, const std::vector<Port>& outputs = {}) {
    const ContextScope& context = ContextScope::current();
    auto state = std::make_unique<State>(State{context.api(), std::move(forward)});
    const LentPorts lent_inputs(inputs);
    const LentPorts lent_outputs(outputs);
    auto definition = sized<od_block_def>();
    definition.type = type.c_str();
    definition.state = state.get();
    definition.forward = run_forward;
    definition.destroy = [](void* raw) {
      std::unique_ptr<State>(static_cast<State*>(raw)).reset();
    };
    definition.input_count = static_cast<int32_t>(inputs.size());
    definition.output_count = static_cast<int32_t>(outputs.size());
    definition.inputs = lent_inputs.pointers.data();
    definition.outputs = lent_outputs.pointers.data();
    Block block(context.api(), nullptr);
    check(block.api(), block.api()->block_create(context.runtime(), &definition, block.slot()));
    static_cast<void>(state.release());
    return block;
  }

  // Of a type that a plugin registered. Each option is made by `named`.
  static Block make(const std::string& type, const std::vector<Value>& options = {}) {
    const ContextScope& context = ContextScope::current();
    const LentValues lent(options);
    Block block(context.api(), nullptr);
    check(block.api(), block.api()->block_make(context.get(), type.c_str(), lent.data(),
                                               lent.size(), block.slot()));
    return block;
  }

  Value call(std::span<const Value> arguments) const {
    const ContextScope& context = ContextScope::current();
    const LentValues lent(arguments);
    return Value::made_by(context.api(), [&](od_value* result) {
      return context.api()->block_call(context.get(), get(), lent.data(), lent.size(), result);
    });
  }

  template <class... Arguments>
  Value operator()(Arguments&&... arguments) const {
    const std::array<Value, sizeof...(Arguments)> values{
        Value(std::forward<Arguments>(arguments))...};
    return call(values);
  }

  // Writes the result's tensors into wrapped or exposed ones.
  void call_into(const Tensors& outputs, std::span<const Value> arguments) const {
    const ContextScope& context = ContextScope::current();
    const LentValues lent(arguments);
    check(context.api(),
          context.api()->block_call_into(context.get(), get(), lent.data(), lent.size(),
                                         outputs.data(), outputs.count()));
  }

  // See od_block_hybridize.
  void hybridize(bool active = true) const {
    check(api(), table()->block_hybridize(get(), active ? 1 : 0));
  }

  Tensor parameter(const std::string& name) const {
    Tensor tensor(table(), nullptr);
    const ContextScope* scope = ContextScope::current_if_any();
    od_context* context = scope != nullptr && scope->api() == api() ? scope->get() : nullptr;
    check(api(), api()->block_parameter(context, get(), name.c_str(), tensor.slot()));
    return tensor;
  }
  void set_parameter(const std::string& name, const Tensor& tensor) const {
    check(api(), table()->block_set_parameter(get(), name.c_str(), tensor.get()));
  }
  Block child(const std::string& name) const {
    Block block(table(), nullptr);
    check(api(), api()->block_child(get(), name.c_str(), block.slot()));
    return block;
  }
  void set_child(const std::string& name, const Block& child) const {
    check(api(), table()->block_set_child(get(), name.c_str(), child.get()));
  }

  // See od_block_report.
  Value report() const {
    return Value::made_by(table(),
                          [&](od_value* report) { return api()->block_report(get(), report); });
  }
  std::vector<Port> inputs() const { return ports(report()["inputs"]); }
  std::vector<Port> outputs() const { return ports(report()["outputs"]); }

 private:
  struct State {
    const od_api* api;
    Forward forward;
  };

  struct LentPorts {
    explicit LentPorts(const std::vector<Port>& ports) : raw(ports.size(), sized<od_port>()) {
      for (size_t i = 0; i < ports.size(); ++i) {
        raw[i].name = ports[i].name.c_str();
        raw[i].dtype = ports[i].dtype ? opdock::raw(*ports[i].dtype) : 0;
        raw[i].rank = ports[i].shape ? std::ssize(*ports[i].shape) : OD_UNKNOWN;
        raw[i].shape = ports[i].shape ? ports[i].shape->data() : nullptr;
        pointers.push_back(&raw[i]);
      }
    }
    std::vector<od_port> raw;
    std::vector<const od_port*> pointers;
  };

  const od_api* table() const {
    if (!*this) fail(OD_INVALID_ARGUMENT, "the block is null");
    return api();
  }

  static std::vector<Port> ports(const Value& report) {
    std::vector<Port> ports;
    for (const Value& item : report.items()) {
      Port& port = ports.emplace_back(Port{item["name"].string()});
      if (!item["dtype"].is_none()) port.dtype = dtype_named(item["dtype"].string());
      if (!item["shape"].is_none()) port.shape = item["shape"].ints();
    }
    return ports;
  }

  static od_error* run_forward(void* raw, od_context* context, od_block* self,
                               const od_value* arguments, int32_t count, od_value* result) {
    const State& state = *static_cast<State*>(raw);
    return guard(state.api, [&] {
      const ContextScope scope(state.api, context);
      od_value tuple{nullptr, OD_TUPLE, count, {}};
      tuple.as.items = arguments;
      state.api->block_retain(self);
      const Block block(state.api, self);
      const Value value = named("", state.forward(block, Value(state.api, tuple)));
      check(state.api, state.api->value_copy(LentValues(value).data(), result));
    });
  }
};

// Reads a model with the plugin that knows its format.
inline Block load(const std::string& path) {
  const ContextScope& context = ContextScope::current();
  Block block(context.api(), nullptr);
  check(block.api(), block.api()->block_load(context.get(), path.c_str(), block.slot()));
  return block;
}

}  // namespace opdock
