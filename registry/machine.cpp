#include "registry/machine.hpp"

#include "opdock/cpp/error.hpp"
#include "os/os.hpp"

namespace opdock::registry {
namespace {

int64_t vector_bytes() {
  return os::processor().has_avx512 ? 64 : os::processor().has_avx2 ? 32 : 16;
}

// One core's peak in float32: two multiply-adds a cycle, at the clock that such processors sustain.
double flops_per_ns(int64_t vector_bytes) {
  if (vector_bytes < 64) return vector_bytes == 32 ? 96 : 32;
  // Before family 1Ah, Zen 5, AMD's units take a 512-bit vector in two halves.
  constexpr unsigned kZen5 = 0x1A;
  const unsigned family = os::processor().amd_family;
  return family == 0 ? 176 : family >= kZen5 ? 220 : 112;
}

}  // namespace

od_machine describe_machine(const od_thread_pool& pool, int threads) {
  auto machine = sized<od_machine>();
  machine.threads = threads;
  machine.pool = pool.name;
  machine.vector_bytes = vector_bytes();
  machine.l1_bytes = os::cache_bytes(1).value_or(32 << 10);
  machine.l2_bytes = os::cache_bytes(2).value_or(512 << 10);
  // On processors with several dies this is their sum, of which a core uses one share.
  machine.l3_bytes = std::min<int64_t>(os::cache_bytes(3).value_or(8 << 20), 32 << 20);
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
