#include "simd/micro/gemm.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/gemm.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

// A weight format says how the vectors of a term reach the registers, and which tiles suit it. The
// sums, the weights and one row must fit the vector registers, and their addresses the general
// ones.
constexpr int rows_that_fit(int vectors, int most) {
  return std::clamp((kRegisters - vectors - 1) / vectors, 1, most);
}

template <class Lanes>
struct Panels {
  using D = Lanes;
  static constexpr bool kFinishes = true;
  static constexpr bool kIsDepthwise = false;
  static constexpr int most_rows(int vectors) {
    if (kLanesOf<D> < kLanes<float>) return vectors == 1 ? kMostTileRows : 0;
    if (kLanesOf<D> == 1) return vectors <= 2 ? 4 : 0;
    return vectors <= 4 || vectors == kMostTileVectors ? rows_that_fit(vectors, kMostTileRows) : 0;
  }
  static HWY_INLINE int64_t start(const Tile& /*tile*/, int vector) { return vector * kLanesOf<D>; }
  static HWY_INLINE hn::Vec<D> load(const float* weights) { return hn::LoadU(D(), weights); }
};

template <class Lanes>
struct DepthwisePanels : Panels<Lanes> {
  static constexpr bool kIsDepthwise = true;
  static constexpr int most_rows(int vectors) {
    const int most = vectors <= 2 ? 6 : vectors == kMostTileVectors ? 1 : 0;
    return kLanesOf<Lanes> > 1 ? std::min(Panels<Lanes>::most_rows(vectors), most) : 0;
  }
};

template <class T>
struct InPlace {
  using D = Tag<T>;
  static constexpr bool kFinishes = false;
  static constexpr bool kIsDepthwise = false;
  static constexpr int most_rows(int vectors) {
    if (sizeof(T) == 8 || kLanesOf<D> == 1) return vectors <= 2 ? 4 : 0;
    return vectors <= 4 ? rows_that_fit(vectors, std::min(10 - vectors, kMostTileRows)) : 0;
  }
  static HWY_INLINE int64_t start(const Tile& tile, int vector) { return tile.b_vectors[vector]; }
  static HWY_INLINE hn::Vec<D> load(const T* weights) { return hn::LoadU(D(), weights); }
};

// Calls visit(offset in a row, weights, count) for each run.
template <class T, class Visit>
HWY_INLINE void for_each_run(const Terms& terms, const T* weights, const Visit& visit) {
  for (int64_t lines = terms.lines, a = 0; lines > 0;
       --lines, a += terms.a_line, weights += terms.b_line) {
    const Run* run = terms.runs;
    for (int64_t left = terms.count; left > 0; left -= run->count, ++run)
      visit(a + run->a, weights + run->b, std::min(run->count, left));
  }
}

template <int kCount>
HWY_INLINE void list_rows(const Spacing& rows, int64_t first, int64_t (&offsets)[kCount]) {
  if (rows.list != nullptr) {
#pragma GCC unroll 8
    for (int r = 0; r < kCount; ++r) offsets[r] = rows.list[first + r];
  } else {
#pragma GCC unroll 8
    for (int r = 0; r < kCount; ++r) offsets[r] = rows.start + (first + r) * rows.step;
  }
}

// Otherwise GCC puts a sum where a factor was, and spills to get it back for the next trip.
template <class V>
HWY_INLINE void keep_apart([[maybe_unused]] V& sum, [[maybe_unused]] V a, [[maybe_unused]] V b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  auto held = sum.raw;
  asm("" : "+v"(held) : "v"(a.raw), "v"(b.raw));
  sum = V{held};
#endif
}

// The sums of one tile.
template <class Format, int kRows, int kVectors>
class TileSums : public Sums<typename Format::D, kRows, kVectors> {
 public:
  using D = typename Format::D;
  using T = hn::TFromD<D>;
  using V = hn::Vec<D>;
  static constexpr bool kPrefetches = Format::kFinishes && !Format::kIsDepthwise && kVectors > 1;
  // Large tiles leave no slack for counting and masking, so they have code for the usual cases.
  // Nor does the tallest of one vector, which is all that a layer of few filters can use.
  static constexpr bool kIsLarge =
      kPrefetches ? kRows * kVectors >= kRegisters / 2
                  : Format::kFinishes && !Format::kIsDepthwise && kRows == kMostTileRows;

  HWY_INLINE TileSums(const Tile& tile, const TileData<T>& data, int64_t first_row,
                      const std::byte*& ahead)
      : ahead_(ahead) {
    int64_t offsets[kRows];
    list_rows(tile.a_rows, first_row, offsets);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) rows_[r] = data.a + tile.a + offsets[r];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) columns_[v] = Format::start(tile, v);
  }

  HWY_INLINE void add(const Terms& terms, const T* weights, int64_t ahead_step) {
    if constexpr (kIsLarge) {
      if (terms.a_step == 1 && terms.b_step == kWidth &&
          (terms.count | terms.run_bits) % kUnrolledTerms == 0) {
        return add_unrolled(terms, weights, ahead_step);
      }
      if (terms.run_bits == 1) return add_singles(terms, weights);
    }
    for_each_run(terms, weights, [&](int64_t a, const T* b, int64_t count) HWY_ATTR {
      for (; count > 0; --count, a += terms.a_step, b += terms.b_step) {
        prefetch(ahead_step);
        add_term(a, b);
      }
    });
  }

 private:
  static constexpr int64_t kWidth = kVectors * kLanesOf<D>;
  static constexpr int64_t kUnrolledTerms = 8;
  static constexpr int64_t kTermsPerPrefetch = terms_per_prefetch(kLanesOf<D>);

  HWY_INLINE void add_unrolled(const Terms& terms, const T* weights, int64_t ahead_step) {
    for_each_run(terms, weights, [&](int64_t a, const T* b, int64_t count) HWY_ATTR {
      const int64_t end = a + count;

      do {
#pragma GCC unroll 8
        for (int64_t i = 0; i < kUnrolledTerms; ++i) {
          if (i % kTermsPerPrefetch == 0) prefetch(kTermsPerPrefetch * ahead_step);
          add_term(a + i, b + i * kWidth);
        }
        b += kUnrolledTerms * kWidth;
      } while ((a += kUnrolledTerms) < end);
    });
  }

  // Each run is one term, as in a picture's few channels.
  HWY_INLINE void add_singles(const Terms& terms, const T* weights) {
    for (int64_t line = 0; line < terms.lines; ++line) {
      for (const Run& run : std::span(terms.runs, terms.count))
        add_term(line * terms.a_line + run.a, weights + line * terms.b_line + run.b);
    }
  }

  HWY_INLINE void add_term(int64_t a, const T* weights) {
    this->for_each([&](V& sum, int r, int v) HWY_ATTR {
      const V factor = Format::kIsDepthwise ? hn::LoadU(D(), rows_[r] + a + v * kLanesOf<D>)
                                            : hn::Set(D(), rows_[r][a]);
      const V weight = Format::load(weights + columns_[v]);
      sum = hn::MulAdd(factor, weight, sum);
      if constexpr (kIsLarge && kVectors > 1) keep_apart(sum, factor, weight);
    });
  }

  HWY_INLINE void prefetch([[maybe_unused]] int64_t step) {
    if constexpr (kPrefetches) __builtin_prefetch(std::exchange(ahead_, ahead_ + step), 0, 2);
  }

  const T* rows_[kRows];
  int64_t columns_[kVectors];
  const std::byte*& ahead_;
};

template <class Format, int kRows, int kVectors, class T = hn::TFromD<typename Format::D>>
HWY_FLATTEN void multiply(const Tile& tile, const TileData<T>& data, Interval rows) {
  using Own = TileSums<Format, kRows, kVectors>;
  constexpr int64_t kStep = kLanesOf<typename Format::D>;
  // Prefetching a null address would walk the page tables each time.
  Prefetch ahead = data.prefetch != nullptr ? *data.prefetch
                                            : Prefetch{reinterpret_cast<const std::byte*>(&tile)};
  Destination<T, kRows, kVectors> to{
      data.y, {}, {}, tile.first_column, tile.columns - (kVectors - 1) * kStep, tile.pads};
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const bool is_listed = Format::kFinishes && tile.y_vectors != nullptr;
    to.vectors[v] = tile.y + (is_listed ? tile.y_vectors[v] : v * kStep);
  }
  for (int64_t first = rows.begin; first < rows.end; first += kRows) {
    Own sums(tile, data, first, ahead.next);
    sums.add(tile.terms, data.b + tile.b, ahead.step);
    list_rows(tile.y_rows, first, to.rows);
    if constexpr (!Format::kFinishes) {
      sums.template finish<true>({.addend = data.finish.addend}, to);
    } else if (Own::kIsLarge && to.last_lanes == kStep) {
      sums.template finish<true>(data.finish, to);
    } else {
      sums.finish(data.finish, to);
    }
  }
  if (Own::kPrefetches && data.prefetch != nullptr) data.prefetch->next = ahead.next;
}

template <class T, int kRows, int kColumns>
HWY_INLINE void dot_tile(const Tile& tile, const TileData<T>& data, int64_t first_row) {
  int64_t rows[kRows];
  list_rows(tile.a_rows, first_row, rows);
  const Terms& terms = tile.terms;
  Sums<Tag<T>, kRows, kColumns> vectors;
  Sums<Single<T>, kRows, kColumns> scalars;
  const auto add = [&](auto& sums, int64_t a, const T* b, const auto& load) HWY_ATTR {
    sums.for_each([&](auto& sum, int r, int c) HWY_ATTR {
      sum = hn::MulAdd(load(data.a + tile.a + rows[r] + a), load(b + tile.b_vectors[c]), sum);
    });
  };
  for_each_run(terms, data.b + tile.b, [&](int64_t a, const T* b, int64_t count) HWY_ATTR {
    if (terms.a_step == 1 && terms.b_step == 1) {
      for (; count >= kLanes<T>; count -= kLanes<T>, a += kLanes<T>, b += kLanes<T>)
        add(vectors, a, b, [](const T* from) HWY_ATTR { return hn::LoadU(Tag<T>(), from); });
      if (kMasksMemory<Tag<T>> && count > 0) {
        return add(vectors, a, b,
                   [&](const T* from) HWY_ATTR { return load_first(Tag<T>(), from, count); });
      }
    }
    for (; count > 0; --count, a += terms.a_step, b += terms.b_step)
      add(scalars, a, b, [](const T* from) HWY_ATTR { return hn::LoadU(Single<T>(), from); });
  });
  vectors.for_each([&](Vec<T>& lanes, int r, int c) HWY_ATTR {
    T& target = data.y[tile.y + tile.y_rows[first_row + r] + c];
    const T sum = hn::GetLane(hn::SumOfLanes(Tag<T>(), lanes)) + hn::GetLane(scalars.all[r][c]);
    target = data.finish.addend != nullptr ? target + sum : sum;
  });
}

template <class T, int kRows, int kColumns>
HWY_FLATTEN void dot(const Tile& tile, const TileData<T>& data, Interval rows) {
  for (int64_t first = rows.begin; first < rows.end; first += kRows)
    dot_tile<T, kRows, kColumns>(tile, data, first);
}

template <class T>
struct Dots {
  using D = Single<T>;
  static constexpr int most_rows(int columns) { return columns <= 2 ? 4 : columns <= 4 ? 1 : 0; }
};

template <class D, bool kIsWhole, class T>
HWY_INLINE void finish_segment(const Spill& spill, const Segment& segment, const T* sums, T* y,
                               Finish<T> how) {
  const bool is_transposed = spill.first_transposed >= 0;
  const std::array per_row{how.bias, how.slope};
  const auto of_row = [&](PerColumn<T> all, int64_t row) {
    if (all.values == nullptr || all.is_shared) return all;
    return PerColumn<T>{all.values + spill.first_transposed + row, true};
  };
  const Spacing y_rows = spill.y_rows;
  const int64_t width = spill.width;
  const Segment where = segment;
  sums += where.lane - spill.first_lane;
  for (int64_t row = spill.rows.begin, end = spill.rows.end; row < end; ++row, sums += width) {
    if (is_transposed) {
      how.bias = of_row(per_row[0], row);
      how.slope = of_row(per_row[1], row);
    }
    Sums<D, 1, 1> one;
    one.all[0][0] = kIsWhole ? hn::LoadU(D(), sums) : load_first(D(), sums, where.count);
    one.template finish<kIsWhole>(how,
                                  {y, {y_rows[row]}, {where.y}, where.column, where.count, false});
  }
}

template <class T>
HWY_FLATTEN void finish_spill(const Spill& spill, const T* sums, T* y, const Finish<T>& how) {
  for (const Segment& segment : spill.segments) {
    if (segment.count == kLanes<T>) {
      finish_segment<Tag<T>, true>(spill, segment, sums, y, how);
    } else if (segment.count == 1) {
      finish_segment<Single<T>, true>(spill, segment, sums, y, how);
    } else {
      finish_segment<Tag<T>, false>(spill, segment, sums, y, how);
    }
  }
}

template <class Load>
HWY_INLINE void stage_with(const Staging staging, const Load& load) {  // no store can alias a copy
  const Vec<float> scale = staging.scale != nullptr ? load(staging.scale) : splat(1.0F);
  const Vec<float> shift = staging.shift != nullptr ? load(staging.shift) : splat(-0.0F);
  const Vec<float> low = splat(staging.rectifies ? 0 : -std::numeric_limits<float>::infinity());
  float* copy = staging.copy;
  for (const int64_t row : staging.rows) {
    const Vec<float> value = row == kOutside
                                 ? splat(0.0F)
                                 : raised(hn::MulAdd(load(staging.x + row), scale, shift), low);
    hn::StoreU(value, Tag<float>(), std::exchange(copy, copy + staging.pitch));
  }
}

HWY_FLATTEN void stage(const Staging& staging) {
  const int64_t count = staging.channels;
  if (count >= kLanes<float>)
    return stage_with(staging,
                      [](const float* from) HWY_ATTR { return hn::LoadU(Tag<float>(), from); });
  stage_with(staging,
             [count](const float* from) HWY_ATTR { return load_first(Tag<float>(), from, count); });
}

template <class Format, int kRows, int kVectors, class T>
constexpr void add_kernel(MicroKernels<T>& family) {
  family.most_rows[kVectors] = Format::most_rows(kVectors);
  if constexpr (kRows > Format::most_rows(kVectors)) {
    family.kernels[kRows - 1][kVectors - 1] = nullptr;
  } else if constexpr (std::is_same_v<Format, Dots<T>>) {
    family.kernels[kRows - 1][kVectors - 1] = dot<T, kRows, kVectors>;
  } else {
    family.kernels[kRows - 1][kVectors - 1] = multiply<Format, kRows, kVectors>;
  }
}

template <class Format, int... kIndex>
constexpr auto family_of(std::integer_sequence<int, kIndex...> /*shapes*/) {
  MicroKernels<hn::TFromD<typename Format::D>> family{};
  family.lanes = kLanesOf<typename Format::D>;
  (add_kernel<Format, kIndex / kMostTileVectors + 1, kIndex % kMostTileVectors + 1>(family), ...);
  // The widest tile that still has the rows to use each weight several times.
  for (int vectors = 1; vectors <= kMostTileVectors; ++vectors) {
    if (family.most_rows[vectors] >= std::min(family.most_rows[1], 6))
      family.usual_vectors = vectors;
  }
  return family;
}

template <class Format>
constexpr auto kFamily =
    family_of<Format>(std::make_integer_sequence<int, kMostTileRows * kMostTileVectors>());

using Narrow = hn::CappedTag<float, 8>;

constexpr GemmTarget kTarget{
    .panels = kFamily<Panels<Tag<float>>>,
    .depthwise = kFamily<DepthwisePanels<Tag<float>>>,
    .narrow_panels = kFamily<Panels<Narrow>>,
    .narrow_depthwise = kFamily<DepthwisePanels<Narrow>>,
    .floats = {kFamily<InPlace<float>>, kFamily<Dots<float>>, finish_spill<float>},
    .doubles = {kFamily<InPlace<double>>, kFamily<Dots<double>>, finish_spill<double>},
    .stage = stage};

const GemmTarget* own_gemm_target() { return &kTarget; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(own_gemm_target);

const GemmTarget& gemm_target() { return *HWY_DYNAMIC_DISPATCH(own_gemm_target)(); }

}  // namespace opdock::simd
#endif
