#include "simd/micro/philox.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/philox.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using Wide = Vec<uint64_t>;

// A Philox block in each lane. Its words are the low halves of 64-bit lanes, where multiplications
// read them, and the high halves are junk.
struct Blocks {
  Wide a, b, c, d;
};

HWY_INLINE Wide times(Wide word, uint32_t factor) {
  return hn::MulEven(hn::BitCast(Tag<uint32_t>(), word), splat(factor));
}

HWY_INLINE Blocks start(uint64_t first, uint64_t counter) {
  const Wide index = hn::Add(splat(first), hn::Iota(Tag<uint64_t>(), 0));
  return {index, hn::ShiftRight<32>(index), splat(counter), splat(counter >> 32U)};
}

HWY_INLINE Blocks mix(const Blocks& in, Wide low_key, Wide high_key) {
  const Wide first = times(in.a, 0xD2511F53U);
  const Wide second = times(in.c, 0xCD9E8D57U);
  return {hn::Xor(hn::ShiftRight<32>(second), hn::Xor(in.b, low_key)), second,
          hn::Xor(hn::ShiftRight<32>(first), hn::Xor(in.d, high_key)), first};
}

HWY_INLINE Wide joined(Wide low, Wide high) {
  return hn::Or(hn::And(low, splat(uint64_t{UINT32_MAX})), hn::ShiftLeft<32>(high));
}

HWY_INLINE void store(const Blocks& blocks, uint64_t* pairs) {
  hn::StoreInterleaved2(joined(blocks.a, blocks.b), joined(blocks.c, blocks.d), Tag<uint64_t>(),
                        pairs);
}

// Two pairs of words for each block. Two vectors at a time hide the multiplications' latency.
void generate(RandomKey key, int64_t first_block, int64_t count, uint64_t* pairs) {
  constexpr int64_t kStep = kLanes<uint64_t>;
  for (int64_t block = 0; block < count; block += 2 * kStep) {
    Blocks left = start(first_block + block, key.counter);
    Blocks right = start(first_block + block + kStep, key.counter);
    HWY_UNROLL(10)
    for (uint64_t round = 0; round < 10; ++round) {
      const Wide low_key = splat(key.seed + round * 0x9E3779B9U);
      const Wide high_key = splat((key.seed >> 32U) + round * 0xBB67AE85U);
      left = mix(left, low_key, high_key);
      right = mix(right, low_key, high_key);
    }
    store(left, pairs + 2 * block);
    store(right, pairs + 2 * (block + kStep));
  }
}

void uniform_batch(RandomKey key, int64_t batch, int bits, std::byte* output) {
  uint64_t pairs[kRandomBatch];
  const int64_t blocks = bits > 24 ? kRandomBatch / 2 : kRandomBatch / 4;
  generate(key, batch * blocks, blocks, pairs);
  const double unit = 1 / static_cast<double>(int64_t{1} << bits);
  if (bits > 24) {
    for (int64_t i = 0; i < kRandomBatch; ++i) {
      reinterpret_cast<double*>(output)[i] = unit * static_cast<int64_t>(pairs[i] >> (64 - bits));
    }
    return;
  }
  for (int64_t i = 0; i < kRandomBatch; i += kLanes<float>) {
    uint32_t words[kLanes<float>];
    std::memcpy(words, reinterpret_cast<const std::byte*>(pairs) + i * sizeof(uint32_t),
                sizeof(words));
    const auto top = hn::ShiftRightSame(hn::LoadU(Tag<uint32_t>(), words), 32 - bits);
    const Vec<float> whole = hn::ConvertTo(Tag<float>(), hn::BitCast(Tag<int32_t>(), top));
    hn::StoreU(hn::Mul(whole, splat(static_cast<float>(unit))), Tag<float>(),
               reinterpret_cast<float*>(output) + i);
  }
}

UniformBatch uniform_function() { return uniform_batch; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(uniform_function);

UniformBatch find_uniform_batch() { return HWY_DYNAMIC_DISPATCH(uniform_function)(); }

}  // namespace opdock::simd
#endif
