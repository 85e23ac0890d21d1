// The subcommands. Each does its work in the current context and gives a report, which is printed
// either as JSON or by the function beside it.
#pragma once

#include "opdock/cpp/runtime.hpp"

namespace opdock::cli {

// A mistake in the command line itself, as opposed to what it names.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Arguments {
  std::string model;
  std::vector<std::string> inputs;  // NAME=FILE
  std::vector<std::string> shapes;  // NAME=1x3x224x224
  std::vector<std::string> dims;    // NAME=N
  int threads = 0;                  // the policy's
  std::string device = "cpu";
  std::string output_dir;
  std::string graph;
  std::string trace;
  double seconds = 1;
  std::string policy;
  std::string output;
  double budget = 60;                  // tune's --seconds
  std::vector<std::string> time_axes;  // [NAME=]A
  std::vector<std::string> states;     // IN=OUT
  std::optional<int64_t> time_axis;    // run's
  int64_t frames = 0;
  int rate = 0;
  bool primes = false;
  bool waives_real_time = false;
};

Value plugins_report(const Runtime& runtime, const Arguments& arguments);
void print_plugins(const Value& report);

Value policy_check_report(const Runtime& runtime, const Arguments& arguments);
void print_policy_check(const Value& report);
Value policy_schema_report(const Runtime& runtime, const Arguments& arguments);

Value tune_report(const Runtime& runtime, const Arguments& arguments);
void print_tune(const Value& report);

Value info_report(const Runtime& runtime, const Arguments& arguments);
void print_info(const Value& report);

Value run_report(const Runtime& runtime, const Arguments& arguments);
void print_run(const Value& report);

Value stream_report(const Runtime& runtime, const Arguments& arguments);
void print_stream(const Value& report);

Value explain_report(const Runtime& runtime, const Arguments& arguments);
void print_explain(const Value& report);
void print_whole_explanation(const Value& report);

Value bench_report(const Runtime& runtime, const Arguments& arguments);
void print_bench(const Value& report);
void print_bench_by_node(const Value& report);

void print_json(const Value& report);
// With U+FFFD for the bytes that are not UTF-8.
std::string as_utf8(const std::string& bytes);

}  // namespace opdock::cli
