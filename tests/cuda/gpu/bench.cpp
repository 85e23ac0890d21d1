// Times the cuda plugin, and prints a line for each case: its name, its seconds, and the bytes that
// it must read and write. peer.py has the same cases. With --small, they fit the emulation.
#include <chrono>
#include <cstdio>

#include "opdock/nn.hpp"
#include "opdock/opdock.hpp"

namespace opdock {
namespace {

struct Workload {
  int64_t side;  // of a square of float32
  int64_t ring_batch, ring_channels, ring_dilation;
  int64_t batch, image, width;  // of ResNet-50
  int repeats;
};

constexpr Workload kFull{8192, 32, 512, 512, 32, 224, 64, 50};
constexpr Workload kSmall{128, 2, 16, 8, 1, 32, 2, 1};
constexpr int64_t kSamples = 64;

Tensor noise(const IntList& shape) {
  return call("random_like", {broadcast_to(zeros(1).to_device("cuda"), shape)});
}

// The best of three rounds, the first of which also plans.
void report(const std::string& name, int repeats, int64_t bytes,
            const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int round = 0; round < 3; ++round) {
    ContextScope::current().wait();
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < repeats; ++i) work();
    ContextScope::current().wait();
    best = std::min<std::chrono::duration<double>>(best, Clock::now() - start);
  }
  std::printf("%s\t%g\t%ld\n", name.c_str(), best.count() / repeats, bytes);
}

// Results go into tensors that exist, since work in flight would keep each new one alive.
void time_streaming(const Workload& sizes) {
  const int64_t side = sizes.side;
  const int64_t bytes = 4 * side * side;
  const Tensor x = noise({side, side});
  const Tensor y = noise({side, side});
  const auto time = [&](const char* name, int passes, const char* op, const Tensors& inputs,
                        const Attributes& attributes = {}) {
    const Tensor out = call(op, inputs, attributes);
    out.expose();
    report(name, sizes.repeats, passes * bytes, [&] { call_into({out}, op, inputs, attributes); });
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

Block convolution(int64_t filters, int64_t size, int64_t stride) {
  return nn::sequential(
      {nn::conv2d(filters, size, {.stride = stride, .padding = size / 2, .bias = false}),
       nn::batch_norm()});
}

Block bottleneck(int64_t width, int64_t stride, bool projects) {
  Block block = Block::define("Bottleneck", [](const Block& self, const Value& arguments) {
    const Tensor& x = arguments[0].tensor();
    return relu(self.child("body")(x).tensor() + self.child("shortcut")(x).tensor());
  });
  block.set_child(
      "body", nn::sequential({convolution(width, 1, 1), nn::relu(), convolution(width, 3, stride),
                              nn::relu(), convolution(4 * width, 1, 1)}));
  block.set_child("shortcut", projects ? convolution(4 * width, 1, stride) : nn::identity());
  return block;
}

void time_resnet50(const Workload& sizes, const std::string& name) {
  std::vector<Block> steps{convolution(sizes.width, 7, 2), nn::relu(),
                           nn::max_pool(3, {.stride = 2, .padding = 1})};
  int64_t width = sizes.width;
  for (const int depth : {3, 4, 6, 3}) {
    steps.push_back(bottleneck(width, width == sizes.width ? 1 : 2, true));
    for (int i = 1; i < depth; ++i) steps.push_back(bottleneck(width, 1, false));
    width *= 2;
  }
  steps.insert(steps.end(), {nn::global_avg_pool(), nn::flatten(), nn::dense(1000)});
  const Block net = nn::sequential(steps);
  net.hybridize();
  const Tensor x = noise({sizes.batch, 3, sizes.image, sizes.image});
  report(name, sizes.repeats, 0, [&] { net(x); });
}

}  // namespace
}  // namespace opdock

// Usage: cuda_bench REFERENCE.so NN.so CUDA.so [--small]
int main(int count, char** words) try {
  using namespace opdock;
  if (count < 4) fail(OD_INVALID_ARGUMENT, "give the paths of reference.so, nn.so and cuda.so");
  const Workload& sizes = count > 4 ? kSmall : kFull;
  const std::string policy =
      text("[plugins]\npaths = ['", words[1], "', '", words[2], "', '", words[3], "']\n");
  const Runtime runtime(
      {.policy_text = policy, .flags = OD_RUNTIME_NO_ENVIRONMENT | OD_RUNTIME_NO_BUNDLED_PLUGINS});
  const Context context(runtime);
  time_streaming(sizes);
  time_ring(sizes);
  time_resnet50(sizes, "resnet50");
  runtime.configure_text(policy + "[planner]\nreplay = true\n");
  time_resnet50(sizes, "resnet50, replayed");
  runtime.configure_text(policy +
                         "[[rule]]\nop = 'conv'\ndevice = 'cuda'\nbackend = 'cuda'\n"
                         "kernel = 'cudnn_tf32'\n");
  time_resnet50(sizes, "resnet50, tf32");
} catch (const std::exception& error) {
  std::fprintf(stderr, "cuda_bench: %s\n", error.what());
  return 1;
}
