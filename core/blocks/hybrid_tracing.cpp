#include "core/blocks/hybrid.hpp"
#include "core/eager/outputs.hpp"
#include "core/memory/leaves.hpp"

namespace opdock::core {
namespace {

constexpr size_t kMostNamedInputs = 4;

// A cheap test that forward has done what it did before, as it must where the guards hold.
bool resembles(const Segment& a, const Segment& b) {
  return a.arguments == b.arguments && a.dying == b.dying && a.cut->operands == b.cut->operands &&
         a.parameter_count == b.parameter_count &&
         a.traced->terms.size() == b.traced->terms.size() &&
         a.traced->graph.results == b.traced->graph.results &&
         std::ranges::equal(a.traced->graph.nodes, b.traced->graph.nodes, {}, &Node::op, &Node::op);
}

}  // namespace

Hybrid::Tracing::Tracing(Hybrid& hybrid, const Invocation& call,
                         std::span<const EntryRef> relatives, std::vector<PlannedSegmentRef> prefix)
    : hybrid_(hybrid),
      call_(call),
      context_(call.context),
      relatives_(relatives),
      prefix_(std::move(prefix)),
      traced_(std::make_shared<Traced>(
          Traced{Guard(context_, call.arguments, call.leaves), Dependencies(hybrid.block_),
                 relatives.empty() ? context_.runtime().next_id() : relatives[0]->traced->family})),
      entry_(make_ref<Entry>()),
      carried_(call.leaves) {
  entry_->traced = traced_;
  entry_->checked_at = context_.runtime().block_epoch();
  traced_->dependencies.watch(hybrid.block_);
}

od_value Hybrid::Tracing::give_up(std::string_view cause) {
  hybrid_.warn(context_, cause);
  traced_->is_open = true;
  hybrid_.cache_.replace(context_, relatives_, entry_);
  return hybrid_.run_eagerly(call_);
}

void Hybrid::Tracing::open(BlockTrace& trace) {
  if (!hybrid_.follows_sizes_) return;
  if (hybrid_.part_) trace.distrust_arguments();
  trace.follow_sizes(hybrid_.part_ ? Trace::Declared() : hybrid_.block_.inputs().shapes());
  trace.allow_cuts(carried_,
                   [&](Segment segment) { return run_segment(trace, std::move(segment)); });
}

od_value Hybrid::Tracing::run() {
  if (hybrid_.counts_traces_) count(context_.counters().traces);
  std::optional<BlockTrace> trace(std::in_place, context_, call_.leaves, traced_->guard,
                                  traced_->dependencies);
  open(*trace);
  OwnedValue result;
  try {
    std::vector<TensorRef> placeholders = trace->arguments();
    const OwnedValue arguments(copy_value(tuple_of(call_.arguments), placeholders));
    result = OwnedValue(hybrid_.forward(context_, items_of(arguments.get())));
  } catch (const Error& error) {
    // What forward stored before it failed, such as a parameter, must have its values.
    if (!trace->is_abandoned() && trace->has_effects()) trace->abandon("it failed");
    rethrow(*trace, error);
  }
  const Leaves leaves({&result.get(), 1});
  std::vector<TensorRef> tensors(leaves.tensors().size());
  traced_->result = OwnedValue(copy_value(result.get(), tensors));
  if (holds_object({&result.get(), 1}))
    stop_tracing(context_, "its result is of a type that a trace cannot hold");
  if (trace->is_abandoned()) {
    tensors = real_tensors(context_, leaves.tensors());
  } else {
    trace->set_results(leaves.tensors());
    result = OwnedValue();
    if (const char* cause = trace->obstacle()) tensors = trace->abandon(cause);
  }
  if (!trace->is_abandoned()) return plan(trace);

  hybrid_.warn(context_, trace->cause());
  traced_->is_open = trace->holds_at_any_size();
  traced_->segments.clear();
  hybrid_.cache_.replace(context_, {}, entry_);
  result = OwnedValue(copy_value(traced_->result.get(), tensors));
  return call_.outputs ? deliver(context_, result, *call_.outputs) : result.release();
}

// Says which open axes of the inputs may be at fault.
void Hybrid::Tracing::rethrow(const BlockTrace& trace, const Error& error) const {
  const std::span<const Port> ports = hybrid_.block_.inputs().list();
  if (hybrid_.part_ || ports.empty() || trace.leaves_behind_error().empty()) throw Error(error);
  std::string inputs;
  for (size_t named = 0; const int leaf : trace.leaves_behind_error()) {
    if (named++ == kMostNamedInputs) {
      inputs += ", and others";
      break;
    }
    inputs +=
        text(inputs.empty() ? "" : ", and ", ports[leaf].open_extents(call_.leaves[leaf]->desc()));
  }
  fail(error.code(), error.what(), "; that follows from ", inputs);
}

std::shared_ptr<Templates> Hybrid::Tracing::templates_for(const Segment& segment) const {
  const size_t place = traced_->segments.size();
  std::set<const Templates*> tried;
  for (const EntryRef& relative : relatives_) {
    if (place >= relative->traced->segments.size()) continue;
    const std::shared_ptr<Templates>& templates = relative->traced->segments[place]->templates();
    if (tried.insert(templates.get()).second && templates->takes(segment.traced->graph))
      return templates;
  }
  return std::make_shared<Templates>(segment.traced);
}

OwnedValue Hybrid::Tracing::run_segment(const BlockTrace& trace, Segment segment) {
  const size_t place = traced_->segments.size();
  if (place < prefix_.size() && !resembles(prefix_[place]->segment(), segment)) prefix_.clear();
  if (place < prefix_.size()) {
    if (auto given = prefix_[place]->run(context_, carried_, trace.parameters(), *hybrid_.folds_)) {
      traced_->segments.push_back(prefix_[place]);
      return std::move(*given);
    }
    prefix_.clear();
  }
  std::shared_ptr<Templates> templates = templates_for(segment);
  const auto planned = std::make_shared<PlannedSegment>(std::move(segment), std::move(templates));
  OwnedValue given = planned->run(context_, carried_, trace.parameters(), *hybrid_.folds_).value();
  traced_->segments.push_back(planned);
  return given;
}

od_value Hybrid::Tracing::plan(std::optional<BlockTrace>& trace) {
  context_.announce_long_work();
  entry_->parameters = trace->parameters();
  std::vector<TensorRef> live;
  Extras extras(hybrid_.block_, *trace, entry_->parameters, live);
  Segment segment = trace->last_segment();
  traced_->is_open = trace->is_open();
  trace.reset();

  Few<Tensor*, 16> arguments;
  if (traced_->segments.empty()) arguments.assign(call_.leaves.begin(), call_.leaves.end());
  for (const int slot : segment.arguments) arguments.push_back(carried_.tensors[slot].get());
  for (const TensorRef& parameter : live) arguments.push_back(parameter.get());
  segment.live_count = live.size();
  std::shared_ptr<Templates> templates = templates_for(segment);
  const auto planned =
      std::make_shared<PlannedSegment>(std::move(segment), std::move(templates), extras.backward());
  const std::shared_ptr<const Bound> bound = planned->bind(
      context_, span_of(arguments), carried_.sizes, entry_->parameters, *hybrid_.folds_);
  if (!bound) fail(OD_FAILED, "an operator's shape rule has given two answers to one call");

  const Compiled& compiled = bound->binding.source->compiled();
  if (!extras.is_empty()) traced_->extras.emplace(std::move(extras));
  if (traced_->segments.empty() && !traced_->extras && planned->reads_no_sizes()) {
    entry_->first = bound->binding;
    for (const int leaf : compiled.appendable_arguments())
      traced_->guard.require_room(leaf, *call_.leaves[leaf]);
  }
  traced_->is_cheap = compiled.is_open() && bound->binding.plan != compiled.plan();
  traced_->bytes = bound->binding.bytes() * (bound->backward ? 4 : 2);
  traced_->segments.push_back(planned);
  hybrid_.cache_.replace(context_, {}, entry_);
  return finish(call_, *traced_, *bound, span_of(arguments));
}

}  // namespace opdock::core
