// Random numbers, by Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2,
// 3").
#include "opdock/cpp/registrar.hpp"
#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

using Words = std::array<uint32_t, 4>;

uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32U); }

// Word `index` of the frame's endless sequence.
uint64_t word(const od_frame& frame, uint64_t index) {
  Words state{low(index / 4), high(index / 4), low(frame.random_counter),
              high(frame.random_counter)};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * state[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * state[2];
    state = {high(second) ^ state[1] ^ (low(frame.random_seed) + round * 0x9E3779B9U), low(second),
             high(first) ^ state[3] ^ (high(frame.random_seed) + round * 0xBB67AE85U), low(first)};
  }
  return state[index % 4];
}

// It has no more bits than the dtype holds, so it is never rounded up to 1.
double uniform(const od_frame& frame, uint64_t index, DType dtype) {
  if (dtype == DType::kFloat64) {
    const uint64_t both = word(frame, 2 * index + 1) << 32U | word(frame, 2 * index);
    return std::ldexp(static_cast<double>(both >> 11U), -53);
  }
  const int bits = dtype == DType::kFloat32 ? 24 : dtype == DType::kFloat16 ? 11 : 8;
  return std::ldexp(static_cast<double>(word(frame, index) >> (32 - bits)), -bits);
}

// Not a Loop, since it needs the frame.
struct RandomLike {
  static void query(Query& query) {
    constexpr double kNsPerElement = 40;
    query.offer({.cost_ns = kNsPerElement * static_cast<double>(query.output().elements())});
  }

  void run(const Frame& frame) const {
    const Operand out(frame.raw().outputs[0]);
    uint64_t count = 0;
    for_each_index(out.shape(),
                   [&](Ints index) { out.set(index, uniform(frame.raw(), count++, out.dtype())); });
    out.zero_padding();
  }
};

}  // namespace

void add_random(Registrar& registrar) { registrar.add_kernel<RandomLike>("random_like", "loop"); }

}  // namespace opdock::reference
