#include "cuda/nest.hpp"

namespace opdock::cuda {

Stride stride_of(const DescView& desc, int axis, int64_t first, int64_t step) {
  if (desc.block_elements() > INT32_MAX) decline("a block has more than 2^31 elements");
  Stride stride{.outer = desc.stride(axis), .first = first, .step = step};
  int32_t within = 1;
  for (auto tile = desc.tiles().rbegin(); tile != desc.tiles().rend(); ++tile) {
    if (tile->axis == axis && tile->size > 1) {
      if (stride.block != stride.inner) decline("an axis has more than two tiles");
      (stride.is_even() ? stride.inner_stride : stride.middle_stride) = within;
      if (stride.is_even()) stride.inner = tile->size;
      stride.block *= tile->size;
    }
    within *= tile->size;
  }
  return stride;
}

Stride broadcast_stride(const DescView& desc, int axis, int rank) {
  const int own = axis - (rank - desc.rank());
  return own < 0 || desc.extent(own) == 1 ? Stride() : stride_of(desc, own);
}

int64_t pace_of(const Stride& stride) {
  if (!stride.is_even()) return stride.inner_stride;
  return stride.outer == 0 ? INT64_MAX : std::abs(stride.outer);
}

void Nest::add(int64_t extent, Strides strides) {
  for (int i = 0; i < kMostOperands; ++i) {
    Stride& stride = strides[i];
    if (stride.is_even()) {
      bases_[i] += stride.first * stride.outer;
      stride = {.outer = extent > 1 ? stride.outer * stride.step : 0};
    } else if (extent == 1) {
      bases_[i] += stride.at(0);
    }
  }
  if (extent != 1) loops_.push_back({extent, strides});
}

// Where a loop covers whole tiles, it becomes an even one within a tile and one over the tiles.
bool Nest::split_off_tile(size_t index) {
  Loop outer = loops_[index];
  int32_t size = INT32_MAX;
  for (const Stride& stride : outer.strides) {
    if (!stride.is_even()) size = std::min(size, stride.inner);
  }
  const auto fits = [&](const Stride& stride) {
    return stride.is_even() ||
           (stride.step == 1 && stride.first % size == 0 && stride.inner % size == 0);
  };
  if (size == INT32_MAX || outer.extent % size != 0 || !std::ranges::all_of(outer.strides, fits)) {
    return false;
  }
  for (int i = 0; i < kMostOperands; ++i) {
    Stride& stride = outer.strides[i];
    loops_[index].strides[i] = {.outer = stride.is_even() ? stride.outer : stride.inner_stride};
    if (stride.is_even()) {
      stride.outer *= size;
      continue;
    }
    stride.first /= size;
    stride.block /= size;
    stride.inner /= size;
    stride.inner_stride *= size;
    if (stride.inner == 1) {
      stride.inner = stride.block;
      stride.inner_stride = stride.middle_stride;
    }
  }
  loops_[index].extent = size;
  add(outer.extent / size, outer.strides);
  return true;
}

void Nest::simplify() {
  if (std::ranges::count(loops_, 0, &Loop::extent) > 0) {
    loops_.assign(1, Loop{0, {}});
    return;
  }
  for (size_t i = 0; i < loops_.size() && loops_.size() < kMaxLoops; ++i) split_off_tile(i);
  std::ranges::stable_sort(loops_, {}, [](const Loop& loop) { return pace_of(loop.strides[0]); });

  const auto continues = [](const Loop& inner, const Loop& outer) {
    return std::ranges::equal(inner.strides, outer.strides, [&](const Stride& a, const Stride& b) {
      return a.is_even() && b.is_even(a.outer * inner.extent);
    });
  };
  std::vector<Loop> merged;
  for (const Loop& loop : loops_) {
    if (!merged.empty() && continues(merged.back(), loop)) {
      merged.back().extent *= loop.extent;
    } else {
      merged.push_back(loop);
    }
  }
  if (merged.size() > kMaxLoops) decline("more than ", kMaxLoops, " of its axes cannot be merged");
  loops_ = std::move(merged);
}

}  // namespace opdock::cuda
