#include "simd/rows/tile_copy.hpp"

#include <hwy/cache_control.h>

#include <utility>

#include "simd/rows/rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/rows/tile_copy.cpp"
#include <hwy/foreach_target.h>

#include "simd/rows/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using Geometry = TileCopy::Geometry;

constexpr int64_t kLine = 64;
constexpr int64_t kVectorBytes = hn::MaxLanes(hn::ScalableTag<uint8_t>());

// Elements this far apart defeat the hardware's prefetcher, so we ask for them some steps early.
constexpr int64_t kFarApart = 512;
constexpr int64_t kStepsAhead = 32;

HWY_INLINE void prefetch(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step) {
  __builtin_prefetch(to + kStepsAhead * to_step, 1);
  __builtin_prefetch(from + kStepsAhead * from_step);
}

// Writes `kBytes` of a row, at `offset`: the same bytes of the source, or else its one `Fill`.
template <class Fill, int64_t kBytes>
HWY_INLINE void put(std::byte* to, const std::byte* from, int64_t offset) {
  if constexpr (!std::is_void_v<Fill>) {
    const hn::CappedTag<Fill, kBytes / sizeof(Fill)> d;
    Fill value;
    std::memcpy(&value, from, sizeof value);
    for (size_t i = 0; i < kBytes / sizeof(Fill); i += hn::MaxLanes(d)) {
      hn::StoreU(hn::Set(d, value), d, reinterpret_cast<Fill*>(to + offset) + i);
    }
  } else if constexpr (kBytes <= 16 || kVectorBytes <= 16) {
    std::memcpy(to + offset, from + offset, kBytes);
  } else {
    const hn::CappedTag<uint8_t, kBytes> d;
#pragma GCC unroll 2
    for (size_t i = 0; i < kBytes; i += hn::MaxLanes(d)) {
      hn::StoreU(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + offset) + i), d,
                 reinterpret_cast<uint8_t*>(to + offset) + i);
    }
  }
}

// Rows of kBytes to twice that take two moves, which may overlap, and need neither loop nor mask.
template <class Fill, int64_t kBytes = kLine>
HWY_INLINE void put_short_rows(std::byte* to, const std::byte* from, int64_t rows, int64_t bytes,
                               const Geometry& geometry) {
  if constexpr (kBytes > sizeof(std::conditional_t<std::is_void_v<Fill>, char, Fill>)) {
    if (bytes < kBytes) {
      return put_short_rows<Fill, kBytes / 2>(to, from, rows, bytes, geometry);
    }
  }
  const int64_t to_step = geometry.to.row;
  const int64_t from_step = geometry.from.row;
  if (geometry.prefetch_rows) {
    for (; rows > 0; --rows, to += to_step, from += from_step) {
      prefetch(to, to_step, from, from_step);
      put<Fill, kBytes>(to, from, 0);
      if (bytes > kBytes) put<Fill, kBytes>(to, from, bytes - kBytes);
    }
  } else if (bytes == kBytes) {
#pragma GCC unroll 4
    for (; rows > 0; --rows, to += to_step, from += from_step) put<Fill, kBytes>(to, from, 0);
  } else {
#pragma GCC unroll 2
    for (; rows > 0; --rows, to += to_step, from += from_step) {
      put<Fill, kBytes>(to, from, 0);
      put<Fill, kBytes>(to, from, bytes - kBytes);
    }
  }
}

HWY_INLINE int64_t bytes_to_line(const std::byte* address) {
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % kLine);
}

// For rows that are contiguous in the target.
template <class Fill>
void put_rows(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
              const Geometry& geometry) {
  const int64_t bytes = columns * geometry.size;
  const int64_t to_step = geometry.to.row;
  const int64_t from_step = geometry.from.row;
  if (bytes <= 2 * kLine) return put_short_rows<Fill>(to, from, rows, bytes, geometry);
  for (; rows > 0; --rows, to += to_step, from += from_step) {
    put<Fill, kLine>(to, from, 0);
    for (int64_t i = 1 + bytes_to_line(to + 1); i < bytes - kLine; i += kLine) {
      put<Fill, kLine>(to, from, i);
    }
    put<Fill, kLine>(to, from, bytes - kLine);
  }
}

template <class T>
void copy_elements(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
                   const Geometry& geometry) {
  Steps target = geometry.to;
  Steps source = geometry.from;
  if (columns < 8 && rows > columns) {
    std::swap(rows, columns);
    std::swap(target.row, target.column);
    std::swap(source.row, source.column);
  }
  const bool scattered = std::max(target.column, source.column) >= kFarApart;
  for (; rows > 0; --rows, to += target.row, from += source.row) {
    std::byte* next = to;
    const std::byte* value = from;
    if (scattered) {
      for (int64_t i = 0; i < columns; ++i, next += target.column, value += source.column) {
        prefetch(next, target.column, value, source.column);
        std::memcpy(next, value, sizeof(T));
      }
      continue;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; ++i, next += target.column, value += source.column) {
      std::memcpy(next, value, sizeof(T));
    }
  }
}

#if HWY_TARGET != HWY_SCALAR

void stream_rows(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
                 const Geometry& geometry) {
  const hn::ScalableTag<uint8_t> d;
  const int64_t bytes = columns * geometry.size;
  for (; rows > 0; --rows, to += geometry.to.row, from += geometry.from.row) {
    if (geometry.prefetch_rows) __builtin_prefetch(from + kStepsAhead * geometry.from.row);
    int64_t i = std::min(bytes_to_line(to), bytes);
    if (i > 0) std::memcpy(to, from, i);
    for (const int64_t end = i + (bytes - i) / kLine * kLine; i < end; i += kVectorBytes) {
      hn::Stream(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + i)), d,
                 reinterpret_cast<uint8_t*>(to + i));
    }
    if (i < bytes) std::memcpy(to + i, from + i, bytes - i);
  }
}

// The tile is one run of memory on both sides, so it is a blend of two streams.
template <bool kStreaming>
void splice_rows(std::byte* to, const std::byte* from, int64_t rows, int64_t /*columns*/,
                 const Geometry& geometry) {
  using Word = uint32_t;
  constexpr int64_t kSize = sizeof(Word);
  const Tag<Word> d;
  const int64_t count = rows * geometry.to.row / kSize;
  const Vec<Word> row_mask = splat<Word>(geometry.to.row / kSize - 1);
  const Vec<Word> splice = splat<Word>(geometry.splice / kSize);
  const auto* first = reinterpret_cast<const Word*>(from);
  const auto* second = reinterpret_cast<const Word*>(from + geometry.splice_shift);
  auto* target = reinterpret_cast<Word*>(to);
  const auto blend = [&](int64_t i, Mask<Word> early, Mask<Word> wanted) HWY_ATTR {
    return hn::Or(hn::MaskedLoad(hn::And(early, wanted), d, first + i),
                  hn::MaskedLoad(hn::AndNot(early, wanted), d, second + i));
  };
  const auto early_at = [&](int64_t i) HWY_ATTR {
    return hn::Lt(hn::And(hn::Add(hn::Iota(d, 0), splat<Word>(i)), row_mask), splice);
  };
  const auto put_part = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; i += kLanes<Word>) {
      const int64_t lanes = std::min(end - i, kLanes<Word>);
      store_first(blend(i, early_at(i), hn::FirstN(d, lanes)), target + i, lanes);
    }
  };

  constexpr int64_t kVectors = kLine / kSize / kLanes<Word>;
  int64_t i = std::min(bytes_to_line(to) / kSize, count);
  put_part(0, i);
  const bool aligned = bytes_to_line(to) % kSize == 0;
  Mask<Word> early[kVectors];
  for (int64_t v = 0; v < kVectors; ++v) early[v] = early_at(i + v * kLanes<Word>);
  // All loads come first: one that straddles the last store's place in a page would wait for it.
  constexpr int64_t kBatch = 8;
  while (i + kBatch * kLanes<Word> <= count) {
    Vec<Word> words[kBatch];
#pragma GCC unroll 8
    for (int64_t v = 0; v < kBatch; ++v) {
      words[v] = blend(i + v * kLanes<Word>, early[v % kVectors], hn::FirstN(d, kLanes<Word>));
    }
#pragma GCC unroll 8
    for (int64_t v = 0; v < kBatch; ++v, i += kLanes<Word>) {
      kStreaming&& aligned ? hn::Stream(words[v], d, target + i)
                           : hn::StoreU(words[v], d, target + i);
    }
  }
  put_part(i, count);
}

// A vector of pieces of `kPiece` lanes, which lie `step` bytes apart.
template <int kPiece, class D>
HWY_INLINE hn::Vec<D> load_pieces(D d, const std::byte* from, int64_t step) {
  constexpr int kPieces = hn::MaxLanes(D()) / kPiece;
  if constexpr (kPieces == 1) {
    return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(from));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_pieces<kPiece>(half, from + kPieces / 2 * step, step),
                       load_pieces<kPiece>(half, from, step));
  }
}

// Transposes `kRows` rows of one vector each. Shuffles are cheap only within 16 bytes, so the loads
// put each piece of that size in its place, and log2(kRows) perfect shuffles do the rest.
template <int kRows, class D>
HWY_INLINE void transpose_vectors(D d, std::byte* to, int64_t to_row, const std::byte* from,
                                  int64_t from_column) {
  hn::Vec<D> vectors[kRows];
  hn::Vec<D> mixed[kRows];
#pragma GCC unroll 16
  for (int i = 0; i < kRows; ++i) {
    vectors[i] = load_pieces<kRows>(d, from + i * from_column, kRows * from_column);
  }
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
  for (int i = 0; i < kRows; ++i) {
    hn::StoreU(vectors[i], d, reinterpret_cast<hn::TFromD<D>*>(to + i * to_row));
  }
}

template <class T, int kRows, int kColumns>
HWY_INLINE void transpose_block(std::byte* to, const std::byte* from, const Geometry& geometry) {
  constexpr int kSize = sizeof(T);
  constexpr int kPiece = std::min({16 / kSize, kRows, kColumns});
  const hn::CappedTag<T, kColumns> d;
  const int64_t to_row = geometry.to.row;
  const int64_t from_column = geometry.from.column;
  if (geometry.next_from != 0) {
#pragma GCC unroll 16
    for (int i = 0; i < kColumns; ++i) {
      __builtin_prefetch(from + geometry.next_from + i * from_column, 0, 2);
    }
  }
  if (geometry.next_to != 0) {
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) __builtin_prefetch(to + geometry.next_to + i * to_row, 0, 2);
  }
#pragma GCC unroll 4
  for (int row = 0; row < kRows; row += kPiece) {
#pragma GCC unroll 4
    for (int column = 0; column < kColumns; column += hn::MaxLanes(d)) {
      transpose_vectors<kPiece>(d, to + row * to_row + column * kSize, to_row,
                                from + row * kSize + column * from_column, from_column);
    }
  }
}

struct Sweep {
  int64_t count;
  int64_t side;
  int64_t to;
  int64_t from;
};

// The last blocks overlap their neighbours.
template <class T, int kRows, int kColumns>
HWY_FLATTEN void transpose_blocks(std::byte* to, const std::byte* from, int64_t rows,
                                  int64_t columns, bool along_rows, const Geometry& geometry) {
  const Geometry local = geometry;
  Sweep outer{rows, kRows, local.to.row, sizeof(T)};
  Sweep inner{columns, kColumns, sizeof(T), local.from.column};
  if (along_rows) std::swap(outer, inner);
  for (int64_t i = 0; i < outer.count; i += outer.side) {
    const int64_t a = std::min(i, outer.count - outer.side);
    for (int64_t j = 0; j < inner.count; j += inner.side) {
      const int64_t b = std::min(j, inner.count - inner.side);
      transpose_block<T, kRows, kColumns>(to + a * outer.to + b * inner.to,
                                          from + a * outer.from + b * inner.from, local);
    }
  }
}

// For a target that is contiguous along rows and a source that is so along columns.
template <class T, int kSide = kLanes<T>>
void transpose(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
               const Geometry& geometry) {
  // The inner loop runs along the side whose rows are farther apart, as a few long streams. Those
  // that move a whole line at a step must be no more than a cache set holds.
  constexpr int kWays = 8;
  constexpr int kStreams = kSide * sizeof(T) == kLine ? std::min(kSide, kWays) : kSide;
  const bool reads_streams = std::abs(geometry.from.column) > std::abs(geometry.to.row);
  if (reads_streams && rows >= kSide && columns >= kStreams) {
    return transpose_blocks<T, kSide, kStreams>(to, from, rows, columns, true, geometry);
  }
  if (!reads_streams && rows >= kStreams && columns >= kSide) {
    return transpose_blocks<T, kStreams, kSide>(to, from, rows, columns, false, geometry);
  }
  if constexpr (kSide > 4) return transpose<T, kSide / 2>(to, from, rows, columns, geometry);
  copy_elements<T>(to, from, rows, columns, geometry);
}

template <class T>
void transpose_back(std::byte* to, const std::byte* from, int64_t height, int64_t width,
                    const Geometry& geometry) {
  const auto swapped = [](Steps steps) { return Steps{steps.column, steps.row}; };
  transpose<T>(to, from, width, height,
               {geometry.size, swapped(geometry.to), swapped(geometry.from), geometry.next_to,
                geometry.next_from});
}

#endif

template <class T>
TileCopy::Function choose_for(const Geometry& geometry, [[maybe_unused]] bool streaming) {
  const int64_t size = geometry.size;
  const Steps to = geometry.to;
  const Steps from = geometry.from;
#if HWY_TARGET != HWY_SCALAR
  if (geometry.splice != 0) return streaming ? splice_rows<true> : splice_rows<false>;
  if (to.column == size && from.column == size && streaming) return stream_rows;
#endif
  if (to.column == size && from.column == size) return put_rows<void>;
  if (to.column == size && from.column == 0) return put_rows<T>;
#if HWY_TARGET != HWY_SCALAR
  if (to.column == size && from.row == size) return transpose<T>;
  if (to.row == size && from.column == size) return transpose_back<T>;
#endif
  return copy_elements<T>;
}

bool splices(int64_t row_bytes, int64_t splice) {
  return kMasksMemory<Tag<uint32_t>> && kLine % row_bytes == 0 && splice % sizeof(uint32_t) == 0;
}

TileCopy::Function choose(const Geometry& geometry, bool streaming) {
  return with_bits(geometry.size, [&]<class T>(T) { return choose_for<T>(geometry, streaming); });
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(choose);
HWY_EXPORT(splices);

bool TileCopy::can_splice(int64_t row_bytes, int64_t splice) {
  return HWY_DYNAMIC_DISPATCH(splices)(row_bytes, splice);
}

TileCopy::TileCopy(const Geometry& geometry, bool streaming)
    : geometry_(geometry), function_(HWY_DYNAMIC_DISPATCH(choose)(geometry, streaming)) {}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace opdock::simd
#endif
