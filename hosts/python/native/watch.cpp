#include "native/watch.hpp"

#include <boost/container_hash/hash.hpp>

namespace opdock::python {
namespace {

void add_to_hash(size_t& hash, od_context* context, std::span<const od_value> values) {
  for (const od_value& value : values) {
    boost::hash_combine(hash, value.kind);
    if (value.kind == OD_TENSOR) {
      const DescView desc = od_tensor_outline(value.as.tensor);
      boost::hash_combine(hash, raw(desc.dtype()));
      for (int axis = 0; axis < desc.rank(); ++axis) {
        od_size size{};  // as its example, it ties the trace to nothing
        check(od_get_api(), od_tensor_size(context, value.as.tensor, axis, &size));
        boost::hash_combine(hash, size.example);
      }
    } else if (value.kind == OD_INT || value.kind == OD_FLAG) {
      boost::hash_combine(hash, value.as.integer);
    } else if (value.kind == OD_FLOAT) {
      boost::hash_combine(hash, value.as.real);
    } else if (value.kind == OD_STRING) {
      boost::hash_combine(hash, std::string_view(value.as.string));
    } else if (value.kind == OD_LIST || value.kind == OD_TUPLE || value.kind == OD_MAP) {
      add_to_hash(hash, context, std::span(value.as.items, value.count));
    }
  }
}

}  // namespace

Watch::~Watch() {
  self_.reset();
  if (is_collected_ && is_due_) ++epoch_;
}

void Watch::set_child(const std::string& name, const Watch* child) {
  if (child != nullptr) {
    children_[name] = child->self_;
  } else {
    children_.erase(name);
  }
  if (is_collected_) ++epoch_;
}

void Watch::add_callee(const Watch& callee) {
  if (!callees_.insert(callee.self_).second) return;
  // At each doubling, so that blocks which a forward makes and drops do not pile up.
  if (std::has_single_bit(callees_.size())) {
    std::erase_if(callees_, [](const Link& link) { return link.expired(); });
  }
  if (is_collected_) ++epoch_;
}

void Watch::become_due() {
  if (!std::exchange(is_due_, true) && is_collected_) ++epoch_;
}

void Watch::collect_due() {
  due_.clear();
  std::unordered_set<Watch*> seen{this};
  std::vector<Watch*> open{this};
  const auto reach = [&](const Link& link) {
    const std::shared_ptr<Watch*> other = link.lock();
    if (other && seen.insert(*other).second) open.push_back(*other);
  };
  while (!open.empty()) {
    Watch& next = *open.back();
    open.pop_back();
    next.is_collected_ = true;
    if (next.is_due_) due_.push_back(&next);
    for (const auto& child : next.children_) reach(child.second);
    for (const Link& callee : next.callees_) reach(callee);
  }
  collected_at_ = epoch_;
}

void Watch::check_due() {
  // Dropping a snapshot may run finalizers, and so end any block.
  for (size_t next = 0; collected_at_ != epoch_ || next < due_.size();) {
    if (collected_at_ == epoch_) {
      const uint64_t epoch = epoch_;
      due_[next++]->check_own();
      if (epoch != epoch_) next = 0;
    } else {
      collect_due();
    }
  }
}

void Watch::check_own() {
  credit_ = std::min(credit_ + (is_resting_ ? 1 : kPlannedCallCredit), kMostCredit);
  if (!snapshot_.is_current()) {
    pay_for_trace();
  } else if (is_resting_ && credit_ >= kTraceCost) {
    invalidate();
  }
}

void Watch::pay_for_trace() {
  credit_ = std::max<int64_t>(credit_ - kTraceCost, 0);
  invalidate();
}

void Watch::invalidate() {
  const Snapshot stale = std::exchange(snapshot_, {});  // it goes last, since this may go with it
  is_resting_ = false;
  if (block_) block_.invalidate();
}

TracedForward::TracedForward(Thread& thread, Watch& watch, TracedForward* caller,
                             std::span<const od_value> arguments)
    : thread_(thread),
      watch_(watch),
      call_hash_((thread.training() ? 1 : 0) + (thread.recording() ? 2 : 0)) {
  add_to_hash(call_hash_, thread.get(), arguments);
  if (caller != nullptr) caller->watch_.add_callee(watch);
  if (watch.credit_ >= Watch::kTraceCost) return;
  watch.is_resting_ = true;
  watch.become_due();
  in_runtime([&] {
    thread.abandon_trace("what it holds keeps changing; a number that does should be a tensor");
  });
}

void TracedForward::finish() {
  constexpr size_t kMostChangingCalls = 1024;
  if (snapshot_.is_empty() || !thread_.is_tracing()) return;
  std::string cause = snapshot_.obstacle();
  if (cause.empty() && snapshot_.is_current()) {
    watch_.changing_calls_.erase(call_hash_);
    if (!watch_.snapshot_.is_current()) watch_.pay_for_trace();
    watch_.snapshot_.merge(std::move(snapshot_));
    watch_.become_due();
    return;
  }
  if (cause.empty()) {
    // It may only have filled a cache. So this trace serves one call, and the next one will tell.
    if (watch_.changing_calls_.size() == kMostChangingCalls) watch_.changing_calls_.clear();
    if (watch_.changing_calls_.insert(call_hash_).second) return watch_.pay_for_trace();
    cause = "its forward changes what a block holds; state that is a tensor can be planned";
  }
  in_runtime([&] { thread_.abandon_trace(cause); });
}

}  // namespace opdock::python
