#include "simd/ops/conv/sliding.hpp"

namespace opdock::simd {

bool SlidingDepthwise::takes(const Signature& call, const DescView& x, const DescView& y) {
  if (call.op() == "conv_transpose" || y.dtype() != DType::kFloat32 || y.rank() > 4) return false;
  const Layer layer(call);
  const int lanes = gemm_target().panels.lanes;
  return find_depthwise_kernel(layer.across(), !has_whole_vectors(x)) != nullptr &&
         layer.down().dilation == 1 && AxisOf{x, 1}.has_vectors(lanes) &&
         AxisOf{y, 1}.has_vectors(lanes) && layer.channels > 1;
}

double SlidingDepthwise::serial_ns(const Signature& call) {
  const DescView y = call.output();
  const int64_t vectors = y.elements() / y.extent(1) * gemm_target().panels.vectors_of(y.extent(1));
  const int64_t taps = element_count(call.input(1).shape().subspan(2));
  return cycles_ns(call.machine(), sliding_cycles(vectors, taps)) +
         common::traffic_ns(call.machine(), y.bytes());
}

SlidingDepthwise::SlidingDepthwise(const Signature& call, Epilogue epilogue)
    : epilogue_(std::move(epilogue)),
      images_(call.output().extent(0)),
      channels_(call.output().extent(1)),
      down_(Layer(call).down()),
      across_(Layer(call).across()),
      kernel_(find_depthwise_kernel(across_, !has_whole_vectors(call.input(0)))),
      x_(call.input(0)),
      y_(call.output()),
      x_vectors_(AxisOf{call.input(0), 1}.vectors(lanes_)),
      w_vectors_(AxisOf{call.input(1), 0}.vectors(lanes_)),
      y_vectors_(AxisOf{call.output(), 1}.vectors(lanes_)),
      pads_(call.output().is_blocked()),
      padding_(call.output(), lanes_),
      threads_(common::threads_for(call.machine(), serial_ns(call) + epilogue_.serial_ns(call))),
      // As the products before and after do, so that each thread finds its own data.
      shares_channels_(images_ * down_.output < threads_ ||
                       (images_ * down_.output * across_.output < channels_ &&
                        std::ssize(x_vectors_) >= threads_)) {
  epilogue_.prepare(call, Epilogue::Registers::kAll);
  const int64_t line_bytes = across_.output * (pads_ ? lanes_ : channels_) * kFloatBytes;
  const int64_t room = pads_ ? call.machine().l1_bytes / 2 : call.machine().l2_bytes / 16;
  band_lines_ = std::max<int64_t>(room / line_bytes, 1);
}

void SlidingDepthwise::run(const Frame& frame) const {
  frame.parallel_for(threads_, [&](int thread) {
    Interval lines{0, images_ * down_.output};
    Interval vectors{0, std::ssize(x_vectors_)};
    (shares_channels_ ? vectors : lines) =
        (shares_channels_ ? vectors : lines).share(thread, threads_);
    for (int64_t line = lines.begin; line < lines.end && vectors.size() > 0;) {
      const int64_t image = line / down_.output;
      const Interval own{line - image * down_.output,
                         std::min(lines.end - image * down_.output, down_.output)};
      // Blocks are planes of their own, and channels that are last share their lines.
      in_pieces(vectors, pads_ ? 1 : vectors.size(), [&](Interval together) {
        in_pieces(own, band_lines_,
                  [&](Interval band) { run_lines(frame, image, band, together); });
      });
      line += own.size();
    }
  });
  padding_.clear(frame.output());
}

void SlidingDepthwise::run_lines(const Frame& frame, int64_t image, Interval lines,
                                 Interval vectors) const {
  const Finish<float> finish = epilogue_.finish<float>(frame);
  auto* y = frame.output<float>();
  for (int64_t vector = vectors.begin; vector < vectors.end; ++vector) {
    kernel_({.down = &down_,
             .across = &across_,
             .lines = lines,
             .x = frame.input<float>(0) + image * x_.image + x_vectors_[vector],
             .x_line = x_.line,
             .x_column = x_.column,
             .weights = frame.input<float>(1) + w_vectors_[vector],
             .tap_step = kPackedFilters,
             .y = y,
             .y_start = image * y_.image + y_vectors_[vector],
             .y_line = y_.line,
             .y_column = y_.column,
             .first_channel = vector * lanes_,
             .channels = std::min(lanes_, channels_ - vector * lanes_),
             .pads = pads_},
            finish);
  }
  if (!epilogue_.has_program()) return;
  const Interval channels{vectors.begin * lanes_, std::min(vectors.end * lanes_, channels_)};
  in_pieces(lines, y_.line == across_.output * y_.column ? lines.size() : 1, [&](Interval joined) {
    epilogue_.apply(frame, {y,
                            {.step = y_.column, .start = image * y_.image + joined.begin * y_.line},
                            {0, joined.size() * across_.output},
                            channels});
  });
}

}  // namespace opdock::simd
