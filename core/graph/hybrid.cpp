#include "core/graph/hybrid.hpp"

#include "core/blocks/leaves.hpp"
#include "core/graph/trace.hpp"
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

}  // namespace

od_value Hybrid::call(Context& context, std::span<const od_value> arguments, Inputs leaves,
                      std::optional<Outputs> outputs) {
  const Invocation call{context, arguments, leaves, outputs};
  for (const Tensor* leaf : leaves) {
    if (leaf->placeholder() != nullptr) [[unlikely]]
      return call_with_real_leaves(call);
  }
  EntryRef entry = find(call);
  if (entry && entry->checked_at.load(std::memory_order_relaxed) != context.runtime().block_epoch())
      [[unlikely]] {
    entry = refresh(context, entry);
  }
  if (entry) [[likely]]
    return entry->traced->compiled ? run(call, *entry) : run_eagerly(call);
  if (may_trace(context)) return trace(call);
  warn(context, text("its calls have more than ", registry::kMaxCachedTraces, " signatures"));
  return run_eagerly(call);
}

od_value Hybrid::call_with_real_leaves(const Invocation& old) {
  std::vector<TensorRef> reals = real_tensors(old.context, old.leaves);
  const OwnedValue arguments(copy_value(tuple_of(old.arguments), reals));
  return call(old.context, items_of(arguments), Leaves(items_of(arguments)).tensors(), old.outputs);
}

Hybrid::EntryRef Hybrid::find(const Invocation& call) {
  const std::lock_guard lock(mutex_);
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if ((*entry)->traced->guard.admits(call.context, call.arguments, call.leaves)) {
      if (entry != entries_.begin()) std::rotate(entries_.begin(), entry, entry + 1);
      credit_ += kHitCredit;
      return entries_.front();
    }
  }
  return nullptr;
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
  if (auto constants =
          parameters ? traced.compiled->constants_for(context, *parameters) : std::nullopt) {
    fresh = make_ref<Entry>();
    fresh->traced = entry->traced;
    fresh->parameters = std::move(*parameters);
    fresh->constants = std::move(*constants);
    fresh->checked_at = epoch;
  }
  replace(context, entry, fresh);
  return fresh;
}

void Hybrid::replace(const Context& context, const EntryRef& old, EntryRef fresh) {
  std::vector<EntryRef> entries;  // the old list goes after the lock, since that may call the host
  if (fresh) entries.push_back(std::move(fresh));
  const std::lock_guard lock(mutex_);
  for (const EntryRef& entry : entries_) {
    if (entry != old && entry->traced->guard.is_under_policy_of(context) &&
        entries.size() < registry::kMaxCachedTraces) {
      entries.push_back(entry);
    }
  }
  entries_.swap(entries);
}

bool Hybrid::may_trace(const Context& context) {
  const std::lock_guard lock(mutex_);
  if (entries_.size() < registry::kMaxCachedTraces ||
      !entries_.back()->traced->guard.is_under_policy_of(context))
    return true;
  if (++credit_ < kEvictionCost) return false;
  credit_ = std::min(credit_, kMostCredit) - kEvictionCost;
  return true;
}

void Hybrid::forget() {
  std::vector<EntryRef> old;
  const std::lock_guard lock(mutex_);
  entries_.swap(old);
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

  std::optional<Trace> trace(std::in_place, context, call.leaves, traced->guard,
                             traced->dependencies);
  OwnedValue result;
  try {
    std::vector<TensorRef> placeholders = trace->arguments();
    const OwnedValue arguments(copy_value(tuple_of(call.arguments), placeholders));
    result = OwnedValue(block_.forward(context, items_of(arguments)));
  } catch (const Error&) {
    // What forward stored before it failed, such as a parameter, must have its values.
    if (!trace->is_abandoned() && trace->has_escapes()) trace->abandon("it failed");
    throw;
  }
  const Leaves leaves({&result.get(), 1});
  std::vector<TensorRef> tensors(leaves.tensors().size());
  traced->result = OwnedValue(copy_value(result.get(), tensors));
  if (trace->is_abandoned()) {
    tensors = real_tensors(context, leaves.tensors());
  } else {
    trace->set_results(leaves.tensors());
    result = OwnedValue();
    if (trace->has_escapes()) tensors = trace->abandon("it keeps a tensor beyond the call");
  }

  if (trace->is_abandoned()) {
    warn(context, trace->cause());
    replace(context, nullptr, entry);
    result = OwnedValue(copy_value(traced->result.get(), tensors));
    return call.outputs ? deliver(context, result, *call.outputs) : result.release();
  }
  Graph graph = std::move(trace->graph());
  entry->parameters = trace->parameters();
  trace.reset();
  traced->compiled.emplace(context, std::move(graph), call.leaves, entry->parameters, traced->guard,
                           entry->constants);
  replace(context, nullptr, entry);
  return run(call, *entry);
}

od_value Hybrid::run(const Invocation& call, const Entry& entry) {
  const Compiled& compiled = *entry.traced->compiled;
  if (call.outputs) [[unlikely]] {
    if (call.outputs->empty() && compiled.result_count() > 0) {
      fail(OD_INVALID_ARGUMENT, "the result has ", compiled.result_count(), " tensors, not 0");
    }
    compiled.run(call.context, entry.constants, call.leaves, *call.outputs);
    return {};
  }
  const od_value& shape = entry.traced->result.get();
  if (shape.kind == OD_TENSOR && shape.key == nullptr) {
    TensorRef result;
    compiled.run(call.context, entry.constants, call.leaves, {&result, 1});
    return {nullptr, OD_TENSOR, 0, {.tensor = result.detach()}};
  }
  const StackArray<TensorRef> results(compiled.result_count());
  compiled.run(call.context, entry.constants, call.leaves, results.span());
  return copy_value(shape, results.span());
}

od_value Hybrid::run_eagerly(const Invocation& call) {
  OwnedValue result(block_.forward(call.context, call.arguments));
  return call.outputs ? deliver(call.context, result, *call.outputs) : result.release();
}

void Hybrid::warn(Context& context, std::string_view cause) {
  if (!warned_.exchange(true)) {
    context.dispatcher().warn(text(block_path(context), " runs eagerly, because ", cause));
  }
}

}  // namespace opdock::core
