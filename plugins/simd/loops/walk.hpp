// Walks a nest one two-dimensional rectangle at a time, and divides that among threads.
#pragma once

#include "opdock/cpp/kernel.hpp"
#include "simd/cache_line.hpp"
#include "simd/loops/nest.hpp"

namespace opdock::simd {

// A fraction of some work. Equal shares of nests with the same outer loops touch the same memory.
struct Share {
  double begin = 0;
  double end = 1;

  Share part(int64_t index, int64_t count) const {
    return count == 1 ? *this : Share{at(index, count), at(index + 1, count)};
  }

  // Calls visit(part) for parts that each fit the cache, if the whole work touches `bytes`.
  // Sweeps that share cache lines take turns band by band, and so make one pass over memory.
  template <class Visit>
  void for_each_band(int64_t bytes, const Visit& visit) const {
    constexpr double kBandBytes = 64 << 10;
    const auto count = 1 + static_cast<int64_t>((end - begin) * bytes / kBandBytes);
    for (int64_t band = 0; band < count; ++band) visit(part(band, count));
  }

 private:
  double at(int64_t index, int64_t count) const {
    return index == count ? end : begin + (end - begin) * index / count;
  }
};

// Calls task(share, thread) on each of `threads`.
template <class Task>
void share_out(const Frame& frame, int threads, const Task& task) {
  frame.parallel_for(threads, [&](int thread) { task(Share{}.part(thread, threads), thread); });
}

struct Rectangle {
  OperandOffsets at;
  int64_t rows;
  int64_t columns;
};

// A rectangle's columns are steps of the innermost loop, and its rows steps of `row_loop`.
struct RectangleSize {
  size_t row_loop = 1;
  int64_t rows = 1;
  int64_t columns = 1;
};

// Rectangles of at most `elements` for moving data between operands with these element sizes:
// square where one is transposed, and otherwise with enough rows to make up for short ones.
RectangleSize choose_tiling(const Nest& nest, Ints sizes, int64_t elements);

class Walk {
 public:
  Walk(const Nest& nest, const RectangleSize& rectangle_size);

  const OperandOffsets& row_strides() const { return rows_.strides; }
  const OperandOffsets& column_strides() const { return columns_.strides; }
  // From one rectangle to the next, more often than not.
  OperandOffsets next_rectangle() const {
    return loops_[0].count > 1 ? loops_[0].strides : OperandOffsets{};
  }
  // No other is larger.
  const Rectangle& first_rectangle() const { return first_; }
  int64_t rectangle_count() const { return rectangle_count_; }
  // The cache that an operand's elements take up, whole lines counted where they are scattered.
  int64_t footprint(int operand, int64_t size) const;

  template <class Visit>
  void for_each_rectangle(Share share, const Visit& visit) const {
    const auto begin = static_cast<int64_t>(share.begin * rectangle_count_);
    const auto end = static_cast<int64_t>(share.end * rectangle_count_);
    if (begin == end) return;
    Rectangle rectangle = first_;
    std::array<int64_t, kMaxLoops> index;
    int64_t rest = begin;
    for (size_t i = 0; i < loops_.size(); ++i) {
      index[i] = rest == 0 ? 0 : rest % loops_[i].count;
      if (rest == 0) continue;
      rest /= loops_[i].count;
      rectangle.at.add(loops_[i].strides, index[i]);
    }
    for (int64_t left = end - begin;;) {
      rectangle.rows = std::min(first_.rows, rows_.count - index[row_loop_] * first_.rows);
      rectangle.columns =
          std::min(first_.columns, columns_.count - index[column_loop_] * first_.columns);
      visit(rectangle);
      if (--left == 0) return;
      size_t i = 0;
      for (; ++index[i] == loops_[i].count; index[i++] = 0) {
        rectangle.at.add(loops_[i].strides, 1 - loops_[i].count);
      }
      rectangle.at.add(loops_[i].strides);
    }
  }

 private:
  // Every loop but the rectangle's two at least doubles a 64-bit count.
  static constexpr size_t kMaxLoops = 66;

  Loop rows_;
  Loop columns_;
  Rectangle first_;
  std::vector<Loop> loops_;  // from rectangle to rectangle, innermost first
  size_t row_loop_ = 0;
  size_t column_loop_ = 0;
  int64_t rectangle_count_ = 1;
};

}  // namespace opdock::simd
