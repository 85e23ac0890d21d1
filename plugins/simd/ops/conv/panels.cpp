// A convolution as one matrix product, whose rows are staged a panel at a time. Staging takes care
// of strides, padding and any scaling of the input, so the tiles read nothing but dense streams.
#include <hwy/cache_control.h>

#include "simd/ops/conv/layer.hpp"
#include "simd/ops/conv/fused.hpp"
#include "simd/layers/schedule.hpp"

namespace opdock::simd::layers {
namespace {

class PanelConv {
 public:
  static void query(Query& query) {
    if (!accept_layer(query)) return;
    const Layer layer(query);
    Offer offer = offer_layer(query, in_columns(query.input(layer.roles.weight)));
    offer.cost_ns = schedule_of(layer, query.machine()).cost_ns();
    query.offer(offer);
  }

  explicit PanelConv(const Signature& call)
      : layer_(call),
        schedule_(schedule_of(layer_, call.machine())),
        row_floats_(blocks_of_row(layer_) * layer_.routines.lanes) {
    layer_.locate(call);
  }

  int64_t scratch_bytes() const {
    return schedule_.panels_at_once() * panel_floats() * size_of(DType::kFloat32);
  }

  void run(const Frame& frame) const {
    const auto panel_at = [&](int index) {
      return frame.scratch<float>() + index * panel_floats();
    };
    schedule_.run(
        frame, layer_.blocks(),
        [&](Interval rows, Interval blocks, int panel) {
          stage(frame, rows, blocks, panel_at(panel));
        },
        [&](Interval rows, Interval columns, int panel, int /*thread*/) {
          multiply(frame, rows, columns, panel_at(panel));
        });
  }

 private:
  static int64_t blocks_of_row(const Layer& layer) {
    return layer.down.taps * layer.across.taps * layer.blocks();
  }

  static Schedule schedule_of(const Layer& layer, const od_machine& machine) {
    return {layer.routines,
            {.rows = layer.images * layer.down.output * layer.across.output,
             .blocks = blocks_of_row(layer),
             .columns = layer.columns(),
             .products = 1,
             .staging_cycles = 3,
             .finishing_cycles = 4},
            machine};
  }

  int64_t panel_floats() const { return schedule_.panel_rows() * row_floats_; }

  // Calls visit(r, image, line, column) for each position of the output in `rows`.
  template <class Visit>
  void for_each_position(Interval rows, const Visit& visit) const {
    int64_t column = rows.begin % layer_.across.output;
    int64_t line = rows.begin / layer_.across.output % layer_.down.output;
    int64_t image = rows.begin / layer_.across.output / layer_.down.output;
    for (int64_t r = 0; r < rows.size(); ++r) {
      visit(r, image, line, column);
      if (++column < layer_.across.output) continue;
      column = 0;
      if (++line < layer_.down.output) continue;
      line = 0;
      ++image;
    }
  }

  void stage(const Frame& frame, Interval rows, Interval blocks, float* panel) const {
    const int64_t taps_across = layer_.across.taps;
    std::array<Seat, kMostPanelRows> seats;
    std::array<int64_t, kMostPanelRows> sources;
    schedule_.seat(rows.size(), seats.data());
    const float* x = frame.input<float>(layer_.roles.x);
    Staging staging{sources.data(), seats.data(), rows.size(), panel};
    for (int64_t tap = 0; tap < layer_.down.taps * taps_across; ++tap) {
      locate_tap(rows, tap / taps_across, tap % taps_across, sources.data());
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        staging.x = x + layer_.x_blocks[block];
        staging.x_ahead = x + layer_.x_blocks[std::min(block + 2, blocks.end - 1)];
        staging.block = tap * layer_.blocks() + block;
        if (const int64_t first = block * layer_.routines.lanes; layer_.roles.scale >= 0) {
          staging.scale = frame.input<float>(layer_.roles.scale) + first;
          staging.shift = frame.input<float>(layer_.roles.scale + 1) + first;
          staging.channels = layer_.channels - first;
        }
        layer_.routines.stage(staging);
      }
    }
  }

  void locate_tap(Interval rows, int64_t tap_line, int64_t tap_column, int64_t* sources) const {
    for_each_position(rows, [&](int64_t r, int64_t image, int64_t line, int64_t column) {
      line = layer_.down.start(line) + tap_line * layer_.down.dilation;
      column = layer_.across.start(column) + tap_column * layer_.across.dilation;
      const bool inside =
          line >= 0 && line < layer_.down.input && column >= 0 && column < layer_.across.input;
      sources[r] = inside ? image * layer_.x.image + line * layer_.x.line + column * layer_.x.column
                          : kOutside;
    });
  }

  void multiply(const Frame& frame, Interval rows, Interval columns, const float* panel) const {
    const int64_t width = layer_.routines.column_width();
    alignas(64) std::array<float, kMostPanelRows * 2 * kMostLanes> sums;
    std::array<int64_t, kMostPanelRows> targets;
    for_each_position(rows, [&](int64_t r, int64_t image, int64_t line, int64_t column) {
      targets[r] = image * layer_.y.image + line * layer_.y.line + column * layer_.y.column;
    });
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      const Epilogue epilogue = layer_.epilogue(frame, column);
      // The output's cache misses pass while the tile computes.
      const auto prefetch = [&](Interval tile) {
        for (const Epilogue::Half& half : epilogue.halves) {
          if (half.y == nullptr) continue;
          for (int64_t r = tile.begin; r < tile.end; ++r) hwy::Prefetch(half.y + targets[r]);
        }
      };
      const auto finish = [&](Interval tile) {
        layer_.routines.finish(epilogue, &sums[tile.begin * width], &targets[tile.begin],
                               tile.size());
      };
      const float* weights = frame.input<float>(layer_.roles.weight) + column * row_floats_ * width;
      schedule_.multiply(panel, rows.size(), weights, sums.data(), prefetch, finish);
    }
  }

  Layer layer_;
  Schedule schedule_;
  int64_t row_floats_;
};

}  // namespace

void add_panel_conv(Registrar& registrar, const char* op) {
  registrar.add_kernel<PanelConv>(op, "panels");
}

}  // namespace opdock::simd::layers
