#include "simd/gemm/script.hpp"

#include "common/cost.hpp"

namespace opdock::simd::thin {
namespace {

constexpr double kMultiplyLatency = 4;
constexpr double kTileCycles = 15;
constexpr double kRunCycles = 2;
constexpr double kSingleResultCycles = 3;

}  // namespace

std::optional<Cut> Cut::of(int64_t rows, int64_t groups, int64_t channels, int64_t filters) {
  const int lanes = tile_set().lanes;
  if (lanes < 4 || channels == 0) return std::nullopt;
  if (filters / groups < lanes / 2 && channels / groups % lanes == 0)
    return Cut{Form::kChannels, 1, 1};
  const bool is_depthwise = groups > 1 && groups == channels && groups == filters;
  const int64_t together = is_depthwise ? filters : filters / groups;
  for (int vectors = kMostVectors; vectors > 0; vectors /= 2) {
    const int width = vectors * lanes;
    const bool is_wasteful = vectors > 1 && ceil_div(together, width) * width > together * 9 / 8;
    if (!is_wasteful && most_rows(vectors) >= std::min<int64_t>(rows, kMostRows) &&
        (groups == 1 || together % width == 0)) {
      return Cut{is_depthwise ? Form::kDepthwise : Form::kFilters, vectors, width};
    }
  }
  return std::nullopt;
}

Script::Script(const linear::Product& product, const Cut& cut)
    : cut_(cut),
      runs_(product.windows.regions.size()),
      weight_bytes_(static_cast<double>(product.w_filter.desc.bytes())) {
  std::vector<Tile> starts;
  for (const linear::Region& region : product.windows.regions) {
    starts.push_back(start_of(product, region, runs_[starts.size()]));
  }
  // A block of weights serves every position while it is in the cache.
  const int64_t filters = product.y_filter.extent();
  for (int64_t filter = 0; filter < filters; filter += cut.width) {
    for (size_t i = 0; i < starts.size(); ++i) {
      Tile tile = starts[i];
      tile.x += product.x_channel(filter / product.filters() * product.channels());
      tile.w += product.w_filter(filter);
      tile.y += product.y_filter(filter);
      tile.first_filter = filter;
      tile.filters = std::min<int64_t>(cut.width, filters - filter);
      add_lines(tile, product.windows.regions[i].positions);
    }
  }
}

Tile Script::start_of(const linear::Product& product, const linear::Region& region,
                      std::vector<Run>& runs) const {
  const int64_t channels = product.channels();
  const auto& [plane_step, line_step, tap_step] = product.windows.tap_step;
  const int64_t x_channel = channels == 1 ? tap_step.x : product.x_channel(1);
  // Then a whole line of taps is one run.
  const bool joins = tap_step.x == channels * x_channel;
  for (int64_t plane = 0; plane < region.taps[0]; ++plane) {
    for (int64_t line = 0; line < region.taps[1]; ++line) {
      for (int64_t tap = 0; tap < (joins ? 1 : region.taps[2]); ++tap) {
        const linear::Offsets at = plane_step * plane + line_step * line + tap_step * tap;
        runs.push_back({at.x, at.w});
      }
    }
  }
  const int64_t at_once = cut_.form == Form::kChannels ? set_.lanes : 1;
  const linear::Offsets& row = region.positions.inner().step;
  return {.compute = nullptr,
          .runs = runs,
          .terms = channels * (joins ? region.taps[2] : 1) / at_once,
          .x = region.origin.x,
          .x_row = row.x,
          .x_term = x_channel * at_once,
          .w = region.origin.w,
          .y = region.origin.y,
          .y_row = row.y,
          .y_filter = product.y_filter(1),
          .first_filter = 0,
          .filters = 0};
}

void Script::add_lines(Tile tile, const linear::Grid& positions) {
  const int64_t length = positions.inner().extent;
  const linear::Offsets origin{.x = tile.x, .y = tile.y};
  const bool is_whole = cut_.width > 1 && tile.filters == cut_.width && tile.y_filter == 1;
  for (int64_t first = 0; first < positions.size(); first += length) {
    linear::in_pieces({first, first + length}, most_rows(cut_.vectors), [&](linear::Interval rows) {
      const linear::Offsets at = origin + positions.at(rows.begin);
      tile.compute = set_.find(cut_.form, static_cast<int>(rows.size()), cut_.vectors);
      tile.x = at.x;
      tile.y = at.y;
      tiles_.push_back(tile);

      const auto sums = static_cast<double>(rows.size() * cut_.vectors);
      const double loads = cut_.vectors + (cut_.form == Form::kFilters ? rows.size() : sums);
      const double term_cycles = std::max({sums / 2, loads / 2, kMultiplyLatency});
      cycles_ += kTileCycles + tile.runs.size() * (kRunCycles + tile.terms * term_cycles) +
                 (is_whole ? sums : kSingleResultCycles * rows.size() * tile.filters);
    });
  }
}

double Script::cost_ns(const od_machine& machine) const {
  return std::max(linear::cycles_ns(machine, cycles_), common::traffic_ns(machine, weight_bytes_));
}

}  // namespace opdock::simd::thin
