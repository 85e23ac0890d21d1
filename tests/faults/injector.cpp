#include "faults/injector.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>
#include <span>
#include <unordered_map>

namespace opdock::test {
namespace {

// They do not survive a failed allocation, and are not ours to mend. The last is a test's device.
constexpr std::array kSpared{"libdnnl", "/late.so"};

struct Event {
  uint64_t callers;
  bool is_spared;
};

// Nothing here allocates, and a loader's workers share it.
struct State {
  std::atomic<bool> is_watching{false};
  std::atomic<bool> has_struck{false};
  std::atomic<int64_t> count{0};
  std::atomic<int64_t> at{-1};
  std::atomic<int64_t> live{0};
  Fault fault = Fault::kAllocation;
  int census_depth = 0;
  std::array<Event, 1U << 19U> census{};
};

State& state() {
  static constinit State one;
  return one;
}

// Whether `address` lies in a library that has `name` in its path.
bool lies_in(void* address, const char* name) {
  dl_find_object library;
  return _dl_find_object(address, &library) == 0 &&
         std::strstr(library.dlfo_link_map->l_name, name) != nullptr;
}

bool is_spared(void* caller) {
  return std::ranges::any_of(kSpared, [&](const char* name) { return lies_in(caller, name); });
}

// Inlined, so that the first frame is that of `strikes`.
[[gnu::always_inline]] inline Event describe_event(int depth) {
  std::array<void*, 64> frames{};
  const std::span stack(frames.data(), backtrace(frames.data(), frames.size()));
  Event event{0, state().fault != Fault::kCallback && std::ranges::any_of(stack, is_spared)};
  for (void* frame : stack.first(std::min<size_t>(stack.size(), depth)))
    event.callers = (event.callers ^ reinterpret_cast<uintptr_t>(frame)) * 0x9e3779b97f4a7c15U;
  return event;
}

[[gnu::noinline]] bool strikes(bool is_callback) {
  State& now = state();
  if (!now.is_watching || is_callback != (now.fault == Fault::kCallback)) return false;
  const int64_t number = now.count++;
  if (now.census_depth > 0) now.census.at(number) = describe_event(now.census_depth);
  const int64_t at = now.at;
  const bool is_due = now.fault == Fault::kExhaustion ? at >= 0 && number >= at : number == at;
  if (!is_due || describe_event(0).is_spared) return false;
  now.has_struck = true;
  return true;
}

// libopdock takes the memory of tensors from malloc and aligned_alloc. The C library's own users of
// those are left alone.
[[gnu::noinline]] bool core_goes_without(void* caller) {
  return state().is_watching && lies_in(caller, "libopdock.so") && strikes(false);
}

}  // namespace

void watch() { state().is_watching = true; }
void unwatch() { state().is_watching = false; }

void plan_fault(Fault fault, int64_t at) {
  state().fault = fault;
  state().at = at;
  state().count = 0;
  state().has_struck = false;
  state().census_depth = 0;
}

bool has_struck() { return state().has_struck; }
void spare() { state().at = -1; }

void start_census(Fault fault, int depth) {
  describe_event(0);  // the first backtrace loads a library
  plan_fault(fault, -1);
  state().census_depth = depth;
}

std::vector<int64_t> finish_census(int repeats) {
  std::unordered_map<uint64_t, int> seen;
  std::vector<int64_t> chosen;
  for (int64_t number = 0; number < state().count; ++number) {
    const Event& event = state().census[number];
    if (!event.is_spared && seen[event.callers]++ < repeats) chosen.push_back(number);
  }
  return chosen;
}

bool callback_fails() { return strikes(true); }
int64_t live_allocations() { return state().live; }

}  // namespace opdock::test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
// A sanitizer's allocator if there is one, and otherwise the C library's.
extern "C" {
[[gnu::weak]] void* __interceptor_malloc(size_t bytes) noexcept;
[[gnu::weak]] void* __interceptor_memalign(size_t alignment, size_t bytes) noexcept;
void* __libc_malloc(size_t bytes) noexcept;
void* __libc_memalign(size_t alignment, size_t bytes) noexcept;
}

#pragma GCC visibility push(default)

extern "C" void* malloc(size_t size) noexcept {
  if (opdock::test::core_goes_without(__builtin_return_address(0))) return nullptr;
  return (__interceptor_malloc != nullptr ? __interceptor_malloc : __libc_malloc)(size);
}

extern "C" void* aligned_alloc(size_t alignment, size_t size) noexcept {
  if (opdock::test::core_goes_without(__builtin_return_address(0))) return nullptr;
  return (__interceptor_memalign != nullptr ? __interceptor_memalign : __libc_memalign)(alignment,
                                                                                        size);
}

// The scenarios save thousands of files, none of which need outlast a power cut.
extern "C" int fsync(int /*file*/) { return 0; }

// A sanitizer has its own of each form, so all are replaced.
void* operator new(size_t bytes, std::align_val_t alignment) {
  const auto unit = static_cast<size_t>(alignment);
  void* memory = opdock::test::strikes(false)       ? nullptr
                 : unit > alignof(std::max_align_t) ? aligned_alloc(unit, bytes)
                                                    : malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  ++opdock::test::state().live;
  return memory;
}

void operator delete(void* memory) noexcept {
  if (memory != nullptr) --opdock::test::state().live;
  std::free(memory);
}

void* operator new(size_t bytes) { return operator new (bytes, std::align_val_t{1}); }
void* operator new[](size_t bytes) { return operator new(bytes); }
void* operator new[](size_t bytes, std::align_val_t unit) { return operator new(bytes, unit); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  try {
    return operator new(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}
void* operator new[](size_t bytes, const std::nothrow_t& tag) noexcept {
  return operator new(bytes, tag);
}

void operator delete[](void* memory) noexcept { operator delete(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }
void operator delete[](void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t /*unit*/) noexcept { operator delete(memory); }
void operator delete[](void* memory, std::align_val_t /*unit*/) noexcept {
  operator delete(memory);
}
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*unit*/) noexcept {
  operator delete(memory);
}
void operator delete[](void* memory, size_t /*bytes*/, std::align_val_t /*unit*/) noexcept {
  operator delete(memory);
}

#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
