// The times of one context's kernels, transfers and block calls. docs/policy.md gives the formats.
#pragma once

#include <chrono>
#include <map>
#include <set>

#include "core/runtime/context.hpp"

namespace opdock::core {

class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  // Each adds what has run from `start` until now.
  void add_kernel(const Context& context, const Selection& selection,
                  std::span<const od_operand> operands, Clock::time_point start);
  void add_transfer(const Context& context, const Descriptor& desc, const Device& device,
                    Clock::time_point start);
  void add_block(const Context& context, Clock::time_point start);

  Value report() const;
  void write_trace(const std::string& path) const;

 private:
  // What a line of the table is about.
  struct Subject {
    std::string op, backend, kernel, layout;
    bool is_fallback = false;
    auto operator<=>(const Subject&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  struct Totals {
    int64_t count = 0;
    int64_t total_ns = 0;
    int64_t min_ns = INT64_MAX;
    int64_t max_ns = 0;
    int64_t bytes = 0;
  };
  struct NodeTotals {
    int64_t count = 0;
    int64_t total_ns = 0;
    std::set<const Subject*> subjects;
  };
  // What repeats from one call to the next.
  struct Occasion {
    const Subject* subject;  // null for a block
    std::string block, label;
    Shape shape;
    auto operator<=>(const Occasion&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  struct Event {
    const Occasion* occasion;
    int64_t start_ns;
    int64_t duration_ns;
  };

  void add(const Context& context, Subject subject, Ints shape, int64_t bytes,
           Clock::time_point start, Clock::time_point end);
  // Adds "nodes" and "node_table".
  void report_nodes(int64_t all_ns, Value& report) const;
  void add_event(const Context& context, const Subject* subject, Ints shape,
                 Clock::time_point start, Clock::time_point end);

  Clock::time_point origin_ = Clock::now();
  std::map<Subject, Totals> totals_;
  std::map<std::pair<std::string, std::string>, NodeTotals> nodes_;  // by block and label
  std::set<Occasion> occasions_;
  std::deque<Event> events_;
  int64_t dropped_ = 0;
};

}  // namespace opdock::core
