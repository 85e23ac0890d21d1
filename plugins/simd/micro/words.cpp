#include "simd/micro/words.hpp"

#include <numeric>
#include <utility>

#include "os/os.hpp"
#include "simd/cache_line.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/words.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/quantize-inl.hpp"
#include "simd/micro/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using Floats = Vec<float>;
using Words = Vec<int32_t>;

constexpr int64_t kStep = kLanes<int32_t>;
constexpr int kVectors = 2;
constexpr int64_t kWidth = kVectors * kStep;
constexpr int kTileRows = kRegisters == 32 ? 8 : 6;
constexpr int64_t kBytesAhead = 2048;

HWY_INLINE Words load_words(const void* from) {
  return hn::LoadU(Tag<int32_t>(), static_cast<const int32_t*>(from));
}

[[maybe_unused]] HWY_INLINE Words splat_word(const std::byte* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return splat(word);
}

// Each of these adds to every lane of a tile the products of a row's word and a column's. `Staged`
// is the type of a row's terms.
struct PlainQuads {
  using Staged = uint8_t;
  static constexpr int kRows = 2;
  static constexpr double kTermsPerCycle = 0.5;

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const std::byte* const* rows, int64_t at, const Words* w) {
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      for (int i = 0; i < 4; ++i) {
        const Words weight = hn::ShiftRight<24>(hn::ShiftLeftSame(w[v], 24 - 8 * i));
        sum = hn::Add(sum, hn::Mul(weight, splat(static_cast<int32_t>(rows[r][at + i]))));
      }
    });
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

// vpmaddubsw would saturate, so this multiplies pairs of int16.
struct SplitQuads {
  using Staged = int16_t;
  static constexpr int kRows = kRegisters == 32 ? 6 : 4;
  static constexpr double kTermsPerCycle = 3.4;

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const std::byte* const* rows, int64_t at, const Words* w) {
    const hn::Repartition<int16_t, Tag<int32_t>> halves;
    const auto add_pairs = [&](int64_t pair, const auto& signed_half) HWY_ATTR {
      sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
        Words unused = hn::Zero(Tag<int32_t>());
        sum = hn::ReorderWidenMulAccumulate(Tag<int32_t>(),
                                            hn::BitCast(halves, splat_word(rows[r] + pair)),
                                            signed_half(hn::BitCast(halves, w[v])), sum, unused);
        // Otherwise GCC computes all the products first, and spills.
        asm volatile("" : "+v"(sum.raw));
      });
    };
    add_pairs(at, [](auto both) HWY_ATTR { return hn::ShiftRight<8>(hn::ShiftLeft<8>(both)); });
    add_pairs(at + 4, [](auto both) HWY_ATTR { return hn::ShiftRight<8>(both); });
  }
};

// Highway has no name for this instruction, nor a target for each kind of VNNI.
struct VnniQuads {
  using Staged = uint8_t;
  static constexpr int kRows = kTileRows;
  static constexpr double kTermsPerCycle = 7;

  static bool exists() {
    return HWY_TARGET == HWY_AVX2 ? os::processor().has_avx_vnni : os::processor().has_avx512_vnni;
  }

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const std::byte* const* rows, int64_t at, const Words* w) {
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      auto held = sum.raw;
      const auto quad = splat_word(rows[r] + at).raw;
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
  using Staged = int8_t;
  static constexpr int kRows = 8;
  static constexpr double kTermsPerCycle = 1.6;

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const std::byte* const* rows, int64_t at, const Words* w) {
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      const int8x16_t quad = vreinterpretq_s8_s32(splat_word(rows[r] + at).raw);
      const int8x16_t weights = vreinterpretq_s8_s32(w[v].raw);
      const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(quad), vget_low_s8(weights)));
      const int32x4_t high = vpaddlq_s16(vmull_high_s8(quad, weights));
      sum = hn::Add(sum, Words(vpaddq_s32(low, high)));
    });
  }
};

// Highway has no target with this instruction.
struct DotQuads {
  using Staged = int8_t;
  static constexpr int kRows = 8;
  static constexpr double kTermsPerCycle = 7;

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const std::byte* const* rows, int64_t at, const Words* w) {
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      auto held = sum.raw;
      asm(".arch armv8.2-a+dotprod+crypto\n\tsdot %0.4s, %1.16b, %2.16b"
          : "+w"(held)
          : "w"(splat_word(rows[r] + at).raw), "w"(w[v].raw));
      sum = Words(held);
    });
  }
};

#endif

#if HWY_TARGET == HWY_AVX3

// Highway has no target with these instructions. Its sums are floats, though typed as words.
struct BFloat16Pairs {
  using Staged = uint16_t;
  static constexpr int kRows = kTileRows;
  static constexpr double kTermsPerCycle = 3.7;

  template <class Tile>
  static HWY_INLINE void add(Tile& sums, const std::byte* const* rows, int64_t at, const Words* w) {
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      auto held = sum.raw;
      asm("vdpbf16ps %2, %1, %0" : "+v"(held) : "v"(splat_word(rows[r] + at).raw), "v"(w[v].raw));
      sum = Words{held};
    });
  }

  static void stage(const Pixels& given) {
    const Pixels pixels = given;  // no store can alias a copy
    for (int64_t pixel = 0; pixel < pixels.count; ++pixel) {
      const auto* from = reinterpret_cast<const float*>(pixels.from + pixel * pixels.from_pitch);
      auto* to = reinterpret_cast<uint16_t*>(pixels.to + pixel * pixels.to_pitch);
      const auto round = [&](Floats floats, int64_t at) HWY_ATTR {
        hn::Vec<LikeFloats<uint16_t>> rounded{};
        asm("vcvtneps2bf16 %1, %0" : "=v"(rounded.raw) : "v"(floats.raw));
        hn::StoreU(rounded, LikeFloats<uint16_t>(), to + at);
      };
      int64_t i = 0;
      for (; i + kStep <= pixels.terms; i += kStep) round(hn::LoadU(Tag<float>(), from + i), i);
      if (i < pixels.terms) round(load_first(Tag<float>(), from + i, pixels.terms - i), i);
    }
  }
};

#endif

template <class Kind>
constexpr bool kIsOfIntegers = !std::is_same_v<typename Kind::Staged, uint16_t>;

template <class Kind, int kRows>
HWY_FLATTEN void multiply_words(const WordTile& tile, int64_t first_row, float* totals) {
  constexpr int64_t kStagedWordBytes = kIsOfIntegers<Kind> ? 4 * sizeof(typename Kind::Staged) : 4;
  const std::byte* rows[kRows];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) rows[r] = tile.a + tile.rows[first_row + r];
  const std::byte* panel = tile.panel;
  Prefetch ahead = *tile.next_panel;
  const int64_t run_bytes = tile.words * kStagedWordBytes;
  for (int64_t block = 0; block < tile.blocks; ++block) {
    Sums<Tag<int32_t>, kRows, kVectors> sums;
    if constexpr (kIsOfIntegers<Kind>) {
      sums.for_each([&](Words& sum, int /*row*/, int v) HWY_ATTR {
        sum = hn::Mul(load_words(panel + 4 * v * kStep), splat(-tile.a_zero));
      });
      panel += 4 * kWidth;
    }
    for (const int64_t run : tile.runs) {
      int64_t at = run + block * run_bytes;
      const int64_t end = at + run_bytes;
      do {
        if constexpr (kRows <= 2) {
#pragma GCC unroll 2
          for (int64_t line = 0; line < 4 * kWidth; line += kCacheLine)
            __builtin_prefetch(panel + kBytesAhead + line);
        } else {
          __builtin_prefetch(std::exchange(ahead.next, ahead.next + ahead.step), 0, 2);
        }
        const Words weights[] = {load_words(panel), load_words(panel + 4 * kStep)};
        Kind::add(sums, rows, at, weights);
        panel += 4 * kWidth;
      } while ((at += kStagedWordBytes) < end);
    }
    const auto row_block = [&](int r) -> const RowBlock& {
      return tile.row_blocks[(first_row + r) * tile.blocks + block];
    };
    if (kIsOfIntegers<Kind> && tile.zeros != nullptr) {
      sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
        sum = hn::Sub(sum, hn::Mul(load_words(tile.zeros + v * kStep), splat(row_block(r).sum)));
      });
    }
    if (kIsOfIntegers<Kind> && tile.scales_blocks) {
      if (block == 0) std::fill_n(totals, kRows * kWidth, 0.0F);
      sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
        const Floats total = hn::MulAdd(hn::ConvertTo(Tag<float>(), sum), splat(row_block(r).scale),
                                        hn::Load(Tag<float>(), totals + r * kWidth + v * kStep));
        sum = hn::BitCast(Tag<int32_t>(), total);
      });
    }
    sums.for_each([&](Words& sum, int r, int v) HWY_ATTR {
      hn::Store(hn::BitCast(Tag<float>(), sum), Tag<float>(), totals + r * kWidth + v * kStep);
    });
  }
  tile.next_panel->next = ahead.next;
}

template <class T>
HWY_INLINE void store_quantized(const WordEnd& end, Interval rows, int64_t column,
                                const float* sums) {
  const Floats scale = splat(end.y_scale);
  const Floats zero = splat(end.y_zero);
  const int64_t count = end.columns - column;
  const int64_t pitch = end.pitch;
  T* y = reinterpret_cast<T*>(end.y) + rows.begin * pitch + column;
  for (int64_t r = 0; r < rows.size(); ++r, y += pitch) {
    const auto bytes = quantized<T>(hn::Load(Tag<float>(), sums + r * kWidth), scale, zero);
    count >= kStep ? hn::StoreU(bytes, LikeFloats<T>(), y) : store_first(bytes, y, count);
  }
}

HWY_FLATTEN void finish_words(const WordEnd& end, Interval rows, float* totals) {
  Destination<float, kTileRows, 1> to{
      reinterpret_cast<float*>(end.y), {}, {}, 0, 0, false, rows.size()};
#pragma GCC unroll 8
  for (int r = 0; r < kTileRows; ++r) to.rows[r] = (rows.begin + r) * end.pitch;
  for (int64_t column = 0; column < end.columns; column += kStep, totals += kStep) {
    to.first_column = to.vectors[0] = column;
    to.last_lanes = std::min(kStep, end.columns - column);
    Sums<Tag<float>, kTileRows, 1> sums;
    const auto change = [&](const auto& function) HWY_ATTR {
      sums.for_each([&](Floats& sum, int r, int /*vector*/) HWY_ATTR { sum = function(sum, r); });
    };
    change([&](Floats /*sum*/, int r)
               HWY_ATTR { return hn::Load(Tag<float>(), totals + r * kWidth); });
    if (end.converts) {
      change([](Floats sum, int /*row*/) HWY_ATTR {
        return hn::ConvertTo(Tag<float>(), hn::BitCast(Tag<int32_t>(), sum));
      });
    }
    if (end.scales != nullptr) {
      const Floats scales = hn::LoadU(Tag<float>(), end.scales + column);
      change([&](Floats sum, int /*row*/) HWY_ATTR { return hn::Mul(sum, scales); });
    }
    sums.apply<false>(end.finish, to);
    if (size_of(end.dtype) > 1) {
      sums.store<false>(to);
      continue;
    }
    sums.for_each([&](Floats& sum, int r, int /*vector*/)
                      HWY_ATTR { hn::Store(sum, Tag<float>(), totals + r * kWidth); });
    end.dtype == DType::kInt8 ? store_quantized<int8_t>(end, rows, column, totals)
                              : store_quantized<uint8_t>(end, rows, column, totals);
  }
}

template <class Staged>
void stage_bytes(const Pixels& given) {
  using Wide = hn::ScalableTag<std::make_unsigned_t<Staged>>;
  using Bytes = hn::Rebind<uint8_t, Wide>;
  const Pixels pixels = given;  // no store can alias a copy
  for (int64_t pixel = 0; pixel < pixels.count; ++pixel) {
    const auto* from = reinterpret_cast<const uint8_t*>(pixels.from + pixel * pixels.from_pitch);
    auto* to = reinterpret_cast<hn::TFromD<Wide>*>(pixels.to + pixel * pixels.to_pitch);
    const auto store = [&](hn::Vec<Bytes> bytes, int64_t at) HWY_ATTR {
      bytes = hn::Xor(bytes, hn::Set(Bytes(), pixels.flip));
      if constexpr (sizeof(Staged) == 1) {
        hn::StoreU(bytes, Wide(), to + at);
      } else {
        hn::StoreU(hn::PromoteTo(Wide(), bytes), Wide(), to + at);
      }
    };
    int64_t i = 0;
    for (; i + kLanesOf<Bytes> <= pixels.terms; i += kLanesOf<Bytes>)
      store(hn::LoadU(Bytes(), from + i), i);
    if (i < pixels.terms) store(load_first(Bytes(), from + i, pixels.terms - i), i);
  }
}

template <class Staged>
int32_t sum_terms(const std::byte* staged, int64_t count) {
  const auto* terms = reinterpret_cast<const Staged*>(staged);
  Words sums = splat<int32_t>(0);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep)
    sums = hn::Add(sums, hn::PromoteTo(Tag<int32_t>(), hn::LoadU(LikeFloats<Staged>(), terms + i)));
  return std::accumulate(terms + i, terms + count,
                         hn::GetLane(hn::SumOfLanes(Tag<int32_t>(), sums)));
}

template <class Staged>
float round_terms(const float* terms, std::byte* staged) {
  Floats largest = splat(0.0F);
  Floats poison = largest;  // NaN if any term is not finite
  for (int64_t i = 0; i < kRoundedTerms; i += kStep) {
    const Floats x = hn::LoadU(Tag<float>(), terms + i);
    largest = hn::Max(largest, hn::Abs(x));
    poison = hn::MulAdd(x, splat(0.0F), poison);
  }
  constexpr float kLeastScale = 0x1p-126F;
  const float scale =
      std::max(hn::GetLane(hn::MaxOfLanes(Tag<float>(), largest)) / 127, kLeastScale);
  const Floats zero = splat(std::is_same_v<Staged, int8_t> ? 0.0F : 128.0F);
  for (int64_t i = 0; i < kRoundedTerms; i += kStep) {
    const Floats steps = hn::MulAdd(hn::LoadU(Tag<float>(), terms + i), splat(1 / scale), zero);
    hn::StoreU(narrowed<Staged>(hn::NearestInt(steps)), LikeFloats<Staged>(),
               reinterpret_cast<Staged*>(staged) + i);
  }
  return scale + hn::GetLane(hn::SumOfLanes(Tag<float>(), poison));
}

template <class Kind, int... kIndex>
constexpr WordFormat format_of(std::integer_sequence<int, kIndex...> /*rows*/) {
  using Staged = typename Kind::Staged;
  WordFormat format{.width = kWidth,
                    .most_rows = Kind::kRows,
                    .terms_per_cycle = Kind::kTermsPerCycle,
                    .word_terms = kIsOfIntegers<Kind> ? 4 : 2,
                    .staged_term_bytes = sizeof(Staged),
                    .stages_signed = std::is_same_v<Staged, int8_t>,
                    .stage = nullptr,
                    .multiply = {multiply_words<Kind, kIndex + 1>...},
                    .finish = finish_words};
  if constexpr (kIsOfIntegers<Kind>) {
    format.stage = stage_bytes<Staged>;
    format.round = round_terms<Staged>;
    format.sum = sum_terms<Staged>;
  } else {
    format.stage = Kind::stage;
  }
  return format;
}

template <class Kind>
constexpr WordFormat kFormat = format_of<Kind>(std::make_integer_sequence<int, Kind::kRows>());

const WordFormat* own_word_format(DType dtype) {
#if HWY_TARGET == HWY_AVX3
  if (dtype == DType::kBFloat16 && os::processor().has_avx512_bf16) return &kFormat<BFloat16Pairs>;
#endif
  if (size_of(dtype) != 1) return nullptr;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return VnniQuads::exists() ? &kFormat<VnniQuads> : &kFormat<SplitQuads>;
#elif HWY_TARGET == HWY_NEON
  return os::processor().has_neon_dot ? &kFormat<DotQuads> : &kFormat<LongQuads>;
#else
  return &kFormat<PlainQuads>;
#endif
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(own_word_format);

const WordFormat* word_format(DType dtype) { return HWY_DYNAMIC_DISPATCH(own_word_format)(dtype); }

}  // namespace opdock::simd
#endif
