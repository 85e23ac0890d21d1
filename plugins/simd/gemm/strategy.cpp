#include "simd/gemm/strategy.hpp"

#include <numeric>

namespace opdock::simd {
namespace {

class Strategist {
 public:
  Strategist(const Product& product, const od_machine& machine)
      : product_(product), machine_(machine), size_(size_of(product.dtype())) {
    for (const Region& region : product.windows.regions)
      terms_ = std::max(terms_, region.tap_count() * product.channels());
    strategy_.dots = !has_vectors(product.w_filter);
  }

  Strategy choose(double epilogue_ns) {
    double cycles = product_.scattered_cycles();
    for (const Region& region : product_.windows.regions) {
      const double down = cycles_down(region);
      const double across = cycles_across(region);
      strategy_.across.push_back(across < down);
      cycles += cost::kRegionCycles + std::min(across, down) * cost::kInPlaceSlowdown;
    }
    choose_blocks();
    const double serial_ns =
        std::max(cycles_ns(machine_, cycles * static_cast<double>(products())),
                 common::traffic_ns(machine_, product_.w_filter.desc.bytes())) +
        common::traffic_ns(machine_, product_.y_filter.desc.bytes()) + epilogue_ns;
    choose_parts(common::threads_for(machine_, serial_ns), product_.is_scattered());
    if (product_.is_scattered()) choose_gather();
    strategy_.cost_ns = cost::kLayerCallNs + common::threaded_ns(machine_, serial_ns);
    return strategy_;
  }

 private:
  const TileShapes& shapes(bool dots) const {
    const GemmTarget& target = gemm_target();
    if (size_ == kFloatBytes) return dots ? target.floats.dot : target.floats.outer;
    return dots ? target.doubles.dot : target.doubles.outer;
  }
  const TileShapes& shapes() const { return shapes(strategy_.dots); }
  int64_t products() const { return product_.batch.size() * product_.groups; }
  int64_t columns() const { return shapes().vectors_of(product_.filters()); }

  // Whether whole vectors can be read along `axis`, from every multiple of their width.
  bool has_vectors(const AxisOf& axis) const {
    return axis.is_blocked() ? axis.run() % lanes_ == 0 : axis.run() >= lanes_;
  }

  double cycles_down(const Region& region) const {
    const int64_t rows = region.positions.size();
    const int64_t channels = product_.channels();
    if (!strategy_.dots) {
      const int64_t run = std::min<int64_t>(product_.y_filter.run(), lanes_);
      return tile_cycles(shapes(), rows, columns(), region.tap_count() * channels) +
             cost::kSpillCycles * rows * ceil_div(product_.filters(), run);
    }
    const int64_t adjacent =
        std::min({product_.x_channel.run(), product_.w_channel.run(), int64_t{lanes_}});
    return tile_cycles(shapes(), rows, columns(),
                       region.tap_count() * ceil_div(channels, std::max<int64_t>(adjacent, 1))) +
           (cost::kSumOfLanesCycles + cost::kSpillCycles) * rows * columns();
  }

  double cycles_across(const Region& region) const {
    const Grid::Axis& line = region.positions.inner();
    if (line.extent < lanes_ || line.step.x != 1 || line.step.y != 1) return HUGE_VAL;
    const int64_t vectors = region.positions.size() / line.extent * ceil_div(line.extent, lanes_);
    return tile_cycles(shapes(false), product_.filters(), vectors,
                       region.tap_count() * product_.channels()) +
           cost::kSpillCycles * vectors * product_.filters();
  }

  // What one operand may take of a core's cache.
  int64_t room() const { return std::max<int64_t>(machine_.l2_bytes / 2, 1); }

  void choose_blocks() {
    const int64_t tile_columns = shapes().vectors_for(positions_);
    const int64_t tile_bytes = std::max<int64_t>(terms_, 1) * tile_columns * shapes().lanes * size_;
    strategy_.cached_columns = std::max<int64_t>(room() / tile_bytes, 1) * tile_columns;
    if (!strategy_.dots && tile_bytes > room() && positions_ > kMostTileRows) {
      strategy_.longest_part =
          std::clamp(terms_ / ceil_div(4 * tile_bytes, room()), kLongestRun, kLongestPart);
    }
    if (product_.y_filter.desc.bytes() > room()) {
      strategy_.prefetch_results = true;
      // Each filter is a stream of writes, and hardware follows only a few. An input of fewer
      // channels than that is cheap to read again.
      if (product_.channels() < kMostTileRows) strategy_.block_filters = 12;
    }
  }

  // Threads that share rows read them in place, so that no tap is in scratch twice.
  void choose_gather() {
    const int64_t pitch_bytes = padded_pitch(terms_ * size_ / kFloatBytes) * kFloatBytes;
    if (strategy_.dots || strategy_.filter_parts > 1 ||
        columns() <= shapes().vectors_for(positions_) || kMostTileRows * pitch_bytes > room()) {
      return;
    }
    strategy_.gather_pitch = pitch_bytes / size_;
    strategy_.block_rows = std::min(room() / pitch_bytes, strategy_.block_rows);
    strategy_.cached_columns = columns() + 1;  // a group may straddle one more
  }

  // Threads share out the larger operand, or the scattered one, so that only one reads each part.
  void choose_parts(int threads, bool scattered) {
    const auto take = [&](int64_t most) {
      int parts = static_cast<int>(std::clamp<int64_t>(most, 1, threads));
      while (threads % parts != 0) --parts;
      threads /= parts;
      return parts;
    };
    const bool many = products() >= 4 * threads;
    strategy_.product_parts = take(many ? threads : std::gcd<int64_t>(products(), threads));
    if (scattered || positions_ >= product_.filters()) {
      strategy_.position_parts = take(2 * positions_ / kMostTileRows);
    }
    strategy_.filter_parts = take(columns());
    strategy_.position_parts *= take(positions_ / strategy_.position_parts);
    strategy_.block_rows = std::min(strategy_.block_rows,
                                    ceil_div(largest_.positions.size(), strategy_.position_parts));
  }

  const Product& product_;
  const od_machine& machine_;
  const int64_t size_;
  const int lanes_ = lanes_of(product_.dtype());
  const Region& largest_ = product_.largest_region();
  const int64_t positions_ = product_.positions();
  int64_t terms_ = 0;  // of the longest sum
  Strategy strategy_;
};

}  // namespace

Strategy choose_strategy(const Product& product, const od_machine& machine, double epilogue_ns) {
  return Strategist(product, machine).choose(epilogue_ns);
}

}  // namespace opdock::simd
