// What is the same on every system.
#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

#include <array>

#include "os/os.hpp"

namespace opdock::os {
namespace {

#if defined(__x86_64__)

constexpr uint64_t kFlushingBits = 0x8040;
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t bits) { _mm_setcsr(bits); }

Processor examine() {
  enum Register { kA, kB, kC, kD };
  const auto leaf = [](unsigned number, unsigned part) {
    std::array<unsigned, 4> words{};
    __get_cpuid_count(number, part, words.data(), &words[kB], &words[kC], &words[kD]);
    return words;
  };
  const auto has = [](unsigned word, unsigned bit) { return (word >> bit & 1U) != 0; };
  const auto basic = leaf(1, 0);
  Processor found;
  // The compiler's test also asks whether the system saves those registers.
  found.has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                   __builtin_cpu_supports("bmi2") && has(basic[kC], 29);
  found.has_avx512 = found.has_avx2 && __builtin_cpu_supports("avx512f") &&
                     __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                     __builtin_cpu_supports("avx512bw");
  found.has_avx_vnni = found.has_avx2 && has(leaf(7, 1)[kA], 4);
  found.has_avx512_vnni = found.has_avx512 && __builtin_cpu_supports("avx512vnni");
  found.has_avx512_bf16 = found.has_avx512 && has(leaf(7, 1)[kA], 5);
  if (__builtin_cpu_is("amd"))
    found.amd_family = (basic[kA] >> 8U & 0xFU) + (basic[kA] >> 20U & 0xFFU);
  return found;
}

#elif defined(__aarch64__)

constexpr uint64_t kFlushingBits = 1U << 24U;
uint64_t float_mode() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void set_float_mode(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
Processor examine() { return {.has_neon_dot = system_reports_neon_dot()}; }

#else

constexpr uint64_t kFlushingBits = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t /*bits*/) {}
Processor examine() { return {}; }

#endif

}  // namespace

// opdock::embedded has a definition that takes the place of this one.
[[gnu::weak]] bool is_embedded() { return false; }

const Processor& processor() {
  static const Processor kFound = examine();
  return kFound;
}

uint64_t flush_denormals() {
  const uint64_t old = float_mode();
  set_float_mode(old | kFlushingBits);
  return old;
}

void restore_float_mode(uint64_t mode) { set_float_mode(mode); }

}  // namespace opdock::os
