// Runs a model that networks.py has written on cuda:0.
//
//   cuda_models check FOLDER PLUGIN...   compares each call with the CPU's, and counts what it cost
//   cuda_models time FOLDER PLUGIN...    prints lines as bench.cpp does, for the last call
#include <filesystem>

#include "timing.hpp"

namespace opdock {
namespace {

namespace fs = std::filesystem;

// The calls that may trace, make templates and pack.
constexpr size_t kFirstCalls = 4;
constexpr double kTolerance = 1e-3;

// Feeds a decoder's cache back to it.
class Caller {
 public:
  Caller(Block model, std::string device) : model_(std::move(model)), device_(std::move(device)) {
    for (const Port& port : model_.inputs()) {
      if (!port.name.starts_with("past")) continue;
      Shape shape = port.shape.value();
      shape[0] = 1;
      std::ranges::replace(shape, OD_UNKNOWN, 0);
      cache_.emplace_back(zeros(shape).to_device(device_));
    }
  }

  bool has_cache() const { return !cache_.empty(); }
  void upload(const Value& inputs) {
    arguments_.clear();
    for (const Port& port : model_.inputs()) {
      if (!port.name.starts_with("past"))
        arguments_.emplace_back(inputs[port.name].tensor().to_device(device_));
    }
  }
  Tensor call() {
    std::vector<Value> all = arguments_;
    std::ranges::move(cache_, std::back_inserter(all));
    const Value results = model_.call(all);
    if (!has_cache()) return results.tensor();
    cache_.assign(results.items().begin() + 1, results.items().end());
    return results[size_t{0}].tensor();
  }

 private:
  Block model_;
  std::string device_;
  std::vector<Value> arguments_;
  std::vector<Value> cache_;
};

std::vector<Value> calls_in(const fs::path& folder) {
  std::vector<Value> calls;
  for (fs::path file; fs::exists(file = folder / text(calls.size(), ".safetensors"));)
    calls.push_back(load_tensors(file.string()));
  return calls;
}

void require_agreement(const Tensor& got, const Tensor& expected) {
  if (got.shape() != expected.shape())
    fail(OD_FAILED, "the result has shape ", got.shape(), ", but the CPU's has ", expected.shape());
  const float error =
      (max(abs(got.to_device("cpu") - expected)) / max(abs(expected))).item<float>();
  if (!(error <= kTolerance)) fail(OD_FAILED, "the result is off by ", error, " of its largest");
}

void check_model(const Runtime& runtime, const fs::path& folder, int& warnings) {
  const Block model = load((folder / "model.onnx").string());
  Caller cpu(model, "cpu");
  Caller gpu(model, "cuda");
  for (size_t number = 0; const Value& inputs : calls_in(folder)) {
    cpu.upload(inputs);
    gpu.upload(inputs);
    warnings = 0;  // the CPU may have only `reference`, and warn of that
    const Value before = runtime.counters();
    const Tensor got = gpu.call();
    const Value after = runtime.counters();
    if (warnings > 0) fail(OD_FAILED, "it gave a warning");
    const auto counted = [&](const char* name) {
      return after[name].integer() - before[name].integer();
    };
    require_agreement(got, cpu.call());
    std::puts(text(folder.filename().string(), ' ', got.shape(), ": agrees, in ",
                   counted("calls.cuda"), " kernels, with ", counted("transfers"), " transfers")
                  .c_str());
    if (counted("fallbacks") > 0) fail(OD_FAILED, "some of it fell back");
    if (number++ < kFirstCalls) continue;
    for (const char* name : {"traces", "templates", "packs"}) {
      if (counted(name) > 0) fail(OD_FAILED, "a new size took ", counted(name), ' ', name);
    }
    if (counted("transfers") > (folder.filename() == "voice" ? 1 : 0))
      fail(OD_FAILED, "it made more transfers than data decides sizes");
    if (2 * counted("allocations") > counted("calls.cuda"))
      fail(OD_FAILED, "it ran without a plan");
    if (gpu.has_cache() && counted("appends") == 0) fail(OD_FAILED, "its cache was copied");
  }
}

// A decoder's time is a token's, over the calls after the first ones.
void time_model(const fs::path& folder, const std::string& name) {
  constexpr int kRepeats = 20;
  const std::vector<Value> calls = calls_in(folder);
  Caller gpu(load((folder / "model.onnx").string()), "cuda");
  if (!gpu.has_cache()) {
    gpu.upload(calls.back());
    return report(name, kRepeats, 0, [&] { gpu.call(); });
  }
  double seconds = 0;
  for (size_t number = 0; number < calls.size(); ++number) {
    gpu.upload(calls[number]);
    const double own = seconds_of([&] { gpu.call(); });
    if (number >= kFirstCalls) seconds += own / static_cast<double>(calls.size() - kFirstCalls);
  }
  print_line(name, seconds, 0);
}

}  // namespace
}  // namespace opdock

int main(int count, char** words) try {
  using namespace opdock;
  if (count < 4) fail(OD_INVALID_ARGUMENT, "give check or time, a folder, and the plugins' paths");
  const fs::path folder = words[2];
  const std::string policy = policy_with({words + 3, words + count});
  int warnings = 0;
  const auto warn = [](void* seen, const char* message) {
    ++*static_cast<int*>(seen);
    std::fprintf(stderr, "warning: %s\n", message);
  };
  const Runtime runtime(
      {.policy_text = policy, .flags = kOnlyThosePlugins, .warn = warn, .warn_state = &warnings});
  const Context context(runtime);
  if (words[1] == std::string_view("check")) {
    check_model(runtime, folder, warnings);
    return 0;
  }
  const std::string name = folder.filename().string();
  time_model(folder, name);
  runtime.configure_text(policy + kWithTf32);
  time_model(folder, name + ", tf32");
  runtime.configure_text(policy + "[precision]\nweights = 'int8'\n");
  if (name == "decoder") time_model(folder, name + ", int8");
} catch (const std::exception& error) {
  std::fprintf(stderr, "cuda_models: %s\n", error.what());
  return 1;
}
