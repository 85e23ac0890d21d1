// Which cores this process may use, and how much of them.
#pragma once

#include <sched.h>

#include <optional>
#include <string>

namespace opdock::pool {

// With OMP_PROC_BIND or OMP_PLACES, GNU's OpenMP library pins the thread that loads it to one core,
// and only that library still knows the others. None if it has not done so.
std::optional<cpu_set_t> cores_before_pinning();

// The tightest CPU quota of this process's cgroup and its ancestors, in cores, rounded up. `root`
// goes before /proc and /sys.
std::optional<int> quota_in_cores(const std::string& root = "");

// As many as the affinity mask and the quota allow, or fewer if OMP_NUM_THREADS says so.
int default_threads();

}  // namespace opdock::pool
