#include "core/blocks/hybrid.hpp"

#include "core/eager/outputs.hpp"
#include "core/memory/leaves.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

// Each has cost the segments before its guard twice.
constexpr int64_t kMostTracesThatDataDecides = 16;

bool has_same_structure(const od_value& a, const od_value& b) {
  if (a.kind != b.kind || registry::or_empty(a.key) != registry::or_empty(b.key)) return false;
  if (!is_container(a.kind)) return a.kind == OD_TENSOR || registry::same_content(a, b);
  return std::ranges::equal(items_of(a), items_of(b), has_same_structure);
}

}  // namespace

od_value Hybrid::call(const Invocation& call) {
  Context& context = call.context;
  if (std::ranges::any_of(call.leaves, &Tensor::placeholder)) return call_with_real_leaves(call);
  if (holds_object(call.arguments)) {
    warn(context, "an argument is of a type that a trace cannot hold");
    return run_eagerly(call);
  }

  // Those that were made at this very size are tried first, and then the latest used.
  Few<EntryRef> relatives;
  Few<std::pair<int64_t, EntryRef>> candidates;
  for (const Ref<const TraceCache::Entries> all = cache_.entries();
       const EntryRef& entry : all->list) {
    const Guard& guard = entry->traced->guard;
    const StackArray<Tensor*> leaves(guard.leaf_count());
    if (!guard.admits_at_any_size(context, call.arguments, leaves.span().data())) continue;
    relatives.push_back(entry);
    const bool is_exact = guard.admits(context, call.arguments, leaves.span().data());
    if (is_exact || entry->traced->is_open)
      candidates.emplace_back(is_exact ? INT64_MIN : -entry->used_at.load(), entry);
  }
  if (candidates.size() > 1)
    std::ranges::stable_sort(candidates, {}, [](const auto& one) { return one.first; });

  Attempt attempt(*this, call);
  for (const auto& [rank, known] : candidates) {
    const bool is_current = known->checked_at == context.runtime().block_epoch();
    const EntryRef entry = is_current ? known : refresh(context, known);
    if (!entry) continue;
    const Traced& traced = *entry->traced;
    if (traced.segments.empty()) {
      cache_.count_hit(*entry);
      attempt.undo();
      return run_eagerly(call);
    }
    if (rank == INT64_MIN && entry->first.source) {
      cache_.count_hit(*entry);
      return run(context, traced, entry->first, call.leaves, call.outputs);
    }
    std::optional<std::vector<TensorRef>> live(std::in_place);
    if (traced.extras) live = traced.dependencies.live_parameters(context);
    if (!live) {
      cache_.replace(context, {&entry, 1}, nullptr);
    } else if (const std::optional<od_value> result = attempt.run(*entry, *live)) {
      cache_.count_hit(*entry);
      return *result;
    }
  }

  std::vector<PlannedSegmentRef> prefix = attempt.undo();
  if (!prefix.empty() && std::ssize(relatives) >= kMostTracesThatDataDecides) {
    return Tracing(*this, call, span_of(relatives), {})
        .give_up("it reads extents after data has decided a size");
  }
  if (cache_.may_trace(context, span_of(relatives)))
    return Tracing(*this, call, span_of(relatives), std::move(prefix)).run();
  if (relatives.empty())
    warn(context, text("its calls have more than ", registry::kMaxCachedTraces, " signatures"));
  return run_eagerly(call);
}

std::optional<od_value> Hybrid::Attempt::run(const Entry& entry, std::span<const TensorRef> live) {
  Context& context = call_.context;
  const Traced& traced = *entry.traced;
  const std::span<const PlannedSegmentRef> segments = traced.segments;
  if (segments.size() <= done_.size() || !std::ranges::equal(segments.first(done_.size()), done_))
    return std::nullopt;
  Few<Tensor*, 16> arguments;
  Shape no_sizes;
  if (segments.size() == 1) {
    arguments.assign(call_.leaves.begin(), call_.leaves.end());
    for (const TensorRef& parameter : live) arguments.push_back(parameter.get());
  } else if (!carried_) {
    carried_.emplace(call_.leaves);
  }
  for (size_t next = done_.size(); segments.size() > 1; ++next) {
    const Segment& segment = segments[next]->segment();
    if (next > 0 && !has_same_structure(last_cut_.get(), segment.given.get())) return std::nullopt;
    if (!segment.cut) {
      for (const int slot : segment.arguments) arguments.push_back(carried_->tensors[slot].get());
      break;
    }
    auto given = segments[next]->run(context, *carried_, entry.parameters, *hybrid_.folds_);
    if (!given) return std::nullopt;
    last_cut_ = std::move(*given);
    done_.push_back(segments[next]);
  }
  Shape& sizes = carried_ ? carried_->sizes : no_sizes;
  const std::shared_ptr<const Bound> bound =
      segments.back()->bind(context, span_of(arguments), sizes, entry.parameters, *hybrid_.folds_);
  if (!bound) return std::nullopt;
  return finish(call_, traced, *bound, span_of(arguments));
}

std::vector<PlannedSegmentRef> Hybrid::Attempt::undo() {
  call_.context.random_counter = random_counter_;
  carried_.reset();
  last_cut_ = OwnedValue();
  return std::move(done_);
}

od_value Hybrid::finish(const Invocation& call, const Traced& traced, const Bound& bound,
                        Inputs arguments) {
  if (!traced.extras) return run(call.context, traced, bound.binding, arguments, call.outputs);
  const StackArray<TensorRef, 16> results(bound.binding.source->compiled().result_count());
  bound.binding.run(call.context, arguments, results.span());
  const Outputs given =
      traced.extras->apply(call.context, bound.backward.get(), arguments, results.span());
  OwnedValue result(copy_value(traced.result.get(), given));
  return call.outputs ? deliver(call.context, result, *call.outputs) : result.release();
}

od_value Hybrid::run_to_structure(Context& context, const Traced& traced, const Binding& binding,
                                  Inputs arguments, const Outputs* outputs) {
  const size_t count = binding.source->compiled().result_count();
  if (outputs != nullptr) {
    if (outputs->empty() && count > 0)
      fail(OD_INVALID_ARGUMENT, "the result has ", count, " tensors, not 0");
    binding.run(context, arguments, *outputs);
    return {};
  }
  const StackArray<TensorRef> results(count);
  binding.run(context, arguments, results.span());
  return copy_value(traced.result.get(), results.span());
}

od_value Hybrid::call_with_real_leaves(const Invocation& old) {
  std::vector<TensorRef> reals = real_tensors(old.context, old.leaves);
  const OwnedValue tuple(copy_value(tuple_of(old.arguments), reals));
  const std::span<const od_value> arguments = items_of(tuple.get());
  return call({old.context, arguments, Leaves(arguments).tensors(), old.outputs});
}

// Null if the block has changed too much for the trace.
Hybrid::EntryRef Hybrid::refresh(Context& context, const EntryRef& entry) {
  const uint64_t epoch = context.runtime().block_epoch();
  const Traced& traced = *entry->traced;
  std::optional<std::vector<TensorRef>> parameters =
      traced.dependencies.current_parameters(context);
  for (const PlannedSegmentRef& segment : traced.segments) {
    if (has_exposed_literal(segment->segment().traced->graph)) parameters.reset();
  }
  if (!parameters) {
    cache_.replace(context, {&entry, 1}, nullptr);
    return nullptr;
  }
  const bool has_changed = !traced.segments.empty() && *parameters != entry->parameters;
  for (size_t i = 0; has_changed && i < traced.segments.size(); ++i)
    traced.segments[i]->follow(*parameters);
  Binding first = entry->first;
  if (first.source) first.constants = first.source->constants(context, *parameters, *folds_);
  if (!has_changed && first.constants == entry->first.constants) {
    entry->checked_at.store(epoch, std::memory_order_relaxed);
    return entry;
  }
  EntryRef fresh;
  if (!first.source || first.constants) {
    fresh = make_ref<Entry>();
    fresh->traced = entry->traced;
    fresh->parameters = std::move(*parameters);
    fresh->first = std::move(first);
    fresh->checked_at = epoch;
  }
  cache_.replace(context, {&entry, 1}, fresh);
  return fresh;
}

od_value Hybrid::forward(Context& context, std::span<const od_value> arguments) {
  return part_ ? block_.forward(context, *part_, arguments) : block_.forward(context, arguments);
}

od_value Hybrid::run_eagerly(const Invocation& call) {
  return part_ ? forward(call.context, call.arguments) : block_.run_eagerly(call);
}

Hybrid& Hybrid::part(const od_part_def& part) {
  const std::lock_guard lock(parts_mutex_);
  const std::pair key(part.state, reinterpret_cast<uintptr_t>(part.forward));
  std::unique_ptr<Hybrid>& known = parts_[key];
  if (!known) known = std::make_unique<Hybrid>(*this, part);
  return *known;
}

void Hybrid::forget() {
  cache_.forget();
  warned_ = false;
  std::vector<Hybrid*> parts;
  {
    const std::lock_guard lock(parts_mutex_);
    for (const auto& entry : parts_) {
      if (entry.second) parts.push_back(entry.second.get());
    }
  }
  for (Hybrid* part : parts) part->forget();
}

void Hybrid::warn(Context& context, std::string_view cause) {
  if (!warned_.exchange(true)) {
    context.dispatcher().warn(text(block_path(context), " runs eagerly, because ", cause));
  }
}

}  // namespace opdock::core
