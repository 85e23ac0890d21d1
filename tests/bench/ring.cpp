// A circular buffer around a dilated convolution, written naively with concat and slice.
#include <cmath>

#include "bench/data.hpp"
#include "bench/floors.hpp"

namespace opdock::bench {
namespace {

constexpr int64_t kTaps = 3;
constexpr int64_t kTime = 3;  // the axis

struct Sizes {
  int64_t batch;
  int64_t channels;
  int64_t dilation;

  int64_t history() const { return (kTaps - 1) * dilation + 1; }
  Noise start() const { return {{batch, channels, 1, history()}, 1}; }
  // Small enough for the signal to stay bounded as it is fed back.
  Noise weight() const {
    return {{channels, channels, 1, kTaps}, 2, 1 / std::sqrt(static_cast<float>(kTaps * channels))};
  }
  Noise bias() const { return {{channels}, 3}; }
};

Tensor advance(const Tensor& x, const Tensor& weight, const Tensor& bias,
               const ConvOptions& options) {
  return slice_axis(concat({x, conv(x, weight, bias, options)}, kTime), kTime, -x.extent(kTime));
}

using Step = std::function<Tensor(const Tensor& x)>;

Step make_step(const Sizes& sizes, bool hybridized) {
  const Tensor weight = sizes.weight().tensor();
  const Tensor bias = sizes.bias().tensor();
  const ConvOptions options{.dilation = {1, sizes.dilation}};
  if (!hybridized) return [=](const Tensor& x) { return advance(x, weight, bias, options); };
  const Block block = Block::define("Ring", [=](const Block& self, const Value& arguments) {
    return advance(arguments[0].tensor(), self.parameter("weight"), self.parameter("bias"),
                   options);
  });
  block.set_parameter("weight", weight);
  block.set_parameter("bias", bias);
  block.hybridize();
  return [=](const Tensor& x) { return block(x).tensor(); };
}

struct Ring {
  Tensor x;
  Step next;

  void step() { x = next(x); }
};

// The first steps move the history to new storage, and the later ones append to it.
void check_steps(Ring& ring, const Sizes& sizes) {
  constexpr int64_t kSteps = 4;
  for (int64_t step = 0; step < kSteps; ++step) ring.step();
  const Noise start = sizes.start();
  const std::vector<float> weight = sizes.weight().values();
  const Tensor before = copy(slice(ring.x, kTime, {.begin = 0, .step = sizes.dilation}));
  verify(slice_axis(before, kTime, 0, kTaps - 1), {sizes.batch, sizes.channels, 1, kTaps - 1},
         [&](const Shape& i) {
           return start(Shape{i[0], i[1], 0, kSteps + i[3] * sizes.dilation});
         });
  ring.step();
  const std::vector<float> taps = before.to_vector<float>();
  const int64_t depth = sizes.channels * kTaps;
  const auto convolved = [&, bias = sizes.bias()](const Shape& i) {
    const auto filter = weight.begin() + i[1] * depth;
    return std::inner_product(filter, filter + depth, taps.begin() + i[0] * depth,
                              double{bias[i[1]]});
  };
  verify(copy(slice_axis(ring.x, kTime, -1)), {sizes.batch, sizes.channels, 1, 1}, convolved, 1e-4);
}

Trial prepare(const Runtime& runtime, const Sizes& sizes, const char* layout, bool hybridized,
              int64_t steps) {
  const auto ring =
      std::make_shared<Ring>(Ring{sizes.start().tensor(layout), make_step(sizes, hybridized)});
  check_steps(*ring, sizes);
  ring->x = copy(ring->x);  // without spare room, so that the steps pay for all of their moves
  const Value before = runtime.counters();
  const DescView x = ring->x.desc();
  const double column = sizeof(float) * sizes.batch * x.outer_extent(1) * x.block(1);
  // The weights, their packed copy and a step's new column are not the history's storage.
  const double others = before["bytes_in_use"].real() - column * sizes.history() + column;
  const auto counters = [=] {
    const auto rise = [&](const char* name) { return runtime.counter(name) - before[name].real(); };
    const double peak = runtime.counter("peak_bytes") - others;
    return Counters{{"reorders", rise("reorders")},
                    {"columns copied per step", rise("bytes_copied") / column / steps},
                    {"peak storage in results", peak / column / (sizes.history() + 1)}};
  };
  return {[ring] { ring->step(); }, counters};
}

}  // namespace

void add_benchmarks(Bench& bench) {
  const Sizes sizes{bench.parameter("batch", {32})[0], bench.parameter("channels", {512})[0],
                    bench.parameter("dilation", {512})[0]};
  const int64_t steps = bench.parameter("steps", {2'100})[0];
  const Sizes longer{sizes.batch, sizes.channels, 10 * sizes.dilation};
  const Runtime& runtime = bench.runtime;
  // From the least storage to the most, because the counter of peak bytes never falls.
  const auto add = [&](const char* length, const Sizes& chosen, int64_t count) {
    for (const char* layout : {"nchw", "nChw8c"}) {
      for (const bool hybridized : {false, true}) {
        bench.add(
            text(length, hybridized ? " hybridized/" : "/", layout),
            [=] { return prepare(runtime, chosen, layout, hybridized, count); }, count);
      }
    }
  };
  add("opdock", sizes, steps);
  add("long", longer, 10 * steps);
  add_arithmetic_floor(bench, "peak FMA", sizes.batch * sizes.channels * sizes.channels * kTaps,
                       kThreads);
}

}  // namespace opdock::bench
