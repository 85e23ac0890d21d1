// The input is projected for many steps at once, so only the state's weights are read at each.
#include "simd/gemm/panels.hpp"
#include "simd/gemm/windows.hpp"
#include "simd/micro/cells.hpp"
#include "simd/micro/rows.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

enum RecurrentInput { kX, kW, kR, kWBias, kRBias, kH, kC };

constexpr int64_t kRowsAtOnce = 48;

// The input's weights serve many rows at once, and the state's one for each sample.
Desc in_panels(const Signature& call, int operand) {
  const DescView weight = call.input(operand);
  const int64_t rows = call.input(kX).extent(1) * (operand == kW ? call.input(kX).extent(0) : 1);
  Layout layout = Layout::plain(weight.rank());
  layout.tiles.push_back({0, static_cast<int32_t>(std::max<int64_t>(
                                 panel_width(gemm_target().panels, weight.extent(0), rows), 2))});
  return Desc::dense(weight, layout);
}

Desc in_rows(const DescView& desc) {
  const int last = desc.rank() - 1;
  const bool fits =
      blocked_only_on(desc, kNoAxis) && (desc.stride(last) == 1 || desc.extent(last) == 1);
  return fits ? Desc(desc) : Desc::plain(desc);
}

double projection_ns(const od_machine& machine, const DescView& weight, int64_t rows) {
  const TileShapes& shapes = gemm_target().panels;
  return std::max(cycles_ns(machine, tile_cycles(shapes, rows, shapes.vectors_of(weight.extent(0)),
                                                 weight.extent(1))),
                  common::traffic_ns(machine, weight.bytes()) / 2);
}

class Recurrent {
 public:
  static void query(Query& query) {
    if (query.output().dtype() != DType::kFloat32) return query.decline("it takes float32");
    const DescView x = query.input(kX);
    const od_machine& machine = query.machine();
    const double step_ns =
        cost::kRecurrentStepNs +
        common::threaded_ns(machine, projection_ns(machine, query.input(kR), x.extent(1)));
    Offer offer{.cost_ns = step_ns * x.extent(0) +
                           common::threaded_ns(machine, projection_ns(machine, query.input(kW),
                                                                      x.extent(0) * x.extent(1))),
                .flags = OD_OFFER_REAL_TIME,
                .inputs = {or_plain(x, kNoAxis)}};
    for (int i = kW; i < query.input_count(); ++i) {
      offer.inputs.emplace_back(i <= kR ? in_panels(query, i) : in_rows(query.input(i)));
    }
    for (int i = 0; i < query.output_count(); ++i)
      offer.outputs.emplace_back(in_rows(query.output(i)));
    query.offer(offer);
  }

  explicit Recurrent(const Signature& call)
      : reverse_(call.flag("reverse")),
        reset_first_(call.op() == "gru" && call.flag("reset_first")),
        steps_(call.output().extent(0)),
        batch_(call.output().extent(1)),
        hidden_(call.output().extent(2)),
        gates_(call.input(kR).extent(0)),
        x_panels_{call.input(kW).block(0), call.input(kW).extent(1)},
        h_panels_{call.input(kR).block(0), hidden_},
        sums_row_(ceil_div(gates_, kMaxLanes) * kMaxLanes),
        state_row_(ceil_div(hidden_, kMaxLanes) * kMaxLanes),
        cells_(find_cell_kernels(hidden_)),
        advance_(call.op() == "lstm"  ? cells_.lstm
                 : call.op() == "gru" ? cells_.gru
                 : call.flag("relu")  ? cells_.relu
                                      : cells_.tanh) {
    const DescView x = call.input(kX);
    if (batch_ == 1 || x.stride(0) == batch_ * x.stride(1)) {
      steps_at_once_ = std::max<int64_t>(std::min(kRowsAtOnce / batch_, steps_), 1);
    }
    const od_machine& machine = call.machine();
    x_threads_ = common::threads_for(
        machine, projection_ns(machine, call.input(kW), steps_at_once_ * batch_));
    h_threads_ = common::threads_for(machine, projection_ns(machine, call.input(kR), batch_));
  }

  int64_t scratch_bytes() const {
    return (state_floats() + sums_floats() + kMaxLanes) * size_of(DType::kFloat32);
  }

  void run(const Frame& frame) const {
    const int64_t states = batch_ * state_row_;
    float* const h = frame.scratch<float>();
    float* const from_h = h + state_floats();
    float* const from_reset_h = from_h + batch_ * sums_row_;
    float* const from_x = from_reset_h + (reset_first_ ? batch_ * sums_row_ : 0);
    // Lanes past the last feature are computed too, and stale bytes might be slow denormals.
    if (hidden_ % 4 != 0 || (hidden_ >= 32 && hidden_ % kMaxLanes != 0)) {
      std::fill_n(h, state_floats() + sums_floats() + kMaxLanes, 0.0F);
    }
    for (int i = kH; i < frame.input_count(); ++i) {
      copy_rows(frame.input<float>(i), frame.input_desc(i).stride(0), h + (i - kH) * states,
                state_row_);
    }

    const DescView x = frame.input_desc(kX);
    const DescView y = frame.output_desc();
    Projection of_x{
        x_panels_,
        {.terms = {.a_step = x.stride(2)},
         .a_rows = {.step = x.stride(batch_ == 1 ? 0 : 1)},
         .y_rows = {.step = sums_row_},
         .pads = true},
        {nullptr, frame.input<float>(kW), from_x, {.bias = {frame.input<float>(kWBias)}}},
        0,
        x_threads_};
    Projection of_h{h_panels_,
                    {.a_rows = {.step = state_row_}, .y_rows = {.step = sums_row_}, .pads = true},
                    {h, frame.input<float>(kR), from_h, {.bias = {frame.input<float>(kRBias)}}},
                    batch_,
                    h_threads_};
    Cells cells{nullptr,    from_h,     from_reset_h, sums_row_,   h,      h + states,
                h + states, state_row_, nullptr,      y.stride(1), batch_, hidden_};
    for (int64_t done = 0; done < steps_; done += steps_at_once_) {
      const int64_t count = std::min(steps_at_once_, steps_ - done);
      const int64_t first = reverse_ ? steps_ - done - count : done;
      of_x.data.a = frame.input<float>(kX) + first * x.stride(0);
      of_x.rows = count * batch_;
      project(frame, of_x, {0, gates_});
      for (int64_t i = 0; i < count; ++i) {
        const int64_t t = reverse_ ? count - 1 - i : i;
        cells.from_x = from_x + t * batch_ * sums_row_;
        cells.y = frame.output<float>() + (first + t) * y.stride(0);
        step(frame, of_h, cells);
      }
    }
    for (int i = 1; i <= frame.input_count() - kH; ++i) {
      copy_rows(h + (i - 1) * states, state_row_, frame.output<float>(i),
                frame.output_desc(i).stride(0));
    }
  }

 private:
  // sums = rows times the weights, plus the bias.
  struct Projection {
    Panels panels;
    Tile tile;
    TileData<float> data;
    int64_t rows;
    int threads;
  };

  // h, and then c or the reset h.
  int64_t state_floats() const { return 2 * batch_ * state_row_; }
  int64_t sums_floats() const {
    return (steps_at_once_ + (reset_first_ ? 2 : 1)) * batch_ * sums_row_;
  }

  void copy_rows(const float* from, int64_t from_row, float* to, int64_t to_row) const {
    for (int64_t row = 0; row < batch_; ++row) {
      std::copy_n(from + row * from_row, hidden_, to + row * to_row);
    }
  }

  // The gates start on a vector.
  void project(const Frame& frame, Projection& own, Interval gates) const {
    if (own.threads == 1)
      return own.panels.multiply(gemm_, own.tile, own.data, {0, own.rows}, gates);
    frame.parallel_for(own.threads, [&](int thread) {
      const Interval vectors =
          Interval{gates.begin / gemm_.lanes, gemm_.vectors_of(gates.end)}.share(thread,
                                                                                 own.threads);
      Tile tile = own.tile;
      own.panels.multiply(
          gemm_, tile, own.data, {0, own.rows},
          {vectors.begin * gemm_.lanes, std::min(vectors.end * gemm_.lanes, gates.end)});
    });
  }

  void step(const Frame& frame, Projection& of_h, const Cells& cells) const {
    if (!reset_first_) {
      project(frame, of_h, {0, gates_});
      return advance_(cells);
    }
    project(frame, of_h, {0, 2 * hidden_});
    cells_.reset(cells);
    Projection of_reset_h = of_h;
    of_reset_h.data.a = cells.reset_h;
    of_reset_h.data.y += batch_ * sums_row_;
    project(frame, of_reset_h, {2 * hidden_ / gemm_.lanes * gemm_.lanes, gates_});
    cells_.gru_after_reset(cells);
  }

  const MicroKernels<float>& gemm_ = gemm_target().panels;

  bool reverse_;
  bool reset_first_;
  int64_t steps_;
  int64_t batch_;
  int64_t hidden_;
  int64_t gates_;
  Panels x_panels_;
  Panels h_panels_;
  int64_t sums_row_;
  int64_t state_row_;
  CellKernels cells_;
  CellKernels::Advance advance_;
  int64_t steps_at_once_ = 1;
  int x_threads_ = 1;
  int h_threads_ = 1;
};

}  // namespace

void add_recurrent_kernels(Registrar& registrar) {
  for (const char* op : {"lstm", "gru", "rnn"}) registrar.add_kernel<Recurrent>(op, "cells");
}

}  // namespace opdock::simd
