// Blocks, barriers and shuffles. Each thread of a block is a fiber, and they take turns from one
// barrier or shuffle to the next. So the whole block must reach each, which is stricter than CUDA.
#include <ucontext.h>

#include <array>
#include <memory>

#include "cuda_runtime.h"

namespace emulation {
namespace {

constexpr unsigned kMostThreads = 256;
constexpr size_t kStackBytes = 64 << 10;

enum class Stop { kEnd, kBarrier, kShuffle };

// The compiler's own setjmp switches stacks without swapcontext's two system calls.
using Place = std::array<void*, 5>;

struct Fiber {
  Place place{};
  bool has_started = false;
  unsigned shuffles = 0;
  std::array<uint64_t, 2> posted{};  // in turns, since a neighbour may be one shuffle behind
  alignas(64) std::array<char, kStackBytes> stack{};
};

std::array<Fiber, kMostThreads> fibers;
Place scheduler;
const std::function<void()>* body = nullptr;
Stop stop = Stop::kEnd;
bool on_fiber = false;

[[gnu::noinline]] void jump(Place& place) { __builtin_longjmp(place.data(), 1); }

[[gnu::noinline]] void pause_at(Stop where) {
  stop = where;
  if (on_fiber && __builtin_setjmp(fibers[threadIdx.x].place.data()) == 0) jump(scheduler);
}

// A fiber is never unwound, so what AddressSanitizer knows of its stack stays true.
void live() {
  while (true) {
    (*body)();
    pause_at(Stop::kEnd);
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  fiber.has_started = true;
  ucontext_t context{};
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, live, 0);
  setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler.data()) != 0) return;
  Fiber& fiber = fibers[threadIdx.x];
  fiber.has_started ? jump(fiber.place) : start(fiber);
}

bool run_block(unsigned threads) {
  on_fiber = true;
  resume(0);
  if (stop == Stop::kEnd) {  // it met no barrier, so the others need no fibers
    on_fiber = false;
    for (threadIdx.x = 1; threadIdx.x < threads; ++threadIdx.x) (*body)();
    return stop == Stop::kEnd;
  }
  while (true) {
    const Stop first = stop;
    for (unsigned thread = 1; thread < threads; ++thread) {
      resume(thread);
      if (stop != first) return false;
    }
    if (first == Stop::kEnd) return true;
    resume(0);
  }
}

}  // namespace

void meet_at_barrier() { pause_at(Stop::kBarrier); }

uint64_t swap_in_warp(uint64_t bits, int lane_mask) {
  const unsigned own = threadIdx.x;
  const unsigned turn = fibers[own].shuffles++ % 2;
  fibers[own].posted[turn] = bits;
  pause_at(Stop::kShuffle);
  return fibers[own ^ (lane_mask % 32)].posted[turn];
}

bool run_grid(dim3 grid, dim3 block, const std::function<void()>& thread) {
  if (block.x > kMostThreads || block.y != 1) return false;
  body = &thread;
  gridDim = grid;
  // Backwards, since no kernel may count on the order.
  for (unsigned index = grid.x * grid.y; index-- > 0;) {
    blockIdx = dim3(index % grid.x, index / grid.x);
    if (!run_block(block.x)) return false;
  }
  return true;
}

}  // namespace emulation
