// The right side of a product, packed: one panel of columns after another, and in each panel one
// term after another.
#pragma once

#include "simd/gemm/tiles.hpp"
#include "simd/micro/rectangle_copy.hpp"

namespace opdock::simd {

// The width of the fewest panels, all alike, that suit tiles of so many rows.
int64_t panel_width(const TileShapes& shapes, int64_t columns, int64_t rows = INT64_MAX);

struct Panels {
  int64_t width;
  int64_t terms;

  int64_t floats() const { return width * terms; }
  int64_t floats_of(int64_t columns) const { return ceil_div(columns, width) * floats(); }

  // y = a b, for `columns` of a result whose columns are adjacent. They start on a vector. `tile`
  // has the rows of a and y, and the step between a's terms; this sets the rest of it.
  void multiply(const MicroKernels<float>& kernels, Tile& tile, const TileData<float>& data,
                Interval rows, Interval columns) const {
    tile.terms.count = terms;
    tile.terms.b_step = width;
    int64_t panel = columns.begin < width ? 0 : columns.begin / width;
    for (int64_t column = columns.begin; column < columns.end; column += tile.columns) {
      if (column == (panel + 1) * width) ++panel;
      tile.columns = std::min((panel + 1) * width, columns.end) - column;
      if (kernels.most_rows[kernels.vectors_of(tile.columns)] == 0)
        tile.columns = int64_t{kernels.usual_vectors} * kernels.lanes;
      tile.b = panel * (floats() - width) + column;
      tile.y = tile.first_column = column;
      multiply_sum(kernels, tile, {}, data, rows);
    }
  }
};

// Packs a matrix of any strides, for an operand that changes on every call.
class PanelPacker {
 public:
  // The steps are between terms and between columns, in floats.
  PanelPacker(int64_t width, Steps steps);

  int64_t width() const { return width_; }
  Panels pack(const float* matrix, int64_t terms, int64_t columns, float* packed) const;

 private:
  int64_t width_;
  int64_t column_step_;
  RectangleCopy copy_;
};

}  // namespace opdock::simd
