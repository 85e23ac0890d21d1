// opdock bench
#include <fmt/core.h>

#include <fstream>
#include <sstream>

#include "cli/inputs.hpp"
#include "cli/timing.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

// Enough for steady means, in a trace that stays quick to open.
constexpr int64_t kMostProfiledCalls = 100;

// None without /proc. getrusage would also count the program that started this one.
Value peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int64_t kibibytes = 0; word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
  }
  return {};
}

void print_row(std::string_view topic, const std::string& words) {
  print_line(fmt::format("{:12}  {}", topic, words));
}

}  // namespace

Value bench_report(const Runtime& runtime, const Arguments& arguments) {
  if (!(arguments.seconds >= 0 && arguments.seconds <= 3600)) {
    throw UsageError("--seconds must be from 0 to 3600");
  }
  std::optional<Model> loaded;
  const int64_t load_ns = time_once([&] { loaded.emplace(arguments.model); });
  const Model& model = *loaded;
  const std::vector<Tensor> inputs = make_inputs(model, arguments, Filling::kRandom);
  const auto call = [&] { model(inputs); };
  const int64_t first_ns = time_once(call);
  const Timing timing(call, arguments.seconds);
  // Before the profiler, whose events take memory.
  const Value memory = Value::map({named("tensor_bytes", runtime.counter("peak_bytes")),
                                   named("resident_bytes", peak_resident_bytes())});

  const int64_t profiled = std::clamp<int64_t>(timing.calls() / 2, 1, kMostProfiledCalls);
  const auto calls = [&] {
    for (int64_t i = 0; i < profiled; ++i) call();
  };
  Value where = profile(calls, arguments.trace);
  where.push_back(named("calls", profiled));
  Value described = Value::list();
  for (size_t i = 0; i < inputs.size(); ++i) {
    described.push_back(describe(model.inputs()[i], inputs[i]));
  }
  return Value::map({named("inputs", described),
                     named("threads", runtime.report("machine")["threads"]),
                     named("load_ns", load_ns), named("first_call_ns", first_ns),
                     named("calls", timing.report()), named("peak_memory", memory),
                     named("profile", std::move(where)), named("counters", runtime.counters())});
}

void print_bench(const Value& report) {
  const Value& calls = report["calls"];
  const auto time = [&](const char* key) { return time_words(calls[key].real()); };
  for (const Value& input : report["inputs"].items()) print_row("input", tensor_words(input));
  print_row("threads", text(report["threads"].integer()));
  print_row("load", time_words(report["load_ns"].real()));
  print_row("first call", time_words(report["first_call_ns"].real()));
  print_row("median", text(time("median_ns"), ", of ", calls["count"].integer(), " calls after ",
                           calls["warm_up"].integer(), " to warm up"));
  print_row("spread", text("min ", time("min_ns"), ", 10% ", time("p10_ns"), ", 90% ",
                           time("p90_ns"), ", max ", time("max_ns")));
  const Value& resident = report["peak_memory"]["resident_bytes"];
  print_row("peak memory",
            text(bytes_words(report["peak_memory"]["tensor_bytes"].integer()), " of tensors",
                 resident.is_none() ? "" : ", " + bytes_words(resident.integer()) + " resident"));

  const Value& profile = report["profile"];
  print_line();
  print_line(text("Profile of ", count_words(profile["calls"].integer(), "more call")));
  std::istringstream table(profile["table"].string());
  for (std::string line; std::getline(table, line);) print_line(line);
  if (const int64_t dropped = profile["dropped_events"].integer(); dropped > 0) {
    print_line(text("A trace has no room for the last ", count_words(dropped, "event"), '.'));
  }
}

}  // namespace opdock::cli
