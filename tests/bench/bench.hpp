// The program around each row. It takes Google Benchmark's flags, and the row's own parameters as
// NAME=1,2,3 or NAME=TEXT.
#pragma once

#include <map>

#include "opdock/opdock.hpp"

namespace opdock::bench {

inline constexpr int kThreads = 2;

using Counters = std::map<std::string, double>;

struct Trial {
  std::function<void()> step;            // what is timed
  std::function<Counters()> counters{};  // optional; read after the steps
  bool is_timed_singly = false;          // the label then lists each step's nanoseconds
};

class Bench {
 public:
  explicit Bench(std::span<char*> arguments);

  Shape parameter(const std::string& name, const Shape& otherwise);
  std::string text_parameter(const std::string& name, const std::string& otherwise);

  // `name` is CONTENDER[/VARIANT][@SETTING]; the race takes each contender's best setting.
  // `prepare` runs only if that benchmark is chosen. It checks the result, and throws if it is
  // wrong. With `steps`, the time is the mean over one run of that many.
  void add(const std::string& name, const std::function<Trial()>& prepare, int64_t steps = 0);

  // Returns whether every benchmark passed its check.
  bool run();

  const Runtime runtime;

 private:
  Context context_;
  std::map<std::string, std::string> unused_parameters_;
  std::string prepared_name_;
  Trial prepared_;
  bool failed_ = false;
};

// Each row defines this.
void add_benchmarks(Bench& bench);

}  // namespace opdock::bench
