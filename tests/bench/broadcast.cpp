// Adding one number to a large tensor, and both gradients.
#include "bench/data.hpp"
#include "bench/floors.hpp"

namespace opdock::bench {

void add_benchmarks(Bench& bench) {
  const Noise large{bench.parameter("shape", {131'072, 10, 10}), 1};
  bench.add("opdock", [=] {
    const Noise single{{1}, 2};
    const Tensor a = large.tensor().attach_grad();
    const Tensor b = single.tensor().attach_grad();
    const Tensor dy = Noise{large.shape, 3}.tensor();
    const auto step = [=] {
      const Record record;
      Tensor y = a + b;
      y.backward(dy);
      return y;
    };
    verify(step(), large.shape, [&](const Shape& index) { return large(index) + single[0]; });
    verify(b.grad(), {1}, [total = sum(dy).item<float>()](const Shape&) { return total; });
    return Trial{step};
  });
  add_streaming_and_read_floor(bench, "an add and a read", element_count(large.shape));
}

}  // namespace opdock::bench
