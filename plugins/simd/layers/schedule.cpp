#include "simd/layers/schedule.hpp"

#include "common/cost.hpp"
#include "simd/gemm/windows.hpp"

namespace opdock::simd::layers {
namespace {

// Measured on one core; the times are in the cycles of cycles_ns.
constexpr double kEfficiency = 0.98;
constexpr double kMultiplyLatency = 4;
constexpr double kTileCycles = 20;
constexpr double kCallNs = 300;

double real(int64_t value) { return static_cast<double>(value); }

}  // namespace

Schedule::Schedule(const Routines& routines, const Workload& work, const od_machine& machine)
    : routines_(routines),
      work_(work),
      cached_blocks_(std::max<int64_t>(
          machine.l1_bytes / 4 / (routines.lanes * routines.column_width() * sizeof(float)), 1)) {
  cut(machine);
  threads_ = common::threads_for(machine, estimate_ns(machine));
  cut(machine);
  cost_ns_ = estimate_ns(machine);
}

void Schedule::cut(const od_machine& machine) {
  shares_panel_ = threads_ > 1 && work_.columns >= threads_ &&
                  (2 * work_.rows < work_.columns * routines_.column_width() ||
                   work_.rows < 2 * threads_ * routines_.tile_rows);
  if (!shares_panel_) threads_ = static_cast<int>(std::min<int64_t>(threads_, work_.rows));
  // A panel should stay in the second-level cache, but it matters more that each pass over the
  // weights serves many rows.
  const int64_t row_bytes = work_.products * work_.blocks * routines_.lanes * sizeof(float);
  const int64_t fewest = work_.products > 1 ? 18 : 54;
  const int64_t most = std::clamp(machine.l2_bytes / 2 / row_bytes, fewest, kMostPanelRows);
  const int64_t share = ceil_div(work_.rows, panels_at_once());
  panel_rows_ = std::min(ceil_div(most, routines_.tile_rows) * routines_.tile_rows, share);
}

double Schedule::estimate_ns(const od_machine& machine) const {
  const int64_t share = ceil_div(work_.rows, panels_at_once());
  const int64_t panels = ceil_div(share, panel_rows_);
  const int64_t columns = shares_panel_ ? ceil_div(work_.columns, threads_) : work_.columns;
  const int64_t tiles = panels * ceil_div(ceil_div(share, panels), routines_.tile_rows);
  const double term_cycles =
      std::max(real(share * std::max(routines_.lanes, 8)) / 8, real(tiles) * kMultiplyLatency);
  const double column_cycles =
      real(work_.products) * (real(work_.blocks * routines_.lanes) * term_cycles / kEfficiency +
                              real(tiles * ceil_div(work_.blocks, cached_blocks_)) * kTileCycles) +
      real(share) * work_.finishing_cycles + real(panels * work_.blocks) * work_.expanding_cycles;
  const double staging_cycles =
      real(share * work_.blocks) * work_.staging_cycles / (shares_panel_ ? threads_ : 1);
  // In a network, a layer's weights have left the caches since its last call.
  const double weight_bytes = real(work_.products * work_.blocks * columns) *
                              real(routines_.lanes * routines_.column_width() * sizeof(float)) /
                              work_.expansion;
  const double multiplying_ns = std::max(linear::cycles_ns(machine, real(columns) * column_cycles),
                                         weight_bytes / machine.memory_bytes_per_ns);
  const int64_t forks = threads_ == 1 ? 0 : shares_panel_ ? 2 * panels : 1;
  return kCallNs + multiplying_ns + linear::cycles_ns(machine, staging_cycles) +
         real(forks) * machine.fork_ns;
}

void Schedule::seat(int64_t rows, Seat* seats) const {
  const int64_t lanes = routines_.lanes;
  in_pieces({0, rows}, routines_.tile_rows, [&](Interval tile) {
    for (int64_t r = 0; r < tile.size(); ++r) {
      seats[tile.begin + r] = {(tile.begin * work_.blocks + r) * lanes, tile.size() * lanes};
    }
  });
}

}  // namespace opdock::simd::layers
