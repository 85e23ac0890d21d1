#include "simd/micro/reduce.hpp"

#include <cmath>
#include <limits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/reduce.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

template <class T>
T* slots(std::byte* array, int64_t first = 0) {
  return reinterpret_cast<T*>(array) + first;
}

template <class T>
const T* elements(const Slab& slab, int64_t row, int64_t depth) {
  return reinterpret_cast<const T*>(slab.data + row * slab.strides.row +
                                    depth * slab.strides.depth);
}

template <class T>
const T* advance(const T* from, int64_t bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(from) + bytes);
}

template <class T>
struct Pair {
  Vec<T> first;
  Vec<T> second;
};

// Loads the vectors of a slab's rows: whole ones, and then a last one that may be partial. They may
// be taken out of order, which the hardware's prefetcher cannot follow, so this prefetches as many
// bytes as it loads, in order.
template <class T>
class Reader {
 public:
  HWY_INLINE explicit Reader(const Slab& slab)
      : last_count_((slab.columns - 1) % kLanes<T> + 1),
        last_lanes_(hn::FirstN(Tag<T>(), last_count_)),
        repeated_lanes_(hn::FirstN(Tag<T>(), kLanes<T> - last_count_)),
        last_column_(slab.columns - last_count_),
        next_(slab.ahead == 0 || kLanes<T> == 1 ? nullptr : slab.data + slab.ahead) {}

  HWY_INLINE int64_t last_count() const { return last_count_; }
  HWY_INLINE int64_t last_column() const { return last_column_; }

  HWY_INLINE Vec<T> whole(const T* from) {
    prefetch(kLanes<T>);
    return hn::LoadU(Tag<T>(), from);
  }
  // The other lanes are zero.
  HWY_INLINE Vec<T> last(const T* from) {
    prefetch(last_count_);
    if constexpr (kMasksMemory<Tag<T>>) return hn::MaskedLoad(last_lanes_, Tag<T>(), from);
    return load_first(Tag<T>(), from, last_count_);
  }
  // In place of the last, and faster: a whole vector that ends where it does.
  HWY_INLINE Vec<T> overlapping(const T* from) {
    prefetch(last_count_);
    return hn::LoadU(Tag<T>(), from);
  }
  // Both of a row of two, the whole one and the overlapping one, where rows are taken in order.
  HWY_INLINE Pair<T> pair(const T* from) {
    if constexpr (sizeof(Vec<T>) > 32) return {whole(from), overlapping(from + last_count_)};
    prefetch(kLanes<T> + last_count_);
    return {hn::LoadU(Tag<T>(), from), hn::LoadU(Tag<T>(), from + last_count_)};
  }
  HWY_INLINE Vec<T> padded(Vec<T> last, T padding) const {
    return padding == 0 ? last : hn::IfThenElse(last_lanes_, last, splat(padding));
  }
  // Pads the lanes of an overlapping vector that the one before it has too.
  HWY_INLINE Vec<T> unrepeated(Vec<T> overlapping, T padding) const {
    return padding == 0 ? hn::IfThenZeroElse(repeated_lanes_, overlapping)
                        : hn::IfThenElse(repeated_lanes_, splat(padding), overlapping);
  }

 private:
  HWY_INLINE void prefetch(int64_t count) {
    if (next_ == nullptr) return;
    __builtin_prefetch(next_);
    next_ += count * sizeof(T);
  }

  int64_t last_count_;
  Mask<T> last_lanes_;
  Mask<T> repeated_lanes_;
  int64_t last_column_;
  const std::byte* next_;
};

enum class Load { kWhole, kLast, kOverlapping };

// Sums, products and extremes.
template <class T, ReduceKind kKind>
struct Folder {
  static constexpr bool kCompensated = kKind == ReduceKind::kSum && std::is_floating_point_v<T>;

  // Only these get the loops for special shapes, which would double the code of all.
  static constexpr bool kIsCommon =
      kLanes<T> != 1 && (kCompensated || (std::is_same_v<T, float> && kKind != ReduceKind::kProd));
  static constexpr int64_t kMaxAcross = 64 * kLanes<T>;

  static constexpr T identity() {
    using Limits = std::numeric_limits<T>;
    if (kKind == ReduceKind::kMax)
      return Limits::has_infinity ? -Limits::infinity() : Limits::min();
    if (kKind == ReduceKind::kMin) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return kKind == ReduceKind::kProd ? 1 : 0;
  }

  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (kKind == ReduceKind::kSum) return hn::Add(a, b);
    if constexpr (kKind == ReduceKind::kProd) return hn::Mul(a, b);
    const auto beats = kKind == ReduceKind::kMax ? hn::Lt(b, a) : hn::Lt(a, b);
    return hn::IfThenElse(hn::Or(beats, hn::Not(hn::Eq(a, a))), a, b);
  }

  // Kahan's summation keeps the error of a sum from growing with its length.
  template <class D>
  static HWY_INLINE void absorb(D d, hn::Vec<D> part, Totals totals, int64_t slot) {
    T* values = slots<T>(totals.values, slot);
    const auto before = hn::LoadU(d, values);
    if constexpr (kCompensated) {
      T* errors = slots<T>(totals.extras, slot);
      part = hn::Sub(part, hn::LoadU(d, errors));
      const auto error = hn::Sub(hn::Sub(hn::Add(before, part), before), part);
      hn::StoreU(hn::IfThenElseZero(hn::IsFinite(error), error), d, errors);
    }
    hn::StoreU(combine(before, part), d, values);
  }

  template <class D>
  static HWY_INLINE T combine_lanes(D d, hn::Vec<D> lanes) {
    if constexpr (hn::MaxLanes(D()) == 1) {
      return hn::GetLane(lanes);
    } else {
      const hn::Half<decltype(d)> half;
      return combine_lanes(half, combine(LowerHalf(half, lanes), UpperHalf(half, lanes)));
    }
  }

  // Lane i of each half combines the lanes in that half of part(first + i * step).
  template <int64_t kCount, class Part>
  static HWY_INLINE Vec<T> combine_in_halves(const Part& part, int64_t first, int64_t step) {
    if constexpr (kCount == 1) {
      return part(first);
    } else {
      const Vec<T> even = combine_in_halves<kCount / 2>(part, first, 2 * step);
      const Vec<T> odd = combine_in_halves<kCount / 2>(part, first + step, 2 * step);
      return combine(InterleaveLower(Tag<T>(), even, odd), InterleaveUpper(Tag<T>(), even, odd));
    }
  }

  // Lane i of the result combines the lanes of part(i). That shares the shuffles among them.
  template <int64_t kCount = kLanes<T>, class Part>
  static HWY_INLINE Vec<T> combine_each(const Part& part, int64_t first = 0) {
    if constexpr (kCount == 1) {
      return part(first);
    } else if constexpr (kCount * sizeof(T) == 32 && sizeof(Vec<T>) == 32) {
      // AVX2 shuffles cheaply only within the halves of a vector, so they meet last.
      const Vec<T> low = combine_in_halves<kCount / 2>(part, first, 1);
      const Vec<T> high = combine_in_halves<kCount / 2>(part, first + kCount / 2, 1);
      return combine(ConcatLowerLower(Tag<T>(), high, low), ConcatUpperUpper(Tag<T>(), high, low));
    } else {
      const Vec<T> low = combine_each<kCount / 2>(part, first);
      const Vec<T> high = combine_each<kCount / 2>(part, first + kCount / 2);
      return combine(ConcatEven(Tag<T>(), high, low), ConcatOdd(Tag<T>(), high, low));
    }
  }

  // The depth of one vector of columns.
  template <Load kLoad>
  static HWY_INLINE Vec<T> fold_column(Reader<T>& read, const T* from, int64_t depth,
                                       int64_t stride) {
    const auto next = [&]() HWY_ATTR {
      const T* lanes = std::exchange(from, advance(from, stride));
      if (kLoad == Load::kOverlapping) return read.overlapping(lanes);
      return kLoad == Load::kLast ? read.last(lanes) : read.whole(lanes);
    };
    const auto next_two = [&]() HWY_ATTR {
      const Vec<T> first = next();
      return combine(first, next());
    };
    Vec<T> part = depth % 2 == 0 ? next_two() : next();
    for (; depth > 2; depth -= 2) part = combine(part, next_two());
    return part;
  }

  // The depth and columns of one row, into the lanes of one vector, in the order of memory.
  static HWY_INLINE Vec<T> fold_row(Reader<T>& read, const T* from, int64_t depth, int64_t stride) {
    constexpr int64_t kStep = kLanes<T>;
    if (read.last_column() == 0) {
      return read.padded(fold_column<Load::kLast>(read, from, depth, stride), identity());
    }
    if (read.last_column() == kStep) {
      // These rows may be far out of order, and then the one prefetch of a pair is too few.
      Vec<T> first = splat(identity());
      Vec<T> second = first;
      for (; depth > 0; --depth, from = advance(from, stride)) {
        first = combine(first, read.whole(from));
        second = combine(second, read.overlapping(from + read.last_count()));
      }
      return combine(first, read.unrepeated(second, identity()));
    }
    // Where rows lie end to end, each load instruction then keeps one stride, for the prefetcher.
    const bool ragged = read.last_count() < kStep;
    const int64_t whole = read.last_column() + (ragged ? 0 : kStep);
    Vec<T> a = splat(identity());
    Vec<T> b = a;
    Vec<T> c = a;
    Vec<T> e = a;
    for (; depth > 0; --depth, from = advance(from, stride)) {
      int64_t i = 0;
      for (; i + 4 * kStep <= whole; i += 4 * kStep) {
        a = combine(a, read.whole(from + i));
        b = combine(b, read.whole(from + i + kStep));
        c = combine(c, read.whole(from + i + 2 * kStep));
        e = combine(e, read.whole(from + i + 3 * kStep));
      }
      if (i < whole) a = combine(a, read.whole(from + i));
      if (i + kStep < whole) b = combine(b, read.whole(from + i + kStep));
      if (i + 2 * kStep < whole) c = combine(c, read.whole(from + i + 2 * kStep));
      if (ragged) e = combine(e, read.padded(read.last(from + whole), identity()));
    }
    return combine(combine(a, b), combine(c, e));
  }

  // Takes the first `count` lanes of `part` into the totals.
  template <class D>
  static HWY_INLINE void deliver(D d, hn::Vec<D> part, int64_t count, const Slab& slab,
                                 Totals totals, int64_t slot) {
    if (!slab.alone) return absorb(d, part, totals, slot);
    // A sum starts from 0, which turns -0 into 0.
    part = combine(hn::Set(d, identity()), part);
    T* values = slots<T>(totals.values, slot);
    std::cmp_equal(count, hn::MaxLanes(d)) ? hn::StoreU(part, d, values)
                                           : store_first(part, values, count);
  }

  static void start(Totals totals, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      hn::StoreU(splat(identity()), Tag<T>(), slots<T>(totals.values, i));
      if (kCompensated) hn::StoreU(splat<T>(0), Tag<T>(), slots<T>(totals.extras, i));
    }
  }

  static HWY_NOINLINE void across_long_row(Slab piece, Totals totals, int64_t slot) {
    const hn::CappedTag<T, 1> one;
    const T* from = elements<T>(piece, 0, 0);
    // Most of it is read as four streams, which keep more loads in flight than one.
    constexpr int64_t kRun = kMaxPlainDepth * kLanes<T>;
    const int64_t gap = piece.columns / kMaxAcross * kRun;
    static_assert(kMaxAcross == 4 * kRun);
    const Tag<T> d;
    for (const T* end = from + gap; from < end;) {
      Vec<T> a = splat(identity());
      Vec<T> b = a;
      Vec<T> c = a;
      Vec<T> e = a;
      for (int64_t i = 0; i < kMaxPlainDepth; ++i, from += kLanes<T>) {
        a = combine(a, hn::LoadU(d, from));
        b = combine(b, hn::LoadU(d, from + gap));
        c = combine(c, hn::LoadU(d, from + 2 * gap));
        e = combine(e, hn::LoadU(d, from + 3 * gap));
      }
      const T part = combine_lanes(d, combine(combine(a, b), combine(c, e)));
      absorb(one, hn::Set(one, part), totals, slot);
    }
    from += 3 * gap;
    for (int64_t left = piece.columns - 4 * gap; left > 0; left -= kMaxAcross, from += kMaxAcross) {
      piece.columns = std::min(left, kMaxAcross);
      Reader<T> read(piece);
      absorb(one, hn::Set(one, combine_lanes(Tag<T>(), fold_row(read, from, 1, 0))), totals, slot);
    }
  }

  static HWY_FLATTEN void across(const Slab& block, Totals totals, int64_t slot) {
    if (block.columns > kMaxAcross) return across_long_row(block, totals, slot);
    const Slab slab = block;
    const hn::CappedTag<T, 1> one;
    Reader<T> read(slab);
    const T* from = elements<T>(slab, 0, 0);
    const auto next_row = [&] { return std::exchange(from, advance(from, slab.strides.row)); };
    const auto fold_next = [&]() HWY_ATTR {
      return fold_row(read, next_row(), slab.depth, slab.strides.depth);
    };

    int64_t row = 0;
    const auto fold_short_rows = [&](const auto& load_row) HWY_ATTR {
      for (; row + kLanes<T> <= slab.rows; row += kLanes<T>) {
        const auto part = [&](int64_t i)
                              HWY_ATTR { return load_row(advance(from, i * slab.strides.row)); };
        deliver(Tag<T>(), combine_each(part), kLanes<T>, slab, totals, slot + row);
        from = advance(from, kLanes<T> * slab.strides.row);
      }
    };
    const auto load_last = [&](const T* at)
                               HWY_ATTR { return read.padded(read.last(at), identity()); };
    if (kIsCommon && slab.depth == 1 && read.last_column() == 0) fold_short_rows(load_last);
    if (kIsCommon && slab.depth == 1 && read.last_column() == kLanes<T>) {
      fold_short_rows([&](const T* at) HWY_ATTR {
        const Pair<T> parts = read.pair(at);
        return combine(parts.first, read.unrepeated(parts.second, identity()));
      });
    }
    // Fewer rows than this are cheaper one at a time.
    constexpr int64_t kFewestRows = 4;
    for (; kIsCommon && row + kFewestRows <= slab.rows; row += kLanes<T>) {
      const int64_t count = std::min(kLanes<T>, slab.rows - row);
      Vec<T> parts[kLanes<T>];
      for (int64_t i = 0; i < kLanes<T>; ++i)
        parts[i] = i < count ? fold_next() : splat(identity());
      const auto part = [&](int64_t i) HWY_ATTR { return parts[i]; };
      deliver(Tag<T>(), combine_each(part), count, slab, totals, slot + row);
    }
    for (; row < slab.rows; ++row) {
      deliver(one, hn::Set(one, combine_lanes(Tag<T>(), fold_next())), 1, slab, totals, slot + row);
    }
  }

  // Each total is written once, so the last vector may overlap the one before and needs no mask.
  static HWY_NOINLINE HWY_FLATTEN void down_alone(Slab slab, Totals totals, int64_t slot) {
    Reader<T> read(slab);
    const int64_t last = slab.columns - kLanes<T>;
    const int64_t stride = slab.strides.depth;
    for (int64_t row = 0; row < slab.rows; ++row, slot += slab.pitch) {
      const T* from = elements<T>(slab, row, 0);
      for (int64_t i = 0; i < last; i += kLanes<T>) {
        deliver(Tag<T>(), fold_column<Load::kWhole>(read, from + i, slab.depth, stride), kLanes<T>,
                slab, totals, slot + i);
      }
      deliver(Tag<T>(), fold_column<Load::kOverlapping>(read, from + last, slab.depth, stride),
              kLanes<T>, slab, totals, slot + last);
    }
  }

  static HWY_FLATTEN void down(const Slab& block, Totals totals, int64_t slot) {
    if (kIsCommon && block.alone && block.columns >= kLanes<T>)
      return down_alone(block, totals, slot);
    const Slab slab = block;
    Reader<T> read(slab);
    const auto fold_run = [&](const T* from, int64_t depth, int64_t stride) HWY_ATTR {
      int64_t i = 0;
      for (; i < read.last_column(); i += kLanes<T>) {
        deliver(Tag<T>(), fold_column<Load::kWhole>(read, from + i, depth, stride), kLanes<T>, slab,
                totals, slot + i);
      }
      deliver(Tag<T>(), fold_column<Load::kLast>(read, from + i, depth, stride), read.last_count(),
              slab, totals, slot + i);
    };
    // A deep slab is read as a few streams, each in order, which the hardware's prefetcher follows.
    // An odd gap keeps them out of each other's cache sets.
    constexpr int64_t kStreams = kMaxPlainDepth / 2;
    const int64_t gap = slab.depth <= kMaxPlainDepth ? 0 : (slab.depth / kStreams - 1) | 1;
    const int64_t rest = slab.depth - gap * kStreams;
    const int64_t between_streams = gap * slab.strides.depth;
    for (int64_t row = 0; row < slab.rows; ++row, slot += slab.pitch) {
      int64_t depth = 0;
      // With few vectors of totals, each absorb waits for the last, so it takes several runs.
      constexpr int64_t kRuns = 4;
      const int64_t last = read.last_column();
      while (kIsCommon && last <= kLanes<T> && depth + kRuns <= gap) {
        Vec<T> first = splat(identity());
        Vec<T> second = first;
        for (const int64_t end = depth + kRuns; depth < end; ++depth) {
          const T* from = elements<T>(slab, row, depth);
          if (last > 0) {
            first =
                combine(first, fold_column<Load::kWhole>(read, from, kStreams, between_streams));
          }
          second = combine(second,
                           fold_column<Load::kLast>(read, from + last, kStreams, between_streams));
        }
        if (last > 0) absorb(Tag<T>(), first, totals, slot);
        absorb(Tag<T>(), second, totals, slot + last);
      }
      for (; depth < gap; ++depth)
        fold_run(elements<T>(slab, row, depth), kStreams, between_streams);
      if (rest > 0) fold_run(elements<T>(slab, row, gap * kStreams), rest, slab.strides.depth);
    }
  }

  static void merge(Totals totals, Totals others, int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      absorb(Tag<T>(), hn::LoadU(Tag<T>(), slots<T>(others.values, i)), totals, i);
    }
  }
};

// The places of extremes. Slabs come in the order of memory, so ties are settled by index.
template <class T, ReduceKind kExtreme>
struct Finder {
  using Extreme = Folder<T, kExtreme>;

  static HWY_INLINE bool beats(T a, T b) {
    return (kExtreme == ReduceKind::kMax ? a > b : a < b) || (std::isnan(a) && !std::isnan(b));
  }

  static HWY_INLINE void offer(T value, int64_t index, Totals totals, int64_t slot) {
    T& best = *slots<T>(totals.values, slot);
    int64_t& best_index = *slots<int64_t>(totals.extras, slot);
    if (beats(value, best) || (!beats(best, value) && index < best_index)) {
      best = value;
      best_index = index;
    }
  }

  static void start(Totals totals, int64_t count) {
    Extreme::start(totals, count);
    std::fill_n(slots<int64_t>(totals.extras), count, INT64_MAX);
  }

  static void across(const Slab& slab, Totals totals, int64_t slot) {
    Reader<T> read(slab);
    for (int64_t row = 0; row < slab.rows; ++row) {
      for (int64_t depth = 0; depth < slab.depth; ++depth) {
        const T* from = elements<T>(slab, row, depth);
        const T extreme = Extreme::combine_lanes(Tag<T>(), Extreme::fold_row(read, from, 1, 0));
        if (beats(*slots<T>(totals.values, slot + row), extreme)) continue;
        int64_t i = 0;
        while (i + 1 < slab.columns && beats(extreme, from[i])) ++i;
        offer(extreme, slab.index + depth * slab.index_per_depth + i * slab.index_per_column,
              totals, slot + row);
      }
    }
  }

  static void down(const Slab& slab, Totals totals, int64_t slot) {
    const Tag<T> d;
    for (int64_t row = 0; row < slab.rows; ++row, slot += slab.pitch) {
      for (int64_t i = 0; i < slab.columns; i += kLanes<T>) {
        const int64_t count = std::min(kLanes<T>, slab.columns - i);
        Vec<T> best = splat(Extreme::identity());
        Vec<T> place = splat<T>(0);  // a slab is shallow enough for any T to count its depth
        for (int64_t depth = 0; depth < slab.depth; ++depth) {
          const Vec<T> next = load_first(d, elements<T>(slab, row, depth) + i, count);
          const Mask<T> stays = hn::Or(hn::Eq(Extreme::combine(next, best), best), is_nan<T>(best));
          best = hn::IfThenElse(stays, best, next);
          place = hn::IfThenElse(stays, place, splat(static_cast<T>(depth)));
        }
        T values[kLanes<T>];
        T places[kLanes<T>];
        hn::StoreU(best, d, values);
        hn::StoreU(place, d, places);
        for (int64_t lane = 0; lane < count; ++lane) {
          offer(values[lane],
                slab.index + static_cast<int64_t>(places[lane]) * slab.index_per_depth, totals,
                slot + i + lane);
        }
      }
    }
  }

  static void merge(Totals totals, Totals others, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      offer(*slots<T>(others.values, i), *slots<int64_t>(others.extras, i), totals, i);
    }
  }
};

template <class T>
Reducer fold_for(ReduceKind kind) {
  const auto table = []<class F>(F) {
    return Reducer{F::start, F::down, F::across, F::merge, Folder<T, ReduceKind::kMax>::kMaxAcross};
  };
  if (kind == ReduceKind::kMax) return table(Folder<T, ReduceKind::kMax>());
  if (kind == ReduceKind::kMin) return table(Folder<T, ReduceKind::kMin>());
  if (kind == ReduceKind::kArgMax) return table(Finder<T, ReduceKind::kMax>());
  if (kind == ReduceKind::kArgMin) return table(Finder<T, ReduceKind::kMin>());
  // Integers are summed and multiplied in 64 bits, where their sign makes no difference.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (kind == ReduceKind::kSum) return table(Folder<Wide, ReduceKind::kSum>());
  return table(Folder<Wide, ReduceKind::kProd>());
}

Reducer reducer(ReduceKind kind, DType dtype) {
  return with_working_type(dtype, [&]<class T>(T) { return fold_for<T>(kind); });
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(reducer);

Reducer find_reducer(ReduceKind kind, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(reducer)(kind, dtype);
}

}  // namespace opdock::simd
#endif
