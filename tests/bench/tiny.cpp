// The cost of one call: adding two small tensors, with the result's allocation and release.
#include "bench/bench.hpp"
#include "bench/data.hpp"

namespace opdock::bench {

void add_benchmarks(Bench& bench) {
  const Noise left{bench.parameter("shape", {16}), 1};
  bench.add("opdock", [=] {
    const Noise right{left.shape, 2};
    const Tensor a = left.tensor();
    const Tensor b = right.tensor();
    verify(a + b, left.shape, [&](const Shape& index) { return left(index) + right(index); });
    return Trial{[=] { add(a, b); }};
  });
}

}  // namespace opdock::bench
