// Transposes one rectangle in blocks of vectors. It is compiled once for each target that has
// vectors.
#if defined(OPDOCK_SIMD_TRANSPOSE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDOCK_SIMD_TRANSPOSE_INL
#undef OPDOCK_SIMD_TRANSPOSE_INL
#else
#define OPDOCK_SIMD_TRANSPOSE_INL
#endif

#include <array>

#include "simd/micro/rectangle_copy.hpp"
#include "simd/micro/vectors-inl.hpp"

#if HWY_TARGET != HWY_SCALAR

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {

// A vector of pieces of `kPiece` lanes, from at(first), at(first + kPiece), ...
template <int kPiece, class D, class At>
HWY_INLINE hn::Vec<D> load_pieces(D d, const At& at, int first) {
  constexpr int kCount = hn::MaxLanes(D());
  if constexpr (kCount == kPiece) {
    return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(at(first)));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_pieces<kPiece>(half, at, first + kCount / 2),
                       load_pieces<kPiece>(half, at, first));
  }
}

// Transposes `kRows` rows of one vector each: column i starts at(i), and put(i, vector) takes row
// i. Shuffles are cheap only within 16 bytes, so the loads put each piece of that size in its
// place, and log2(kRows) perfect shuffles do the rest.
template <int kRows, class D, class At, class Put>
HWY_INLINE void transpose_vectors(D d, const At& at, const Put& put) {
  hn::Vec<D> vectors[kRows];
  hn::Vec<D> mixed[kRows];
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) vectors[i] = load_pieces<kRows>(d, at, i);
#pragma GCC unroll 4
  for (int round = 1; round < kRows; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, vectors[i], vectors[i + kRows / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, vectors[i], vectors[i + kRows / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) vectors[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) put(i, vectors[i]);
}

template <class T, int kRows, int kColumns>
HWY_INLINE void transpose_block(std::byte* to, int64_t to_row, const std::byte* from,
                                int64_t from_column) {
  constexpr int kSize = sizeof(T);
  constexpr int kPiece = std::min({16 / kSize, kRows, kColumns});
  const hn::CappedTag<T, kColumns> d;
#pragma GCC unroll 4
  for (int row = 0; row < kRows; row += kPiece) {
#pragma GCC unroll 4
    for (int column = 0; column < kColumns; column += hn::MaxLanes(d)) {
      transpose_vectors<kPiece>(
          d, [&](int i) { return from + row * kSize + (column + i) * from_column; },
          [&](int i, hn::Vec<decltype(d)> lanes) HWY_ATTR {
            hn::StoreU(lanes, d, reinterpret_cast<T*>(to + (row + i) * to_row) + column);
          });
    }
  }
}

// A run of blocks, down the rows or along the columns. It has a function to itself so that its
// addresses stay in registers.
template <class T, int kRows, int kColumns, bool kDown>
HWY_NOINLINE HWY_FLATTEN void transpose_strip(std::byte* to, int64_t to_row, const std::byte* from,
                                              int64_t from_column, int64_t blocks) {
  const int64_t to_step = kDown ? kRows * to_row : kColumns * sizeof(T);
  const int64_t from_step = kDown ? kRows * sizeof(T) : kColumns * from_column;
  for (; blocks > 0; --blocks, to += to_step, from += from_step) {
    transpose_block<T, kRows, kColumns>(to, to_row, from, from_column);
  }
}

// Asks for the lines of `count` runs of `bytes`.
HWY_INLINE void prefetch_runs(const std::byte* from, int64_t count, int64_t step, int64_t bytes) {
  for (; count > 0; --count, from += step) {
    for (int64_t i = 0; i < bytes; i += kLineBytes) __builtin_prefetch(from + i, 0, 2);
  }
}

// The last blocks overlap their neighbours.
template <class T, int kRows, int kColumns, bool kDown>
void transpose_blocks(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
                      const RectangleCopy::Geometry& geometry) {
  constexpr int64_t kSize = sizeof(T);
  const int64_t to_row = geometry.to.row;
  const int64_t from_column = geometry.from.column;
  const auto strip = [&](int64_t across, int64_t along, int64_t blocks) HWY_ATTR {
    const int64_t row = kDown ? along : across;
    const int64_t column = kDown ? across : along;
    transpose_strip<T, kRows, kColumns, kDown>(to + row * to_row + column * kSize, to_row,
                                               from + row * kSize + column * from_column,
                                               from_column, blocks);
  };
  constexpr std::array<int64_t, 2> kSides{kRows, kColumns};
  constexpr int64_t kStep = kSides[kDown ? 0 : 1];
  constexpr int64_t kWidth = kSides[kDown ? 1 : 0];
  const int64_t length = kDown ? rows : columns;
  const int64_t width = kDown ? columns : rows;
  // Each strip asks for its part of the next rectangle.
  const int64_t strips = (width + kWidth - 1) / kWidth;
  const auto prefetch_part = [&](const std::byte* next, int64_t i, int64_t runs, int64_t step,
                                 int64_t bytes) {
    const int64_t first = runs * i / strips;
    const int64_t count = runs * (i + 1) / strips - first;
    if (step == bytes) return prefetch_runs(next + first * step, 1, 0, count * bytes);
    prefetch_runs(next + first * step, count, step, bytes);
  };
  for (int64_t i = 0; i < strips; ++i) {
    if (geometry.next_from != 0) {
      prefetch_part(from + geometry.next_from, i, columns, from_column, rows * kSize);
    }
    if (geometry.next_to != 0) {
      prefetch_part(to + geometry.next_to, i, rows, to_row, columns * kSize);
    }
    const int64_t across = std::min(i * kWidth, width - kWidth);
    strip(across, 0, length / kStep);
    if (length % kStep != 0) strip(across, length - kStep, 1);
  }
}

// For a target that is contiguous along rows and a source that is so along columns. Returns false,
// and does nothing, if the rectangle is smaller than any block.
template <class T, int kSide = kLanes<T>>
bool transpose_in_blocks(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
                         const RectangleCopy::Geometry& geometry) {
  // Strips run along the side whose rows are farther apart, as a few long streams. Those that move
  // a whole line at a step must be no more than a cache set holds, and written ones fewer still.
  constexpr int kWays = 8;
  constexpr int kRead = kSide * sizeof(T) == kLineBytes ? std::min(kSide, kWays) : kSide;
  constexpr int kWritten = std::min<int>(kRead, std::max<int>(16 / sizeof(T), 4));
  const bool reads_streams = std::abs(geometry.from.column) > std::abs(geometry.to.row);
  if (reads_streams && rows >= kSide && columns >= kRead) {
    transpose_blocks<T, kSide, kRead, true>(to, from, rows, columns, geometry);
    return true;
  }
  if (!reads_streams && rows >= kWritten && columns >= kSide) {
    transpose_blocks<T, kWritten, kSide, false>(to, from, rows, columns, geometry);
    return true;
  }
  if constexpr (kSide > 4)
    return transpose_in_blocks<T, kSide / 2>(to, from, rows, columns, geometry);
  return false;
}

// Likewise, into rows of whole vectors that end in padding. There it reads the last column again.
template <class D>
HWY_FLATTEN bool transpose_into_padding(D d, std::byte* to, const std::byte* from, int64_t rows,
                                        int64_t columns, const RectangleCopy::Geometry& geometry) {
  using T = hn::TFromD<D>;
  constexpr int64_t kSize = sizeof(T);
  constexpr int kRows = 16 / kSize;
  constexpr int64_t kCount = hn::MaxLanes(D());
  const int64_t filled = columns - geometry.padding / kSize;
  const int64_t to_row = geometry.to.row;
  if (rows < kRows) return false;
  for (int64_t column = 0; column < columns; column += kCount, to += kCount * kSize) {
    const std::byte* sources[kCount];
    for (int64_t i = 0; i < kCount; ++i) {
      sources[i] = from + std::min(column + i, filled - 1) * geometry.from.column;
    }
    const auto wanted = hn::FirstN(d, std::max<int64_t>(filled - column, 0));
    for (int64_t next = 0; next < rows; next += kRows) {
      const int64_t row = std::min(next, rows - kRows);
      transpose_vectors<kRows>(
          d, [&](int i) { return sources[i] + row * kSize; },
          [&](int i, hn::Vec<D> lanes) HWY_ATTR {
            hn::StoreU(hn::IfThenElseZero(wanted, lanes), d,
                       reinterpret_cast<T*>(to + (row + i) * to_row));
          });
    }
  }
  return true;
}

}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
#endif
