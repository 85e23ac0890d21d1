// A sum over some of three axes.
#include <cmath>

#include "bench/data.hpp"
#include "bench/floors.hpp"

namespace opdock::bench {
namespace {

// The largest error of any sum, as a fraction of its sum of magnitudes.
double worst_error(const Tensor& result, const Noise& x, const Shape& axes) {
  Shape kept = x.shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  std::vector<double> sums(element_count(kept));
  std::vector<double> magnitudes(sums.size());
  int64_t offset = 0;
  for (int64_t i = 0; i < x.shape[0]; ++i) {
    for (int64_t j = 0; j < x.shape[1]; ++j) {
      const int64_t row = (std::min(i, kept[0] - 1) * kept[1] + std::min(j, kept[1] - 1)) * kept[2];
      for (int64_t k = 0; k < x.shape[2]; ++k) {
        const float value = x[offset++];
        sums[row + std::min(k, kept[2] - 1)] += value;
        magnitudes[row + std::min(k, kept[2] - 1)] += std::abs(value);
      }
    }
  }
  const std::vector<float> got = result.to_vector<float>();
  double worst = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    const double error = std::abs(got.at(i) - sums[i]) / magnitudes[i];
    if (!(error < 1e-3)) fail(OD_FAILED, "sum ", i, " is ", got[i], ", not ", sums[i]);
    worst = std::max(worst, error);
  }
  return worst;
}

}  // namespace

void add_benchmarks(Bench& bench) {
  const Noise noise{bench.parameter("shape", {131'072, 10, 10})};
  const Shape axes = bench.parameter("axes", {0, 1, 2});
  if (noise.shape.size() != 3) fail(OD_INVALID_ARGUMENT, "the shape must have three axes");
  bench.add("opdock", [=] {
    const Tensor x = noise.tensor();
    const double error = worst_error(sum(x, axes), noise, axes);
    return Trial{[=] { sum(x, axes); }, [=] { return Counters{{"error", error}}; }};
  });
  add_read_floor(bench, "one read", element_count(noise.shape));
}

}  // namespace opdock::bench
