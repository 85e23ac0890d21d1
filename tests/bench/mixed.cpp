// One block, called in turn with (tensor, scalar), (tensor, tensor) and ([tensors], none).
#include "bench/bench.hpp"
#include "bench/data.hpp"

namespace opdock::bench {
namespace {

constexpr double kScalar = 2;

Value add_all(const Block& /*self*/, const Value& arguments) {
  const Value& first = arguments[0];
  const Value& second = arguments[1];
  if (second.is_none()) return first[0].tensor() + first[1].tensor();
  return second.is_tensor() ? first.tensor() + second.tensor() : first.tensor() + second.real();
}

Trial prepare(const Runtime& runtime, const Shape& shape, bool hybridized) {
  const int64_t traces = runtime.counter("traces");
  const Block block = Block::define("AddAll", add_all);
  block.hybridize(hybridized);
  const Noise left{shape, 1};
  const Noise right{shape, 2};
  const Tensor a = left.tensor();
  const Tensor b = right.tensor();
  const std::array<std::array<Value, 2>, 3> calls{
      {{a, kScalar}, {a, b}, {Value::list({a, b}), Value()}}};
  for (const auto& arguments : calls) {
    const bool scalar = &arguments == calls.data();
    verify(block.call(arguments).tensor(), shape, [&](const Shape& index) {
      return left(index) + (scalar ? float{kScalar} : right(index));
    });
  }
  const auto step = [=] {
    for (const auto& arguments : calls) block.call(arguments);
  };
  return {step, [=] { return Counters{{"traces", runtime.counter("traces") - traces}}; }};
}

}  // namespace

void add_benchmarks(Bench& bench) {
  const Shape shape = bench.parameter("shape", {8, 16});
  const Runtime& runtime = bench.runtime;
  bench.add("opdock", [=] { return prepare(runtime, shape, true); });
  bench.add("eager", [=] { return prepare(runtime, shape, false); });
}

}  // namespace opdock::bench
