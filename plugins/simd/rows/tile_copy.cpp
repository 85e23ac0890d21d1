#include "simd/rows/tile_copy.hpp"

#include <hwy/cache_control.h>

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

// Rows this far apart defeat the hardware's prefetcher, so we ask for them some steps early.
constexpr int64_t kFarApart = 512;
constexpr int64_t kStepsAhead = 16;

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
                               int64_t to_step, int64_t from_step) {
  if constexpr (kBytes > sizeof(std::conditional_t<std::is_void_v<Fill>, char, Fill>)) {
    if (bytes < kBytes) {
      return put_short_rows<Fill, kBytes / 2>(to, from, rows, bytes, to_step, from_step);
    }
  }
  if (std::max(to_step, from_step) >= kFarApart) {
    for (; rows > 0; --rows, to += to_step, from += from_step) {
      prefetch(to, to_step, from, from_step);
      put<Fill, kBytes>(to, from, 0);
      put<Fill, kBytes>(to, from, bytes - kBytes);
    }
  } else if (bytes == kBytes) {
    for (; rows > 0; --rows, to += to_step, from += from_step) put<Fill, kBytes>(to, from, 0);
  } else {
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
  if (bytes <= 2 * kLine) return put_short_rows<Fill>(to, from, rows, bytes, to_step, from_step);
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
    int64_t i = std::min(bytes_to_line(to), bytes);
    if (i > 0) std::memcpy(to, from, i);
    for (const int64_t end = i + (bytes - i) / kLine * kLine; i < end; i += kVectorBytes) {
      hn::Stream(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + i)), d,
                 reinterpret_cast<uint8_t*>(to + i));
    }
    if (i < bytes) std::memcpy(to + i, from + i, bytes - i);
  }
}

// Splitting the even lanes from the odd ones, log2(kSide) times over, transposes a square.
template <class T, int kSide>
HWY_INLINE void transpose_square(std::byte* to, int64_t to_step, const std::byte* from,
                                 int64_t from_step) {
  const hn::CappedTag<T, kSide> d;
  hn::Vec<decltype(d)> rows[kSide];
  hn::Vec<decltype(d)> split[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i, from += from_step) {
    rows[i] = hn::LoadU(d, reinterpret_cast<const T*>(from));
  }
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      split[i] = hn::ConcatEven(d, rows[2 * i + 1], rows[2 * i]);
      split[i + kSide / 2] = hn::ConcatOdd(d, rows[2 * i + 1], rows[2 * i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = split[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i, to += to_step) hn::StoreU(rows[i], d, reinterpret_cast<T*>(to));
}

// For a target that is contiguous along rows and a source that is so along columns. The last
// squares overlap their neighbours.
template <class T, int kSide = kLanes<T>>
void transpose(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
               const Geometry& geometry) {
  if (std::min(rows, columns) < kSide) {
    if constexpr (kSide > 4) return transpose<T, kSide / 2>(to, from, rows, columns, geometry);
    return copy_elements<T>(to, from, rows, columns, geometry);
  }
  const int64_t to_step = geometry.to.row;
  const int64_t from_step = geometry.from.column;
  for (int64_t row = 0; row < rows; row += kSide) {
    const int64_t r = std::min(row, rows - kSide);
    for (int64_t column = 0; column < columns; column += kSide) {
      const int64_t c = std::min(column, columns - kSide);
      transpose_square<T, kSide>(to + r * to_step + c * sizeof(T), to_step,
                                 from + c * from_step + r * sizeof(T), from_step);
    }
  }
}

template <class T>
void transpose_back(std::byte* to, const std::byte* from, int64_t height, int64_t width,
                    const Geometry& geometry) {
  const auto swapped = [](Steps steps) { return Steps{steps.column, steps.row}; };
  transpose<T>(to, from, width, height,
               {geometry.size, swapped(geometry.to), swapped(geometry.from)});
}

#endif

template <class T>
TileCopy::Function choose_for(const Geometry& geometry, [[maybe_unused]] bool streaming) {
  const auto [size, to, from] = geometry;
#if HWY_TARGET != HWY_SCALAR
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

TileCopy::Function choose(const Geometry& geometry, bool streaming) {
  return with_bits(geometry.size, [&]<class T>(T) { return choose_for<T>(geometry, streaming); });
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(choose);

TileCopy::TileCopy(const Geometry& geometry, bool streaming)
    : geometry_(geometry), function_(HWY_DYNAMIC_DISPATCH(choose)(geometry, streaming)) {}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace opdock::simd
#endif
