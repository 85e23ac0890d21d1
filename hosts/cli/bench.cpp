// opdock bench
#include <cmath>
#include <fstream>
#include <sstream>

#include "cli/inputs.hpp"
#include "cli/ports.hpp"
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

void print_row(std::string_view topic, const std::string& words) { print_topic(topic, {words}); }

void print_with_table(const Value& report, const char* table_key) {
  const Value& calls = report["calls"];
  const auto time = [&](const char* key) { return time_words(calls[key].real()); };
  print_topic("inputs", tensor_lines(report["inputs"]));
  print_made_up(report["made_up"]);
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
  double fallen_ns = 0;
  for (const Value& line : profile["operators"].items())
    fallen_ns += line["fallback"].flag() ? line["total_ns"].real() : 0;
  if (fallen_ns > 0)
    print_row("fallbacks", text(std::lround(100 * fallen_ns / profile["total_ns"].real()),
                                "% of the kernels' time"));
  print_line();
  print_line(text("Profile of ", count_words(profile["calls"].integer(), "more call")));
  std::istringstream table(profile[table_key].string());
  for (std::string line; std::getline(table, line);) print_line(line);
  if (const int64_t dropped = profile["dropped_events"].integer(); dropped > 0) {
    print_line(text("A trace has no room for the last ", count_words(dropped, "event"), '.'));
  }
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
                     named("profile", std::move(where)), named("counters", runtime.counters()),
                     named("made_up", made_up_steering(model, arguments, Filling::kRandom))});
}

void print_bench(const Value& report) { print_with_table(report, "table"); }
void print_bench_by_node(const Value& report) { print_with_table(report, "node_table"); }

}  // namespace opdock::cli
