#include "simd/gemm/windows.hpp"

#include <cstring>

namespace opdock::simd {
namespace {

// Consecutive outputs of one axis whose windows have the same taps inside the input.
struct Stretch {
  Interval outputs;
  Interval taps;
  int64_t counted;
};

std::vector<Stretch> stretches_of(const common::WindowAxis& axis, bool count_padding) {
  std::vector<Stretch> stretches;
  for (int64_t index = 0; index < axis.output; index = stretches.back().outputs.end) {
    Interval taps{axis.taps_before(index, 0), axis.taps_before(index, axis.input)};
    if (taps.size() == 0) taps = {};
    const int64_t counted =
        count_padding ? axis.taps_before(index, axis.input + axis.after) : taps.size();
    const int64_t last_whole = (axis.input + axis.before - axis.reach()) / axis.stride;
    const int64_t end =
        taps.size() == axis.taps ? std::clamp(last_whole + 1, index + 1, axis.output) : index + 1;
    Stretch* last = stretches.empty() ? nullptr : &stretches.back();
    if (last != nullptr && last->taps.begin == taps.begin && last->taps.end == taps.end &&
        last->counted == counted) {
      last->outputs.end = end;
    } else {
      stretches.push_back({{index, end}, taps, counted});
    }
  }
  return stretches;
}

// Appends each of `outer` with one more axis, whose first window is at `origin`.
void add_regions(const std::vector<Region>& outer, const std::vector<Stretch>& stretches, int slot,
                 const Offsets& origin, const Offsets& step, const Offsets& tap_step,
                 std::vector<Region>& regions) {
  for (const Region& whole : outer) {
    for (const Stretch& stretch : stretches) {
      Region& region = regions.emplace_back(whole);
      region.origin =
          region.origin + origin + step * stretch.outputs.begin + tap_step * stretch.taps.begin;
      region.positions.add(stretch.outputs.size(), step);
      region.taps[slot] = stretch.taps.size();
      region.divisor *= stretch.counted;
    }
  }
}

}  // namespace

std::vector<int64_t> AxisOf::vectors(int64_t lanes) const {
  std::vector<int64_t> offsets;
  for (int64_t first = 0; first < extent(); first += lanes) offsets.push_back((*this)(first));
  return offsets;
}

bool accept_dtype(Query& query) {
  const DType dtype = query.output().dtype();
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) return true;
  query.decline("it takes float32 and float64, not ", name_of(dtype));
  return false;
}

bool blocked_only_on(const DescView& desc, int axis) {
  return desc.has_layout() && !desc.is_opaque() &&
         std::ranges::all_of(desc.tiles(), [&](od_tile tile) { return tile.axis == axis; });
}

Desc or_plain(const DescView& desc, int axis) {
  return blocked_only_on(desc, axis) ? Desc(desc) : Desc::plain(desc);
}

Desc window_output(const Signature& call, const DescView& x) {
  const DescView y = call.output();
  return blocked_only_on(y, 1) ? Desc(y) : Desc::dense(y, x.layout());
}

Desc packed_filters(const DescView& weight, int64_t width) {
  Layout layout = Layout::channels_last(weight.rank());
  if (width > 1) layout.tiles.push_back({0, static_cast<int32_t>(width)});
  return Desc::dense(weight, layout);
}

Desc in_one_run(const DescView& desc) {
  if (desc.elements() == 1) return desc.is_opaque() ? Desc::plain(desc) : Desc(desc);
  const AxisOf axis{desc, static_cast<int>(std::ranges::find(desc.shape(), desc.elements()) -
                                           desc.shape().begin())};
  const bool fits = blocked_only_on(desc, axis.axis) && desc.tiles().size() <= 1 &&
                    axis.run() > 1 &&
                    (axis.extent() <= axis.run() || axis(axis.run()) == axis.run());
  return fits ? Desc(desc) : Desc::plain(desc);
}

Windows cut_windows(std::span<const common::WindowAxis> window, const Grid& leading,
                    const DescView& x, const std::optional<DescView>& w, const DescView& y,
                    bool count_padding) {
  Windows windows{{Region{.positions = leading}}};
  for (int i = 0; i < std::ssize(window); ++i) {
    const common::WindowAxis& axis = window[i];
    const int slot = i + 5 - x.rank();
    const int64_t x_stride = x.stride(i + 2);
    const Offsets step{.x = x_stride * axis.stride, .y = y.stride(i + 2)};
    const Offsets tap_step{.x = x_stride * axis.dilation, .w = w ? w->stride(i + 2) : 0};
    windows.tap_step[slot] = tap_step;

    std::vector<Region> regions;
    add_regions(windows.regions, stretches_of(axis, count_padding), slot,
                {.x = -axis.before * x_stride}, step, tap_step, regions);
    windows.regions = std::move(regions);
  }
  return windows;
}

Windows cut_spread_windows(const Signature& call, const Grid& leading, const DescView& x,
                           const DescView& w, const DescView& y) {
  Windows windows{{Region{.positions = leading}}};
  for (int i = 0, axis = 2; axis < x.rank(); ++i, ++axis) {
    const int slot = i + 5 - x.rank();
    const int64_t stride = call.ints("stride")[i];
    const int64_t dilation = call.ints("dilation")[i];
    const int64_t common = std::gcd(stride, dilation);
    const int64_t apart = stride / common;  // the taps of one phase
    windows.tap_step[slot] = {.x = x.stride(axis) * (dilation / common),
                              .w = -apart * w.stride(axis)};

    std::vector<Region> regions;
    for (int64_t phase = 0; phase < std::min(stride, y.extent(axis)); ++phase) {
      const auto source = [&](int64_t tap) {
        return phase + call.ints("padding")[i] - tap * dilation;
      };
      int64_t last_tap = w.extent(axis) - 1;
      while (last_tap >= 0 && source(last_tap) % stride != 0) --last_tap;
      const common::WindowAxis window{.input = x.extent(axis),
                                      .output = ceil_div(y.extent(axis) - phase, stride),
                                      .taps = last_tap < 0 ? 0 : last_tap / apart + 1,
                                      .dilation = dilation / common,
                                      .before = last_tap < 0 ? 0 : -source(last_tap) / stride};
      add_regions(windows.regions, stretches_of(window, false), slot,
                  {-window.before * x.stride(axis), std::max<int64_t>(last_tap, 0) * w.stride(axis),
                   phase * y.stride(axis)},
                  {.x = x.stride(axis), .y = y.stride(axis) * stride}, windows.tap_step[slot],
                  regions);
    }
    windows.regions = std::move(regions);
  }
  return windows;
}

ChannelPadding::ChannelPadding(const DescView& y, int64_t lanes) {
  if (!y.has_padding()) return;
  const int64_t size = size_of(y.dtype());
  for (int64_t lane = ceil_div(y.extent(1), lanes) * lanes; lane < y.outer_extent(1) * y.block(1);
       ++lane) {
    const int64_t at = y.offset(1, lane) * size;
    if (lanes_.empty() || lanes_.back().end != at) lanes_.push_back({at, at});
    lanes_.back().end += size;
  }
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (axis != 1) positions_.add(y.extent(axis), {.y = y.stride(axis) * size});
  }
}

void ChannelPadding::clear(std::byte* y) const {
  const Grid::Axis& line = positions_.inner();
  for (const Interval& lanes : lanes_) {
    for (int64_t first = 0; first < positions_.size(); first += line.extent) {
      std::byte* start = y + positions_.at(first).y + lanes.begin;
      for (int64_t i = 0; i < line.extent; ++i) {
        std::memset(start + i * line.step.y, 0, lanes.size());
      }
    }
  }
}

}  // namespace opdock::simd
