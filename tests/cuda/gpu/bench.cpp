// Times single operators and the ring on cuda:0. peer.py has the same cases.
#include "timing.hpp"

namespace opdock {
namespace {

struct Workload {
  int64_t side;  // of a square of float32
  int64_t ring_batch, ring_channels, ring_dilation;
  int repeats;
};

constexpr Workload kFull{8192, 32, 512, 512, 50};
constexpr Workload kSmall{128, 2, 16, 8, 1};
constexpr int64_t kSamples = 64;

Tensor noise(const IntList& shape) {
  return call("random_like", {broadcast_to(zeros(1).to_device("cuda"), shape)});
}

// In a plain eager loop, where each call has a new result.
void time_streaming(const Workload& sizes) {
  const int64_t side = sizes.side;
  const int64_t bytes = 4 * side * side;
  const Tensor x = noise({side, side});
  const Tensor y = noise({side, side});
  const auto time = [&](const char* name, int passes, const char* op, const Tensors& inputs,
                        const Attributes& attributes = {}) {
    report(name, sizes.repeats, passes * bytes, [&] { call(op, inputs, attributes); });
  };
  time("exp", 2, "exp", {x});
  time("add", 3, "add", {x, y});
  time("add a row", 2, "add", {x, noise(side)});
  time("add a column", 2, "add", {x, noise({side, 1})});
  time("sum", 1, "sum", {x});
  time("sum of each row", 1, "sum", {x}, {{"axes", Shape{1}}});
  time("sum of each column", 1, "sum", {x}, {{"axes", Shape{0}}});
  time("copy a slice", 1, "copy", {slice(x, 1, {side / 4, side / 4 * 3})});
  time("concat", 4, "concat", {x, y}, {{"axis", 1}});
  time("stack", 2, "stack", split(x, Shape(kSamples, side / kSamples)));
}

void time_ring(const Workload& sizes) {
  const int64_t channels = sizes.ring_channels;
  const int64_t history = 2 * sizes.ring_dilation + 1;
  const Tensor weight = noise({channels, channels, 1, 3}) / (3.0 * channels);
  const Tensor bias = noise(channels);
  Tensor x = noise({sizes.ring_batch, channels, 1, history});
  report("ring", 40 * sizes.repeats, 0, [&] {
    const Tensor column = conv(x, weight, bias, {.dilation = {1, sizes.ring_dilation}});
    x = slice_axis(concat({x, column}, 3), 3, -history);
  });
}

}  // namespace
}  // namespace opdock

// Usage: cuda_bench REFERENCE.so CUDA.so [--small]. Small, the cases fit the emulation.
int main(int count, char** words) try {
  using namespace opdock;
  if (count < 3) fail(OD_INVALID_ARGUMENT, "give the paths of reference.so and cuda.so");
  const Workload& sizes = count > 3 ? kSmall : kFull;
  const Runtime runtime(
      {.policy_text = policy_with({words[1], words[2]}), .flags = kOnlyThosePlugins});
  const Context context(runtime);
  time_streaming(sizes);
  time_ring(sizes);
} catch (const std::exception& error) {
  std::fprintf(stderr, "cuda_bench: %s\n", error.what());
  return 1;
}
