// Copies one tile between any strides, with the loop that suits them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace opdock::simd {

// In bytes.
struct Steps {
  int64_t row;
  int64_t column;
};

class TileCopy {
 public:
  struct Geometry {
    int64_t size;  // of an element
    Steps to;
    Steps from;
    // Where the tile after this one usually lies, if it is worth prefetching.
    int64_t next_to = 0;
    int64_t next_from = 0;
    bool prefetch_rows = false;  // if they are short
    // For a spliced copy: each row's bytes from `splice` on come from `splice_shift` further on.
    int64_t splice = 0;
    int64_t splice_shift = 0;
  };
  using Function = void (*)(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
                            const Geometry& geometry);

  TileCopy() = default;
  // With `streaming`, long rows bypass the cache; the thread must then call finish_streaming.
  explicit TileCopy(const Geometry& geometry, bool streaming = false);

  // Whether the target can splice rows that lie end to end on both sides, as in a blocked layout.
  static bool can_splice(int64_t row_bytes, int64_t splice);

  // The two must not overlap.
  void operator()(std::byte* to, const std::byte* from, int64_t rows, int64_t columns) const {
    function_(to, from, rows, columns, geometry_);
  }

 private:
  Geometry geometry_{};
  Function function_ = nullptr;
};

void finish_streaming();

}  // namespace opdock::simd
