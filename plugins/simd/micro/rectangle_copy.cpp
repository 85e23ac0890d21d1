#include "simd/micro/rectangle_copy.hpp"

#include <hwy/cache_control.h>

#include <utility>

#include "simd/micro/rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/rectangle_copy.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/transpose-inl.hpp"
#include "simd/micro/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using Geometry = RectangleCopy::Geometry;

constexpr int64_t kVectorBytes = hn::MaxLanes(hn::ScalableTag<uint8_t>());

// Splices and padding go by words, and padded rows by vectors that fit the shortest.
using Word = uint32_t;
constexpr int64_t kWord = sizeof(Word);
constexpr int64_t kShortestPadded = 32;
using PaddedTag = hn::CappedTag<Word, kShortestPadded / kWord>;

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
template <class Fill, int64_t kBytes = kLineBytes>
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
  return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(address) % kLineBytes);
}

// For rows that are contiguous in the target.
template <class Fill>
void put_rows(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
              const Geometry& geometry) {
  const int64_t bytes = columns * geometry.size;
  const int64_t to_step = geometry.to.row;
  const int64_t from_step = geometry.from.row;
  if (bytes <= 2 * kLineBytes) return put_short_rows<Fill>(to, from, rows, bytes, geometry);
  for (; rows > 0; --rows, to += to_step, from += from_step) {
    put<Fill, kLineBytes>(to, from, 0);
    for (int64_t i = 1 + bytes_to_line(to + 1); i < bytes - kLineBytes; i += kLineBytes) {
      put<Fill, kLineBytes>(to, from, i);
    }
    put<Fill, kLineBytes>(to, from, bytes - kLineBytes);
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

HWY_INLINE void stream_lines(std::byte* to, const std::byte* from, int64_t bytes,
                             std::span<const Upcoming> upcoming) {
  const hn::ScalableTag<uint8_t> d;
  int64_t i = std::min(bytes_to_line(to), bytes);
  if (i > 0) std::memcpy(to, from, i);
  for (int64_t line = 0; i + kLineBytes <= bytes; i += kLineBytes, ++line) {
    for (const Upcoming& row : upcoming) {
      for (int64_t j = 0; j < row.step; j += kLineBytes) {
        __builtin_prefetch(row.from + line * row.step + j);
      }
    }
#pragma GCC unroll 4
    for (int64_t j = 0; j < kLineBytes; j += kVectorBytes) {
      hn::Stream(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + i + j)), d,
                 reinterpret_cast<uint8_t*>(to + i + j));
    }
  }
  if (i < bytes) std::memcpy(to + i, from + i, bytes - i);
}

void stream_rows(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
                 const Geometry& geometry) {
  const int64_t bytes = columns * geometry.size;
  const int64_t ahead = bytes >= 2 * kStreamAhead
                            ? kStreamAhead
                            : std::min(1 + kStreamAhead / bytes, kStepsAhead) * geometry.from.row;
  for (; rows > 0; --rows, to += geometry.to.row, from += geometry.from.row) {
    const Upcoming next{from + ahead, kLineBytes};
    stream_lines(to, from, bytes, {&next, 1});
  }
}

// The rectangle is one run of memory on both sides, so it is a blend of two streams.
template <bool kStreaming>
void splice_rows(std::byte* to, const std::byte* from, int64_t rows, int64_t /*columns*/,
                 const Geometry& geometry) {
  constexpr int64_t kSize = kWord;
  const Tag<Word> d;
  const int64_t count = rows * geometry.to.row / kSize;
  const Vec<Word> row_mask = splat<Word>(geometry.to.row / kSize - 1);
  const Vec<Word> splice = splat<Word>(geometry.splice / kSize);
  const auto* first = reinterpret_cast<const Word*>(from);
  const auto* second = reinterpret_cast<const Word*>(from + geometry.splice_shift);
  auto* target = reinterpret_cast<Word*>(to);
  const auto early_at = [&](int64_t i) HWY_ATTR {
    return hn::Lt(hn::And(hn::Add(hn::Iota(d, 0), splat<Word>(i)), row_mask), splice);
  };
  // Masks are slow, so they serve only at the ends, where a whole vector might leave the source.
  const auto put_part = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; i += kLanes<Word>) {
      const Mask<Word> early = early_at(i);
      const Mask<Word> wanted = hn::FirstN(d, std::min(end - i, kLanes<Word>));
      const Vec<Word> words = hn::Or(hn::MaskedLoad(hn::And(early, wanted), d, first + i),
                                     hn::MaskedLoad(hn::AndNot(early, wanted), d, second + i));
      end - i >= kLanes<Word> ? hn::StoreU(words, d, target + i)
                              : store_first(words, target + i, end - i);
    }
  };

  constexpr int64_t kVectors = kLineBytes / kSize / kLanes<Word>;
  int64_t i = std::min((geometry.splice + bytes_to_line(to + geometry.splice)) / kSize, count);
  put_part(0, i);
  const bool aligned = bytes_to_line(to) % kSize == 0;
  Mask<Word> early[kVectors];
  for (int64_t v = 0; v < kVectors; ++v) early[v] = early_at(i + v * kLanes<Word>);
  const int64_t end = count - (geometry.to.row - geometry.splice) / kSize;
  // All loads come first: one that straddles the last store's place in a page would wait for it.
  constexpr int64_t kBatch = 4;
  while (i + kBatch * kLanes<Word> <= end) {
    Vec<Word> words[kBatch];
#pragma GCC unroll 4
    for (int64_t v = 0; v < kBatch; ++v) {
      const int64_t at = i + v * kLanes<Word>;
      words[v] =
          hn::IfThenElse(early[v % kVectors], hn::LoadU(d, first + at), hn::LoadU(d, second + at));
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < kBatch; ++v, i += kLanes<Word>) {
      kStreaming&& aligned ? hn::Stream(words[v], d, target + i)
                           : hn::StoreU(words[v], d, target + i);
    }
  }
  put_part(i, count);
}

// Rows that end in padding, and may be spliced too. The source's lie anywhere.
void pad_rows(std::byte* to, const std::byte* from, int64_t rows, int64_t /*columns*/,
              const Geometry& geometry) {
  const PaddedTag d;
  const Geometry local = geometry;
  const int64_t filled = local.to.row - local.padding;
  for (int64_t offset = 0; offset < local.to.row; offset += hn::MaxLanes(d) * kWord) {
    const auto before = [&](int64_t end) HWY_ATTR {
      return hn::FirstN(d, std::max<int64_t>(end - offset, 0) / kWord);
    };
    const auto early = before(local.splice != 0 ? local.splice : filled);
    const auto late = hn::AndNot(early, before(filled));
    std::byte* target = to + offset;
    const std::byte* source = from + offset;
#pragma GCC unroll 2
    for (int64_t row = 0; row < rows; ++row, target += local.to.row, source += local.from.row) {
      const auto* second = reinterpret_cast<const Word*>(source + local.splice_shift);
      hn::StoreU(hn::Or(hn::MaskedLoad(early, d, reinterpret_cast<const Word*>(source)),
                        hn::MaskedLoad(late, d, second)),
                 d, reinterpret_cast<Word*>(target));
    }
  }
}

template <class T>
void transpose(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
               const Geometry& geometry) {
  if (transpose_in_blocks<T>(to, from, rows, columns, geometry)) return;
  copy_elements<T>(to, from, rows, columns, geometry);
}

void transpose_padded(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
                      const Geometry& geometry) {
  if (transpose_into_padding(PaddedTag(), to, from, rows, columns, geometry)) return;
  std::memset(to, 0, rows * geometry.to.row);
  copy_elements<Word>(to, from, rows, columns - geometry.padding / kWord, geometry);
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
RectangleCopy::Function choose_for(const Geometry& geometry, [[maybe_unused]] bool streaming) {
  const int64_t size = geometry.size;
  const Steps to = geometry.to;
  const Steps from = geometry.from;
#if HWY_TARGET != HWY_SCALAR
  if (geometry.padding != 0) return from.column == size ? pad_rows : transpose_padded;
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

void stream_one_row(std::byte* to, const std::byte* from, int64_t bytes,
                    [[maybe_unused]] std::span<const Upcoming> upcoming) {
#if HWY_TARGET == HWY_SCALAR
  std::memcpy(to, from, bytes);
#else
  stream_lines(to, from, bytes, upcoming);
#endif
}

bool joins(const Geometry& geometry) {
  const int64_t row = geometry.to.row;
  if (!kMasksMemory<Tag<Word>> || kLineBytes % row != 0 ||
      (geometry.splice | geometry.padding) % kWord != 0) {
    return false;
  }
  const bool in_rows = geometry.from.column == geometry.size;
  if (geometry.padding == 0) return in_rows && geometry.from.row == row;
  const bool transposed = geometry.size == kWord && geometry.from.row == kWord;
  return row >= kShortestPadded && (in_rows || (transposed && geometry.splice == 0));
}

RectangleCopy::Function choose(const Geometry& geometry, bool streaming) {
  return with_bits(geometry.size, [&]<class T>(T) { return choose_for<T>(geometry, streaming); });
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(choose);
HWY_EXPORT(joins);
HWY_EXPORT(stream_one_row);

bool RectangleCopy::can_join(const Geometry& geometry) {
  return HWY_DYNAMIC_DISPATCH(joins)(geometry);
}

RectangleCopy::RectangleCopy(const Geometry& geometry, bool streaming)
    : geometry_(geometry), function_(HWY_DYNAMIC_DISPATCH(choose)(geometry, streaming)) {}

void stream_row(std::byte* to, const std::byte* from, int64_t bytes,
                std::span<const Upcoming> upcoming) {
  HWY_DYNAMIC_DISPATCH(stream_one_row)(to, from, bytes, upcoming);
}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace opdock::simd
#endif
