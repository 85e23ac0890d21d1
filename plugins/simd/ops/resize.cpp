// Resizes the last one or two axes. Each line of the input is resampled across once, into a small
// ring, and each line of the result blends some of those. Very long lines are done in strips.
#include "simd/ops/ops.hpp"

#include "opdock/cpp/resize_taps.hpp"
#include "simd/costs.hpp"
#include "simd/grid.hpp"
#include "simd/micro/resample.hpp"

namespace opdock::simd {
namespace {

// The variants. With channels first, they may be blocked.
constexpr int64_t kChannelsFirst = 0;
constexpr int64_t kChannelsLast = 1;
constexpr int64_t kMostTaps = 256;

// A table of taps may have this many entries, or one for every few elements of the result.
constexpr int64_t kSmallTable = 1 << 15;
constexpr int64_t kElementsPerEntry = 8;

bool fits_table(const ResizeAxis& axis, const Signature& call) {
  return axis.taps() * axis.size() <=
         std::max(kSmallTable, call.output().elements() / kElementsPerEntry);
}

double resize_ns(const Signature& call) {
  const double instructions =
      call.string("mode") == "nearest" ? cost::kNearestResize : cost::kWeightedResize;
  double entries = 0;
  for (const int64_t axis : call.ints("axes")) {
    const ResizeAxis taps(call, static_cast<int>(axis));
    if (!fits_table(taps, call)) entries += static_cast<double>(taps.taps()) * taps.size();
  }
  return common::traffic_ns(call.machine(), call.input(0).bytes() + call.output().bytes()) +
         instructions_ns(call.machine(), instructions, call.output().elements()) +
         entries * cost::kResizeEntryNs;
}

// The taps of one axis. A small table of them is kept; otherwise they are computed as they are
// used.
class AxisTable {
 public:
  AxisTable() : offsets_{0}, weights_{1} {}

  // Offsets are indices times `channels`.
  AxisTable(const Signature& call, int axis, int64_t channels)
      : axis_(call, axis), channels_(channels) {
    if (!fits_table(axis_, call)) return;
    offsets_.resize(taps() * size());
    weights_.resize(offsets_.size());
    compute({0, size()}, offsets_.data(), weights_.data());
  }

  int64_t taps() const { return axis_.taps(); }
  int64_t size() const { return axis_.size(); }
  bool is_kept() const { return !offsets_.empty(); }
  int64_t bytes() const { return std::ssize(offsets_) * int64_t{sizeof(int32_t) + sizeof(float)}; }

  LineTaps kept() const { return {offsets_.data(), weights_.data(), taps(), size(), channels_}; }

  LineTaps compute(Interval part, int32_t* offsets, float* weights) const {
    const int64_t count = part.end - part.begin;
    for (int64_t i = 0; i < count; ++i) {
      const ResizeAxis::Sample sample = axis_.sample(part.begin + i);
      for (int64_t tap = 0; tap < taps(); ++tap) {
        offsets[tap * count + i] = static_cast<int32_t>(axis_.index(sample, tap) * channels_);
        weights[tap * count + i] = static_cast<float>(axis_.weight(sample, tap));
      }
    }
    return {offsets, weights, taps(), count, channels_};
  }

 private:
  ResizeAxis axis_;
  int64_t channels_ = 1;
  std::vector<int32_t> offsets_;
  std::vector<float> weights_;
};

class Resize {
 public:
  static void query(Query& query) {
    const DescView x = query.input(0);
    const DescView y = query.output();
    const Ints axes = query.ints("axes");
    if (x.dtype() != DType::kFloat32 || axes.empty() || axes.size() > 2 ||
        axes[0] + std::ssize(axes) != x.rank()) {
      return query.decline("it takes float32, and the last one or two axes");
    }
    const int first = static_cast<int>(axes[0]);
    Layout layout = x.is_opaque() ? Layout::plain(x.rank()) : x.layout();
    const bool channels_last = first >= 2 && layout != Layout::plain(x.rank()) &&
                               layout == Layout::channels_last(x.rank());
    if (!channels_last) layout.order = Layout::plain(x.rank()).order;
    std::erase_if(layout.tiles, [&](od_tile tile) { return tile.axis >= first; });
    const Desc dense = Desc::dense(x, layout);
    if (dense.stride(x.rank() - 1) * x.shape().back() > INT32_MAX || x.extent(first) > INT32_MAX ||
        ResizeAxis(query, first).taps() > kMostTaps ||
        ResizeAxis(query, x.rank() - 1).taps() > kSmallTable) {
      return query.decline("its lines or its windows would be too long");
    }
    query.offer({.cost_ns = common::threaded_ns(query.machine(), resize_ns(query)),
                 .flags = OD_OFFER_REAL_TIME,
                 .variant = channels_last ? kChannelsLast : kChannelsFirst,
                 .inputs = {dense},
                 .outputs = {Desc::dense(y, layout)}});
  }

  explicit Resize(const Signature& call)
      : threads_(common::threads_for(call.machine(), resize_ns(call))) {
    const DescView x = call.input(0);
    const int first = static_cast<int>(call.ints("axes")[0]);
    const int last = x.rank() - 1;
    const bool channels_last = call.variant() == kChannelsLast;
    for (int axis = 0; axis < first; ++axis)
      planes_ *= channels_last && axis == 1 ? 1 : x.outer_extent(axis);
    channels_ = channels_last ? x.extent(1) : x.block_elements();
    x_line_ = x.extent(last) * channels_;
    y_line_ = call.output().extent(last) * channels_;
    x_plane_ = x_line_ * (first < last ? x.extent(first) : 1);
    if (first < last) down_ = AxisTable(call, first, 1);
    across_ = AxisTable(call, last, channels_);
    strip_ = across_.is_kept() ? across_.size() : kSmallTable / across_.taps();
  }

  int64_t scratch_bytes() const { return threads_ * thread_floats() * int64_t{sizeof(float)}; }
  int64_t prepared_bytes() const { return down_.bytes() + across_.bytes(); }

  void run(const Frame& frame) const {
    const int64_t lines = planes_ * down_.size();
    const Interval all{0, ceil_div(across_.size(), strip_) * lines};
    frame.parallel_for(threads_, [&](int thread) {
      const Interval own = all.share(thread, threads_);
      for (int64_t strip = own.begin / lines; strip * lines < own.end; ++strip) {
        const int64_t start = strip * lines;
        run_strip(frame, frame.scratch<float>() + thread * thread_floats(), strip * strip_,
                  {std::max<int64_t>(own.begin - start, 0), std::min(own.end - start, lines)});
      }
    });
  }

 private:
  // A thread's scratch is its ring, and then a strip's weights and offsets, in whole cache lines.
  int64_t ring_floats() const { return ceil_div(down_.taps() * strip_ * channels_, 16) * 16; }
  int64_t thread_floats() const {
    return ring_floats() + (across_.is_kept() ? 0 : 2 * kSmallTable);
  }

  void run_strip(const Frame& frame, float* ring, int64_t first, Interval lines) const {
    LineTaps across = across_.kept();
    if (!across_.is_kept()) {
      float* weights = ring + ring_floats();
      across = across_.compute({first, std::min(first + strip_, across_.size())},
                               reinterpret_cast<int32_t*>(weights + kSmallTable), weights);
    }
    const int64_t width = across.size * channels_;
    std::array<const float*, kMostTaps> held{};
    std::array<int32_t, kMostTaps> row_indices;
    std::array<float, kMostTaps> row_weights;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const float* plane = frame.input<float>(0) + line / down_.size() * x_plane_;
      float* result = frame.output<float>() + line * y_line_ + first * channels_;
      const int64_t row = line % down_.size();
      const LineTaps down =
          down_.is_kept() ? down_.kept()
                          : down_.compute({row, row + 1}, row_indices.data(), row_weights.data());
      bool is_begun = false;
      for (int64_t tap = 0; tap < down.taps; ++tap) {
        const int64_t entry = down_.is_kept() ? tap * down.size + row : tap;
        if (down.weights[entry] == 0) continue;  // its line may not be finite
        const int64_t index = down.offsets[entry];
        const int64_t slot = index % down.taps;
        const float* source = plane + index * x_line_;
        if (std::exchange(held[slot], source) != source)
          resampler_.resample(across, source, ring + slot * width);
        resampler_.blend(ring + slot * width, down.weights[entry], std::exchange(is_begun, true),
                         result, width);
      }
      if (!is_begun) std::fill_n(result, width, 0.0F);
    }
  }

  Resampler resampler_ = find_resampler();
  int threads_;
  int64_t planes_ = 1;
  int64_t channels_ = 1;  // that lie side by side in a pixel
  int64_t x_line_ = 0;
  int64_t y_line_ = 0;
  int64_t x_plane_ = 0;
  AxisTable down_;
  AxisTable across_;
  int64_t strip_ = 1;  // in pixels
};

}  // namespace

void add_resize_kernel(Registrar& registrar) { registrar.add_kernel<Resize>("resize", "lines"); }

}  // namespace opdock::simd
