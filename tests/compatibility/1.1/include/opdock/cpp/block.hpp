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
  std::vector<std::string> axes{};  // none, or for each a name that may be empty
};

class Block;

// See od_hook_def. `arguments` is as for forward.
struct Hook {
  std::function<void(const Block& block, const Value& arguments)> before{};
  std::function<void(const Block& block, const Value& arguments, Value& result)> after{};
};

// See od_block_set_parameters.
struct LoadOptions {
  bool allow_missing = false;
  bool allow_extra = false;

  uint32_t flags() const {
    return (allow_missing ? OD_ALLOW_MISSING : 0) | (allow_extra ? OD_ALLOW_EXTRA : 0);
  }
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
    auto state =
        std::make_unique<State<Forward>>(State<Forward>{context.api(), std::move(forward)});
    const LentPorts lent_inputs(inputs);
    const LentPorts lent_outputs(outputs);
    auto definition = sized<od_block_def>();
    definition.type = type.c_str();
    definition.state = state.get();
    definition.forward = run_forward;
    definition.destroy = State<Forward>::destroy;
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

  // See od_part_def. It lives as long as the forward of the block that calls it.
  class Part;
  Value call(const Part& part, std::span<const Value> arguments) const;

  // See od_block_copy.
  Block copy() const {
    Block block(table(), nullptr);
    check(api(), api()->block_copy(get(), block.slot()));
    return block;
  }

  // See od_block_configure. An empty string takes the block's own policy away.
  void configure(const std::string& policy_file) const {
    check(api(), api()->block_configure(get(), policy_file.empty() ? nullptr : policy_file.c_str(),
                                        nullptr));
  }
  void configure_text(const std::string& policy_text) const {
    check(api(), api()->block_configure(get(), nullptr,
                                        policy_text.empty() ? nullptr : policy_text.c_str()));
  }

  // See od_block_set_inference_mode.
  void set_inference_mode(bool active = true) const {
    check(api(), table()->block_set_inference_mode(get(), active ? 1 : 0));
  }

  // See od_block_hybridize.
  void hybridize(bool active = true) const {
    check(api(), table()->block_hybridize(get(), active ? 1 : 0));
  }

  // See od_block_invalidate.
  void invalidate() const { check(api(), table()->block_invalidate(get())); }

  Tensor parameter(const std::string& name) const {
    Tensor tensor(table(), nullptr);
    check(api(), api()->block_parameter(context_if_any(), get(), name.c_str(), tensor.slot()));
    return tensor;
  }
  void set_parameter(const std::string& name, const Tensor& tensor) const {
    check(api(), table()->block_set_parameter(context_if_any(), get(), name.c_str(), tensor.get()));
  }
  // A parameter that is saved with the others, but never trained.
  void register_buffer(const std::string& name, const Tensor& tensor) const {
    set_parameter(name, tensor);
    attach_grad(name, GradMode::kNever);
  }
  // See od_block_attach.
  void attach_grad(const std::string& name = "", GradMode mode = GradMode::kReplace) const {
    check(api(), table()->block_attach(get(), name.c_str(), static_cast<od_grad_mode>(mode)));
  }
  void freeze(const std::string& name = "") const { attach_grad(name, GradMode::kNone); }

  // See od_block_defer_parameter.
  void defer_parameter(const Port& port) const {
    check(api(), table()->block_defer_parameter(get(), LentPorts({&port, 1}).raw.data()));
  }
  // For forward: a deferred parameter, which gets its value from make() if it has none.
  Tensor parameter(const std::string& name, const std::function<Tensor()>& make) const {
    try {
      return parameter(name);
    } catch (const Error& error) {
      if (error.code() != OD_NOT_FOUND) throw;
    }
    check(api(), api()->block_init_parameter(ContextScope::current().get(), get(), name.c_str(),
                                             make().get()));
    return parameter(name);
  }

  // All of them, the descendants' too, as a map by path.
  Value parameters() const { return report()["parameters"]; }
  void set_parameters(const Value& map, LoadOptions options = {}) const {
    check(api(), table()->block_set_parameters(ContextScope::current().get(), get(),
                                               LentValues(map).data(), options.flags()));
  }
  // As safetensors.
  void load_parameters(const std::string& path, LoadOptions options = {}) const {
    check(api(), table()->block_load_parameters(ContextScope::current().get(), get(), path.c_str(),
                                                options.flags()));
  }
  void load_parameters(std::span<const std::byte> file, LoadOptions options = {}) const;
  void save_parameters(const std::string& path) const {
    check(api(),
          table()->block_save_parameters(ContextScope::current().get(), get(), path.c_str()));
  }

  Block child(const std::string& name) const {
    Block block(table(), nullptr);
    check(api(), api()->block_child(get(), name.c_str(), block.slot()));
    return block;
  }
  int child_count() const { return table()->block_child_count(get()); }
  void set_child(const std::string& name, const Block& child) const {
    check(api(), table()->block_set_child(get(), name.c_str(), child.get()));
  }

  // Returns the id that removes it.
  int64_t add_hook(Hook hook) const {
    auto state = std::make_unique<State<Hook>>(State<Hook>{table(), std::move(hook)});
    auto definition = sized<od_hook_def>();
    definition.state = state.get();
    definition.before = state->payload.before ? run_before : nullptr;
    definition.after = state->payload.after ? run_after : nullptr;
    definition.destroy = State<Hook>::destroy;
    int64_t id = 0;
    check(api(), api()->block_add_hook(get(), &definition, &id));
    static_cast<void>(state.release());
    return id;
  }
  void remove_hook(int64_t id) const { check(api(), table()->block_remove_hook(get(), id)); }

  // See od_block_summary. With arguments, it calls the block.
  template <class... Arguments>
  std::string summary(Arguments&&... arguments) const {
    const Value tuple = Value::tuple({Value(std::forward<Arguments>(arguments))...});
    const LentValues lent(tuple);
    const auto summarize = [&](od_value* result) {
      return api()->block_summary(ContextScope::current().get(), get(),
                                  sizeof...(Arguments) > 0 ? lent.data() : nullptr, result);
    };
    return Value::made_by(table(), summarize).string();
  }

  // See od_block_trace.
  Value trace(std::span<const Value> arguments, const Value& operators = {}) const {
    const LentValues lent(arguments);
    const LentValues names(operators);
    return Value::made_by(table(), [&](od_value* graph) {
      return api()->block_trace(ContextScope::current().get(), get(), lent.data(), lent.size(),
                                operators.is_none() ? nullptr : names.data(), graph);
    });
  }
  // See od_block_save. Each option is made by `named`.
  void save(const std::string& path, const std::vector<Value>& arguments,
            const std::vector<Value>& options = {}) const {
    const LentValues lent(arguments);
    const LentValues lent_options(options);
    check(api(),
          table()->block_save(ContextScope::current().get(), get(), path.c_str(), lent.data(),
                              lent.size(), lent_options.data(), lent_options.size()));
  }

  // See od_block_report.
  Value report() const {
    return Value::made_by(table(),
                          [&](od_value* report) { return api()->block_report(get(), report); });
  }
  std::vector<Port> inputs() const { return ports(report()["inputs"]); }
  std::vector<Port> outputs() const { return ports(report()["outputs"]); }

 private:
  template <class Payload>
  struct State {
    const od_api* api;
    Payload payload;

    static void destroy(void* raw) { std::unique_ptr<State>(static_cast<State*>(raw)).reset(); }

    // Runs body(payload, block, arguments) for a C callback.
    template <class Body>
    static od_error* enter(void* raw, od_context* context, od_block* block,
                           const od_value* arguments, int32_t count, const Body& body) {
      const State& state = *static_cast<State*>(raw);
      return guard(state.api, [&] {
        const ContextScope scope(state.api, context);
        od_value tuple{nullptr, OD_TUPLE, count, {}};
        tuple.as.items = arguments;
        state.api->block_retain(block);
        const Block handle(state.api, block);
        body(state.payload, handle, Value(state.api, tuple));
      });
    }
  };

  struct LentPorts {
    explicit LentPorts(std::span<const Port> ports)
        : raw(ports.size(), sized<od_port>()), axes(ports.size()) {
      for (size_t i = 0; i < ports.size(); ++i) {
        raw[i].name = ports[i].name.c_str();
        raw[i].dtype = ports[i].dtype ? opdock::raw(*ports[i].dtype) : 0;
        raw[i].rank = ports[i].shape ? std::ssize(*ports[i].shape) : OD_UNKNOWN;
        raw[i].shape = ports[i].shape ? ports[i].shape->data() : nullptr;
        for (const std::string& name : ports[i].axes) axes[i].push_back(name.c_str());
        axes[i].resize(ports[i].shape ? ports[i].shape->size() : 0);
        raw[i].axes = axes[i].data();
        pointers.push_back(&raw[i]);
      }
    }
    std::vector<od_port> raw;
    std::vector<std::vector<const char*>> axes;
    std::vector<const od_port*> pointers;
  };

  const od_api* table() const {
    if (!*this) fail(OD_INVALID_ARGUMENT, "the block is null");
    return api();
  }

  od_context* context_if_any() const {
    const ContextScope* scope = ContextScope::current_if_any();
    return scope != nullptr && scope->api() == api() ? scope->get() : nullptr;
  }

  static std::vector<Port> ports(const Value& report) {
    std::vector<Port> ports;
    for (const Value& item : report.items()) {
      Port& port = ports.emplace_back(Port{item["name"].string()});
      if (!item["dtype"].is_none()) port.dtype = dtype_named(item["dtype"].string());
      if (!item["shape"].is_none()) port.shape = item["shape"].ints();
      if (item.find("axes") == nullptr || item["axes"].is_none()) continue;
      for (const Value& axis : item["axes"].items())
        port.axes.push_back(axis.is_none() ? "" : axis.string());
    }
    return ports;
  }

  void replace(od_value* result, Value value) const {
    od_value fresh{};
    check(api(), api()->value_copy(LentValues(named("", std::move(value))).data(), &fresh));
    api()->value_clear(result);
    *result = fresh;
  }

  static od_error* run_forward(void* raw, od_context* context, od_block* self,
                               const od_value* arguments, int32_t count, od_value* result) {
    const auto body = [&](const Forward& forward, const Block& block, const Value& tuple) {
      block.replace(result, forward(block, tuple));
    };
    return State<Forward>::enter(raw, context, self, arguments, count, body);
  }

  static od_error* run_before(void* raw, od_context* context, od_block* self,
                              const od_value* arguments, int32_t count) {
    const auto body = [](const Hook& hook, const Block& block, const Value& tuple) {
      hook.before(block, tuple);
    };
    return State<Hook>::enter(raw, context, self, arguments, count, body);
  }

  static od_error* run_after(void* raw, od_context* context, od_block* self,
                             const od_value* arguments, int32_t count, od_value* result) {
    const auto body = [&](const Hook& hook, const Block& block, const Value& tuple) {
      Value value(block.api(), *result);
      hook.after(block, tuple, value);
      block.replace(result, std::move(value));
    };
    return State<Hook>::enter(raw, context, self, arguments, count, body);
  }
};

class Block::Part {
 public:
  explicit Part(Forward forward, uint32_t flags = 0)
      : state_(std::make_shared<State<Forward>>(
            State<Forward>{ContextScope::current().api(), std::move(forward)})),
        definition_{sizeof(od_part_def), flags, state_.get(), run_forward} {}

 private:
  friend class Block;

  std::shared_ptr<State<Forward>> state_;
  od_part_def definition_;
};

inline Value Block::call(const Part& part, std::span<const Value> arguments) const {
  const LentValues lent(arguments);
  return Value::made_by(table(), [&](od_value* result) {
    return api()->block_call_part(ContextScope::current().get(), get(), &part.definition_,
                                  lent.data(), lent.size(), result);
  });
}

// Reads a model with the plugin that knows its format. Each option is made by `named`.
inline Block load(const std::string& path, const std::vector<Value>& options = {}) {
  const ContextScope& context = ContextScope::current();
  const LentValues lent(options);
  Block block(context.api(), nullptr);
  check(block.api(), block.api()->block_load(context.get(), path.c_str(), lent.data(), lent.size(),
                                             block.slot()));
  return block;
}

// The same from memory. `others` are the files that the model refers to, by those names.
inline Block load(
    std::span<const std::byte> model, const std::string& format,
    const std::vector<std::pair<std::string, std::span<const std::byte>>>& others = {},
    const std::vector<Value>& options = {}) {
  std::vector<od_bytes> files{{nullptr, model.data(), std::ssize(model)}};
  for (const auto& [name, bytes] : others)
    files.push_back({name.c_str(), bytes.data(), std::ssize(bytes)});
  const ContextScope& context = ContextScope::current();
  const LentValues lent(options);
  Block block(context.api(), nullptr);
  check(block.api(), block.api()->block_load_bytes(context.get(), format.c_str(), files.data(),
                                                   static_cast<int32_t>(files.size()), lent.data(),
                                                   lent.size(), block.slot()));
  return block;
}

// See od_model_describe.
inline Value describe_model(const std::string& path) {
  const ContextScope& context = ContextScope::current();
  return Value::made_by(context.api(), [&](od_value* report) {
    return context.api()->model_describe(context.get(), path.c_str(), report);
  });
}

// See od_tensors_save and od_tensors_load.
inline void save_tensors(const std::string& path, const Value& map) {
  const ContextScope& context = ContextScope::current();
  check(context.api(),
        context.api()->tensors_save(context.get(), path.c_str(), LentValues(map).data()));
}
inline Value load_tensors(const std::string& path) {
  const ContextScope& context = ContextScope::current();
  return Value::made_by(context.api(), [&](od_value* map) {
    return context.api()->tensors_load(context.get(), path.c_str(), map);
  });
}
inline std::vector<std::byte> save_tensors(const Value& map) {
  const ContextScope& context = ContextScope::current();
  Tensor file(context.api(), nullptr);
  check(context.api(),
        context.api()->tensors_save_bytes(context.get(), LentValues(map).data(), file.slot()));
  std::vector<std::byte> bytes(file.desc().bytes());
  file.read(bytes);
  return bytes;
}
inline Value load_tensors(std::span<const std::byte> file) {
  const ContextScope& context = ContextScope::current();
  return Value::made_by(context.api(), [&](od_value* map) {
    return context.api()->tensors_load_bytes(context.get(), file.data(), std::ssize(file), map);
  });
}

inline void Block::load_parameters(std::span<const std::byte> file, LoadOptions options) const {
  set_parameters(load_tensors(file), options);
}

}  // namespace opdock
