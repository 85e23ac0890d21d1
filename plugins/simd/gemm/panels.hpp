// Products of many rows with one panel of columns.
#pragma once

#include "simd/gemm/windows.hpp"
#include "simd/linear/panel_tiles.hpp"
#include "simd/gemm/epilogue.hpp"

namespace opdock::simd::transformers {

using linear::PanelJob;
using linear::PanelTiles;

// Calls between() before each tile.
template <class Between>
void multiply_rows(const PanelTiles& tiles, PanelJob job, int64_t rows, const Between& between) {
  const int64_t vectors = ceil_div(job.columns, tiles.lanes);
  in_pieces({0, rows}, PanelTiles::kRows, [&](Interval tile) {
    between();
    tiles.multiply[tile.size() - 1][vectors - 1](job);
    job.a += tile.size() * job.a_row_step;
    job.y += tile.size() * job.y_row_step;
  });
}

// One core's time, with the panels in its cache.
inline double product_ns(const od_machine& machine, int64_t rows, int64_t terms, int64_t columns) {
  constexpr double kTileCycles = 20;
  const PanelTiles& tiles = linear::panel_tiles();
  const double vector_cycles = std::max(static_cast<double>(tiles.lanes) / 16, 0.5);
  return linear::cycles_ns(machine, vector_cycles * terms * rows * ceil_div(columns, tiles.lanes) +
                                        kTileCycles * ceil_div(rows, PanelTiles::kRows) *
                                            ceil_div(columns, tiles.width));
}

}  // namespace opdock::simd::transformers
