// The gradient of max_pool. It finds the maxima again, so that any backend may have run the
// pooling, and nothing but its input is kept meanwhile.
#include <cstring>

#include "simd/costs.hpp"
#include "simd/gemm/windows.hpp"
#include "simd/micro/pool_gradient.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

// The runs of up to a vector of channels that are adjacent in all three operands.
std::vector<Interval> channel_runs(const std::array<DescView, 3>& operands) {
  const int64_t lanes = find_pool_routines().lanes;
  std::vector<Interval> runs;
  for (int64_t c = 0; c < operands[0].extent(1); ++c) {
    const auto follows = [&](const DescView& desc) {
      return desc.offset(1, c) == desc.offset(1, c - 1) + 1;
    };
    if (c == 0 || runs.back().size() == lanes || !std::ranges::all_of(operands, follows)) {
      runs.push_back({c, c});
    }
    ++runs.back().end;
  }
  return runs;
}

double pool_gradient_ns(const Signature& call, size_t runs) {
  const DescView dy = call.input(1);
  const double taps = static_cast<double>(element_count(call.ints("window"))) *
                      static_cast<double>(dy.elements()) / static_cast<double>(dy.extent(1));
  return cycles_ns(call.machine(), cost::kGradientTapCycles * taps * static_cast<double>(runs)) +
         common::traffic_ns(call.machine(), 3.0 * static_cast<double>(call.output().bytes()));
}

class MaxPoolGradient {
 public:
  static void query(Query& query) {
    if (query.output().dtype() != DType::kFloat32 ||
        element_count(query.ints("window")) > INT32_MAX) {
      return query.decline("it takes float32, and windows of fewer than 2^31 taps");
    }
    const Desc x = or_plain(query.input(0), 1);
    const Desc dx = Desc::dense(x, x.layout());
    const Desc dy = or_plain(query.input(1), 1);
    // Where the two lie otherwise, a reorder may cost less than going a channel at a time.
    for (const Desc& upstream : {dy, Desc::dense(dy, x.layout())}) {
      const double ns = pool_gradient_ns(query, channel_runs({x, upstream, dx}).size());
      query.offer({.cost_ns = common::threaded_ns(query.machine(), ns),
                   .flags = OD_OFFER_REAL_TIME,
                   .inputs = {x, upstream},
                   .outputs = {dx}});
      if (dy.matches(x.layout())) break;
    }
  }

  explicit MaxPoolGradient(const Signature& call)
      : runs_(channel_runs({call.input(0), call.input(1), call.output()})),
        threads_(common::threads_for(call.machine(), pool_gradient_ns(call, runs_.size()))) {
    const std::vector<common::WindowAxis> window =
        common::window_of(call, call.input(0), call.ints("window"));
    const size_t absent = axes_.size() - window.size();
    for (size_t i = 0; i < window.size(); ++i) {
      axes_[absent + i] = window[i];
      axes_[absent + i].output = call.input(1).shape()[i + 2];
    }
    const DescView dx = call.output();
    dx_bytes_ = dx.bytes() / dx.extent(1) * dx.outer_extent(1) * dx.block(1);
  }

  void run(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      const Interval mine = Interval{0, dx_bytes_}.share(thread, threads_);
      std::memset(frame.output() + mine.begin, 0, mine.size());
    });
    const int64_t runs = std::ssize(runs_);
    frame.parallel_for(threads_, [&](int thread) {
      const int64_t images = frame.output_desc().extent(0);
      const Interval mine = Interval{0, images * runs}.share(thread, threads_);
      // With channels last, all the runs take each line while it is in the cache.
      const bool interleaves = frame.output_desc().stride(1) == 1;
      for (int64_t next = mine.begin, end = 0; next < mine.end; next = end) {
        end = interleaves ? std::min((next / runs + 1) * runs, mine.end) : next + 1;
        route(frame, next / runs, std::span(runs_).subspan(next % runs, end - next));
      }
    });
  }

 private:
  // Along depth, height and width; 0 for an axis that is absent.
  static std::array<int64_t, 3> spatial_strides(const DescView& desc) {
    std::array<int64_t, 3> strides{};
    std::ranges::copy_backward(desc.strides().subspan(2), strides.end());
    return strides;
  }

  void route(const Frame& frame, int64_t image, std::span<const Interval> runs) const {
    const std::array descs{frame.input_desc(0), frame.output_desc(), frame.input_desc(1)};
    const auto x = spatial_strides(descs[0]);
    const auto dx = spatial_strides(descs[1]);
    const auto dy = spatial_strides(descs[2]);
    WindowLine line{};
    line.x_steps = {{x[0] * axes_[0].dilation, x[1] * axes_[1].dilation}, x[2]};
    line.dx_steps = {{dx[0] * axes_[0].dilation, dx[1] * axes_[1].dilation}, dx[2]};
    line.dy_step = dy[2];
    line.across = &axes_[2];
    for (int64_t index = 0; index < axes_[0].output * axes_[1].output; ++index) {
      const std::array window{index / axes_[1].output, index % axes_[1].output};
      std::array<int64_t, 3> offsets{};
      for (size_t i = 0; i < window.size(); ++i) {
        const int64_t skipped = axes_[i].taps_before(window[i], 0);
        const int64_t first = axes_[i].start(window[i]) + skipped * axes_[i].dilation;
        line.taps[i] = axes_[i].taps_before(window[i], axes_[i].input) - skipped;
        offsets = {offsets[0] + first * x[i], offsets[1] + first * dx[i],
                   offsets[2] + window[i] * dy[i]};
      }
      if (line.taps[0] == 0 || line.taps[1] == 0) continue;
      for (const Interval run : runs) {
        const auto start = [&](size_t i) {
          return offsets[i] + descs[i].offset(0, image) + descs[i].offset(1, run.begin);
        };
        line.x = frame.input<float>(0) + start(0);
        line.dx = frame.output<float>() + start(1);
        line.dy = frame.input<float>(1) + start(2);
        line.channels = run.size();
        kernels_.route_to_maxima(line);
      }
    }
  }

  PoolRoutines kernels_ = find_pool_routines();
  std::vector<Interval> runs_;
  int threads_;
  std::array<common::WindowAxis, 3> axes_{};
  int64_t dx_bytes_ = 0;
};

}  // namespace

void add_max_pool_gradient_kernel(Registrar& registrar) {
  registrar.add_kernel<MaxPoolGradient>("max_pool_gradient", "direct");
}

}  // namespace opdock::simd
