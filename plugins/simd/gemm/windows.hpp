// What products and windows ask of their operands, and how they find their way in them.
#pragma once

#include "common/window.hpp"
#include "opdock/cpp/kernel.hpp"
#include "simd/cache_line.hpp"
#include "simd/grid.hpp"

namespace opdock::simd {

// Packed weights hold this many filters together, whatever the width of the CPU's vectors.
inline constexpr int kPackedFilters = 16;
inline constexpr int kNoAxis = -1;

bool blocked_only_on(const DescView& desc, int axis);

// One axis of an operand, which may be blocked.
struct AxisOf {
  DescView desc;
  int axis;

  int64_t extent() const { return desc.extent(axis); }
  int64_t operator()(int64_t index) const { return desc.offset(axis, index); }
  bool is_blocked() const { return desc.block(axis) > 1; }
  // The offset of every `lanes`th index.
  std::vector<int64_t> vectors(int64_t lanes) const;
  // Whether the indices from each of those on lie side by side.
  bool has_vectors(int64_t lanes) const {
    return blocked_only_on(desc, axis) && (is_blocked() ? run() % lanes == 0 : run() == extent());
  }
  // From any multiple of this, that many indices lie side by side.
  int64_t run() const {
    if (desc.is_blocked() && desc.tiles().back().axis == axis) return desc.tiles().back().size;
    return !is_blocked() && desc.stride(axis) == 1 ? extent() : 1;
  }
};

// Declines, and returns false, unless the call is in float32 or float64.
bool accept_dtype(Query& query);

// `desc` itself if it is blocked on no axis but `axis`, and otherwise plain.
Desc or_plain(const DescView& desc, int axis);
// The output of a window operator: as required if that can be written, or else laid out like `x`.
Desc window_output(const Signature& call, const DescView& x);
// The filters of a convolution in panels of `width`, each ordered by tap and then by channel.
Desc packed_filters(const DescView& weight, int64_t width);
// For an operand with one axis that is longer than 1: as it is if that has no gaps, or else plain.
Desc in_one_run(const DescView& desc);

struct Windows {
  std::vector<Region> regions;
  std::array<Offsets, 3> tap_step{};  // along depth, height and width
};

// Cuts the output into regions, whose positions start with the axes of `leading`. Spatial axes
// past the end of `window` are left to the caller. `w` is empty in pooling.
Windows cut_windows(std::span<const common::WindowAxis> window, const Grid& leading,
                    const DescView& x, const std::optional<DescView>& w, const DescView& y,
                    bool count_padding = false);

// The same for a call of conv_transpose. Outputs that are a stride apart read the same taps, so
// each such phase is a convolution of its own.
Windows cut_spread_windows(const Signature& call, const Grid& leading, const DescView& x,
                           const DescView& w, const DescView& y);

// Zeroes the lanes past the last channel of an output that is blocked on no other axis.
class ChannelPadding {
 public:
  // The kernel itself pads the vector of `lanes` that the last channel is in.
  explicit ChannelPadding(const DescView& y, int64_t lanes = 1);
  void clear(std::byte* y) const;

 private:
  Grid positions_;
  std::vector<Interval> lanes_;  // in bytes, as are the positions
};

}  // namespace opdock::simd
