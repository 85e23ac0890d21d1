// A 3x3 convolution by Winograd's F(4x4, 3x3): 36 multiplications for 16 outputs, in place of 144.
// A row is a patch, and there is one matrix product for each of its 36 points.
//
// Transformed weights are four times as large as their taps. With few patches, fetching them takes
// as long as the transform, so the taps are kept and transformed as they are needed.
//
// The transforms mix all of a patch's inputs, so one NaN or infinity would spoil outputs that do
// not read it. A patch whose results are not finite is therefore computed again, tap by tap.
#include "simd/ops/conv/layer.hpp"
#include "simd/ops/conv/fused.hpp"
#include "simd/layers/schedule.hpp"
#include "simd/ops/conv/winograd_weights.hpp"

namespace opdock::simd::layers {
namespace {

constexpr int64_t kFewestPatches = 6;
constexpr int64_t kMostPatchesForTaps = 32;

// Keeps the points of a patch out of each other's cache sets.
int64_t padded_pitch(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

class Winograd {
 public:
  static void query(Query& query) {
    if (!accept_layer(query)) return;
    const Layer layer(query);
    const auto fits = [](const common::WindowAxis& axis) {
      return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    if (!fits(layer.down) || !fits(layer.across) || layer.roles.scale >= 0) {
      return query.decline(
          "it takes 3x3 filters with stride and dilation 1, and an unscaled input");
    }
    if (patches_of(layer) < kFewestPatches) {
      return query.decline("so few outputs do not repay transforming the weights");
    }
    const DescView weight = query.input(layer.roles.weight);
    const bool keeps_taps = patches_of(layer) <= kMostPatchesForTaps;
    Offer offer = offer_layer(query, keeps_taps ? in_columns(weight) : winograd_layout(weight));
    offer.cost_ns = schedule_of(layer, keeps_taps, query.machine()).cost_ns();
    query.offer(offer);
  }

  explicit Winograd(const Signature& call)
      : layer_(call),
        keeps_taps_(!call.input(layer_.roles.weight).is_opaque()),
        schedule_(schedule_of(layer_, keeps_taps_, call.machine())),
        panel_pitch_(
            padded_pitch(schedule_.panel_rows() * layer_.blocks() * layer_.routines.lanes)),
        sums_pitch_(padded_pitch(schedule_.panel_rows() * layer_.routines.column_width())),
        point_weights_(layer_.blocks() * layer_.routines.lanes * layer_.routines.column_width()),
        weights_pitch_(keeps_taps_ ? padded_pitch(point_weights_) : 0) {
    layer_.locate(call);
  }

  int64_t scratch_bytes() const {
    return sums_start(schedule_.threads()) * size_of(DType::kFloat32);
  }

  void run(const Frame& frame) const {
    auto* scratch = frame.scratch<float>();
    schedule_.run(
        frame, layer_.blocks(),
        [&](Interval rows, Interval blocks, int panel) {
          stage(frame, rows, blocks, scratch + panel_start(panel));
        },
        [&](Interval rows, Interval columns, int panel, int thread) {
          multiply(frame, rows, columns, scratch + panel_start(panel),
                   scratch + sums_start(thread));
        });
  }

 private:
  using Places = std::array<PatchPlace, kMostPanelRows>;

  static int64_t patches_along(const common::WindowAxis& axis) {
    return ceil_div(axis.output, kPatchOutputs);
  }

  static int64_t patches_of(const Layer& layer) {
    return layer.images * patches_along(layer.down) * patches_along(layer.across);
  }

  static Schedule schedule_of(const Layer& layer, bool keeps_taps, const od_machine& machine) {
    return {layer.routines,
            {.rows = patches_of(layer),
             .blocks = layer.blocks(),
             .columns = layer.columns(),
             .products = kPatchPoints,
             .staging_cycles = 200,
             .finishing_cycles = 300,
             .expanding_cycles = keeps_taps ? 800.0 : 0,
             .expansion = keeps_taps ? 4.0 : 1.0},
            machine};
  }

  int64_t panel_start(int panel) const { return panel * kPatchPoints * panel_pitch_; }
  // Each thread's sums are followed by one line of transformed weights.
  int64_t sums_start(int thread) const {
    return panel_start(schedule_.panels_at_once()) +
           thread * (kPatchPoints * sums_pitch_ + kPatch * weights_pitch_);
  }

  void locate(Interval rows, bool in_input, PatchPlace* places) const {
    const Layer::Strides& strides = in_input ? layer_.x : layer_.y;
    const auto fill = [&](const common::WindowAxis& axis, int64_t patch, int64_t base, int64_t step,
                          std::array<int64_t, kPatch>& offsets) {
      const int64_t first = patch * kPatchOutputs - (in_input ? axis.before : 0);
      const int64_t extent = in_input ? axis.input : axis.output;
      for (int64_t i = 0; i < kPatch; ++i) {
        offsets[i] = first + i >= 0 && first + i < extent ? base + (first + i) * step : kOutside;
      }
      return first >= 0 && first + kPatch <= extent;
    };
    const int64_t down = patches_along(layer_.down);
    const int64_t across = patches_along(layer_.across);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      PatchPlace& place = places[row - rows.begin];
      const bool has_lines = fill(layer_.down, row / across % down,
                                  row / across / down * strides.image, strides.line, place.lines);
      place.is_whole =
          fill(layer_.across, row % across, 0, strides.column, place.columns) && has_lines;
    }
  }

  void stage(const Frame& frame, Interval rows, Interval blocks, float* panel) const {
    std::array<Seat, kMostPanelRows> seats;
    Places places;
    schedule_.seat(rows.size(), seats.data());
    locate(rows, true, places.data());
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const float* x = frame.input<float>(layer_.roles.x) + layer_.x_blocks[block];
      for (int64_t r = 0; r < rows.size(); ++r) {
        float* points = panel + seats[r].start + block * seats[r].pitch;
        layer_.routines.transform_patch(x, places[r], points, panel_pitch_);
      }
    }
  }

  void multiply_points(const float* panel, int64_t rows, const float* weights, float* sums) const {
    const auto nothing = [](Interval /*tile*/) {};
    float* line = sums + kPatchPoints * sums_pitch_;
    for (int point = 0; point < kPatchPoints; ++point) {
      const float* points = panel + point * panel_pitch_;
      if (!keeps_taps_) {
        schedule_.multiply(points, rows, weights + point * point_weights_,
                           sums + point * sums_pitch_, nothing, nothing);
        continue;
      }
      if (point % kPatch == 0) {
        layer_.routines.transform_taps(weights, point_weights_, point / kPatch, line,
                                       weights_pitch_);
      }
      // Each point prefetches a part of the next column's taps.
      const size_t part = column_weights() / kPatchPoints;
      schedule_.multiply(points, rows, line + point % kPatch * weights_pitch_,
                         sums + point * sums_pitch_, nothing, nothing,
                         {weights + column_weights() + point * part, part});
    }
  }

  int64_t column_weights() const {
    return (keeps_taps_ ? kPatchTaps * kPatchTaps : kPatchPoints) * point_weights_;
  }

  void multiply(const Frame& frame, Interval rows, Interval columns, const float* panel,
                float* sums) const {
    const int64_t width = layer_.routines.column_width();
    const float* weights = frame.input<float>(layer_.roles.weight);
    Places places;
    locate(rows, false, places.data());
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      multiply_points(panel, rows.size(), weights + column * column_weights(), sums);
      const Epilogue epilogue = layer_.epilogue(frame, column);
      for (int64_t r = 0; r < rows.size(); ++r) {
        if (layer_.routines.finish_patch(epilogue, sums + r * width, sums_pitch_, places[r]))
          continue;
        PatchPlace inputs;
        locate({rows.begin + r, rows.begin + r + 1}, true, &inputs);
        layer_.routines.convolve_patch(epilogue, {.x = frame.input<float>(layer_.roles.x),
                                                  .x_blocks = layer_.x_blocks.data(),
                                                  .blocks = layer_.blocks(),
                                                  .taps = taps_of(weights, column),
                                                  .inputs = &inputs,
                                                  .outputs = &places[r]});
      }
    }
  }

  const float* taps_of(const float* weights, int64_t column) const {
    const int64_t points = keeps_taps_ ? 0 : layer_.columns() * kPatchPoints;
    return weights + (points + column * kPatchTaps * kPatchTaps) * point_weights_;
  }

  Layer layer_;
  bool keeps_taps_;
  Schedule schedule_;
  int64_t panel_pitch_;  // between the points
  int64_t sums_pitch_;
  int64_t point_weights_;  // of one column
  int64_t weights_pitch_;
};

}  // namespace

void add_winograd(Registrar& registrar, const char* op) {
  registrar.add_kernel<Winograd>(op, "winograd");
}

}  // namespace opdock::simd::layers
