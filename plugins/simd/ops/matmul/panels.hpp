// A matrix product for operands that change on every call, as in training. It takes them with any
// strides, and packs a block of `b` at a time into the cache, so nothing is worth keeping.
#pragma once

#include "opdock/cpp/kernel.hpp"
#include "simd/linear/panel_tiles.hpp"
#include "simd/micro/tile_copy.hpp"

namespace opdock::simd::linear {

class PanelMatmul {
 public:
  static void query(Query& query);
  explicit PanelMatmul(const Signature& call);

  int64_t scratch_bytes() const { return row_parts_ * column_parts_ * task_floats() * kSize; }
  void run(const Frame& frame) const;

 private:
  static constexpr int64_t kSize = sizeof(float);
  // The rows of `a` that are copied together, where its terms are far apart.
  static constexpr int64_t kStripRows = 48;

  struct Block {
    int64_t first_column;
    int64_t columns;
    int64_t first_term;
    int64_t terms;
  };

  int64_t panel_floats() const { return block_terms_ * block_panels_ * tiles_.width; }
  // In whole cache lines.
  int64_t task_floats() const {
    return ceil_div(panel_floats() + (copies_a_ ? block_terms_ * kStripRows : 0), 16) * 16;
  }
  void pack(const float* b, const Block& block, float* panels) const;
  void multiply(const Frame& frame, const Block& block, int64_t first_row, int64_t rows,
                float* scratch) const;

  const PanelTiles& tiles_ = panel_tiles();
  int64_t rows_;
  int64_t columns_;
  int64_t terms_;
  Steps a_;  // in floats
  Steps b_;
  int64_t y_row_step_;
  bool copies_a_;
  TileCopy copy_a_;
  TileCopy copy_b_;
  int64_t block_terms_;
  int64_t block_panels_;
  int row_parts_ = 1;
  int column_parts_ = 1;
};

}  // namespace opdock::simd::linear
