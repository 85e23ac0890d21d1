// Resizes the last one or two axes. Each line of the input is resampled across once, into a small
// ring, and each line of the result blends some of those.
#include "simd/kernels/resize.hpp"

#include "common/cost.hpp"
#include "opdock/cpp/resize_taps.hpp"
#include "simd/linear/grid.hpp"
#include "simd/rows/resample.hpp"

namespace opdock::simd {
namespace {

// The variants. With channels first, they may be blocked.
constexpr int64_t kChannelsFirst = 0;
constexpr int64_t kChannelsLast = 1;
constexpr int64_t kMostTaps = 256;

double serial_ns(const Signature& call) {
  const double flops = (call.string("mode") == "nearest" ? 4.0 : 12.0) * call.output().elements();
  return common::traffic_ns(call.machine(), call.input(0).bytes() + call.output().bytes()) +
         common::compute_ns(call.machine(), flops, 1);
}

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
    if (dense.stride(x.rank() - 1) * x.shape().back() > INT32_MAX ||
        (query.flag("antialias") && x.extent(first) / y.extent(first) >= kMostTaps / 8)) {
      return query.decline("its lines or its windows would be too long");
    }
    query.offer({.cost_ns = common::threaded_ns(query.machine(), serial_ns(query)),
                 .flags = OD_OFFER_REAL_TIME,
                 .variant = channels_last ? kChannelsLast : kChannelsFirst,
                 .inputs = {dense},
                 .outputs = {Desc::dense(y, layout)}});
  }

  explicit Resize(const Signature& call)
      : threads_(common::threads_for(call.machine(), serial_ns(call))) {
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
    if (first < last) down_ = ResizeTaps(call, first);

    const ResizeTaps across(call, last);
    across_taps_ = across.taps();
    for (int64_t tap = 0; tap < across_taps_; ++tap) {
      for (const int64_t index : across.indices(tap))
        offsets_.push_back(static_cast<int32_t>(index * channels_));
      weights_.insert(weights_.end(), across.weights(tap).begin(), across.weights(tap).end());
    }
  }

  int64_t scratch_bytes() const { return threads_ * ring_floats() * int64_t{sizeof(float)}; }

  void run(const Frame& frame) const {
    const LineTaps across{offsets_.data(), weights_.data(), across_taps_, y_line_ / channels_,
                          channels_};
    frame.parallel_for(threads_, [&](int thread) {
      float* ring = frame.scratch<float>() + thread * ring_floats();
      std::array<const float*, kMostTaps> held{};
      const auto lines = linear::Interval{0, planes_ * down_.size()}.share(thread, threads_);
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        const float* plane = frame.input<float>(0) + line / down_.size() * x_plane_;
        const int64_t row = line % down_.size();
        for (int64_t tap = 0; tap < down_.taps(); ++tap) {
          const int64_t index = down_.indices(tap)[row];
          const int64_t slot = index % down_.taps();
          const float* source = plane + index * x_line_;
          if (std::exchange(held[slot], source) != source)
            resampler_.resample(across, source, ring + slot * y_line_);
          resampler_.blend(ring + slot * y_line_, static_cast<float>(down_.weights(tap)[row]),
                           tap > 0, frame.output<float>() + line * y_line_, y_line_);
        }
      }
    });
  }

 private:
  // In whole cache lines.
  int64_t ring_floats() const { return ceil_div(down_.taps() * y_line_, 16) * 16; }

  Resampler resampler_ = find_resampler();
  int threads_;
  int64_t planes_ = 1;
  int64_t channels_ = 1;  // that lie side by side in a pixel
  int64_t x_line_ = 0;
  int64_t y_line_ = 0;
  int64_t x_plane_ = 0;
  ResizeTaps down_;
  int64_t across_taps_ = 1;
  std::vector<int32_t> offsets_;
  std::vector<float> weights_;
};

}  // namespace

void add_resize_kernel(Registrar& registrar) { registrar.add_kernel<Resize>("resize", "lines"); }

}  // namespace opdock::simd
