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
  };
  using Function = void (*)(std::byte* to, const std::byte* from, int64_t rows, int64_t columns,
                            const Geometry& geometry);

  TileCopy() = default;
  // With `streaming`, long rows bypass the cache; the thread must then call finish_streaming.
  explicit TileCopy(const Geometry& geometry, bool streaming = false);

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
