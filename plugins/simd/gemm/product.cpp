#include "simd/gemm/product.hpp"

#include "common/cost.hpp"
#include "common/long_sums.hpp"

namespace opdock::simd::linear {
namespace {

// Measured on one core; the times are in the cycles of cycles_ns.
constexpr double kMultiplyLatency = 4;
constexpr double kEfficiency = 0.92;
constexpr double kLongSumSlowdown = 1.15;
constexpr double kTileCycles = 25;
constexpr double kLineCycles = 6;
constexpr double kRegionCycles = 150;
constexpr double kStoreCycles = 2;
constexpr double kSumOfLanesCycles = 5;
constexpr double kScatteredLineCycles = 12;

const TileShapes& shapes_of(DType dtype, TileKind kind) {
  return dtype == DType::kFloat32 ? tiles_of<float>(kind).shapes : tiles_of<double>(kind).shapes;
}

double real(int64_t value) { return static_cast<double>(value); }

class Planner {
 public:
  Planner(const Product& product, const od_machine& machine)
      : product_(product),
        machine_(machine),
        size_(size_of(product.dtype())),
        lanes_(lanes_of(product.dtype())),
        vector_cycles_(std::max(real(lanes_ * size_) / kMaxVectorBytes, 0.5)) {
    for (const Region& region : product.windows.regions) {
      positions_ += region.positions.size();
      terms_ = std::max(terms_, region.tap_count() * product.channels());
      if (region.positions.size() > largest_->positions.size()) largest_ = &region;
    }
  }

  Strategy plan() {
    choose_tiles();
    double cycles = 0;
    for (const Region& region : product_.windows.regions) {
      const double down = cycles_down(region);
      const double across = cycles_across(region);
      strategy_.across.push_back(across < down);
      cycles += kRegionCycles + std::min(across, down);
    }
    const bool scattered = is_scattered();
    if (scattered) {
      const double lines = real(positions_ * terms_) / real(product_.x_channel.run());
      cycles += lines * kScatteredLineCycles;
    }
    choose_blocks();
    if (strategy_.longest_line < terms_) cycles *= kLongSumSlowdown;
    const double weights = real(product_.w_filter.desc.bytes());
    const double results = real(product_.y_filter.desc.bytes());
    const double serial_ns = std::max(cycles_ns(machine_, cycles * real(products())),
                                      common::traffic_ns(machine_, weights)) +
                             common::traffic_ns(machine_, results);
    choose_parts(common::threads_for(machine_, serial_ns), scattered);
    if (scattered) choose_gather();
    strategy_.cost_ns = common::threaded_ns(machine_, serial_ns);
    return strategy_;
  }

 private:
  int64_t products() const { return product_.batch.size() * product_.groups; }
  const TileShapes& shapes() const { return shapes_of(product_.dtype(), strategy_.kind); }
  int64_t columns() const { return ceil_div(product_.filters(), shapes().lanes); }

  // Whether whole vectors can be read along `axis`, from every multiple of their width.
  bool has_vectors(const AxisOf& axis) const {
    return axis.is_blocked() ? axis.run() % lanes_ == 0 : axis.run() >= lanes_;
  }

  void choose_tiles() {
    if (has_vectors(product_.w_filter)) return;
    strategy_.kind = TileKind::kDot;
    const bool aligned = !(product_.x_channel.is_blocked() || product_.is_transposed) ||
                         product_.groups == 1 || product_.channels() % lanes_ == 0;
    if (aligned && has_vectors(product_.x_channel) && has_vectors(product_.w_channel)) {
      strategy_.adjacent = product_.channels() / lanes_ * lanes_;
    }
  }

  // For the tiles that cover `rows` by `columns`, when each takes `steps` of `step_cycles` for
  // every multiplication or load.
  static double tile_cycles(const TileShapes& shapes, const Region& region, int64_t rows,
                            int64_t columns, double steps, double step_cycles) {
    const int64_t across = ceil_div(columns, shapes.columns_for(rows));
    const int64_t down = ceil_div(rows, shapes.max_rows[ceil_div(columns, across)]);
    const double height = real(rows) / real(down);
    const double width = real(columns) / real(across);
    const double step =
        std::max(std::max(height * width, height + 2 * width) * step_cycles, kMultiplyLatency);
    const double lines = real(region.taps[0] * region.taps[1]);
    return real(across * down) * (kTileCycles + lines * kLineCycles + steps * step / kEfficiency);
  }

  double cycles_down(const Region& region) const {
    const int64_t rows = region.positions.size();
    const double taps = real(region.tap_count());
    if (strategy_.kind == TileKind::kOuter) {
      const int64_t run = std::min<int64_t>(product_.y_filter.run(), lanes_);
      const double steps = taps * real(product_.channels());
      return tile_cycles(shapes(), region, rows, columns(), steps, vector_cycles_) +
             real(rows * ceil_div(product_.filters(), run)) * kStoreCycles;
    }
    const double vectors = real(strategy_.adjacent / lanes_) * vector_cycles_;
    const double scalars = real(product_.channels() - strategy_.adjacent) / 2;
    return tile_cycles(shapes(), region, rows, columns(), taps * (vectors + scalars), 1.25) +
           real(rows * columns()) * (kSumOfLanesCycles + kStoreCycles);
  }

  double cycles_across(const Region& region) const {
    const Grid::Axis& line = region.positions.inner();
    if (line.extent < lanes_ || line.step.x != 1 || line.step.y != 1) return HUGE_VAL;
    const int64_t vectors = region.positions.size() / line.extent * ceil_div(line.extent, lanes_);
    const double steps = real(region.tap_count() * product_.channels());
    constexpr double kUnaligned = 1.03;
    return tile_cycles(shapes_of(product_.dtype(), TileKind::kOuter), region, product_.filters(),
                       vectors, steps, vector_cycles_ * kUnaligned) +
           real(vectors * product_.filters()) * kStoreCycles;
  }

  // Whether neither neighbouring channels nor neighbouring positions fill the cache lines read.
  bool is_scattered() const {
    const Grid::Axis& line = largest_->positions.inner();
    const bool apart = line.extent == 1 || std::abs(line.step.x) * size_ > 4 * kCacheLine;
    const int64_t run = product_.x_channel.run();
    return apart && run * size_ < kCacheLine && run < product_.channels() &&
           std::abs(product_.x_channel(run)) * size_ > kCacheLine;
  }

  // What one operand may take of a core's cache.
  int64_t room() const { return std::max<int64_t>(machine_.l2_bytes / 2, 1); }

  void choose_blocks() {
    const int64_t tile_columns = shapes().columns_for(positions_);
    const int64_t tile_bytes = std::max<int64_t>(terms_, 1) * tile_columns * shapes().lanes * size_;
    strategy_.cached_columns = std::max<int64_t>(room() / tile_bytes, 1) * tile_columns;
    const int64_t lines = std::max<int64_t>(largest_->taps[0] * largest_->taps[1], 1);
    if (strategy_.kind == TileKind::kOuter && tile_bytes > room() && positions_ > kMaxTileRows) {
      strategy_.longest_line =
          std::max(terms_ / lines / ceil_div(4 * tile_bytes, room()), kBlockRows);
    }
    if (terms_ > common::kLongestPlainSum) {
      strategy_.longest_line = std::min(std::max(common::kLongestPlainSum / 4 / lines, kBlockRows),
                                        strategy_.longest_line);
    }
    if (product_.y_filter.desc.bytes() > room()) {
      strategy_.prefetch_results = true;
      // Each filter is a stream of writes, and hardware follows only a few. An input of fewer
      // channels than that is cheap to read again.
      if (product_.channels() < kMaxTileRows) strategy_.block_filters = 12;
    }
  }

  // Threads that share rows read them in place, so that no tap is in scratch twice.
  void choose_gather() {
    // An odd number of cache lines keeps the rows out of each other's cache sets.
    const int64_t pitch_bytes = (ceil_div(terms_ * size_, kCacheLine) | 1) * kCacheLine;
    if (strategy_.kind != TileKind::kOuter || strategy_.filter_parts > 1 ||
        columns() <= shapes().columns_for(positions_) || kMaxTileRows * pitch_bytes > room()) {
      return;
    }
    strategy_.gather_pitch = pitch_bytes / size_;
    strategy_.gather_run = product_.x_channel.run();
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
      strategy_.position_parts = take(2 * positions_ / kMaxTileRows);
    }
    strategy_.filter_parts = take(columns());
    strategy_.position_parts *= take(positions_ / strategy_.position_parts);
    strategy_.block_rows = std::min(strategy_.block_rows,
                                    ceil_div(largest_->positions.size(), strategy_.position_parts));
  }

  const Product& product_;
  const od_machine& machine_;
  const int64_t size_;
  const int lanes_;
  const double vector_cycles_;
  const Region* largest_ = &product_.windows.regions.front();
  int64_t positions_ = 0;
  int64_t terms_ = 0;  // of the longest sum
  Strategy strategy_;
};

}  // namespace

int lanes_of(DType dtype) { return shapes_of(dtype, TileKind::kOuter).lanes; }

Strategy choose_strategy(const Product& product, const od_machine& machine) {
  return Planner(product, machine).plan();
}

}  // namespace opdock::simd::linear
