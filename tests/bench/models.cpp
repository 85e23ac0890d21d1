// A whole ONNX model, from a folder with model.onnx, input0.npy, input1.npy, ... and
// expected.npy.
#include <cmath>
#include <filesystem>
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

std::vector<Value> inputs_in(const std::string& folder) {
  std::vector<Value> inputs;
  const auto next = [&] { return text(folder, "/input", inputs.size(), ".npy"); };
  while (std::filesystem::exists(next())) inputs.emplace_back(npy::read(next()));
  return inputs;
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
  const std::vector<Value> inputs = inputs_in(folder);
  check_result(model.call(inputs).tensor(), folder);
  const Value before = runtime.counters();
  check_result(model.call(inputs).tensor(), folder);
  const auto rise = [&](const char* name) { return runtime.counter(name) - before[name].real(); };
  const Counters counters{
      {"bytes copied by operators", rise("bytes_copied") - rise("reorder_bytes")},
      {"by reorders", rise("reorder_bytes")}};
  return {[=] { model.call(inputs); }, [counters] { return Counters(counters); }};
}

// It means something only as the first benchmark of its process.
Trial first_result(const std::string& folder) {
  struct Loaded {
    Block model;
    Tensor result;
  };
  const auto loaded = std::make_shared<Loaded>();
  const std::vector<Value> inputs = inputs_in(folder);
  const double before = memory("VmRSS");
  const auto step = [=] {
    loaded->model = load(folder + "/model.onnx");
    loaded->result = loaded->model.call(inputs).tensor();
  };
  const auto counters = [=] {
    constexpr int kLaterCalls = 3;
    for (int call = 0; call < kLaterCalls; ++call) loaded->model.call(inputs);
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
