#include "simd/ops/quantized/windows.hpp"

namespace opdock::simd {

StagedWindows::Axes StagedWindows::axes_of(const Signature& call) {
  const DescView x = call.input(Head::kInput);
  Axes axes{};
  if (!convolves(call)) {
    axes[3].extent = axes[3].results = x.elements() / x.shape().back();
    return axes;
  }
  axes[0].extent = axes[0].results = x.extent(0);
  const int spatial = x.rank() - 2;
  for (int i = 0; i < spatial; ++i) {
    Axis& axis = axes[4 - spatial + i];
    axis = {.extent = x.extent(i + 2),
            .results = call.output().extent(i + 2),
            .taps = call.input(Head::kWeight).extent(i + 2),
            .stride = call.ints("stride")[i],
            .dilation = call.ints("dilation")[i],
            .padding = call.ints("padding")[i]};
    if (axis.taps == 1) axis.skip = std::exchange(axis.stride, 1);
  }
  return axes;
}

bool StagedWindows::can_index(const Signature& call) {
  auto terms = static_cast<double>(call.input(Head::kWeight).extent(1));
  for (const Axis& axis : axes_of(call)) terms *= static_cast<double>(axis.padded());
  return terms < 0x1p44;
}

StagedWindows::StagedWindows(const Signature& call, const WordPanels& panels)
    : axes_(axes_of(call)),
      channels_(panels.channels),
      source_bytes_(channels_ * size_of(call.input(Head::kInput).dtype())),
      term_bytes_(panels.format.staged_term_bytes),
      pixel_bytes_((panels.unit == WordPanels::Unit::kLine ? channels_ : panels.unit_terms) *
                   term_bytes_) {
  const DescView x = call.input(Head::kInput);
  axes_[3].pitch = convolves(call) ? source_bytes_ : row_pitch(x) * size_of(x.dtype());
  for (int i = 2; i >= 0; --i) {
    axes_[i].pitch = axes_[i + 1].pitch * axes_[i + 1].extent;
    axes_[i].step = axes_[i + 1].step * axes_[i + 1].padded();
  }
  if (axes_[3].dilation == 1) run_taps_ = axes_[3].taps;
  // The rows of a tile must not share a few sets of the cache.
  if (run_taps_ == 1 && pixel_bytes_ % (16 * kCacheLine) == 0) pixel_bytes_ += kCacheLine;
  for (const Axis& axis : axes_) {
    rows_.add(axis.results, {.x = axis.stride * axis.step});
    runs_.add(&axis == &axes_[3] ? axis.taps / run_taps_ : axis.taps,
              {.x = axis.dilation * axis.step});
  }
}

int64_t StagedWindows::bytes_for(int64_t rows) const {
  int64_t span = 0;  // from the first row's start to the last one's
  int64_t reach = 1;
  int64_t inner_rows = 1;
  int64_t inner_span = 0;
  for (int i = 3; i >= 0; --i) {
    const Axis& axis = axes_[i];
    // What moving on along this axis adds to moving on along the next.
    const int64_t jump = axis.stride * axis.step - inner_span;
    if (axis.results > 1) {
      span += ceil_div(rows - 1, inner_rows) * std::max<int64_t>(jump, 0);
      inner_span = axis.results * axis.stride * axis.step;
    }
    inner_rows *= axis.results;
    reach += (axis.taps - 1) * axis.dilation * axis.step;
  }
  const int64_t pixels = std::min(span + reach, (span + run_taps_) * run_count());
  return ceil_div(pixels * pixel_bytes_ + kMostVectorBytes, kCacheLine) * kCacheLine;
}

void StagedWindows::stage(const std::byte* x, Interval rows, const Stager& stager,
                          std::byte* staged, int64_t* row_starts, int64_t* run_starts) const {
  const int64_t first = rows_.at(rows.begin).x;
  int64_t last = 0;
  rows_.for_each({.x = -first}, rows, [&](const Offsets& row) {
    last = row.x;
    *row_starts++ = row.x * pixel_bytes_;
  });
  // The runs of all rows cover a range of pixels each. Where those overlap, they share.
  int64_t covered = 0;
  int64_t count = 0;
  runs_.for_each({.x = first}, {0, run_count()}, [&](const Offsets& run) {
    const Interval fresh{std::max(run.x, covered), run.x + last + run_taps_};
    *run_starts++ = (count - (fresh.begin - run.x)) * pixel_bytes_;
    stage_pixels(x, fresh, stager, staged + count * pixel_bytes_);
    count += fresh.size();
    covered = fresh.end;
  });
}

void StagedWindows::stage_pixels(const std::byte* x, Interval pixels, const Stager& stager,
                                 std::byte* to) const {
  const Axis& width = axes_[3];
  const int64_t line_pixels = width.padded();
  const Interval inside{ceil_div(width.padding, width.skip),
                        ceil_div(width.padding + width.extent, width.skip)};
  for (int64_t line = pixels.begin / line_pixels; line * line_pixels < pixels.end; ++line) {
    const Interval all{std::max<int64_t>(pixels.begin - line * line_pixels, 0),
                       std::min(pixels.end - line * line_pixels, line_pixels)};
    Interval real{std::clamp(inside.begin, all.begin, all.end),
                  std::clamp(inside.end, all.begin, all.end)};
    int64_t offset = (real.begin * width.skip - width.padding) * width.pitch;
    for (int64_t i = 2, rest = line; i >= 0; --i) {
      const Axis& axis = axes_[i];
      const int64_t index = rest % axis.padded() * axis.skip - axis.padding;
      rest /= axis.padded();
      if (index < 0 || index >= axis.extent) real.end = real.begin;
      offset += std::clamp<int64_t>(index, 0, axis.extent) * axis.pitch;
    }
    const auto pad = [&](int64_t count) {
      if (count > 0) stager.pad(to, count * pixel_bytes_);
      to += count * pixel_bytes_;
    };
    pad(real.begin - all.begin);
    if (real.size() > 0) {
      Pixels some{x + offset, width.skip * width.pitch, to, pixel_bytes_, real.size(), channels_,
                  0};
      if (some.from_pitch == source_bytes_ && pixel_bytes_ == channels_ * term_bytes_)
        some.terms *= std::exchange(some.count, 1);
      stager.copy(some);
      to += real.size() * pixel_bytes_;
    }
    pad(all.end - real.end);
  }
}

}  // namespace opdock::simd
