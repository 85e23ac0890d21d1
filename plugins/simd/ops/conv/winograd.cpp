// A 3x3 convolution by Winograd's F(4x4, 3x3): 36 multiplications for 16 outputs, in place of 144.
// A row is a patch, and there is one matrix product for each of its 36 points.
//
// Transformed weights are four times as large as their taps. With few patches, fetching them takes
// as long as the transform, so the taps are kept and transformed as they are needed.
//
// The transforms mix all of a patch's inputs, so one NaN or infinity would spoil outputs that do
// not read it. A patch whose results are not finite is therefore computed again, tap by tap.
#include "simd/micro/winograd.hpp"

#include "simd/ops/conv/layer.hpp"
#include "simd/ops/conv/winograd_weights.hpp"

namespace opdock::simd {
namespace {

constexpr int64_t kFewestPatches = 4;
constexpr int64_t kMostPatchesForTaps = 8;  // and four times that if the points overflow the cache
constexpr int64_t kFewestOwnPatches = 12;   // for a thread to read all the weights
constexpr int64_t kFewestBlockPatches = 25;
constexpr int64_t kMostBlockPatches = 64;

int64_t patches_along(const common::WindowAxis& axis) {
  return ceil_div(axis.output, kPatchOutputs);
}

// How the products are cut for the caches and threads. A block is as many patches as are
// transformed into scratch at once; each panel of weights then passes by it.
struct Schedule {
  Schedule(const Layer& layer, const od_machine& machine)
      : patches(layer.images * patches_along(layer.down()) * patches_along(layer.across())),
        keeps_taps(patches <= kMostPatchesForTaps *
                                  (2 * kPatchPoints * layer.channels * layer.filters * kFloatBytes >
                                           machine.l3_bytes
                                       ? 4
                                       : 1)),
        panels{keeps_taps ? std::min(winograd_width(layer.filters), int64_t{2} * shapes.lanes)
                          : winograd_width(layer.filters),
               layer.channels},
        panel_count(ceil_div(layer.filters, panels.width)),
        vectors(shapes.vectors_of(layer.channels)),
        filter_vectors(shapes.vectors_of(layer.filters)) {
    cut(machine);
    threads = common::threads_for(machine, cost_ns(machine));
    cut(machine);
  }

  int64_t own_patches() const { return shares_panels ? patches : ceil_div(patches, threads); }

  void cut(const od_machine& machine) {
    shares_panels = threads > 1 && panel_count > threads && patches < threads * kFewestOwnPatches;
    if (!shares_panels) threads = static_cast<int>(std::min<int64_t>(threads, patches));
    // A block should stay in the second-level cache, but it matters more that each pass over the
    // weights serves many patches.
    const int64_t patch_bytes =
        kPatchPoints * (vectors * shapes.lanes + panels.width) * kFloatBytes;
    const int64_t most = std::clamp<int64_t>(machine.l2_bytes / 2 / patch_bytes,
                                             kFewestBlockPatches, kMostBlockPatches);
    block_patches = ceil_div(own_patches(), ceil_div(own_patches(), most));
  }

  double cost_ns(const od_machine& machine) const {
    const int64_t blocks = ceil_div(own_patches(), block_patches);
    const double part = shares_panels ? static_cast<double>(ceil_div(panel_count, threads)) /
                                            static_cast<double>(panel_count)
                                      : 1;
    const double block_cycles =
        kPatchPoints * panel_count *
            tile_cycles(shapes, block_patches, shapes.vectors_of(panels.width), panels.terms) +
        cost::kPatchOutCycles * block_patches * filter_vectors +
        (keeps_taps ? cost::kTapsToPointsCycles * panels.terms * filter_vectors : 0);
    // In a network, a layer's weights have left the caches since its last call.
    const double weight_bytes = (keeps_taps ? kPatchTaps * kPatchTaps : kPatchPoints) *
                                panel_count * panels.floats() * kFloatBytes;
    return cost::kLayerCallNs + cycles_ns(machine, cost::kPatchInCycles * own_patches() * vectors) +
           (threads > 1 ? machine.fork_ns : 0) +
           part * std::max(cycles_ns(machine, block_cycles * blocks),
                           weight_bytes / machine.memory_bytes_per_ns);
  }

  const MicroKernels<float>& shapes = gemm_target().panels;
  int64_t patches;
  bool keeps_taps;
  Panels panels;
  int64_t panel_count;
  int64_t vectors;  // of channels
  int64_t filter_vectors;
  int threads = 1;
  // With few patches, each thread transforms them all, and reads only its own panels.
  bool shares_panels = false;
  int64_t block_patches = 0;
};

class Winograd : Schedule {
 public:
  static void query(Query& query) {
    const Layer layer(query);
    if (!layer.accept_for_panels(query)) return;
    const auto fits = [](const common::WindowAxis& axis) {
      return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    if (!fits(layer.down()) || !fits(layer.across()) || layer.prologue.exists() ||
        layer.channels < gemm_target().panels.lanes) {
      return query.decline(
          "it takes 3x3 filters with stride and dilation 1, on a vector of channels or more, "
          "unscaled");
    }
    const Schedule schedule(layer, query.machine());
    if (schedule.patches < kFewestPatches)
      return query.decline("so few outputs do not repay transforming the weights");
    const Epilogue epilogue = layer.make_epilogue();
    const DescView weight = query.input(layer.weight);
    const Desc x = in_whole_vectors(query.input(layer.x));
    const DescView y = query.output();
    Offer offer =
        layer.offer(epilogue, x,
                    schedule.keeps_taps ? packed_filters(weight, schedule.panels.width)
                                        : winograd_layout(weight),
                    in_channel_vectors(y.has_layout() ? Desc(y) : Desc::dense(y, x.layout())));
    offer.cost_ns = schedule.cost_ns(query.machine()) +
                    (epilogue.serial_ns(query) + common::traffic_ns(query.machine(), y.bytes())) /
                        schedule.threads;
    query.offer(offer);
  }

  explicit Winograd(const Signature& call) : Winograd(call, Layer(call)) {}

  int64_t scratch_bytes() const { return threads * thread_floats() * kFloatBytes; }

  void run(const Frame& frame) const {
    frame.parallel_for(threads, [&](int thread) {
      float* points = frame.scratch<float>() + thread * thread_floats();
      Interval rows{0, patches};
      Interval own_panels{0, panel_count};
      Interval& shared = shares_panels ? own_panels : rows;
      shared = shared.share(thread, threads);
      in_pieces(rows, block_patches, [&](Interval block) {
        transform(frame, block, points);
        multiply(frame, block, own_panels, points, points + kPatchPoints * points_pitch_);
      });
    });
    padding_.clear(frame.output());
  }

 private:
  using Places = std::array<PatchPlace, kMostBlockPatches>;

  Winograd(const Signature& call, const Layer& layer)
      : Schedule(layer, call.machine()),
        epilogue_(layer.make_epilogue()),
        x_input_(layer.x),
        filters_(layer.filters),
        down_(layer.down()),
        across_(layer.across()),
        x_(call.input(layer.x)),
        y_(call.output()),
        x_vectors_(AxisOf{call.input(layer.x), 1}.vectors(shapes.lanes)),
        y_vectors_(AxisOf{call.output(), 1}.vectors(shapes.lanes)),
        pads_(call.output().is_blocked()),
        padding_(call.output(), shapes.lanes) {
    epilogue_.prepare(call, Epilogue::Registers::kAll);
  }

  // A thread has the points of a block, their sums for a panel, and a line of transformed weights.
  int64_t thread_floats() const {
    return kPatchPoints * (points_pitch_ + sums_pitch_) + kPatch * line_pitch_;
  }

  void locate(Interval block, bool in_input, PatchPlace* places) const {
    const ImageStrides& strides = in_input ? x_ : y_;
    const auto fill = [&](const common::WindowAxis& axis, int64_t patch, int64_t base, int64_t step,
                          std::array<int64_t, kPatch>& offsets) {
      const int64_t first = patch * kPatchOutputs - (in_input ? axis.before : 0);
      const int64_t extent = in_input ? axis.input : axis.output;
      for (int64_t i = 0; i < kPatch; ++i)
        offsets[i] = first + i >= 0 && first + i < extent ? base + (first + i) * step : kOutside;
      return first >= 0 && first + kPatch <= extent;
    };
    const int64_t down = patches_along(down_);
    const int64_t across = patches_along(across_);
    for (int64_t patch = block.begin; patch < block.end; ++patch, ++places) {
      const bool has_lines =
          fill(down_, patch / across % down, patch / across / down * strides.image, strides.line,
               places->lines);
      places->is_whole =
          fill(across_, patch % across, 0, strides.column, places->columns) && has_lines;
    }
  }

  void transform(const Frame& frame, Interval block, float* points) const {
    Places places;
    locate(block, true, places.data());
    const float* x = frame.input<float>(x_input_);
    // Each cache line of points is written at once.
    const int64_t together = kCacheLine / kFloatBytes / shapes.lanes;
    for (int64_t first = 0; first < vectors; first += together) {
      for (int64_t r = 0; r < block.size(); ++r) {
        for (int64_t vector = first; vector < std::min(first + together, vectors); ++vector) {
          kernels_.transform_patch(x + x_vectors_[vector], places[r],
                                   points + r * patch_pitch_ + vector * shapes.lanes,
                                   points_pitch_);
        }
      }
    }
  }

  // Gives the sums of all the points for one panel, whose weights start at `weights`.
  void multiply_points(const float* points, int64_t rows, const float* weights, int64_t columns,
                       float* sums) const {
    const Tile tile{.terms = {.count = panels.terms, .b_step = panels.width},
                    .a_rows = {.step = patch_pitch_},
                    .y_rows = {.step = panels.width},
                    .columns = shapes.vectors_of(columns) * shapes.lanes};
    // The next panel's taps take a quarter of the room of its points.
    Prefetch next = keeps_taps
                        ? weights_ahead(shapes, panels.width, rows, weights + panel_floats(), 4)
                        : weights_ahead(shapes, panels.width, rows, weights + panels.floats());
    float* line = sums + kPatchPoints * sums_pitch_;
    for (int point = 0; point < kPatchPoints; ++point) {
      if (keeps_taps && point % kPatch == 0)
        kernels_.transform_taps(weights, panels.floats(), panels.floats(), point / kPatch, line,
                                line_pitch_);
      const float* own =
          keeps_taps ? line + point % kPatch * line_pitch_ : weights + point * panels.floats();
      multiply_sum(shapes, tile, {},
                   {points + point * points_pitch_, own, sums + point * sums_pitch_, {}, &next},
                   {0, rows});
    }
  }

  int64_t panel_floats() const {
    return (keeps_taps ? kPatchTaps * kPatchTaps : kPatchPoints) * panels.floats();
  }

  void multiply(const Frame& frame, Interval block, Interval own_panels, const float* points,
                float* sums) const {
    const float* weights = frame.input<float>(x_input_ + 1);
    const Finish<float> finish = epilogue_.finish<float>(frame);
    Places places;
    locate(block, false, places.data());
    for (int64_t panel = own_panels.begin; panel < own_panels.end; ++panel) {
      const Interval columns{panel * panels.width, std::min((panel + 1) * panels.width, filters_)};
      multiply_points(points, block.size(), weights + panel * panel_floats(), columns.size(), sums);
      for (int64_t first = columns.begin; first < columns.end; first += shapes.lanes) {
        const PatchTarget target{frame.output<float>(),
                                 finish,
                                 y_vectors_[shapes.vectors_of(first)],
                                 first,
                                 std::min<int64_t>(shapes.lanes, columns.end - first),
                                 pads_};
        const int64_t lane = first - columns.begin;
        for (int64_t r = 0; r < block.size(); ++r) {
          if (kernels_.finish_patch(target, places[r], sums + r * panels.width + lane, sums_pitch_))
            continue;
          PatchPlace inputs;
          locate({block.begin + r, block.begin + r + 1}, true, &inputs);
          kernels_.convolve_patch(target, places[r],
                                  {frame.input<float>(x_input_), x_vectors_.data(), panels.terms,
                                   inputs, taps_of(weights, panel) + lane, panels.width});
        }
      }
      if (epilogue_.has_program())
        run_program(frame, std::span(places).first(block.size()), columns);
    }
  }

  // Line by line, since the lines of neighbouring patches lie side by side.
  void run_program(const Frame& frame, std::span<const PatchPlace> places, Interval columns) const {
    std::array<int64_t, kMostBlockPatches * kPatchOutputs> rows;
    for (int line = 0; line < kPatchOutputs; ++line) {
      int64_t count = 0;
      for (const PatchPlace& place : places) {
        for (int j = 0;
             place.lines[line] != kOutside && j < kPatchOutputs && place.columns[j] != kOutside;
             ++j)
          rows[count++] = place.lines[line] + place.columns[j];
      }
      epilogue_.apply(frame, {frame.output<float>(), {rows.data()}, {0, count}, columns});
    }
  }

  const float* taps_of(const float* weights, int64_t panel) const {
    const int64_t points = keeps_taps ? 0 : panel_count * kPatchPoints;
    return weights + (points + panel * kPatchTaps * kPatchTaps) * panels.floats();
  }

  const WinogradKernels& kernels_ = winograd_kernels();
  Epilogue epilogue_;
  int x_input_;
  int64_t filters_;
  common::WindowAxis down_, across_;
  ImageStrides x_, y_;
  std::vector<int64_t> x_vectors_, y_vectors_;
  bool pads_;
  ChannelPadding padding_;
  int64_t patch_pitch_ = padded_pitch(vectors * shapes.lanes);
  // Between the points.
  int64_t points_pitch_ = padded_pitch(block_patches * patch_pitch_);
  int64_t sums_pitch_ = padded_pitch(block_patches * panels.width);
  int64_t line_pitch_ = keeps_taps ? padded_pitch(panels.floats()) : 0;
};

}  // namespace

// It rounds otherwise than conv, so only plans get it.
void add_winograd_convolutions(Registrar& registrar) {
  for (const char* op : kFusedConvolutions) registrar.add_kernel<Winograd>(op, "winograd");
}

}  // namespace opdock::simd
