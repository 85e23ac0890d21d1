// The gradient of a convolution's weights, as one matrix product that sums over positions. A row is
// a channel under one tap. For each run of positions the upstream gradient is staged by columns,
// and then the input a strip of rows at a time, which stays in the cache while the columns pass.
#include "common/cost.hpp"
#include "opdock/cpp/registrar.hpp"
#include "simd/ops/conv/layer.hpp"
#include "simd/ops/conv/fused.hpp"
#include "simd/layers/schedule.hpp"
#include "simd/gemm/windows.hpp"

namespace opdock::simd::layers {
namespace {

constexpr int64_t kRun = 128;
// With so many positions each, threads can afford sums of their own. Otherwise they share strips.
constexpr int64_t kPositionsForOwnSums = 1024;

// How the product is cut up. It follows from shapes alone.
struct Product {
  explicit Product(const Signature& call)
      : channels(call.input(0).extent(1)), filters(call.input(1).extent(1)) {
    std::vector<common::WindowAxis> window =
        common::window_of(call, call.input(0), call.ints("window"));
    for (int i = 0; i < std::ssize(window); ++i) window[i].output = call.input(1).extent(i + 2);
    if (window.size() == 2) down = window[0];
    across = window.back();
    positions = call.input(1).elements() / filters;
    taps = down.taps * across.taps;
    blocks = ceil_div(channels, routines.lanes) * taps;
    strips = ceil_div(blocks, kStripBlocks);
    columns = ceil_div(filters, routines.column_width());
    threads = common::threads_for(call.machine(), cost_ns(call.machine()));
    if (!splits_positions()) threads = static_cast<int>(std::min<int64_t>(threads, strips));
  }

  bool splits_positions() const { return positions >= threads * kPositionsForOwnSums; }
  int copies() const { return splits_positions() ? threads : 1; }
  int64_t strip_rows() const { return kStripBlocks * routines.lanes; }

  double cost_ns(const od_machine& machine) const {
    constexpr double kEfficiency = 0.92;
    constexpr double kStagingCycles = 4;
    constexpr double kUnpackingCycles = 4;
    const int64_t own_strips = ceil_div(strips, threads / copies());
    const double per_position =
        static_cast<double>(own_strips * columns * strip_rows() * std::max(routines.lanes, 8)) /
            (8 * kEfficiency) +
        static_cast<double>(own_strips * kStripBlocks + 2 * columns + taps) * kStagingCycles;
    const double cycles =
        static_cast<double>(ceil_div(positions, copies())) * per_position +
        static_cast<double>(filters * channels * taps * copies()) * kUnpackingCycles / threads;
    return linear::cycles_ns(machine, cycles) + (threads > 1 ? 2 * machine.fork_ns : 0);
  }

  const Routines& routines = layers::routines();
  int64_t channels;
  int64_t filters;
  common::WindowAxis down, across;
  int64_t positions = 0;
  int64_t taps = 0;
  int64_t blocks = 0;  // each vector of channels under each tap in turn
  int64_t strips = 0;
  int64_t columns = 0;
  int threads = 1;
};

class WeightGradient : Product {
 public:
  static void query(Query& query) {
    if (!accept_layer(query, query.input(0), query.input(1))) return;
    query.offer({.cost_ns = Product(query).cost_ns(query.machine()),
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {in_channel_vectors(query.input(0)), in_channel_vectors(query.input(1))},
                 .outputs = {Desc::plain(query.output())}});
  }

  explicit WeightGradient(const Signature& call)
      : Product(call),
        x_(strides_of(call.input(0))),
        dy_(strides_of(call.input(1))),
        x_blocks_(blocks_of(call.input(0), routines.lanes)),
        dy_blocks_(blocks_of(call.input(1), routines.lanes)),
        tile_floats_(strip_rows() * routines.column_width()),
        sums_floats_(strips * columns * tile_floats_),
        staged_floats_(kRun * (strip_rows() + columns * routines.column_width())) {
    for (int64_t i = 0; i < kRun; ++i) {
      strip_seats_[i] = {i * strip_rows(), routines.lanes};
      column_seats_[i] = {i * routines.column_width(), routines.lanes};
    }
  }

  int64_t scratch_bytes() const {
    return floats() * size_of(DType::kFloat32) + threads * offsets() * size_of(DType::kInt64);
  }

  void run(const Frame& frame) const {
    frame.parallel_for(threads, [&](int thread) { accumulate(frame, thread); });
    frame.parallel_for(threads, [&](int thread) {
      const Interval mine = Interval{0, columns * blocks / taps}.share(thread, threads);
      for (int64_t i = mine.begin; i < mine.end; ++i) unpack(frame, i % columns, i / columns);
    });
  }

 private:
  // Scratch has the sums, then what each thread stages, then each thread's offsets.
  int64_t floats() const { return copies() * sums_floats_ + threads * staged_floats_; }
  int64_t offsets() const { return (taps + 1) * kRun; }

  void accumulate(const Frame& frame, int thread) const {
    const int copy = splits_positions() ? thread : 0;
    const Interval own_positions = Interval{0, positions}.share(copy, copies());
    const Interval own_strips = Interval{0, strips}.share(thread - copy, threads / copies());
    float* sums = frame.scratch<float>() + copy * sums_floats_;
    float* strip = frame.scratch<float>() + copies() * sums_floats_ + thread * staged_floats_;
    float* upstream = strip + kRun * strip_rows();
    int64_t* sources = frame.scratch<int64_t>() + floats() / 2 + thread * offsets();
    // Lanes that nothing is staged in are multiplied too, and denormals there would be slow.
    std::fill_n(strip, staged_floats_, 0.0F);

    in_pieces(own_positions, kRun, [&](Interval run) {
      const int64_t column_floats = run.size() * routines.column_width();
      locate(run, sources);
      const float* dy = frame.input<float>(1);
      const int64_t last = ceil_div(filters, routines.lanes) - 1;
      for (int64_t block = 0; block <= last; ++block) {
        routines.stage({sources + taps * kRun, column_seats_.data(), run.size(),
                        upstream + block / 2 * column_floats, block % 2, dy + dy_blocks_[block],
                        dy + dy_blocks_[std::min(block + 1, last)]});
      }
      for (int64_t index = own_strips.begin; index < own_strips.end; ++index) {
        const int64_t rows = stage_strip(frame.input<float>(0), index, sources, run.size(), strip);
        for (int64_t column = 0; column < columns; ++column) {
          routines.multiply_strip({strip, upstream + column * column_floats, run.size(), rows,
                                   sums + (index * columns + column) * tile_floats_,
                                   run.begin > own_positions.begin});
        }
      }
    });
  }

  // For each tap, where the positions read the input; and then where they lie in the upstream.
  void locate(Interval run, int64_t* sources) const {
    for (int64_t i = 0; i < run.size(); ++i) {
      const int64_t column = (run.begin + i) % across.output;
      const int64_t line = (run.begin + i) / across.output % down.output;
      const int64_t image = (run.begin + i) / across.output / down.output;
      int64_t* source = sources + i;
      for (int64_t tap_line = 0; tap_line < down.taps; ++tap_line) {
        const int64_t y = down.start(line) + tap_line * down.dilation;
        for (int64_t tap_column = 0; tap_column < across.taps; ++tap_column, source += kRun) {
          const int64_t x = across.start(column) + tap_column * across.dilation;
          const bool inside = y >= 0 && y < down.input && x >= 0 && x < across.input;
          *source = inside ? image * x_.image + y * x_.line + x * x_.column : kOutside;
        }
      }
      *source = image * dy_.image + line * dy_.line + column * dy_.column;
    }
  }

  // Returns how many rows it has.
  int64_t stage_strip(const float* x, int64_t index, const int64_t* sources, int64_t count,
                      float* strip) const {
    const int64_t first = index * kStripBlocks;
    const int64_t end = std::min(first + kStripBlocks, blocks);
    for (int64_t block = first; block < end; ++block) {
      routines.stage({sources + block % taps * kRun, strip_seats_.data(), count, strip,
                      block - first, x + x_blocks_[block / taps],
                      x + x_blocks_[std::min(block + taps, blocks - 1) / taps]});
    }
    return (end - first) * routines.lanes;
  }

  // One column of filters, for one vector of channels.
  void unpack(const Frame& frame, int64_t column, int64_t vector) const {
    const int64_t lanes = routines.lanes;
    const int64_t width = routines.column_width();
    const int64_t used_lanes = std::min(lanes, channels - vector * lanes);
    const int64_t used_filters = std::min(width, filters - column * width);
    float* dw = frame.output<float>() + (column * width * channels + vector * lanes) * taps;
    for (int64_t tap = 0; tap < taps; ++tap) {
      float* sums = sums_of(frame, column, vector * taps + tap);
      for (int copy = 1; copy < copies(); ++copy) {
        std::transform(sums, sums + lanes * width, sums + copy * sums_floats_, sums, std::plus());
      }
    }
    // Filters lie far apart, in the same cache sets, so each is written in one go.
    for (int64_t filter = 0; filter < used_filters; ++filter, dw += channels * taps) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float* sums = sums_of(frame, column, vector * taps + tap) + filter;
        for (int64_t lane = 0; lane < used_lanes; ++lane)
          dw[lane * taps + tap] = sums[lane * width];
      }
    }
  }

  // The first thread's, as [lane][filter].
  float* sums_of(const Frame& frame, int64_t column, int64_t block) const {
    return frame.scratch<float>() + (block / kStripBlocks * columns + column) * tile_floats_ +
           block % kStripBlocks * routines.lanes * routines.column_width();
  }

  Layer::Strides x_, dy_;
  std::vector<int64_t> x_blocks_, dy_blocks_;
  std::array<Seat, kRun> strip_seats_{}, column_seats_{};
  int64_t tile_floats_;  // the sums of one strip and one column
  int64_t sums_floats_;
  int64_t staged_floats_;
};

}  // namespace

void add_weight_gradient(Registrar& registrar) {
  registrar.add_kernel<WeightGradient>("conv_weight_gradient", "strips");
}

}  // namespace opdock::simd::layers
