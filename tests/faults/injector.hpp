// Makes one allocation or one plugin callback fail, by its place in the order of all.
#pragma once

#include <cstdint>
#include <vector>

#include "opdock/opdock.h"

namespace opdock::test {

enum class Fault {
  kAllocation,
  kExhaustion,  // that allocation, and each later one
  kCallback,
};

inline constexpr const char* kInjected = "an injected fault";

// Only between these two does anything count or fail.
void watch();
void unwatch();

// Starts counting from 0. Event number `at` will fail; with -1, none.
void plan_fault(Fault fault, int64_t at);
bool has_struck();
// Nothing more fails.
void spare();

// As plan_fault with -1, and notes the innermost `depth` frames of each event.
void start_census(Fault fault, int depth);
// The number of each event that was among the first `repeats` with its callers.
std::vector<int64_t> finish_census(int repeats);

// A callback asks this when it is entered.
bool callback_fails();

// How many results of operator new have not been deleted.
int64_t live_allocations();

// The plugin in that file, with a fault before each of its callbacks.
od_plugin_def fallible_plugin(const char* path);

}  // namespace opdock::test
