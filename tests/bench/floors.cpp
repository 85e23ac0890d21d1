#include "bench/floors.hpp"

#include <benchmark/benchmark.h>
#include <sys/mman.h>

#include <cstring>

#include "bench/data.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/floors.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opdock::bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;

// As one stream, or as four, which lets some cores keep more loads in flight.
float read_all(const float* in, int64_t count, bool split) {
  const Floats d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t gap = split ? count / 4 : lanes;
  auto a = hn::Zero(d);
  auto b = a;
  auto c = a;
  auto e = a;
  for (int64_t left = count; left > 0; left -= 4 * lanes, in += split ? lanes : 4 * lanes) {
    a += hn::Load(d, in);
    b += hn::Load(d, in + gap);
    c += hn::Load(d, in + 2 * gap);
    e += hn::Load(d, in + 3 * gap);
  }
  return hn::GetLane(hn::SumOfLanes(d, (a + b) + (c + e)));
}

void add_one(const float* in, float* out, int64_t count, bool bypass_cache) {
  const Floats d;
  for (int64_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto sum = hn::Load(d, in + i) + hn::Set(d, 1);
    bypass_cache ? hn::Stream(sum, d, out + i) : hn::Store(sum, d, out + i);
  }
  hwy::FlushStream();
}

// Each of `sums` is an independent chain, in a register of its own.
template <class... Vectors>
HWY_INLINE float run_chains(int64_t count, float factor, Vectors... sums) {
  const Floats d;
  const auto scale = hn::Set(d, factor);
  for (; count > 0; count -= sizeof...(sums) * hn::Lanes(d)) {
    ((sums = hn::MulAdd(sums, scale, scale)), ...);
  }
  return hn::GetLane((sums + ...));
}

// Twelve chains hide the latency of two units, and fit sixteen registers.
float multiply_add(int64_t count, float factor) {
  const Floats d;
  return run_chains(count, factor, hn::Iota(d, 0), hn::Iota(d, 1), hn::Iota(d, 2), hn::Iota(d, 3),
                    hn::Iota(d, 4), hn::Iota(d, 5), hn::Iota(d, 6), hn::Iota(d, 7), hn::Iota(d, 8),
                    hn::Iota(d, 9), hn::Iota(d, 10), hn::Iota(d, 11));
}

}  // namespace opdock::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::bench {
namespace {

HWY_EXPORT(read_all);
HWY_EXPORT(add_one);
HWY_EXPORT(multiply_add);

constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kGrain = 64;  // four of the widest vectors

// Each thread's part of `count` floats, in whole vectors.
int64_t share_of(int64_t count, int threads) { return ceil_div(count, kGrain * threads) * kGrain; }

std::shared_ptr<float> random_buffer(int64_t count) {
  const int64_t bytes = ceil_div(count * sizeof(float), kHugePage) * kHugePage;
  std::shared_ptr<float> buffer(static_cast<float*>(std::aligned_alloc(kHugePage, bytes)),
                                std::free);
  if (buffer == nullptr) throw std::bad_alloc();
  madvise(buffer.get(), bytes, MADV_HUGEPAGE);
  const Noise noise{{count}};
#pragma omp parallel for num_threads(kThreads)
  for (int64_t i = 0; i < count; ++i) buffer.get()[i] = noise[i];
  return buffer;
}

template <class Task>
void on_threads(int threads, const Task& task) {
  if (threads == 1) return task(0);
#pragma omp parallel for num_threads(threads)
  for (int thread = 0; thread < threads; ++thread) task(thread);
}

// Times pass(in, out, count) on each thread's part of two buffers.
template <class Pass>
Trial between_buffers(int64_t count, int threads, Pass pass) {
  const int64_t share = share_of(count, threads);
  return {[=, in = random_buffer(share * threads), out = random_buffer(share * threads)] {
    on_threads(threads, [&](int i) { pass(in.get() + i * share, out.get() + i * share, share); });
    benchmark::ClobberMemory();
  }};
}

Trial reading(int64_t count, bool split) {
  return between_buffers(count, kThreads, [=](auto in, auto out, int64_t share) {
    *out = HWY_DYNAMIC_DISPATCH(read_all)(in, share, split);
  });
}

Trial adding(int64_t count, bool bypass_cache) {
  return between_buffers(count, kThreads, [=](auto in, auto out, int64_t share) {
    HWY_DYNAMIC_DISPATCH(add_one)(in, out, share, bypass_cache);
  });
}

}  // namespace

void add_memcpy_floor(Bench& bench, const std::string& name, int64_t bytes) {
  for (const int threads : {1, kThreads}) {
    if (threads == 1 && bytes >= kHugePage) continue;
    bench.add(text(name, '@', threads, threads == 1 ? " thread" : " threads"), [=] {
      return between_buffers(bytes / sizeof(float), threads, [](auto in, auto out, int64_t count) {
        std::memcpy(out, in, count * sizeof(float));
      });
    });
  }
}

void add_copy_floor(Bench& bench, const std::string& name, int64_t bytes) {
  add_memcpy_floor(bench, name, bytes);
  // The addition is free.
  if (bytes >= kHugePage) add_streaming_floor(bench, name, bytes / sizeof(float));
}

void add_read_floor(Bench& bench, const std::string& name, int64_t count) {
  for (const bool split : {false, true})
    bench.add(name + (split ? "@4 streams" : "@1 stream"), [=] { return reading(count, split); });
}

void add_streaming_floor(Bench& bench, const std::string& name, int64_t count) {
  for (const bool bypass_cache : {false, true}) {
    bench.add(name + (bypass_cache ? "@streaming stores" : "@cached stores"),
              [=] { return adding(count, bypass_cache); });
  }
}

void add_streaming_and_read_floor(Bench& bench, const std::string& name, int64_t count) {
  for (const bool split : {false, true}) {
    bench.add(name + (split ? "@4 streams" : "@1 stream"), [=] {
      return Trial{[add = adding(count, true), read = reading(count, split)] {
        add.step();
        read.step();
      }};
    });
  }
}

void add_arithmetic_floor(Bench& bench, const std::string& name, int64_t multiply_adds,
                          int threads) {
  bench.add(name, [=] {
    return Trial{[=] {
      on_threads(threads, [&](int /*thread*/) {
        benchmark::DoNotOptimize(HWY_DYNAMIC_DISPATCH(multiply_add)(multiply_adds / threads, 0.5F));
      });
    }};
  });
}

}  // namespace opdock::bench
#endif
