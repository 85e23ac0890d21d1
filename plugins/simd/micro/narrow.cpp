#include "simd/micro/narrow.hpp"

#include <bit>

#include "opdock/cpp/half.hpp"
#include "simd/cache_line.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/narrow.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

constexpr int kVectors = kRegisters / 8;
constexpr int64_t kStep = kLanes<float>;
constexpr int64_t kWidth = kVectors * kStep;
// Hardware does not fetch across pages.
constexpr int64_t kBytesAhead = 2048;
constexpr int64_t kBlocksAhead = 4;
// Sums of so many terms are added to the totals, so that their error does not grow with the length.
constexpr int64_t kLongestPlainRun = 1024;

using Floats = Vec<float>;
using Integers = Vec<int32_t>;

template <class T>
HWY_INLINE Integers promoted(const std::byte* from, int64_t index) {
  const hn::Rebind<T, Tag<float>> narrow;
  return hn::PromoteTo(Tag<int32_t>(), hn::LoadU(narrow, reinterpret_cast<const T*>(from) + index));
}

// A format says how a vector of weights reaches the registers. `pair` points to two terms.
struct BFloat16s {
  static constexpr DType kDType = DType::kBFloat16;
  static constexpr int kBits = 16;
  static HWY_INLINE Floats load(const std::byte* pair, int term, int vector, Integers /*zero*/) {
    const Integers bits = promoted<uint16_t>(pair, term * kWidth + vector * kStep);
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(bits));
  }
};

struct Float16s {
  static constexpr DType kDType = DType::kFloat16;
  static constexpr int kBits = 16;
  static HWY_INLINE Floats load(const std::byte* pair, int term, int vector, Integers /*zero*/) {
    const auto* from = reinterpret_cast<const uint16_t*>(pair) + term * kWidth + vector * kStep;
    // Only the targets with instructions for float16 keep its infinities.
    if constexpr (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON) {
      const hn::Rebind<hwy::float16_t, Tag<float>> halves;
      return hn::PromoteTo(Tag<float>(),
                           hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
    }
    float lanes[kStep];
    std::transform(from, from + kStep, lanes, from_float16);
    return hn::LoadU(Tag<float>(), lanes);
  }
};

template <class T>
struct Bytes {
  using Zero = T;
  static constexpr DType kDType = std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
  static constexpr int kBits = 8;
  static HWY_INLINE Floats load(const std::byte* pair, int term, int vector, Integers zero) {
    const Integers q = promoted<T>(pair, term * kWidth + vector * kStep);
    return hn::ConvertTo(Tag<float>(), hn::Sub(q, zero));
  }
};

struct Nibbles {
  using Zero = uint8_t;
  static constexpr DType kDType = DType::kUInt8;
  static constexpr int kBits = 4;
  // A nibble stays where it is, in a float whose exponent gives its last bit a worth of one. That
  // saves a shift and a conversion, and the difference of two such floats is exact.
  static HWY_INLINE Floats load(const std::byte* pair, int term, int vector, Integers zero) {
    const Integers exponent = splat(std::bit_cast<int32_t>(term == 0 ? 0x1p23F : 0x1p19F));
    const Integers q =
        hn::OrAnd(exponent, promoted<uint8_t>(pair, vector * kStep), splat(15 << (4 * term)));
    const Integers origin = hn::Or(exponent, term == 0 ? zero : hn::ShiftLeft<4>(zero));
    return hn::Sub(hn::BitCast(Tag<float>(), q), hn::BitCast(Tag<float>(), origin));
  }
};

template <class Format>
constexpr int64_t kPairBytes = 2 * kWidth* Format::kBits / 8;

// Calls visit(terms, scales, zeros) for runs of terms that lie in one block. All start on a pair.
template <class Format, class Visit>
HWY_INLINE void for_each_block(const NarrowPanel& panel, Interval terms, const Visit& visit) {
  int64_t block = terms.begin == 0 ? 0 : terms.begin / panel.block;
  for (int64_t begin = terms.begin; begin < terms.end;) {
    const int64_t end = std::min({terms.end, (block + 1) * panel.block, begin + kLongestPlainRun});
    Floats scales[kVectors];
    Integers zeros[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (Format::kBits < 16) {
        __builtin_prefetch(panel.scales + (block + kBlocksAhead) * kWidth + v * kStep);
        if (v == 0) __builtin_prefetch(panel.zeros + (block + kBlocksAhead) * kWidth);
        scales[v] = hn::LoadU(Tag<float>(), panel.scales + block * kWidth + v * kStep);
        zeros[v] = promoted<typename Format::Zero>(panel.zeros, block * kWidth + v * kStep);
      } else {
        scales[v] = splat(1.0F);
        zeros[v] = splat<int32_t>(0);
      }
    }
    visit(Interval{begin, end}, scales, zeros);
    if ((begin = end) == (block + 1) * panel.block) ++block;
  }
}

template <class Format>
HWY_FLATTEN void widen(const NarrowPanel& given, Interval all, float* floats) {
  const NarrowPanel panel = given;  // no store can alias a copy
  for_each_block<Format>(
      panel, all, [&](Interval terms, const Floats* scales, const Integers* zeros) HWY_ATTR {
        const std::byte* pair = panel.weights + terms.begin / 2 * kPairBytes<Format>;
        const auto store = [&](int term) HWY_ATTR {
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v, floats += kStep) {
            const Floats weight = Format::load(pair, term, v, zeros[v]);
            hn::StoreU(Format::kBits < 16 ? hn::Mul(weight, scales[v]) : weight, Tag<float>(),
                       floats);
          }
        };
        for (int64_t left = terms.size(); left > 1; left -= 2, pair += kPairBytes<Format>) {
          store(0);
          store(1);
        }
        if (terms.size() % 2 != 0) store(0);
      });
}

template <class Format, int kRows>
HWY_FLATTEN void multiply_few(const NarrowPanel& panel, const FewRows& rows) {
  using Tile = Sums<Tag<float>, kRows, kVectors>;
  // A cache line is fetched for each trip.
  constexpr int kPairsAtOnce = std::clamp<int64_t>(kCacheLine / kPairBytes<Format>, 1, 4);
  Tile totals;
  for_each_block<Format>(
      panel, {0, rows.terms},
      [&](Interval terms, const Floats* scales, const Integers* zeros) HWY_ATTR {
        Tile even;
        Tile odd;
        const std::byte* pair = panel.weights + terms.begin / 2 * kPairBytes<Format>;
        const float* a = rows.a + terms.begin;
        const auto add = [&](Tile& sums, int term) HWY_ATTR {
          sums.for_each([&](Floats& sum, int r, int v) HWY_ATTR {
            sum = hn::MulAdd(splat(a[r * rows.a_pitch + term]),
                             Format::load(pair, term, v, zeros[v]), sum);
          });
        };
        const auto add_pair = [&]() HWY_ATTR {
          add(even, 0);
          add(odd, 1);
          a += 2;
          pair += kPairBytes<Format>;
        };
        int64_t left = terms.size();
        for (; left >= 2 * kPairsAtOnce; left -= 2 * kPairsAtOnce) {
#pragma GCC unroll 4
          for (int64_t line = 0; line < kPairBytes<Format>; line += kCacheLine)
            __builtin_prefetch(pair + kBytesAhead + line);
#pragma GCC unroll 4
          for (int i = 0; i < kPairsAtOnce; ++i) add_pair();
        }
        for (; left > 1; left -= 2) add_pair();
        if (left > 0) add(even, 0);
        totals.for_each([&](Floats& total, int r, int v) HWY_ATTR {
          total = hn::MulAdd(hn::Add(even.all[r][v], odd.all[r][v]), scales[v], total);
        });
      });
  totals.for_each([&](Floats& total, int r, int v) HWY_ATTR {
    Part<Tag<float>>(0, rows.columns - v * kStep)
        .store(total, rows.y + r * rows.y_pitch + v * kStep);
  });
}

template <class Format>
constexpr WeightFormat kFormat{Format::kDType,
                               Format::kBits,
                               widen<Format>,
                               {multiply_few<Format, 1>, multiply_few<Format, 2>}};

constexpr NarrowTarget kNarrowTarget{kWidth,
                                     {kFormat<BFloat16s>, kFormat<Float16s>, kFormat<Bytes<int8_t>>,
                                      kFormat<Bytes<uint8_t>>, kFormat<Nibbles>}};

const NarrowTarget* own_narrow_target() { return &kNarrowTarget; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(own_narrow_target);

const NarrowTarget& narrow_target() { return *HWY_DYNAMIC_DISPATCH(own_narrow_target)(); }

}  // namespace opdock::simd
#endif
