// Batching separate samples into one tensor.
#include "bench/data.hpp"
#include "bench/floors.hpp"

namespace opdock::bench {

void add_benchmarks(Bench& bench) {
  const Shape shape = bench.parameter("shape", {64, 28, 28, 1});
  bench.add("opdock", [=] {
    const Noise batch{shape};
    const std::vector<float> values = batch.values();
    const Ints sample = Ints(shape).subspan(1);
    std::vector<Tensor> samples(shape[0]);
    for (int64_t i = 0; i < shape[0]; ++i) {
      samples[i] = array(DType::kFloat32, sample, &values[i * element_count(sample)]);
    }
    verify(stack(samples), shape, batch);
    return Trial{[samples] { stack(samples); }};
  });
  add_copy_floor(bench, "one copy", element_count(shape) * sizeof(float));
}

}  // namespace opdock::bench
