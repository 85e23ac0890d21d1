// The cost of calling a block: this one returns its input.
#include "bench/bench.hpp"
#include "bench/data.hpp"

namespace opdock::bench {
namespace {

Trial prepare(int64_t parameters, bool hybridized) {
  const Block block = Block::define(
      "Identity", [](const Block& /*self*/, const Value& arguments) { return arguments[0]; });
  const Noise noise{{16}};
  for (int64_t i = 0; i < parameters; ++i) block.set_parameter(text("weight", i), noise.tensor());
  block.hybridize(hybridized);
  verify(block(noise.tensor()).tensor(), noise.shape, noise);
  return {[block, arguments = std::array{Value(noise.tensor())}] { block.call(arguments); }};
}

}  // namespace

void add_benchmarks(Bench& bench) {
  const int64_t parameters = bench.parameter("parameters", {0})[0];
  bench.add("opdock", [=] { return prepare(parameters, true); });
  bench.add("eager", [=] { return prepare(parameters, false); });
}

}  // namespace opdock::bench
