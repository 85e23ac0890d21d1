// What the programs for a GPU machine share. They print a line for each case, for peer.py: its
// name, its seconds, and the bytes that it must read and write.
#pragma once

#include <chrono>
#include <cstdio>

#include "opdock/opdock.hpp"

namespace opdock {

inline constexpr uint32_t kOnlyThosePlugins =
    OD_RUNTIME_NO_ENVIRONMENT | OD_RUNTIME_NO_BUNDLED_PLUGINS;
inline constexpr const char* kWithTf32 = "[plugins.options.cuda]\ntf32 = true\n";

inline std::string policy_with(const std::vector<std::string>& plugins) {
  std::string policy = "[plugins]\npaths = [";
  for (const std::string& path : plugins) policy += text('\'', path, "', ");
  return policy + "]\n";
}

inline double seconds_of(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  ContextScope::current().wait();
  const Clock::time_point start = Clock::now();
  work();
  ContextScope::current().wait();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline void print_line(const std::string& name, double seconds, int64_t bytes) {
  std::printf("%s\t%g\t%ld\n", name.c_str(), seconds, bytes);
  std::fflush(stdout);
}

// The best of three rounds, the first of which also plans.
inline void report(const std::string& name, int repeats, int64_t bytes,
                   const std::function<void()>& work) {
  const auto round = [&] {
    return seconds_of([&] {
      for (int i = 0; i < repeats; ++i) work();
    });
  };
  print_line(name, std::min({round(), round(), round()}) / repeats, bytes);
}

}  // namespace opdock
