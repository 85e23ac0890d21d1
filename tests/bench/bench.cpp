#include "bench/bench.hpp"

#include <benchmark/benchmark.h>

#include <chrono>
#include <iostream>
#include <sstream>

namespace opdock::bench {
namespace {

using Clock = std::chrono::steady_clock;

// The last-level cache takes several passes to settle, and new threads a while to find their cores.
void warm_up(const Trial& trial) {
  const auto end = Clock::now() + std::chrono::milliseconds(25);
  while (Clock::now() < end) trial.step();
}

void run_steps(const Trial& trial, benchmark::State& state) {
  if (!trial.is_timed_singly) {
    for ([[maybe_unused]] auto iteration : state) trial.step();
    return;
  }
  std::vector<std::chrono::nanoseconds> times(state.max_iterations);
  auto next = times.begin();
  for ([[maybe_unused]] auto iteration : state) {
    const auto start = Clock::now();
    trial.step();
    *next++ = Clock::now() - start;
  }
  std::ostringstream label;
  for (const auto time : times) label << time.count() << ' ';
  state.SetLabel(label.str());
}

}  // namespace

Bench::Bench(std::span<char*> arguments) : context_(runtime) {
  runtime.set_threads(kThreads);
  for (const std::string argument : arguments) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos) {
      fail(OD_INVALID_ARGUMENT, "expected NAME=VALUE, but got ", argument);
    }
    unused_parameters_[argument.substr(0, equals)] = argument.substr(equals + 1);
  }
}

Shape Bench::parameter(const std::string& name, const Shape& otherwise) {
  if (!unused_parameters_.contains(name)) return otherwise;
  std::istringstream stream(text_parameter(name, ""));
  Shape values;
  for (int64_t value = 0; stream >> value; stream.ignore()) values.push_back(value);
  if (values.empty() || !stream.eof()) {
    fail(OD_INVALID_ARGUMENT, name, " takes integers such as 1,2,3, not ", stream.str());
  }
  return values;
}

std::string Bench::text_parameter(const std::string& name, const std::string& otherwise) {
  const auto given = unused_parameters_.extract(name);
  return given ? given.mapped() : otherwise;
}

void Bench::add(const std::string& name, const std::function<Trial()>& prepare, int64_t steps) {
  const auto measure = [this, name, prepare, steps](benchmark::State& state) {
    try {
      // This is called again for each repetition, and while the number of steps is being found.
      if (prepared_name_ != name) {
        prepared_ = {};
        prepared_ = prepare();
        prepared_name_ = name;
        if (steps == 0) warm_up(prepared_);
      }
      run_steps(prepared_, state);
      for (const auto& [key, value] : prepared_.counters ? prepared_.counters() : Counters()) {
        state.counters[key] = value;
      }
    } catch (const std::exception& error) {
      failed_ = true;
      state.SkipWithError(error.what());
    }
  };
  auto* added = benchmark::RegisterBenchmark(name.c_str(), measure)->UseRealTime();
  if (steps > 0) added->Iterations(steps)->Repetitions(1);
}

bool Bench::run() {
  if (!unused_parameters_.empty()) {
    fail(OD_INVALID_ARGUMENT, "this row has no parameter ", unused_parameters_.begin()->first);
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();
  return !failed_;
}

}  // namespace opdock::bench

int main(int argc, char** argv) {
  try {
    benchmark::Initialize(&argc, argv);
    opdock::bench::Bench bench(std::span(argv, argc).subspan(1));
    add_benchmarks(bench);
    return bench.run() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
