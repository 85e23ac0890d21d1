// Sets of positions, as offsets into the operands of a kernel.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace opdock::simd {

// In elements, from the start of the input, the weights, the output and the bias.
struct Offsets {
  int64_t x = 0;
  int64_t w = 0;
  int64_t y = 0;
  int64_t bias = 0;

  bool operator==(const Offsets&) const = default;
  Offsets operator+(const Offsets& o) const { return {x + o.x, w + o.w, y + o.y, bias + o.bias}; }
  Offsets operator*(int64_t n) const { return {x * n, w * n, y * n, bias * n}; }
};

template <class T>
struct Operands {
  const T* x;
  const T* w;  // null in pooling
  T* y;
  const T* bias;  // may be null
};

struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  // One of `parts` even shares.
  Interval share(int64_t part, int64_t parts) const {
    if (parts == 1) return *this;
    return {begin + size() * part / parts, begin + size() * (part + 1) / parts};
  }
};

// Calls body(piece) on even pieces of `whole`, as few as have at most `most` each.
template <class Body>
void in_pieces(Interval whole, int64_t most, const Body& body) {
  if (whole.size() <= most) {
    if (whole.size() > 0) body(whole);
    return;
  }
  const int64_t pieces = (whole.size() + most - 1) / most;
  const int64_t least = whole.size() / pieces;
  const int64_t longer = whole.size() % pieces;
  for (int64_t piece = 0, begin = whole.begin; piece < pieces; ++piece) {
    const int64_t end = begin + least + (piece < longer ? 1 : 0);
    body(Interval{begin, end});
    begin = end;
  }
}

// A box of positions, numbered with the last axis fastest.
class Grid {
 public:
  struct Axis {
    int64_t extent = 1;
    Offsets step{};
  };

  // Adds an axis inside the others, merged with the one before where the steps allow.
  void add(int64_t extent, const Offsets& step) {
    if (extent == 1) return;
    size_ *= extent;
    if (inner_.extent > 1 && inner_.step != step * extent) {
      outer_.push_back(inner_);
      inner_.extent = 1;
    }
    inner_ = {inner_.extent * extent, step};
  }

  int64_t size() const { return size_; }
  const Axis& inner() const { return inner_; }

  // The first position of every `lanes` along the inner axis.
  Grid in_vectors(int64_t lanes) const {
    Grid coarse = *this;
    coarse.inner_ = {(inner_.extent + lanes - 1) / lanes, inner_.step * lanes};
    coarse.size_ = size_ / inner_.extent * coarse.inner_.extent;
    return coarse;
  }

  // Calls visit(offsets) with `origin` plus those of each position in `range`.
  template <class Visit>
  void for_each(const Offsets& origin, Interval range, const Visit& visit) const {
    int64_t line = range.begin < inner_.extent ? 0 : range.begin / inner_.extent;
    int64_t column = range.begin - line * inner_.extent;
    for (int64_t left = range.size(); left > 0; ++line, column = 0) {
      Offsets at = origin + line_start(line) + inner_.step * column;
      const Offsets step = inner_.step;
      const int64_t count = std::min(left, inner_.extent - column);
      for (int64_t i = 0; i < count; ++i, at = at + step) visit(at);
      left -= count;
    }
  }

  // These write them to lists.
  void list(const Offsets& origin, Interval range, Offsets* found) const {
    for_each(origin, range, [&](const Offsets& at) { *found++ = at; });
  }
  void list(const Offsets& origin, Interval range, int64_t* x, int64_t* y) const {
    for_each(origin, range, [&](const Offsets& at) {
      *x++ = at.x;
      *y++ = at.y;
    });
  }

  Offsets at(int64_t index) const {
    Offsets found;
    list({}, {index, index + 1}, &found);
    return found;
  }

 private:
  Offsets line_start(int64_t line) const {
    if (outer_.empty()) return {};
    Offsets start;
    for (size_t i = outer_.size() - 1; i > 0; --i) {
      start = start + outer_[i].step * (line % outer_[i].extent);
      line /= outer_[i].extent;
    }
    return start + outer_[0].step * line;
  }

  std::vector<Axis> outer_;
  Axis inner_;
  int64_t size_ = 1;
};

// Output positions whose windows have the same taps inside the input. Cutting an output into
// regions is how padding is handled: no loop tests for it, and no padded copy is made.
struct Region {
  Offsets origin{};  // of the first position's first tap inside the input
  Grid positions{};
  std::array<int64_t, 3> taps{1, 1, 1};  // along depth, height and width
  int64_t divisor = 1;                   // of an average

  int64_t tap_count() const { return taps[0] * taps[1] * taps[2]; }
};

}  // namespace opdock::simd
