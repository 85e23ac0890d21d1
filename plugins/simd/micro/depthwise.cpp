#include "simd/micro/depthwise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using D = Tag<float>;
using V = Vec<float>;

// With seven taps, these fill sixteen registers. They also divide the usual widths.
constexpr int kFewOutputs = 7;

// Where masks cost nothing, the last vector of channels may be ragged.
constexpr bool kMasks = HWY_TARGET == HWY_AVX3;

template <int kTaps, int kStride, int kOutputs>
HWY_INLINE void slide(const DepthwiseLines& job, const Finish<float>& how, int64_t line,
                      Interval tap_lines, int64_t first) {
  constexpr int kInputs = (kOutputs - 1) * kStride + kTaps;
  const int64_t start = first * kStride - job.across->before;
  const int64_t end = job.across->input - start;
  const int64_t step = job.x_column;
  const int64_t channels = job.channels;
  Sums<D, kOutputs, 1> sums;
  for (int64_t tap_line = tap_lines.begin; tap_line < tap_lines.end; ++tap_line) {
    V weights[kTaps];
#pragma GCC unroll 7
    for (int tap = 0; tap < kTaps; ++tap)
      weights[tap] = hn::LoadU(D(), job.weights + (tap_line * kTaps + tap) * job.tap_step);
    int64_t at = ((job.down->start(line) + tap_line) & job.line_mask) * job.x_line + start * step;
#pragma GCC unroll 36
    for (int i = 0; i < kInputs; ++i, at += step) {
      if ((i < kTaps / 2 && start + i < 0) || (i >= kInputs - kTaps / 2 && i >= end)) continue;
      const V input = kMasks ? load_first(D(), job.x + at, channels) : hn::LoadU(D(), job.x + at);
#pragma GCC unroll 7
      for (int tap = 0; tap < kTaps; ++tap) {
        if (i < tap || (i - tap) % kStride != 0 || (i - tap) / kStride >= kOutputs) continue;
        V& sum = sums.all[(i - tap) / kStride][0];
        sum = hn::MulAdd(input, weights[tap], sum);
      }
    }
  }
  Destination<float, kOutputs, 1> to{job.y,
                                     {},
                                     {job.y_start + line * job.y_line + first * job.y_column},
                                     job.first_channel,
                                     channels,
                                     job.pads};
#pragma GCC unroll 16
  for (int i = 0; i < kOutputs; ++i) to.rows[i] = i * job.y_column;
  if (!kMasks && channels == kLanesOf<D>) return sums.template finish<true>(how, to);
  sums.finish(how, to);
}

// A line's last tile overlaps the one before.
template <int kTaps, int kStride>
HWY_FLATTEN void depthwise(const DepthwiseLines& job, const Finish<float>& how) {
  const common::WindowAxis down = *job.down;
  const int64_t width = job.across->output;
  for (int64_t line = job.lines.begin; line < job.lines.end; ++line) {
    const int64_t top = down.start(line);
    const Interval tap_lines{std::max<int64_t>(-top, 0), std::min(down.taps, down.input - top)};
    int64_t first = 0;
    if constexpr (kRegisters >= 32) {
      for (; width - first >= 2 * kFewOutputs; first += 2 * kFewOutputs)
        slide<kTaps, kStride, 2 * kFewOutputs>(job, how, line, tap_lines, first);
    }
    for (; first < width; first += kFewOutputs)
      slide<kTaps, kStride, kFewOutputs>(job, how, line, tap_lines,
                                         std::min(first, width - kFewOutputs));
  }
}

DepthwiseKernel depthwise_kernel([[maybe_unused]] const common::WindowAxis& across,
                                 [[maybe_unused]] bool is_ragged) {
#if HWY_TARGET != HWY_SCALAR
  const int64_t taps = across.taps;
  const int64_t stride = across.stride;
  const int64_t after = across.start(across.output - 1) + taps - across.input;
  if (across.dilation != 1 || std::max(across.before, after) > taps / 2 ||
      across.output < kFewOutputs || (is_ragged && !kMasks)) {
    return nullptr;
  }
  if (taps == 3 && stride <= 2) return stride == 1 ? depthwise<3, 1> : depthwise<3, 2>;
  if (taps == 5 && stride <= 2) return stride == 1 ? depthwise<5, 1> : depthwise<5, 2>;
  if (taps == 7 && stride == 1) return depthwise<7, 1>;
#endif
  return nullptr;
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(depthwise_kernel);

DepthwiseKernel find_depthwise_kernel(const common::WindowAxis& across, bool is_ragged) {
  return HWY_DYNAMIC_DISPATCH(depthwise_kernel)(across, is_ragged);
}

}  // namespace opdock::simd
#endif
