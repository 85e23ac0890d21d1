// How a layer's matrix products are cut for the caches and the threads.
//
// A row is a position of the output, or a patch of them. A panel is as many rows as are staged in
// scratch at once, in the order in which tiles read them; each column of weights then passes by it.
#pragma once

#include "opdock/cpp/kernel.hpp"
#include "simd/micro/winograd.hpp"
#include "simd/grid.hpp"

namespace opdock::simd::layers {

using linear::in_pieces;
using linear::Interval;

inline constexpr int64_t kMostPanelRows = 120;

struct Workload {
  int64_t rows;
  int64_t blocks;  // of one row, in one product
  int64_t columns;
  int64_t products;
  double staging_cycles;    // for one block of a row, in all products
  double finishing_cycles;  // for one column of a row
  // If the weights are kept smaller than they are multiplied: the time to expand one block of a
  // column in all products, and by how much it grows.
  double expanding_cycles = 0;
  double expansion = 1;
};

class Schedule {
 public:
  Schedule(const Routines& routines, const Workload& work, const od_machine& machine);

  double cost_ns() const { return cost_ns_; }
  int threads() const { return threads_; }
  int64_t panel_rows() const { return panel_rows_; }
  int panels_at_once() const { return shares_panel_ ? 1 : threads_; }

  // Calls stage(rows, share, panel) to fill a share of a panel, and then multiply(rows, columns,
  // panel, thread). `panel` counts those in scratch.
  template <class Stage, class Multiply>
  void run(const Frame& frame, int64_t parts, const Stage& stage, const Multiply& multiply) const {
    const Interval rows{0, work_.rows};
    const Interval columns{0, work_.columns};
    if (!shares_panel_) {
      return frame.parallel_for(threads_, [&](int thread) {
        in_pieces(rows.share(thread, threads_), panel_rows_, [&](Interval panel) {
          stage(panel, Interval{0, parts}, thread);
          multiply(panel, columns, thread, thread);
        });
      });
    }
    in_pieces(rows, panel_rows_, [&](Interval panel) {
      frame.parallel_for(threads_, [&](int thread) {
        stage(panel, Interval{0, parts}.share(thread, threads_), 0);
      });
      frame.parallel_for(threads_, [&](int thread) {
        multiply(panel, columns.share(thread, threads_), 0, thread);
      });
    });
  }

  void seat(int64_t rows, Seat* seats) const;

  // Multiplies a panel by one column, which the next follows in memory, unless `ahead` says what to
  // prefetch instead. Calls before(rows) and after(rows) around the last of each tile's work.
  template <class Before, class After>
  void multiply(const float* panel, int64_t rows, const float* weights, float* sums,
                const Before& before, const After& after, std::span<const float> ahead = {}) const {
    const int64_t lanes = routines_.lanes;
    const int64_t block_weights = lanes * routines_.column_width();
    const int64_t block_ahead = ahead.empty() ? block_weights : std::ssize(ahead) / work_.blocks;
    const int64_t ahead_step =
        std::min(ceil_div(block_ahead, ceil_div(rows, routines_.tile_rows)), kMostAheadLines * 16);
    in_pieces({0, work_.blocks}, cached_blocks_, [&](Interval blocks) {
      TileProduct product{.rows = nullptr,
                          .weights = weights + blocks.begin * block_weights,
                          .blocks = blocks.size(),
                          .sums = nullptr,
                          .continues = blocks.begin > 0,
                          .ahead = ahead.empty() ? weights + blocks.end * block_weights
                                                 : ahead.data() + blocks.begin * block_ahead,
                          .ahead_step = ahead_step};
      const bool is_last = blocks.end == work_.blocks;
      in_pieces({0, rows}, routines_.tile_rows, [&](Interval tile) {
        product.rows = panel + (tile.begin * work_.blocks + blocks.begin * tile.size()) * lanes;
        product.sums = sums + tile.begin * routines_.column_width();
        if (is_last) before(tile);
        routines_.multiply[tile.size() - 1](product);
        if (is_last) after(tile);
        product.ahead += ahead_step * blocks.size();
      });
    });
  }

 private:
  void cut(const od_machine& machine);
  double estimate_ns(const od_machine& machine) const;

  const Routines& routines_;
  Workload work_;
  int threads_ = 1;
  // With few rows, threads stage one panel together, and each reads only its own columns.
  bool shares_panel_ = false;
  int64_t panel_rows_ = 0;
  int64_t cached_blocks_;  // so many of a column stay in the first-level cache
  double cost_ns_ = 0;
};

}  // namespace opdock::simd::layers
