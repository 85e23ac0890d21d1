// Watching what a plugin asks of the C library and the operating system.
#pragma once

#include <functional>
#include <string>

namespace opdock::cli::checker {

// Call it once the plugin is loaded. Returns what cannot be seen here; empty if all can.
std::string install_probes();

// The first thing that `work` does on this thread that real-time code must not; empty if none.
std::string first_real_time_breach(const std::function<void()>& work);

// How much more of the heap is in use after each call of `cycle`, once caches have filled.
int64_t bytes_leaked_by(const std::function<void()>& cycle);

}  // namespace opdock::cli::checker
