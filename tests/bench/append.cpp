// Growing a key-value cache by concat, one row at a time.
#include "bench/data.hpp"
#include "bench/floors.hpp"

namespace opdock::bench {
namespace {

constexpr int64_t kTime = 2;  // the axis

Tensor grow(const std::vector<Tensor>& rows) {
  Tensor cache = rows[0];
  for (size_t i = 1; i < rows.size(); ++i) cache = concat({cache, rows[i]}, kTime);
  return cache;
}

}  // namespace

void add_benchmarks(Bench& bench) {
  const Noise whole{bench.parameter("shape", {1, 8, 4'096, 64})};
  bench.add("opdock", [whole, &runtime = bench.runtime] {
    const Tensor all = whole.tensor();
    std::vector<Tensor> rows = split(all, Shape(all.extent(kTime), 1), kTime);
    for (Tensor& row : rows) row = copy(row);
    const int64_t before = runtime.counter("bytes_copied");
    verify(grow(rows), whole.shape, whole);
    const double copies =
        static_cast<double>(runtime.counter("bytes_copied") - before) / all.desc().bytes();
    return Trial{[rows] { grow(rows); }, [=] { return Counters{{"copies of each row", copies}}; }};
  });
  add_copy_floor(bench, "one copy", element_count(whole.shape) * sizeof(float));
}

}  // namespace opdock::bench
