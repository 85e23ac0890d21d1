// Seeded choices. They use no standard distribution, so a seed means the same everywhere.
#pragma once

#include <cmath>
#include <random>

#include "opdock/cpp/desc.hpp"

namespace opdock::test {

class Draw {
 public:
  explicit Draw(uint64_t seed) : engine_(seed) {}

  // Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  template <class T>
  T among(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

  Shape permutation(int rank) {
    Shape order;
    for (int axis = 0; axis < rank; ++axis) order.insert(order.begin() + between(0, axis), axis);
    return order;
  }

  // The same axis, sometimes counted from the end.
  int64_t spelling(int64_t axis, int rank) { return one_in(3) ? axis - rank : axis; }

  DType dtype() {
    if (one_in(2)) return DType::kFloat32;
    return kDTypes.at(between(0, kDTypes.size() - 1)).dtype;
  }

  // Mostly small and ragged; now and then empty, or large enough for several threads.
  Shape shape() {
    const bool large = one_in(24);
    Shape extents(among<size_t>({0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 5, 6}));
    int64_t room = large ? 60'000 : 1'200;
    for (const int64_t axis : permutation(static_cast<int>(extents.size()))) {
      const int64_t extent = large && one_in(2) ? between(1, room)
                             : one_in(2)        ? between(1, 5)
                                                : among<int64_t>({7, 8, 9, 16, 17, 24, 33, 70});
      extents[axis] = one_in(50) ? 0 : std::min(extent, room);
      room /= std::max<int64_t>(extents[axis], 1);
    }
    return extents;
  }

  // A shape that broadcasts to `shape`.
  Shape part_of(Shape shape) {
    if (one_in(3)) return shape;
    if (one_in(2)) shape.erase(shape.begin(), shape.begin() + between(0, std::ssize(shape)));
    for (int64_t& extent : shape) extent = one_in(3) ? 1 : extent;
    return shape;
  }

  Layout layout(int rank) {
    const int64_t kind = between(0, 9);
    if (rank == 0 || kind < 3) return Layout::plain(rank);
    if (kind < 5) return Layout::channels_last(rank);
    if (kind < 8 && rank > 1) return Layout::channel_blocked(rank, one_in(2) ? 8 : 16);
    const Shape order = permutation(rank);
    Layout layout{{order.begin(), order.end()}, {}};
    for (int64_t tiles = between(0, 2); tiles > 0; --tiles) {
      const auto axis = static_cast<int32_t>(between(0, rank - 1));
      layout.tiles.push_back({axis, among<int32_t>({2, 3, 4, 8})});
    }
    return layout;
  }

  // In plain order. Floats are sometimes ties, or special.
  std::vector<double> values(int64_t count, DType dtype) {
    const bool special = one_in(5);
    const auto scale = among<double>({1, 1, 4, 100});
    std::vector<double> drawn(count);
    for (double& value : drawn) {
      if (!is_float(dtype)) {
        value = between(is_signed_integer(dtype) ? -9 : 0, dtype == DType::kBool ? 1 : 9);
      } else if (special && one_in(8)) {
        value = among<double>({0.0, -0.0, 1, -1, 0.5, -1.5, 2.5, 200, INFINITY, -INFINITY, NAN});
      } else {
        value = scale * (static_cast<double>(engine_() >> 11U) * 0x1p-52 - 1);
      }
    }
    return drawn;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace opdock::test
