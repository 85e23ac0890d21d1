// The first call of a hybridized block, which traces and plans it: one large graph, against ten
// that are each a tenth of its size.
#include "bench/bench.hpp"
#include "bench/data.hpp"

namespace opdock::bench {
namespace {

constexpr int64_t kNodesPerLayer = 4;
constexpr int64_t kWidth = 16;

// A graph is a stack of like layers, each with a weight of its own.
struct Family {
  const char* name;
  Shape input;
  Shape weight;
  Tensor (*layer)(const Tensor& x, const Tensor& weight);
};

Tensor elementwise(const Tensor& x, const Tensor& weight) { return x + tanh(x * weight) * weight; }

Tensor dense(const Tensor& x, const Tensor& weight) { return x - tanh(relu(matmul(x, weight))); }

// The newest channels push out the oldest.
Tensor convolution(const Tensor& x, const Tensor& weight) {
  const Tensor kept = slice_axis(x, 1, kWidth / 2, kWidth);
  return concat({kept, kept + conv(x, weight)}, 1);
}

Block stack_of_layers(const Family& family, int64_t nodes) {
  const int64_t layers = nodes / kNodesPerLayer;
  const auto forward = [layers, layer = family.layer](const Block& self, const Value& arguments) {
    Tensor x = arguments[0].tensor();
    for (int64_t i = 0; i < layers; ++i) x = layer(x, self.parameter(text("weight", i)));
    return x;
  };
  Block block = Block::define("Layers", forward);
  for (int64_t i = 0; i < layers; ++i) {
    // Small enough for the signal to stay bounded through thousands of layers.
    const Noise weight{family.weight, static_cast<uint64_t>(i + 1), 1e-3};
    block.set_parameter(text("weight", i), weight.tensor());
  }
  block.hybridize();
  return block;
}

Trial prepare(const Runtime& runtime, const Family& family, int64_t nodes, int64_t graphs) {
  const Tensor x = Noise{family.input}.tensor();
  // What a process does only once would flatter the large graph.
  stack_of_layers(family, 16 * kNodesPerLayer)(x);
  std::vector<Block> blocks(graphs);
  for (Block& block : blocks) block = stack_of_layers(family, nodes / graphs);
  const int64_t traces = runtime.counter("traces");
  const auto step = [=] {
    for (const Block& block : blocks) block(x);
  };
  // A check beforehand would be the first call.
  const auto check_afterwards = [=] {
    if (runtime.counter("traces") - traces != graphs) fail(OD_FAILED, "a graph was not traced");
    const Tensor planned = blocks[0](x).tensor();
    blocks[0].hybridize(false);
    verify(planned, blocks[0](x).tensor(), 1e-3);
    return Counters();
  };
  return {step, check_afterwards};
}

}  // namespace

void add_benchmarks(Bench& bench) {
  const int64_t nodes = bench.parameter("nodes", {10'000})[0];
  const Runtime& runtime = bench.runtime;
  const std::vector<Family> families{
      {"elementwise", {4, kWidth}, {kWidth}, elementwise},
      {"dense layers", {4, kWidth}, {kWidth, kWidth}, dense},
      {"convolutions", {1, kWidth, 4, 4}, {kWidth / 2, kWidth, 1, 1}, convolution}};
  for (const Family& family : families) {
    bench.add(
        text("opdock/", family.name), [=] { return prepare(runtime, family, nodes, 1); }, 1);
    bench.add(
        text("ten small ones/", family.name), [=] { return prepare(runtime, family, nodes, 10); },
        1);
  }
}

}  // namespace opdock::bench
