// Keeps traces true to what Python blocks hold. While a forward is traced, the attributes that it
// uses are noted; a later call first checks that they are as they were.
#pragma once

#include <map>
#include <set>

#include "native/snapshot.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::python {

// Of one block. The interpreter's lock guards all of it.
class Watch {
 public:
  // `block` outlives it, and may still be null.
  explicit Watch(const Block& block) : block_(block) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  // Discards the stale traces of the block, and of those that the runtime may call for it.
  void check() {
    if (collected_at_ != epoch_ || !due_.empty()) check_due();
  }
  // Discards the block's own.
  void invalidate();

  // Null removes it.
  void set_child(const std::string& name, const Watch* child);

  int traverse(visitproc visit, void* arg) const { return snapshot_.traverse(visit, arg); }

 private:
  friend class TracedForward;
  using Link = std::weak_ptr<Watch*>;

  // A block whose state keeps changing must earn each new trace, quickly by planned calls and
  // slowly by eager ones, as a block with too many signatures does.
  static constexpr int64_t kTraceCost = 1024;
  static constexpr int64_t kPlannedCallCredit = 16;
  static constexpr int64_t kMostCredit = 32 * kTraceCost;

  void check_due();
  void collect_due();
  void check_own();
  void pay_for_trace();
  void become_due();
  void add_callee(const Watch& callee);

  static inline uint64_t epoch_ = 1;  // rises when some `due_` may have to change

  const Block& block_;
  std::shared_ptr<Watch*> self_ = std::make_shared<Watch*>(this);
  std::map<std::string, Link> children_;
  std::set<Link, std::owner_less<>> callees_;  // in traces; they need not be children
  std::vector<Watch*> due_;
  uint64_t collected_at_ = 0;
  bool is_due_ = false;
  bool is_collected_ = false;  // some `due_` was found by way of it

  Snapshot snapshot_;
  std::unordered_set<size_t> changing_calls_;  // hashes of those whose last trace changed it
  int64_t credit_ = kMostCredit;
  bool is_resting_ = false;  // it runs eagerly for lack of credit
};

// One run of a forward in the trace of a hybridized call.
class TracedForward {
 public:
  // `caller` is the run that this one is within, or null.
  TracedForward(Thread& thread, Watch& watch, TracedForward* caller,
                std::span<const od_value> arguments);

  // It is about to read or write that attribute.
  void note(nb::handle block, nb::handle name) { snapshot_.add_attribute(block, name); }
  // Once forward has returned: decides whether the trace can stand in for later calls.
  void finish();

 private:
  Thread& thread_;
  Watch& watch_;
  size_t call_hash_;
  Snapshot snapshot_;
};

}  // namespace opdock::python
