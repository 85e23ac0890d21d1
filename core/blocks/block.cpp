#include "core/blocks/block.hpp"

#include "core/blocks/block_call.hpp"
#include "core/blocks/block_trace.hpp"
#include "core/blocks/summary.hpp"
#include "core/eager/call.hpp"
#include "core/eager/outputs.hpp"
#include "core/gradients/tape.hpp"
#include "core/memory/leaves.hpp"
#include "core/memory/values.hpp"
#include "core/reports/profiler.hpp"
#include "registry/limits.hpp"

namespace opdock::core {

namespace {

// Has run(context, arguments) called between two segments of the plan. The trace's dependencies
// keep the block alive that it refers to.
template <class Run>
od_value cut_at(BlockTrace& trace, std::span<const od_value> arguments, const Run& run) {
  const Leaves leaves(arguments);
  std::vector<TensorRef> none(leaves.tensors().size());
  const auto pattern = std::make_shared<OwnedValue>(copy_value(tuple_of(arguments), none));
  const auto with_operands = [run, pattern](Context& context, Inputs operands) {
    std::vector<TensorRef> tensors(operands.begin(), operands.end());
    const OwnedValue tuple(copy_value(pattern->get(), tensors));
    return OwnedValue(run(context, items_of(tuple.get())));
  };
  return trace.cut(leaves.tensors(), with_operands).release();
}

}  // namespace

struct Block::StateOwner {
  StateOwner() = default;
  StateOwner(const StateOwner&) = delete;
  StateOwner& operator=(const StateOwner&) = delete;
  ~StateOwner() {
    if (destroy != nullptr) destroy(state);
  }

  void* state = nullptr;
  void (*destroy)(void* state) = nullptr;
};

Block::Block(Runtime& runtime, const od_block_def& definition)
    : runtime_(&runtime),
      definition_(definition),
      state_owner_(std::make_shared<StateOwner>()),
      type_(definition.type != nullptr ? definition.type : "Block"),
      inputs_(given(definition.inputs, definition.input_count, "the block's inputs")),
      outputs_(given(definition.outputs, definition.output_count, "the block's outputs")),
      hybrid_(std::make_unique<Hybrid>(*this)) {
  given(definition.forward, "the block's forward");
  // Only now, because after an error the state stays the caller's.
  state_owner_->state = definition.state;
  state_owner_->destroy = definition.destroy;
}

Block::Block(const Block* original)
    : runtime_(original->runtime_),
      definition_(original->definition_),
      state_owner_(original->state_owner_),
      type_(original->type_),
      file_(original->file_),
      inputs_(original->inputs_),
      outputs_(original->outputs_),
      hybrid_(std::make_unique<Hybrid>(*this)) {
  const std::lock_guard lock(original->mutex_);
  for (const auto& [name, tensor] : original->parameters_.entries()) parameters_.set(name, tensor);
  for (const auto& [name, child] : original->children_.entries()) children_.set(name, child);
  deferred_ = original->deferred_;
  modes_ = original->modes_;
  only_infers_ = original->only_infers_.load();
  policy_ = original->policy_;
  has_policy_ = policy_ != nullptr;
}

// The state goes before the parameters and children, which it may refer to.
Block::~Block() { state_owner_.reset(); }

inline od_value Block::run(const Invocation& call) {
  return hybridized_.load(std::memory_order_relaxed) ? hybrid_->call(call) : run_eagerly(call);
}

[[gnu::always_inline]] inline od_value Block::start(Context& context,
                                                    std::span<const od_value> arguments,
                                                    const Outputs* outputs) {
  const Leaves leaves(arguments);
  context.block_frame->device = leaves.device();
  const Invocation call{context, arguments, leaves.tensors(), outputs};
  if (is_watched(context)) return run_watched(call);
  if (!hybridized_.load(std::memory_order_relaxed) && outputs == nullptr)
    return forward(context, arguments);
  return run(call);
}

od_value Block::check_and_run(Context& context, std::span<const od_value> arguments,
                              const Outputs* outputs) {
  if (&context.runtime() != runtime_.get()) {
    fail(OD_INVALID_ARGUMENT, "the block belongs to another runtime");
  }
  if (has_policy_.load(std::memory_order_relaxed)) [[unlikely]] {
    if (auto own = own_dispatcher(context))
      return run_under(std::move(own), context, arguments, outputs);
  }
  if (inputs_.empty()) return start(context, arguments, outputs);
  const Override varying(context.sizes_vary, context.sizes_vary || inputs_.sizes_vary());
  return start(context, span_of(inputs_.bind(arguments)), outputs);
}

// One plan has one policy, so the trace of a parent ends a segment before this call.
od_value Block::run_under(std::shared_ptr<Dispatcher> dispatcher, Context& context,
                          std::span<const od_value> arguments, const Outputs* outputs) {
  if (BlockTrace* trace = BlockTrace::of(context); trace != nullptr && !trace->is_for_export) {
    trace->watch(*this);
    if (trace->may_cut() && !holds_object(arguments)) {
      return cut_at(*trace, arguments, [this](Context& own, std::span<const od_value> reals) {
        return call(own, reals);
      });
    }
    trace->abandon("it calls a block that has a policy of its own");
  }
  const UnderDispatcher under(context, std::move(dispatcher));
  return check_and_run(context, arguments, outputs);
}

std::shared_ptr<Dispatcher> Block::own_dispatcher(const Context& context) const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const OwnPolicy> policy = policy_;
  lock.unlock();
  return policy && !policy->is_in_force(context) ? policy->dispatcher(*runtime_) : nullptr;
}

void Block::configure(registry::PolicySource source) {
  std::unique_lock lock(mutex_);
  if (source == (policy_ ? policy_->source() : registry::PolicySource())) return;
  lock.unlock();
  std::shared_ptr<const OwnPolicy> policy;
  if (source != registry::PolicySource())
    policy = std::make_shared<OwnPolicy>(*runtime_, std::move(source));
  lock.lock();
  policy_.swap(policy);
  has_policy_ = policy_ != nullptr;
  lock.unlock();
  hybrid_->forget();
  change_structure();
}

od_value Block::run_eagerly(const Invocation& call) {
  if (call.outputs == nullptr) return forward(call.context, call.arguments);
  return deliver(call.context, OwnedValue(forward(call.context, call.arguments)), *call.outputs);
}

[[gnu::noinline]] od_value Block::run_watched(const Invocation& call) {
  Context& context = call.context;
  if (BlockTrace* trace = BlockTrace::of(context)) trace->watch(*this);
  const bool is_hooked = hooks_.any();
  if (is_hooked) stop_tracing(context, "it calls a block that has a hook");
  if (context.trace != nullptr) return forward(context, call.arguments);

  const auto start = Profiler::Clock::now();
  OwnedValue result;
  if (is_hooked || context.summary != nullptr) {
    result = hooks_.around(context, this, call.arguments, [&] {
      return context.summary != nullptr ? forward(context, call.arguments)
                                        : run({context, call.arguments, call.leaves, nullptr});
    });
    if (context.summary != nullptr) context.summary->add(*this, result.get());
    if (call.outputs != nullptr) result = OwnedValue(deliver(context, result, *call.outputs));
  } else {
    result = OwnedValue(run(call));
  }
  if (context.profiler) context.profiler->add_block(context, start);
  return result.release();
}

void Block::change_structure() {
  ++structure_;
  runtime_->raise_block_epoch();
}

int64_t Block::add_hook(const od_hook_def& hook) {
  const int64_t id = hooks_.add(hook);
  change_structure();
  return id;
}

void Block::remove_hook(int64_t id) {
  hooks_.remove(id);
  change_structure();
}

void Block::hybridize(bool active) {
  hybridized_.store(active, std::memory_order_relaxed);
  hybrid_->forget();
}

void Block::set_inference_mode(bool active) {
  if (only_infers_.exchange(active) == active) return;
  hybrid_->forget();
  change_structure();
}

od_value Block::forward(Context& context, std::span<const od_value> arguments) {
  return forward(context, {sizeof(od_part_def), 0, definition_.state, definition_.forward},
                 arguments);
}

od_value Block::call_part(Context& context, const od_part_def& part,
                          std::span<const od_value> arguments) {
  const Leaves leaves(arguments);
  const bool steers = (part.flags & OD_PART_STEERS) != 0;
  if (BlockTrace* trace = BlockTrace::of(context)) trace->watch(*this);
  if (BlockTrace* trace = BlockTrace::of(context);
      trace != nullptr && steers && trace->may_cut() && !holds_object(arguments)) {
    return cut_at(*trace, arguments, [this, part](Context& own, std::span<const od_value> reals) {
      return forward(own, part, reals);
    });
  }
  if (steers || context.trace != nullptr || context.summary != nullptr || !hybridized_)
    return forward(context, part, arguments);
  Hybrid& hybrid = hybrid_->part(part);
  od_value result;
  if (hybrid.run_if_planned(context, arguments, nullptr, result)) return result;
  return hybrid.call({context, arguments, leaves.tensors(), nullptr});
}

od_value Block::forward(Context& context, const od_part_def& part,
                        std::span<const od_value> arguments) {
  std::optional<Override<bool>> mode;
  if (only_infers_.load(std::memory_order_relaxed)) mode.emplace(context.training, false);
  od_value result{};
  if (od_error* error = part.forward(part.state, &context, this, arguments.data(),
                                     static_cast<int32_t>(arguments.size()), &result)) {
    clear_value(result);
    check(od_get_api(), error);
  }
  return result;
}

void Block::keep_blueprint(std::shared_ptr<const void> blueprint) {
  const std::lock_guard lock(mutex_);
  blueprint_.swap(blueprint);
}

std::shared_ptr<const StreamModel> Block::share_stream_model(
    const std::string& recipe, std::shared_ptr<const StreamModel> fresh) {
  const std::lock_guard lock(mutex_);
  std::erase_if(stream_models_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const StreamModel>& known = stream_models_[recipe];
  if (auto shared = known.lock()) return shared;
  known = fresh;
  return fresh;
}

}  // namespace opdock::core
