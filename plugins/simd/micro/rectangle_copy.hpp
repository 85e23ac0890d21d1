// Copies one rectangle between any strides, with the loop that suits them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace opdock::simd {

inline constexpr int64_t kLineBytes = 64;

// In bytes.
struct Steps {
  int64_t row;
  int64_t column;
};

class RectangleCopy {
 public:
  struct Geometry {
    int64_t size;  // of an element
    Steps to;
    Steps from;
    // Where the rectangle after this one usually lies, if it is worth prefetching.
    int64_t next_to = 0;
    int64_t next_from = 0;
    bool prefetch_rows = false;  // if they are short
    // For a spliced copy: each row's bytes from `splice` on come from `splice_shift` further on.
    int64_t splice = 0;
    int64_t splice_shift = 0;
    int64_t padding = 0;  // each row ends in this many bytes of zeros, which the source lacks
  };
  using Function = void (*)(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
                            const Geometry& geometry);

  RectangleCopy() = default;
  // With `streaming`, long rows bypass the cache; the thread must then call finish_streaming.
  explicit RectangleCopy(const Geometry& geometry, bool streaming = false);

  // Whether this target has a loop for that splice and padding. Rectangles then hold whole rows,
  // which lie end to end in the result, as the blocks of a layout do.
  static bool can_join(const Geometry& geometry);

  // The two must not overlap.
  void operator()(std::byte* to, const std::byte* from, int64_t rows, int64_t columns) const {
    function_(to, from, rows, columns, geometry_);
  }

 private:
  Geometry geometry_{};
  Function function_ = nullptr;
};

// How many bytes ahead to ask for what will be streamed: the hardware stops at the end of a page.
inline constexpr int64_t kStreamAhead = 4096;

// Memory that will soon be read: `step` bytes for each cache line that is written meanwhile.
struct Upcoming {
  const std::byte* from;
  int64_t step;
};

// Copies past the cache, with prefetches among the stores so that reads and writes overlap.
void stream_row(std::byte* to, const std::byte* from, int64_t bytes,
                std::span<const Upcoming> upcoming);

void finish_streaming();

}  // namespace opdock::simd
