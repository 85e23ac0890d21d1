// Gradients: those of the plugin's own operators against finite differences, and the standard
// operators' backward passes, as the plugin runs them, against the oracle.
#include <fmt/format.h>

#include <cmath>

#include "cli/check/cases.hpp"
#include "cli/check/lab.hpp"
#include "opdock/cpp/gradient.hpp"

namespace opdock::cli::checker {
namespace {

constexpr int kMostResults = 8;
constexpr int64_t kProbedElements = 12;  // of each input

using Arrays = std::vector<Array>;

bool has_nan(const Array& array) {
  for (int64_t at = 0; is_float(array.dtype) && at < element_count(array.shape); ++at) {
    if (std::isnan(real_at(array, at))) return true;
  }
  return false;
}

// One call with its data. Its loss is the sum of its float results, each times random weights.
class Problem {
 public:
  Problem(const std::string& op, const Cases& cases, const Call& call, DType dtype, Random random)
      : op_(op), attributes_(call.attributes), random_(random), seed_(random_()) {
    for (const Input& input : call.inputs) {
      inputs_.push_back(draw(input.dtype.value_or(dtype), input.shape,
                             input.range.value_or(cases.range), random_, input.range.has_value()));
    }
  }

  const std::string& any_of(const std::vector<std::string>& devices) const {
    return devices[seed_ % devices.size()];
  }

  // Runs it once, to learn its results. False if it is refused, or gives no floats.
  bool draw_weights(const std::string& device) {
    Arrays results;
    while (results.empty()) {
      try {
        results = evaluate(device);
      } catch (const Error& error) {  // a schema does not say how many results there are
        if (error.code() == OD_FAILED) throw;
        if (error.code() != OD_INVALID_ARGUMENT || ++result_count_ > kMostResults) return false;
      }
    }
    for (const Array& result : results) {
      weights_.push_back(draw(result.dtype, result.shape, {}, random_));
    }
    return std::ranges::any_of(results, is_float, &Array::dtype);
  }

  // One for each input; zeros for one that is not floats.
  Arrays gradients(const Form& form, const std::string& device) {
    std::vector<Tensor> operands;
    std::vector<Tensor> attached;
    for (Array& input : inputs_) {
      Tensor& operand = operands.emplace_back(lay_out(input, form, device));
      if (is_float(input.dtype)) attached.push_back(operand.attach_grad());
    }
    std::vector<Tensor> results;
    {
      const Record record(false);
      results = forward(operands);
    }
    std::vector<Tensor> outputs;
    std::vector<Tensor> upstream;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].is_tracked()) continue;
      outputs.push_back(results[i]);
      upstream.push_back(lay_out(weights_[i], form, device));
    }
    const std::vector<Tensor> found =
        outputs.empty() ? std::vector<Tensor>(attached.size()) : grad(outputs, attached, upstream);
    Arrays arrays;
    auto next = found.begin();
    for (const Array& input : inputs_) {
      const Tensor gradient = is_float(input.dtype) ? *next++ : Tensor();
      arrays.push_back(gradient ? Array::of(gradient)
                                : Array{input.dtype, input.shape, Bytes(input.bytes.size())});
    }
    return arrays;
  }

  // Compares some elements of each gradient with the slope of the loss.
  void demand_slopes(const Arrays& gradients, const std::string& device) {
    const Arrays middle = evaluate(device);
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const int64_t count =
          is_float(inputs_[input].dtype) ? element_count(inputs_[input].shape) : 0;
      for (int64_t probe = 0; probe < std::min(count, kProbedElements); ++probe) {
        const int64_t at = count <= kProbedElements || probe == 0 ? probe
                           : probe == 1                           ? count - 1
                                        : static_cast<int64_t>(random_() % count);
        demand_slope(input, at, real_at(gradients[input], at), middle, device);
      }
    }
  }

 private:
  std::vector<Tensor> forward(const std::vector<Tensor>& operands) const {
    ContextScope::current().seed(seed_);
    return call_many(op_.c_str(), result_count_, operands,
                     std::span(attributes_.data(), attributes_.size()));
  }

  Arrays evaluate(const std::string& device) const {
    std::vector<Tensor> operands;
    for (const Array& input : inputs_) operands.push_back(input.tensor().to_device(device));
    Arrays arrays;
    for (const Tensor& result : forward(operands)) arrays.push_back(Array::of(result));
    return arrays;
  }

  // Element by element, so that those that do not move add no rounding.
  double rise(const Arrays& from, const Arrays& to) const {
    double total = 0;
    for (size_t i = 0; i < from.size(); ++i) {
      for (int64_t at = 0; is_float(from[i].dtype) && at < element_count(from[i].shape); ++at) {
        const double start = real_at(from[i], at);
        if (std::isfinite(start)) total += real_at(weights_[i], at) * (real_at(to[i], at) - start);
      }
    }
    return total;
  }

  void demand_slope(size_t input, int64_t at, double got, const Arrays& middle,
                    const std::string& device) {
    Array& array = inputs_[input];
    const bool is_double = array.dtype == DType::kFloat64;
    const double x = real_at(array, at);
    const auto slope_toward = [&](double side) {
      put_real(array, at, x + side * (is_double ? 0x1p-20 : 0x1p-7));
      const double slope = rise(middle, evaluate(device)) / (real_at(array, at) - x);
      put_real(array, at, x);
      return slope;
    };
    const double left = slope_toward(-1);
    const double right = slope_toward(1);
    const double slope = (left + right) / 2;
    // At a kink, either side's slope will do.
    const double slack =
        std::abs(right - left) + (is_double ? 1e-6 : 1e-2) * std::max(1.0, std::abs(slope));
    if (!std::isfinite(slope) || std::abs(got - slope) <= slack) return;
    if (std::isnan(got) && std::ranges::any_of(middle, has_nan)) return;  // outside its domain
    fail(OD_FAILED, fmt::format("the gradient of input {} is {:.7g} at plain index {}, but finite "
                                "differences give {:.7g}",
                                input, got, at, slope));
  }

  const std::string& op_;
  LentValues attributes_;
  Random random_;
  uint64_t seed_;
  Arrays inputs_;
  Arrays weights_;
  int result_count_ = 1;
};

// Plain, and one other form. One that repeats elements would make ties, which have no one answer.
void for_each_case(const Cases& cases, const std::function<void(const Call&, const Form&)>& visit) {
  for (const Call& call : cases.calls) {
    if (call.is_large() || call.must_fail()) continue;
    const Form* other = &forms()[1 + hash_of(call.name, 0) % (forms().size() - 1)];
    visit(call, forms()[0]);
    visit(call, other->view == Form::View::kBroadcast ? *(other + 1) : *other);
  }
}

void check_own(const Lab& lab, const std::string& op, const Cases& cases) {
  const auto kernel = std::ranges::find(lab.spy.kernels, op, &SpiedKernel::op);
  const std::vector<std::string> devices =
      lab.devices_of(kernel != lab.spy.kernels.end() ? kernel->space : "cpu");
  if (devices.empty()) return;
  for (const DType dtype : {DType::kFloat64, DType::kFloat32}) {
    for_each_case(cases, [&](const Call& call, const Form& form) {
      const std::string name = text(name_of(dtype), '/', call.name, '/', form.name);
      lab.runner.run("gradient/" + op, name, [&] {
        Problem problem(op, cases, call, dtype, random_for(text(op, '/', name), lab.options.seed));
        const std::string& device = problem.any_of(devices);
        lab.arm({.inspects = false}, 1, false);
        const Context context(lab.subject);
        if (!problem.draw_weights(device)) return Marks();
        problem.demand_slopes(problem.gradients(form, device), device);
        return Marks{text("dtype ", name_of(dtype))};
      });
    });
  }
}

// It counts only if one of the plugin's kernels has a part in it.
Marks try_backward(const Lab& lab, Problem problem, const Form& form, const std::string& device,
                   Tolerance tolerance) {
  {
    const Context context(lab.oracle);
    if (!problem.draw_weights("cpu")) return {};
  }
  const auto calls = [&] {
    return lab.subject.report("counters")["calls." + lab.name()].integer();
  };
  const int64_t before = calls();
  Arrays got;
  lab.for_each_offer({.inspects = false}, 1, false, [&] { got = problem.gradients(form, device); });
  if (got.empty() || calls() == before) return {};
  const Context context(lab.oracle);
  const Arrays expected = problem.gradients(forms()[0], "cpu");
  for (size_t i = 0; i < got.size(); ++i) {
    demand_equal(got[i], expected[i], tolerance, text("the gradient of input ", i));
  }
  return {"dtype float32"};
}

void check_backward(const Lab& lab, const std::string& space, const std::string& op,
                    const Cases& cases) {
  const std::vector<std::string> devices = lab.devices_of(space);
  if (devices.empty() || !cases.takes(DType::kFloat32)) return;
  for_each_case(cases, [&](const Call& call, const Form& form) {
    const std::string name = text(op, '/', call.name, '/', form.name);
    lab.runner.run("backward/" + space, name, [&] {
      Problem problem(op, cases, call, DType::kFloat32, random_for(name, lab.options.seed));
      const std::string& device = problem.any_of(devices);
      return try_backward(lab, std::move(problem), form, device,
                          {std::max<int64_t>(call.terms, 256), true});
    });
  });
}

}  // namespace

void check_gradients(const Lab& lab) {
  std::set<std::string> spaces;
  for (const SpiedKernel& kernel : lab.spy.kernels) {
    if (kernel.op.find('.') == std::string::npos) spaces.insert(kernel.space);
  }
  const Value operators = lab.subject.report("operators");
  for (const Value& op : operators.items()) {
    const std::string& name = op["name"].string();
    const std::string& source = op["gradient"].string();
    const bool is_own =
        std::ranges::count(lab.plugin["operators"].items(), name, &Value::string) > 0;
    if (is_own && source == "missing" && lab.plugin["fusers"].items().empty()) {
      lab.runner.note(name +
                      " has neither a gradient rule nor a decomposition, so it cannot train");
    }
    if (source == "missing" || source == "constant") continue;
    const Cases cases = cases_for(op, lab.settings_of(name));
    if (is_own) check_own(lab, name, cases);
    if (name.find('.') != std::string::npos) continue;
    for (const std::string& space : spaces) check_backward(lab, space, name, cases);
  }
}

}  // namespace opdock::cli::checker
