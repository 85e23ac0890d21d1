#include "cli/tune/contender.hpp"

#include <cmath>

#include "cli/inputs.hpp"
#include "cli/timing.hpp"

namespace opdock::cli::tune {
namespace {

// Long enough for a small model to get its caches back from the other contender.
constexpr int64_t kTurnNs = 5'000'000;

bool is_close(const Output& got, const Output& expected) {
  if (got.dtype != expected.dtype || got.shape != expected.shape) return false;
  if (!is_float(got.dtype)) return got.bytes == expected.bytes;
  double largest = 0;
  double error = 0;
  for (int64_t i = 0, count = element_count(got.shape); i < count; ++i) {
    const double a = real_at(got, i);
    const double b = real_at(expected, i);
    if (std::isfinite(a) && std::isfinite(b)) {
      largest = std::max(largest, std::abs(b));
      error = std::max(error, std::abs(a - b));
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return false;
    }
  }
  const int64_t width = size_of(got.dtype);
  return error <= largest * (width == 2 ? 2e-2 : width == 4 ? 1e-4 : 1e-10);
}

// The command's own runtime has given the base policy's warnings; those of trials are only noise.
void ignore(void* /*state*/, const char* /*message*/) {}

}  // namespace

bool agree(const std::vector<Output>& got, const std::vector<Output>& expected) {
  return std::ranges::equal(got, expected, is_close);
}

Contender::Contender(const Arguments& arguments, const std::string& policy)
    : runtime_({.policy_text = policy, .warn = ignore}),
      context_(runtime_),
      model_(arguments.model),
      inputs_(make_inputs(model_, arguments, Filling::kRandom)) {
  runtime_.set_threads(arguments.threads);
}

std::vector<Value> Contender::plan(const std::string& policy) {
  const ContextScope scope(context_.api(), context_.get());
  runtime_.configure_text(policy);
  model_.block().hybridize();
  return explain([&] { model_(inputs_); });
}

std::vector<Output> Contender::outputs() const {
  const ContextScope scope(context_.api(), context_.get());
  scope.seed(0);
  std::vector<Output> outputs;
  for (const Tensor& result : model_(inputs_)) outputs.push_back(Output::of(result));
  return outputs;
}

Value Contender::profile() const {
  const ContextScope scope(context_.api(), context_.get());
  return opdock::profile([&] { model_(inputs_); })["operators"];
}

// Noise only ever adds time, so the quickest call counts.
double Contender::take_turn() const {
  const ContextScope scope(context_.api(), context_.get());
  int64_t quickest = INT64_MAX;
  for (int64_t spent = 0; spent < kTurnNs;) {
    const int64_t took = std::max<int64_t>(time_once([&] { model_(inputs_); }), 1);
    quickest = std::min(quickest, took);
    spent += took;
  }
  return static_cast<double>(quickest);
}

Value Contender::describe_inputs() const {
  Value list = Value::list();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    list.push_back(describe(model_.inputs()[i], inputs_[i]));
  }
  return list;
}

}  // namespace opdock::cli::tune
