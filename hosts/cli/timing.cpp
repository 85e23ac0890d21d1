#include "cli/timing.hpp"

#include <chrono>

namespace opdock::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kFewestCalls = 5;
constexpr size_t kMostCalls = 100'000;  // so that the times do not show in the peak memory

std::vector<int64_t> time_each(const std::function<void()>& call, double seconds, size_t fewest) {
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  std::vector<int64_t> times;
  while (times.size() < fewest || (times.size() < kMostCalls && Clock::now() < end)) {
    times.push_back(time_once(call));
  }
  return times;
}

}  // namespace

int64_t time_once(const std::function<void()>& call) {
  const ContextScope& context = ContextScope::current();
  const Clock::time_point start = Clock::now();
  call();
  context.wait();
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

Timing::Timing(const std::function<void()>& call, double seconds)
    : warm_up_calls_(std::ssize(time_each(call, seconds / 5, 1))),
      sorted_ns_(time_each(call, seconds, kFewestCalls)) {
  std::ranges::sort(sorted_ns_);
}

Value Timing::report() const {
  return Value::map({named("warm_up", warm_up_calls_), named("count", calls()),
                     named("min_ns", percentile_ns(0)), named("p10_ns", percentile_ns(10)),
                     named("median_ns", median_ns()), named("p90_ns", percentile_ns(90)),
                     named("max_ns", percentile_ns(100))});
}

}  // namespace opdock::cli
