#include "core/blocks/hybrid.hpp"

#include "core/blocks/block_trace.hpp"
#include "core/eager/outputs.hpp"
#include "core/memory/leaves.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

// With the cache full, a new trace must be earned: quickly by calls that find theirs, and slowly by
// those that run eagerly, so that a block whose calls settle on a new signature gets there.
constexpr int64_t kHitCredit = 16;
constexpr int64_t kEvictionCost = 256;
constexpr int64_t kMostCredit = kEvictionCost * registry::kMaxCachedTraces;

std::span<const od_value> items_of(const OwnedValue& tuple) {
  return {tuple.get().as.items, static_cast<size_t>(tuple.get().count)};
}

std::vector<TensorRef> real_tensors(Context& context, Inputs tensors) {
  std::vector<TensorRef> reals;
  for (Tensor* tensor : tensors) reals.emplace_back(&real(context, *tensor));
  return reals;
}

using Operands = Few<Tensor*, 16>;

Operands operands_of(Inputs leaves, std::span<const TensorRef> live) {
  Operands operands(leaves.begin(), leaves.end());
  for (const TensorRef& parameter : live) operands.push_back(parameter.get());
  return operands;
}

}  // namespace

od_value Hybrid::call(const Invocation& call) {
  Context& context = call.context;
  if (std::ranges::any_of(call.leaves, &Tensor::placeholder)) return call_with_real_leaves(call);
  if (holds_object(call.arguments)) {
    warn(context, "an argument is of a type that a trace cannot hold");
    return block_.run_eagerly(call);
  }
  EntryRef entry = find(call);
  if (entry && entry->checked_at != context.runtime().block_epoch())
    entry = refresh(context, entry);
  if (entry && entry->traced->is_plain) return run(context, *entry, call.leaves, call.outputs);
  if (entry && entry->traced->extras) {
    if (const auto live = entry->traced->dependencies.live_parameters(context))
      return run_with_extras(call, *entry, *live);
    replace(context, std::exchange(entry, nullptr), nullptr);
  }
  if (!entry && may_trace(context)) return trace(call);
  if (!entry) {
    warn(context, text("its calls have more than ", registry::kMaxCachedTraces, " signatures"));
  }
  return block_.run_eagerly(call);
}

Hybrid::EntryRef Hybrid::find(const Invocation& call) {
  const Ref<const Entries> entries = entries_.get();
  for (const EntryRef& entry : entries->list) {
    const StackArray<Tensor*> leaves(entry->traced->guard.leaf_count());
    if (entry->traced->guard.admits(call.context, call.arguments, &leaves[0])) {
      count_hit(*entry);
      return entry;
    }
  }
  return nullptr;
}

od_value Hybrid::call_with_real_leaves(const Invocation& old) {
  std::vector<TensorRef> reals = real_tensors(old.context, old.leaves);
  const OwnedValue arguments(copy_value(tuple_of(old.arguments), reals));
  return call(
      {old.context, items_of(arguments), Leaves(items_of(arguments)).tensors(), old.outputs});
}

// Null if the block has changed too much for the trace.
Hybrid::EntryRef Hybrid::refresh(Context& context, const EntryRef& entry) {
  const uint64_t epoch = context.runtime().block_epoch();
  const Traced& traced = *entry->traced;
  std::optional<std::vector<TensorRef>> parameters =
      traced.dependencies.current_parameters(context);
  if (traced.compiled && !traced.compiled->is_intact(entry->constants)) parameters.reset();
  if (parameters && (!traced.compiled || *parameters == entry->parameters)) {
    entry->checked_at.store(epoch, std::memory_order_relaxed);
    return entry;
  }
  EntryRef fresh;
  if (parameters && traced.compiled->suits(context, *parameters)) {
    fresh = make_ref<Entry>();
    fresh->traced = entry->traced;
    fresh->constants = traced.compiled->constants_for(context, *parameters, folds_);
    fresh->parameters = std::move(*parameters);
    fresh->checked_at = epoch;
  }
  replace(context, entry, fresh);
  return fresh;
}

void Hybrid::replace(const Context& context, const EntryRef& old, EntryRef fresh) {
  Ref<const Entries> previous;  // it goes after the lock, since that may call the host
  const Ref<Entries> next = make_ref<Entries>();
  const std::lock_guard lock(mutex_);
  for (const EntryRef& entry : (previous = entries_.get())->list) {
    if (entry != old && entry->traced->guard.is_under_policy_of(context))
      next->list.push_back(entry);
  }
  if (fresh && next->list.size() == registry::kMaxCachedTraces) {
    next->list.erase(std::ranges::min_element(
        next->list, {}, [](const EntryRef& entry) { return entry->used_at.load(); }));
  }
  if (fresh) {
    fresh->used_at = hits_.load();
    next->list.insert(next->list.begin(), std::move(fresh));
  }
  entries_.exchange(next);
}

bool Hybrid::may_trace(const Context& context) {
  const Ref<const Entries> entries = entries_.get();
  if (entries->list.size() < registry::kMaxCachedTraces ||
      !entries->list.back()->traced->guard.is_under_policy_of(context)) {
    return true;
  }
  const std::lock_guard lock(mutex_);
  const int64_t hits = std::max(hits_.load(), credited_hits_);
  credit_ += 1 + kHitCredit * (hits - std::exchange(credited_hits_, hits));
  if (credit_ < kEvictionCost) return false;
  credit_ = std::min(credit_, kMostCredit) - kEvictionCost;
  return true;
}

void Hybrid::forget() {
  Ref<const Entries> entries = make_ref<Entries>();
  const std::lock_guard lock(mutex_);
  entries = entries_.exchange(entries);
  warned_ = false;
}

od_value Hybrid::trace(const Invocation& call) {
  Context& context = call.context;
  count(context.counters().traces);
  const auto traced = std::make_shared<Traced>(
      Traced{Guard(context, call.arguments, call.leaves), Dependencies(block_)});
  const EntryRef entry = make_ref<Entry>();
  entry->traced = traced;
  entry->checked_at = context.runtime().block_epoch();
  traced->dependencies.watch(block_);

  std::optional<BlockTrace> trace(std::in_place, context, call.leaves, traced->guard,
                                  traced->dependencies);
  OwnedValue result;
  try {
    std::vector<TensorRef> placeholders = trace->arguments();
    const OwnedValue arguments(copy_value(tuple_of(call.arguments), placeholders));
    result = OwnedValue(block_.forward(context, items_of(arguments)));
  } catch (const Error&) {
    // What forward stored before it failed, such as a parameter, must have its values.
    if (!trace->is_abandoned() && trace->has_effects()) trace->abandon("it failed");
    throw;
  }
  const Leaves leaves({&result.get(), 1});
  std::vector<TensorRef> tensors(leaves.tensors().size());
  traced->result = OwnedValue(copy_value(result.get(), tensors));
  if (holds_object({&result.get(), 1}))
    stop_tracing(context, "its result is of a type that a trace cannot hold");
  if (trace->is_abandoned()) {
    tensors = real_tensors(context, leaves.tensors());
  } else {
    trace->set_results(leaves.tensors());
    result = OwnedValue();
    if (const char* cause = trace->obstacle()) tensors = trace->abandon(cause);
  }

  if (trace->is_abandoned()) {
    warn(context, trace->cause());
    replace(context, nullptr, entry);
    result = OwnedValue(copy_value(traced->result.get(), tensors));
    return call.outputs ? deliver(context, result, *call.outputs) : result.release();
  }
  context.announce_long_work();
  entry->parameters = trace->parameters();
  std::vector<TensorRef> live;
  Extras extras(block_, *trace, entry->parameters, live);
  Graph graph = std::move(trace->graph());
  trace.reset();
  traced->compiled.emplace(context, std::move(graph), call.leaves, entry->parameters, folds_,
                           entry->constants);
  for (const int leaf : traced->compiled->appendable_arguments())
    traced->guard.require_room(leaf, *call.leaves[leaf]);
  traced->is_plain = extras.is_empty();
  if (!traced->is_plain) traced->extras.emplace(std::move(extras)).adopt_plan(*traced->compiled);
  replace(context, nullptr, entry);
  return traced->is_plain ? run(context, *entry, call.leaves, call.outputs)
                          : run_with_extras(call, *entry, live);
}

od_value Hybrid::run_with_extras(const Invocation& call, const Entry& entry,
                                 std::span<const TensorRef> live) {
  const Traced& traced = *entry.traced;
  const Operands operands = operands_of(call.leaves, live);
  const StackArray<TensorRef, 16> results(traced.compiled->result_count());
  traced.compiled->run(call.context, entry.constants, span_of(operands), results.span());
  const Outputs given = traced.extras->apply(call.context, span_of(operands), results.span());
  OwnedValue result(copy_value(traced.result.get(), given));
  return call.outputs ? deliver(call.context, result, *call.outputs) : result.release();
}

od_value Hybrid::run_to_structure(Context& context, const Entry& entry, Inputs leaves,
                                  const Outputs* outputs) {
  const Compiled& compiled = *entry.traced->compiled;
  if (outputs != nullptr) {
    if (outputs->empty() && compiled.result_count() > 0) {
      fail(OD_INVALID_ARGUMENT, "the result has ", compiled.result_count(), " tensors, not 0");
    }
    compiled.run(context, entry.constants, leaves, *outputs);
    return {};
  }
  const StackArray<TensorRef> results(compiled.result_count());
  compiled.run(context, entry.constants, leaves, results.span());
  return copy_value(entry.traced->result.get(), results.span());
}

void Hybrid::warn(Context& context, std::string_view cause) {
  if (!warned_.exchange(true)) {
    context.dispatcher().warn(text(block_path(context), " runs eagerly, because ", cause));
  }
}

}  // namespace opdock::core
