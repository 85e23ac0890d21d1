// A circular buffer around a dilated convolution, written naively. Taken at its word, each step
// would copy 64 MiB twice to add one column. Here concat appends in place and slice is a view, so
// a step costs its arithmetic.
#include "sample.hpp"

namespace {

namespace od = opdock;

constexpr int64_t kBatch = 32;
constexpr int64_t kChannels = 512;
constexpr int64_t kDilation = 512;
constexpr int64_t kHistory = 2 * kDilation + 1;
constexpr int kCheckedSteps = 3;
constexpr int kTimedSteps = 2100;

od::Block make_ring() {
  od::Block ring = od::Block::define("ring", [](const od::Block& self, const od::Value& arguments) {
    const od::Tensor& x = arguments[0].tensor();
    const od::Tensor column =
        od::conv(x, self.parameter("weight"), self.parameter("bias"), {.dilation = {1, kDilation}});
    return od::slice_axis(od::concat({x, column}, 3), 3, -kHistory);
  });
  // Weights this small damp what is fed back, and the bias keeps it from fading to nothing.
  const float bound = 1 / std::sqrt(3.0F * kChannels);
  ring.set_parameter("weight", sample::random({kChannels, kChannels, 1, 3}, bound, 1));
  ring.set_parameter("bias", sample::random({kChannels}, 0.5F, 2));
  return ring;
}

od::Tensor make_history() { return sample::random({kBatch, kChannels, 1, kHistory}, 1, 3); }

// Runtimes are independent, so the reference gets one of its own.
std::vector<float> reference_result() {
  const od::Runtime runtime({.policy_text = sample::kReferencePolicy});
  const od::Context context(runtime);
  const od::Block ring = make_ring();
  od::Tensor x = make_history();
  for (int i = 0; i < kCheckedSteps; ++i) x = ring(x).tensor();
  return sample::floats(x);
}

}  // namespace

int main() try {
  const std::vector<float> expected = reference_result();

  const od::Runtime runtime({.policy_text = R"(
    [dispatch]
    reorder = "error"
    fallback = "error"
  )"});
  const od::Context context(runtime);
  sample::print_plugins(runtime);

  const od::Block ring = make_ring();
  od::Tensor x = make_history().to_layout("nChw8c");
  const auto step = [&] { x = ring(x).tensor(); };

  for (int i = 0; i < kCheckedSteps; ++i) step();
  sample::check(sample::floats(x), expected);
  sample::print_dispatch(step);

  const int64_t copied = runtime.counter("bytes_copied");
  const double milliseconds = sample::mean_milliseconds(kTimedSteps, step);
  std::printf("%.3f ms and %.0f KiB copied per step, over %d steps\n", milliseconds,
              static_cast<double>(runtime.counter("bytes_copied") - copied) / 1024 / kTimedSteps,
              kTimedSteps);
} catch (const std::exception& error) {
  std::fprintf(stderr, "ring: %s\n", error.what());
  return 1;
}
