// Adding one number to a large tensor.
#include "bench/data.hpp"
#include "bench/floors.hpp"

namespace opdock::bench {

void add_benchmarks(Bench& bench) {
  const Noise large{bench.parameter("shape", {131'072, 10, 10}), 1};
  bench.add("opdock", [=] {
    const Noise single{{1}, 2};
    const Tensor a = large.tensor();
    const Tensor b = single.tensor();
    verify(a + b, large.shape, [&](const Shape& index) { return large(index) + single[0]; });
    const double scratch = explain([&] { add(a, b); }).back()["scratch_bytes"].real();
    return Trial{[=] { add(a, b); }, [=] { return Counters{{"scratch bytes", scratch}}; }};
  });
  add_streaming_floor(bench, "streaming add", element_count(large.shape));
}

}  // namespace opdock::bench
