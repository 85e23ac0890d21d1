// Measuring how long a call takes.
#pragma once

#include <functional>

#include "opdock/cpp/value.hpp"

namespace opdock::cli {

// In nanoseconds, until the current context's queues have finished too.
int64_t time_once(const std::function<void()>& call);

class Timing {
 public:
  // Warms up for a fifth of `seconds`, then times each call for `seconds`, and at least five.
  Timing(const std::function<void()>& call, double seconds);

  int64_t calls() const { return std::ssize(sorted_ns_); }
  int64_t percentile_ns(int percent) const {
    return sorted_ns_[((calls() - 1) * percent + 50) / 100];
  }
  int64_t median_ns() const { return percentile_ns(50); }
  Value report() const;

 private:
  int64_t warm_up_calls_;
  std::vector<int64_t> sorted_ns_;
};

}  // namespace opdock::cli
