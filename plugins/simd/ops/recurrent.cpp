// The input is projected for many steps at once, so only the state's weights are read at each.
#include "simd/ops/recurrent.hpp"

#include "common/cost.hpp"
#include "simd/gemm/windows.hpp"
#include "simd/micro/cells.hpp"

namespace opdock::simd {
namespace recurrent {
namespace {

enum Operand { kX, kW, kR, kWBias, kRBias, kH, kC };

constexpr int64_t kRowsAtOnce = 48;

Desc in_blocks(const DescView& weight) {
  Layout layout = Layout::plain(weight.rank());
  layout.tiles.push_back({0, kBlock});
  return Desc::dense(weight, layout);
}

Desc in_rows(const DescView& desc) {
  const int last = desc.rank() - 1;
  const bool fits = linear::blocked_only_on(desc, linear::kNoAxis) &&
                    (desc.stride(last) == 1 || desc.extent(last) == 1);
  return fits ? Desc(desc) : Desc::plain(desc);
}

double projection_ns(const od_machine& machine, const DescView& weight, int64_t rows) {
  return std::max(common::compute_ns(machine, 2.0 * weight.elements() * rows, 0.8),
                  common::traffic_ns(machine, weight.bytes()) / 2);
}

class Recurrent {
 public:
  static void query(Query& query) {
    if (query.output().dtype() != DType::kFloat32) return query.decline("it takes float32");
    const DescView x = query.input(kX);
    const od_machine& machine = query.machine();
    constexpr double kStepNs = 40;
    const double step_ns =
        kStepNs +
        common::threaded_ns(machine, projection_ns(machine, query.input(kR), x.extent(1)));
    Offer offer{.cost_ns = step_ns * x.extent(0) +
                           common::threaded_ns(machine, projection_ns(machine, query.input(kW),
                                                                      x.extent(0) * x.extent(1))),
                .flags = OD_OFFER_REAL_TIME,
                .inputs = {linear::or_plain(x, linear::kNoAxis)}};
    for (int i = kW; i < query.input_count(); ++i) {
      offer.inputs.emplace_back(i < kH ? in_blocks(query.input(i)) : in_rows(query.input(i)));
    }
    for (int i = 0; i < query.output_count(); ++i)
      offer.outputs.emplace_back(in_rows(query.output(i)));
    query.offer(offer);
  }

  explicit Recurrent(const Signature& call)
      : is_lstm_(call.op() == "lstm"),
        reverse_(call.flag("reverse")),
        reset_first_(!is_lstm_ && call.flag("reset_first")),
        steps_(call.output().extent(0)),
        batch_(call.output().extent(1)),
        hidden_(call.output().extent(2)),
        blocks_(ceil_div(call.input(kR).extent(0), kBlock)),
        sums_row_(blocks_ * kBlock),
        state_row_(ceil_div(hidden_, kBlock) * kBlock),
        routines_(find_routines(hidden_)) {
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
    return (state_floats() + sums_floats() + kBlock) * size_of(DType::kFloat32);
  }

  void run(const Frame& frame) const {
    const int64_t states = batch_ * state_row_;
    float* const h = frame.scratch<float>();
    float* const from_h = h + state_floats();
    float* const from_reset_h = from_h + batch_ * sums_row_;
    float* const from_x = from_reset_h + (reset_first_ ? batch_ * sums_row_ : 0);
    // Lanes past the last feature are computed too, and stale bytes might be slow denormals.
    if (hidden_ % 4 != 0 || (hidden_ >= 32 && hidden_ % kBlock != 0)) {
      std::fill_n(h, state_floats() + sums_floats() + kBlock, 0.0F);
    }
    for (int i = kH; i < frame.input_count(); ++i) {
      copy_rows(frame.input<float>(i), frame.input_desc(i).stride(0), h + (i - kH) * states,
                state_row_);
    }

    const DescView x = frame.input_desc(kX);
    const DescView y = frame.output_desc();
    Projection of_x{nullptr,
                    x.stride(batch_ == 1 ? 0 : 1),
                    x.stride(2),
                    0,
                    x.extent(2),
                    frame.input<float>(kW),
                    frame.input<float>(kWBias),
                    from_x,
                    sums_row_};
    const Projection of_h{
        h,      state_row_, 1, batch_, hidden_, frame.input<float>(kR), frame.input<float>(kRBias),
        from_h, sums_row_};
    Cells cells{nullptr,    from_h,     from_reset_h, sums_row_,   h,      h + states,
                h + states, state_row_, nullptr,      y.stride(1), batch_, hidden_};
    for (int64_t done = 0; done < steps_; done += steps_at_once_) {
      const int64_t count = std::min(steps_at_once_, steps_ - done);
      const int64_t first = reverse_ ? steps_ - done - count : done;
      of_x.x = frame.input<float>(kX) + first * x.stride(0);
      of_x.rows = count * batch_;
      project(frame, of_x, {0, blocks_}, x_threads_);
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

  void project(const Frame& frame, const Projection& projection, linear::Interval blocks,
               int threads) const {
    frame.parallel_for(threads, [&](int thread) {
      const linear::Interval share = blocks.share(thread, threads);
      routines_.project(projection, share.begin, share.end);
    });
  }

  void step(const Frame& frame, const Projection& of_h, const Cells& cells) const {
    if (!reset_first_) {
      project(frame, of_h, {0, blocks_}, h_threads_);
      return (is_lstm_ ? routines_.lstm : routines_.gru)(cells);
    }
    project(frame, of_h, {0, ceil_div(2 * hidden_, kBlock)}, h_threads_);
    routines_.reset(cells);
    Projection of_reset_h = of_h;
    of_reset_h.x = cells.reset_h;
    of_reset_h.sums += batch_ * sums_row_;
    project(frame, of_reset_h, {2 * hidden_ / kBlock, blocks_}, h_threads_);
    routines_.gru_after_reset(cells);
  }

  bool is_lstm_;
  bool reverse_;
  bool reset_first_;
  int64_t steps_;
  int64_t batch_;
  int64_t hidden_;
  int64_t blocks_;
  int64_t sums_row_;
  int64_t state_row_;
  Routines routines_;
  int64_t steps_at_once_ = 1;
  int x_threads_ = 1;
  int h_threads_ = 1;
};

}  // namespace
}  // namespace recurrent

void add_recurrent_kernels(Registrar& registrar) {
  for (const char* op : {"lstm", "gru"}) registrar.add_kernel<recurrent::Recurrent>(op, "cells");
}

}  // namespace opdock::simd
