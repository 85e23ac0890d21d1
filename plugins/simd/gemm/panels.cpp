#include "simd/gemm/panels.hpp"
#include "simd/micro/rows.hpp"

namespace opdock::simd {

int64_t panel_width(const TileShapes& shapes, int64_t columns, int64_t rows) {
  const int64_t all = std::max<int64_t>(shapes.vectors_of(columns), 1);
  int64_t vectors = ceil_div(all, ceil_div(all, shapes.vectors_for(rows)));
  while (shapes.most_rows[vectors] == 0) --vectors;
  return vectors * shapes.lanes;
}

PanelPacker::PanelPacker(int64_t width, Steps steps)
    : width_(width),
      column_step_(steps.column),
      copy_({kFloatBytes,
             {width * kFloatBytes, kFloatBytes},
             {steps.row * kFloatBytes, steps.column * kFloatBytes}}) {}

Panels PanelPacker::pack(const float* matrix, int64_t terms, int64_t columns, float* packed) const {
  for (int64_t column = 0; column < columns; column += width_, packed += terms * width_) {
    const int64_t count = std::min(width_, columns - column);
    // The spare lanes are never stored, but what is left in them might be slow to multiply.
    if (count % kMaxLanes != 0) std::fill_n(packed, terms * width_, 0.0F);
    copy_(reinterpret_cast<std::byte*>(packed),
          reinterpret_cast<const std::byte*>(matrix + column * column_step_), terms, count);
  }
  return {width_, terms};
}

}  // namespace opdock::simd
