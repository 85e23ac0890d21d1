#include "registry/machine.hpp"

#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "opdock/cpp/error.hpp"

namespace opdock::registry {
namespace {

int64_t vector_bytes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return 64;
  if (__builtin_cpu_supports("avx2")) return 32;
#endif
  return 16;
}

// One core's peak in float32: two multiply-adds a cycle, at the clock that such processors sustain.
double flops_per_ns(int64_t vector_bytes) {
  if (vector_bytes < 64) return vector_bytes == 32 ? 96 : 32;
#ifdef __x86_64__
  // Before family 1Ah, Zen 5, AMD's units take a 512-bit vector in two halves.
  constexpr unsigned kZen5 = 0x1A;
  std::array<unsigned, 4> words{};
  __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]);
  const unsigned family = (words[0] >> 8U & 0xFU) + (words[0] >> 20U & 0xFFU);
  if (__builtin_cpu_is("amd")) return family >= kZen5 ? 220 : 112;
#endif
  return 176;
}

int64_t cache_bytes(int level, int64_t typical) {
  const int64_t reported = sysconf(level);
  return reported > 0 ? reported : typical;
}

}  // namespace

od_machine describe_machine(const od_thread_pool& pool, int threads) {
  auto machine = sized<od_machine>();
  machine.threads = threads;
  machine.pool = pool.name;
  machine.vector_bytes = vector_bytes();
  machine.l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10);
  machine.l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10);
  // On processors with several dies this is their sum, of which a core uses one share.
  machine.l3_bytes = std::min<int64_t>(cache_bytes(_SC_LEVEL3_CACHE_SIZE, 8 << 20), 32 << 20);
  machine.flops_per_ns = flops_per_ns(machine.vector_bytes);
  machine.cache_bytes_per_ns = 60;
  machine.memory_bytes_per_ns = 15;
  machine.fork_ns = 1500;
  return machine;
}

od_thread_pool serial_pool() {
  const auto loop = [](void* /*state*/, int32_t count, void (*task)(void*, int32_t),
                       void* argument) {
    for (int32_t i = 0; i < count; ++i) task(argument, i);
  };
  return {sizeof(od_thread_pool), 1, "", nullptr, loop};
}

}  // namespace opdock::registry
