// The cost model that the CPU backends share, so that their estimates can be compared.
#pragma once

#include <algorithm>
#include <cmath>

#include "opdock/cpp/signature.hpp"

namespace opdock::common {

// One core's time to read and write `bytes` in all.
inline double traffic_ns(const od_machine& machine, double bytes) {
  const bool cached = bytes <= static_cast<double>(machine.l3_bytes) / 2;
  return bytes / (cached ? machine.cache_bytes_per_ns : machine.memory_bytes_per_ns);
}

// One core's time for `flops`, at this fraction of its peak.
inline double compute_ns(const od_machine& machine, double flops, double efficiency) {
  return flops / (machine.flops_per_ns * efficiency);
}

// How many threads pay for themselves on work that takes one of them `serial_ns`.
inline int threads_for(const od_machine& machine, double serial_ns) {
  const double worthwhile = serial_ns / (2 * machine.fork_ns);
  return static_cast<int>(std::clamp(worthwhile, 1.0, static_cast<double>(machine.threads)));
}

// The time of that work on those threads.
inline double threaded_ns(const od_machine& machine, double serial_ns) {
  const int threads = threads_for(machine, serial_ns);
  return threads == 1 ? serial_ns : serial_ns / threads + machine.fork_ns;
}

}  // namespace opdock::common
