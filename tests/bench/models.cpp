// A whole ONNX model, from a folder with model.onnx, input.npy and expected.npy.
#include <cmath>
#include <fstream>

#include "bench/bench.hpp"
#include "bench/data.hpp"
#include "cli/npy.hpp"

namespace opdock::bench {
namespace {

void check_result(const Tensor& result, const std::string& folder) {
  const Tensor expected = npy::read(folder + "/expected.npy");
  double largest = 0;
  for (const float value : expected.to_vector<float>()) {
    largest = std::max<double>(largest, std::abs(value));
  }
  verify(result, expected, 1e-4 * largest);
}

// In MiB.
double memory(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key + ':') continue;
  double kib = 0;
  if (!(status >> kib)) fail(OD_FAILED, "/proc/self/status has no ", key);
  return kib / 1024;
}

Trial steady_calls(const Runtime& runtime, const std::string& folder, bool hybridized) {
  const Block model = load(folder + "/model.onnx");
  if (!hybridized) model.hybridize(false);
  const Tensor x = npy::read(folder + "/input.npy");
  check_result(model(x).tensor(), folder);
  const Value before = runtime.counters();
  check_result(model(x).tensor(), folder);
  const auto rise = [&](const char* name) { return runtime.counter(name) - before[name].real(); };
  const Counters counters{
      {"bytes copied by operators", rise("bytes_copied") - rise("reorder_bytes")},
      {"by reorders", rise("reorder_bytes")}};
  return {[=] { model(x); }, [counters] { return Counters(counters); }};
}

// It means something only as the first benchmark of its process.
Trial first_result(const std::string& folder) {
  struct Loaded {
    Block model;
    Tensor result;
  };
  const auto loaded = std::make_shared<Loaded>();
  const Tensor x = npy::read(folder + "/input.npy");
  const double before = memory("VmRSS");
  const auto step = [=] {
    loaded->model = load(folder + "/model.onnx");
    loaded->result = loaded->model(x).tensor();
  };
  const auto counters = [=] {
    constexpr int kLaterCalls = 3;
    for (int call = 0; call < kLaterCalls; ++call) loaded->model(x);
    check_result(loaded->result, folder);
    return Counters{{"peak MiB", memory("VmHWM") - before}};
  };
  return {step, counters};
}

}  // namespace

void add_benchmarks(Bench& bench) {
  const std::string folder = bench.text_parameter("model", "build/race/models/resnet50");
  const Runtime& runtime = bench.runtime;
  runtime.set_threads(static_cast<int>(bench.parameter("threads", {kThreads})[0]));
  bench.add(
      "first result", [=] { return first_result(folder); }, 1);
  bench.add("opdock", [=] { return steady_calls(runtime, folder, true); });
  bench.add("eager", [=] { return steady_calls(runtime, folder, false); });
}

}  // namespace opdock::bench
