#include "simd/micro/integers.hpp"

#include <limits>
#include <utility>

#include "os/os.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/integers.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using Floats = Vec<float>;
using Words = Vec<int32_t>;

constexpr int64_t kStep = kLanes<int32_t>;
constexpr int kVectors = 2;
constexpr int64_t kWidth = kVectors * kStep;
constexpr int64_t kBytesAhead = 2048;

HWY_INLINE Words load_words(const void* from) {
  Words words;
  std::memcpy(&words.raw, from, kStep * sizeof(int32_t));
  return words;
}

HWY_INLINE void store_words(Words words, void* to) {
  std::memcpy(to, &words.raw, kStep * sizeof(int32_t));
}

[[maybe_unused]] HWY_INLINE Words splat_quad(const uint8_t* from) {
  int32_t quad = 0;
  std::memcpy(&quad, from, sizeof quad);
  return splat(quad);
}

// How a row's bytes are kept: as they are, less 128, or as int16.
enum class Staged { kUnsigned, kSigned, kSplit };

// Each of these adds to every lane of a tile the four products of a row's quad and a column's.
struct PlainQuads {
  static constexpr Staged kStaged = Staged::kUnsigned;
  static constexpr int kRows = 4;
  static constexpr double kTermsPerCycle = 0.5;

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const uint8_t* a, int64_t pitch, int64_t /*odd*/,
                             const Words* w) {
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      for (int i = 0; i < 4; ++i) {
        const Words weight = hn::ShiftRight<24>(hn::ShiftLeftSame(w[v], 24 - 8 * i));
        sum = hn::Add(sum, hn::Mul(weight, splat<int32_t>(a[r * pitch + i])));
      }
    });
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

// vpmaddubsw would saturate, so this multiplies pairs of int16.
struct SplitQuads {
  static constexpr Staged kStaged = Staged::kSplit;
  static constexpr int kRows = kRegisters == 32 ? 8 : 4;
  static constexpr double kTermsPerCycle = 3.4;

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const uint8_t* a, int64_t pitch, int64_t odd,
                             const Words* w) {
    const hn::Repartition<int16_t, Tag<int32_t>> halves;
    const auto add_pairs = [&](const uint8_t* pairs, const auto& signed_half) HWY_ATTR {
      sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
        Words unused = hn::Zero(Tag<int32_t>());
        sum = hn::ReorderWidenMulAccumulate(Tag<int32_t>(),
                                            hn::BitCast(halves, splat_quad(pairs + r * pitch)),
                                            signed_half(hn::BitCast(halves, w[v])), sum, unused);
        // Otherwise GCC computes all the products first, and spills.
        asm volatile("" : "+v"(sum.raw));
      });
    };
    add_pairs(a, [](auto both) HWY_ATTR { return hn::ShiftRight<8>(hn::ShiftLeft<8>(both)); });
    add_pairs(a + odd, [](auto both) HWY_ATTR { return hn::ShiftRight<8>(both); });
  }
};

// Highway has no name for this instruction, nor a target for each kind of VNNI.
struct VnniQuads {
  static constexpr Staged kStaged = Staged::kUnsigned;
  static constexpr int kRows = kRegisters == 32 ? 8 : 6;
  static constexpr double kTermsPerCycle = 7;

  static bool exists() {
    return HWY_TARGET == HWY_AVX2 ? os::processor().has_avx_vnni : os::processor().has_avx512_vnni;
  }

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const uint8_t* a, int64_t pitch, int64_t /*odd*/,
                             const Words* w) {
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      auto held = sum.raw;
      const auto quad = splat_quad(a + r * pitch).raw;
#if HWY_TARGET == HWY_AVX2
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(held) : "x"(quad), "x"(w[v].raw));
#else
      asm("vpdpbusd %2, %1, %0" : "+v"(held) : "v"(quad), "v"(w[v].raw));
#endif
      sum = Words{held};
    });
  }
};

#elif HWY_TARGET == HWY_NEON

// NEON multiplies only bytes of one signedness. A product fits int16, but a sum of two may not.
struct LongQuads {
  static constexpr Staged kStaged = Staged::kSigned;
  static constexpr int kRows = 8;
  static constexpr double kTermsPerCycle = 1.6;

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const uint8_t* a, int64_t pitch, int64_t /*odd*/,
                             const Words* w) {
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      const int8x16_t quad = vreinterpretq_s8_s32(splat_quad(a + r * pitch).raw);
      const int8x16_t weights = vreinterpretq_s8_s32(w[v].raw);
      const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(quad), vget_low_s8(weights)));
      const int32x4_t high = vpaddlq_s16(vmull_high_s8(quad, weights));
      sum = hn::Add(sum, Words(vpaddq_s32(low, high)));
    });
  }
};

// Highway has no target with this instruction.
struct DotQuads {
  static constexpr Staged kStaged = Staged::kSigned;
  static constexpr int kRows = 8;
  static constexpr double kTermsPerCycle = 7;

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const uint8_t* a, int64_t pitch, int64_t /*odd*/,
                             const Words* w) {
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      auto held = sum.raw;
      asm(".arch armv8.2-a+dotprod+crypto\n\tsdot %0.4s, %1.16b, %2.16b"
          : "+w"(held)
          : "w"(splat_quad(a + r * pitch).raw), "w"(w[v].raw));
      sum = Words(held);
    });
  }
};

#endif

template <class Quads, int kRows>
HWY_FLATTEN void multiply_integers(const IntegerTile& given) {
  const IntegerTile tile = given;  // no store can alias a copy
  alignas(64) float totals[kRows][kWidth];
  const std::byte* panel = tile.panel;
  const uint8_t* a = tile.a;
  for (int64_t block = 0; block < tile.blocks; ++block) {
    Sums<Tag<int32_t>, kRows, kVectors> sums;
    sums.for_each([&](Words& sum, int /*row*/, int v) HWY_ATTR {
      sum = hn::Mul(load_words(panel + 4 * v * kStep),
                    splat((Quads::kStaged == Staged::kSigned ? 128 : 0) - tile.a_zero));
    });
    panel += 4 * kWidth;
    for (const uint8_t* end = a + 4 * tile.quads; a < end; a += 4, panel += 4 * kWidth) {
      if constexpr (kRows <= 2) __builtin_prefetch(panel + kBytesAhead);
      const Words weights[] = {load_words(panel), load_words(panel + 4 * kStep)};
      Quads::add(sums, a, tile.a_pitch, tile.odd_offset, weights);
    }
    const RowBlock* rows = tile.row_blocks + block;
    if (tile.zeros != nullptr) {
      sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
        const Words zeros = load_words(tile.zeros + v * kStep);
        sum = hn::Sub(sum, hn::Mul(zeros, splat(rows[r * tile.blocks].sum)));
      });
    }
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      float* total = &totals[r][v * kStep];
      if (tile.scales == nullptr) return store_words(sum, total);
      const Floats earlier = block == 0 ? splat(0.0F) : hn::Load(Tag<float>(), total);
      const Floats scale = splat(rows[r * tile.blocks].scale);
      hn::Store(hn::MulAdd(hn::ConvertTo(Tag<float>(), sum), scale, earlier), Tag<float>(), total);
    });
  }
  for (int v = 0; v < kVectors; ++v) {
    const Part<Tag<float>> lanes(0, tile.columns - v * kStep);
    for (int r = 0; r < kRows; ++r) {
      Floats total = hn::Load(Tag<float>(), &totals[r][v * kStep]);
      if (tile.scales != nullptr)
        total = hn::Mul(total, hn::LoadU(Tag<float>(), tile.scales + v * kStep));
      lanes.store(total, tile.y + r * tile.y_pitch + v * kStep);
    }
  }
}

template <Staged kStaged>
int32_t stage_row(uint8_t* terms, int64_t count, uint8_t flip, int64_t odd_offset) {
  const Words low_bytes = splat<int32_t>(0x00FF00FF);
  const Words flips = splat(static_cast<int32_t>(flip * 0x01010101U));
  Words sums = splat<int32_t>(0);
  for (int64_t i = 0; i < count; i += 4 * kStep) {
    const Words quads = hn::Xor(load_words(terms + i), flips);
    const Words even = hn::And(quads, low_bytes);
    const Words odd = hn::And(hn::ShiftRight<8>(quads), low_bytes);
    const Words signs = splat(static_cast<int32_t>(kStaged == Staged::kSigned ? 0x80808080U : 0));
    store_words(kStaged == Staged::kSplit ? even : hn::Xor(quads, signs), terms + i);
    if constexpr (kStaged == Staged::kSplit) store_words(odd, terms + odd_offset + i);
    const Words pairs = hn::Add(even, odd);
    sums =
        hn::Add(sums, hn::Add(hn::And(pairs, splat<int32_t>(0xFFFF)), hn::ShiftRight<16>(pairs)));
  }
  return hn::GetLane(hn::SumOfLanes(Tag<int32_t>(), sums));
}

float round_terms(const float* terms, uint8_t* bytes) {
  Floats largest = splat(0.0F);
  Floats poison = largest;  // NaN if any term is not finite
  for (int64_t i = 0; i < kStagedTerms; i += kStep) {
    const Floats x = hn::LoadU(Tag<float>(), terms + i);
    largest = hn::Max(largest, hn::Abs(x));
    poison = hn::MulAdd(x, splat(0.0F), poison);
  }
  constexpr float kLeastScale = 0x1p-126F;
  const float scale =
      std::max(hn::GetLane(hn::MaxOfLanes(Tag<float>(), largest)) / 127, kLeastScale);
  const hn::Rebind<uint8_t, Tag<float>> narrow;
  for (int64_t i = 0; i < kStagedTerms; i += kStep) {
    const Floats steps =
        hn::MulAdd(hn::LoadU(Tag<float>(), terms + i), splat(1 / scale), splat(128.0F));
    hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(steps)), narrow, bytes + i);
  }
  return scale + hn::GetLane(hn::SumOfLanes(Tag<float>(), poison));
}

template <class Quads, int... kIndex>
constexpr IntegerTarget target_of(std::integer_sequence<int, kIndex...> /*rows*/) {
  return {.width = kWidth,
          .most_rows = Quads::kRows,
          .terms_per_cycle = Quads::kTermsPerCycle,
          .splits_rows = Quads::kStaged == Staged::kSplit,
          .stage = stage_row<Quads::kStaged>,
          .round = round_terms,
          .multiply = {multiply_integers<Quads, kIndex + 1>...}};
}

template <class Quads>
constexpr IntegerTarget kTargetOf =
    target_of<Quads>(std::make_integer_sequence<int, Quads::kRows>());

const IntegerTarget* own_integer_target() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return VnniQuads::exists() ? &kTargetOf<VnniQuads> : &kTargetOf<SplitQuads>;
#elif HWY_TARGET == HWY_NEON
  return os::processor().has_neon_dot ? &kTargetOf<DotQuads> : &kTargetOf<LongQuads>;
#else
  return &kTargetOf<PlainQuads>;
#endif
}

template <class T>
using Narrow = hn::Rebind<T, Tag<float>>;

template <class T>
HWY_INLINE hn::Vec<Narrow<T>> quantized(Floats x, Floats scale, Floats zero) {
  using Limits = std::numeric_limits<T>;
  const Floats steps = hn::Add(hn::Round(hn::Div(x, scale)), zero);
  const Floats within =
      hn::Min(hn::Max(steps, splat<float>(Limits::min())), splat<float>(Limits::max()));
  const Floats number = hn::IfThenElseZero(hn::Eq(steps, steps), within);
  return hn::DemoteTo(Narrow<T>(), hn::ConvertTo(Tag<int32_t>(), number));
}

template <class T>
HWY_INLINE Floats dequantized(hn::Vec<Narrow<T>> q, Floats scale, Floats zero) {
  const Floats number = hn::ConvertTo(Tag<float>(), hn::PromoteTo(Tag<int32_t>(), q));
  return hn::Mul(hn::Sub(number, zero), scale);
}

RowFunction conversion_row(DType dtype, bool quantizes) {
  const auto of = [&]<class T>(T) -> RowFunction {
    return quantizes ? Mapped<quantized<T>, float, float, float>::run
                     : Mapped<dequantized<T>, T, float, float>::run;
  };
  if (size_of(dtype) == 1) return dtype == DType::kInt8 ? of(int8_t{}) : of(uint8_t{});
  return dtype == DType::kInt16 ? of(int16_t{}) : of(uint16_t{});
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(own_integer_target);
HWY_EXPORT(conversion_row);

const IntegerTarget& integer_target() { return *HWY_DYNAMIC_DISPATCH(own_integer_target)(); }

RowFunction find_quantize(DType dtype) { return HWY_DYNAMIC_DISPATCH(conversion_row)(dtype, true); }

RowFunction find_dequantize(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(conversion_row)(dtype, false);
}

}  // namespace opdock::simd
#endif
