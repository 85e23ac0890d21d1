// The gradient of a convolution's weights, as one matrix product that sums over positions. A row is
// a channel under one tap. For each run of positions the upstream gradient is staged in panels,
// and then the input a strip of rows at a time, which stays in the cache while the panels pass.
#include "simd/ops/conv/layer.hpp"

namespace opdock::simd {
namespace {

constexpr int64_t kPositionsAtOnce = 128;
// A strip is as many rows as fill whole tiles and whole vectors with every instruction set.
constexpr int64_t kStripBlocks = 3;
// With so many positions each, threads can afford sums of their own. Otherwise they share strips.
constexpr int64_t kPositionsForOwnSums = 1024;

// How the product is cut up. It follows from shapes alone.
struct GradientCut {
  explicit GradientCut(const Signature& call)
      : channels(call.input(0).extent(1)), filters(call.input(1).extent(1)) {
    std::vector<common::WindowAxis> window =
        common::window_of(call, call.input(0), call.ints("window"));
    for (int i = 0; i < std::ssize(window); ++i) window[i].output = call.input(1).extent(i + 2);
    if (window.size() == 2) down = window[0];
    across = window.back();
    positions = call.input(1).elements() / filters;
    taps = down.taps * across.taps;
    blocks = ceil_div(channels, kernels.lanes) * taps;
    strips = ceil_div(blocks, kStripBlocks);
    panel_count = ceil_div(filters, width);
    threads = common::threads_for(call.machine(), cost_ns(call.machine()));
    if (!splits_positions()) threads = static_cast<int>(std::min<int64_t>(threads, strips));
  }

  bool splits_positions() const { return positions >= threads * kPositionsForOwnSums; }
  int copies() const { return splits_positions() ? threads : 1; }
  int64_t strip_rows() const { return kStripBlocks * kernels.lanes; }

  double cost_ns(const od_machine& machine) const {
    const int64_t own_strips = ceil_div(strips, threads / copies());
    const int64_t vectors = kernels.vectors_of(filters);
    const double per_position =
        own_strips * tile_cycles(kernels, strip_rows(), vectors, kPositionsAtOnce) /
            kPositionsAtOnce +
        2 * cost::kStagingCycles * (own_strips * kStripBlocks + vectors + taps);
    const double cycles = static_cast<double>(ceil_div(positions, copies())) * per_position +
                          static_cast<double>(filters * channels * taps * copies()) *
                              cost::kUnpackingCycles / threads;
    return cycles_ns(machine, cycles) + (threads > 1 ? 2 * machine.fork_ns : 0);
  }

  const GemmTarget& target = gemm_target();
  const MicroKernels<float>& kernels = target.panels;
  int64_t channels;
  int64_t filters;
  int64_t width = panel_width(kernels, filters);
  common::WindowAxis down, across;
  int64_t positions = 0;
  int64_t taps = 0;
  int64_t blocks = 0;  // each vector of channels under each tap in turn
  int64_t strips = 0;
  int64_t panel_count = 0;
  int threads = 1;
};

class WeightGradient : GradientCut {
 public:
  static void query(Query& query) {
    const DescView x = query.input(0);
    const int lanes = gemm_target().panels.lanes;
    if (x.dtype() != DType::kFloat32 || x.rank() > 4 || query.integer("groups") != 1)
      return query.decline("it takes float32, 1 or 2 spatial axes, and one group");
    if (lanes < 4 || std::min(x.extent(1), query.input(1).extent(1)) < lanes || x.elements() == 0)
      return query.decline("it takes at least a vector of channels and of filters");
    query.offer({.cost_ns = GradientCut(query).cost_ns(query.machine()),
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {in_channel_vectors(query.input(0)), in_channel_vectors(query.input(1))},
                 .outputs = {Desc::plain(query.output())}});
  }

  explicit WeightGradient(const Signature& call)
      : GradientCut(call),
        x_(call.input(0)),
        dy_(call.input(1)),
        x_blocks_(AxisOf{call.input(0), 1}.vectors(kernels.lanes)),
        dy_blocks_(AxisOf{call.input(1), 1}.vectors(kernels.lanes)),
        tile_floats_(strip_rows() * width),
        sums_floats_(strips * panel_count * tile_floats_),
        staged_floats_(kPositionsAtOnce * (strip_rows() + panel_count * width)) {}

  int64_t scratch_bytes() const {
    return floats() * size_of(DType::kFloat32) + threads * offsets() * size_of(DType::kInt64);
  }

  void run(const Frame& frame) const {
    frame.parallel_for(threads, [&](int thread) { accumulate(frame, thread); });
    frame.parallel_for(threads, [&](int thread) {
      const Interval mine = Interval{0, panel_count * blocks / taps}.share(thread, threads);
      for (int64_t i = mine.begin; i < mine.end; ++i)
        unpack(frame, i % panel_count, i / panel_count);
    });
  }

 private:
  // Scratch has the sums, then what each thread stages, then each thread's offsets.
  int64_t floats() const { return copies() * sums_floats_ + threads * staged_floats_; }
  int64_t offsets() const { return (taps + 1) * kPositionsAtOnce; }

  void accumulate(const Frame& frame, int thread) const {
    const int copy = splits_positions() ? thread : 0;
    const Interval own_positions = Interval{0, positions}.share(copy, copies());
    const Interval own_strips = Interval{0, strips}.share(thread - copy, threads / copies());
    float* sums = frame.scratch<float>() + copy * sums_floats_;
    float* strip = frame.scratch<float>() + copies() * sums_floats_ + thread * staged_floats_;
    float* upstream = strip + kPositionsAtOnce * strip_rows();
    int64_t* sources = frame.scratch<int64_t>() + floats() / 2 + thread * offsets();
    // Lanes that nothing is staged in are multiplied too, and denormals there would be slow.
    std::fill_n(strip, staged_floats_, 0.0F);

    in_pieces(own_positions, kPositionsAtOnce, [&](Interval run) {
      const Panels panels{width, run.size()};
      const size_t count = run.size();
      locate(run, sources);
      for (int64_t first = 0; const int64_t vector : dy_blocks_) {
        target.stage({frame.input<float>(1) + vector,
                      {sources + taps * kPositionsAtOnce, count},
                      filters - first,
                      upstream + first / width * panels.floats() + first % width,
                      width});
        first += kernels.lanes;
      }
      for (int64_t index = own_strips.begin; index < own_strips.end; ++index) {
        const int64_t rows = stage_strip(frame.input<float>(0), index, {sources, count}, strip);
        const Tile tile{.terms = {.count = run.size(), .a_step = strip_rows(), .b_step = width},
                        .a_rows = {.step = 1},
                        .y_rows = {.step = width},
                        .columns = width};
        for (int64_t column = 0; column < panel_count; ++column) {
          float* own = sums + (index * panel_count + column) * tile_floats_;
          TileData<float> data{strip,
                               upstream + column * panels.floats(),
                               own,
                               {.addend = run.begin > own_positions.begin ? own : nullptr}};
          multiply_rows(kernels, tile, data, {0, rows});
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
        for (int64_t tap_column = 0; tap_column < across.taps;
             ++tap_column, source += kPositionsAtOnce) {
          const int64_t x = across.start(column) + tap_column * across.dilation;
          const bool inside = y >= 0 && y < down.input && x >= 0 && x < across.input;
          *source = inside ? image * x_.image + y * x_.line + x * x_.column : kOutside;
        }
      }
      *source = image * dy_.image + line * dy_.line + column * dy_.column;
    }
  }

  // `sources` are those of the first tap. Returns how many rows it has.
  int64_t stage_strip(const float* x, int64_t index, std::span<const int64_t> sources,
                      float* strip) const {
    const int64_t first = index * kStripBlocks;
    const int64_t end = std::min(first + kStripBlocks, blocks);
    for (int64_t block = first; block < end; ++block) {
      target.stage({x + x_blocks_[block / taps],
                    {sources.data() + block % taps * kPositionsAtOnce, sources.size()},
                    channels - block / taps * kernels.lanes,
                    strip + (block - first) * kernels.lanes,
                    strip_rows()});
    }
    return (end - first) * kernels.lanes;
  }

  // One panel of filters, for one vector of channels.
  void unpack(const Frame& frame, int64_t column, int64_t vector) const {
    const int64_t lanes = kernels.lanes;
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
    return frame.scratch<float>() + (block / kStripBlocks * panel_count + column) * tile_floats_ +
           block % kStripBlocks * kernels.lanes * width;
  }

  ImageStrides x_, dy_;
  std::vector<int64_t> x_blocks_, dy_blocks_;
  int64_t tile_floats_;  // the sums of one strip and one panel
  int64_t sums_floats_;
  int64_t staged_floats_;
};

}  // namespace

void add_weight_gradient(Registrar& registrar) {
  registrar.add_kernel<WeightGradient>("conv_weight_gradient", "strips");
}

}  // namespace opdock::simd
