// Each kernel against the oracle, and each of the plugin's operators that only decomposes.
#include "cli/check/cases.hpp"
#include "cli/check/lab.hpp"
#include "cli/check/probes.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::cli::checker {
namespace {

constexpr int kMostOwnResults = 8;

enum class Mode { kFinite, kSpecial, kInto, kMixed, kConcurrent, kLeaks, kWeights, kSizes };
constexpr std::array kModeNames{"finite",     "special", "into",    "mixed",
                                "concurrent", "leaks",   "weights", "sizes"};

using Arrays = std::vector<Array>;

// What the cases of one line of the table share.
struct Target {
  const Lab& lab;
  std::string group;
  std::string op;
  const SpiedKernel* kernel;
  std::vector<std::string> devices;
  Cases cases;
  bool has_oracle;  // otherwise the kernel must agree with its own results on plain operands
};

class Trial {
 public:
  Trial(const Target& target, const Call& call, DType dtype, const Form& form, Mode mode,
        const std::string& name)
      : target_(target),
        lab_(target.lab),
        call_(call),
        dtype_(dtype),
        form_(form),
        mode_(mode),
        random_(random_for(text(target.op, '/', name), lab_.options.seed)),
        device_(target.devices[random_() % target.devices.size()]),
        attributes_(call.attributes) {}

  Marks run() {
    std::vector<Sample> samples(mode_ == Mode::kConcurrent ? Lab::kCallers : 1);
    for (Sample& sample : samples) draw_inputs(sample);
    // Last, since most cases of a narrow kernel are declined and need no answer.
    const auto solve = [&] {
      for (Sample& sample : samples) {
        if (sample.expected.empty()) sample.expected = expected_for(sample);
      }
    };
    if (target_.op.find('.') != std::string::npos || mode_ == Mode::kInto ||
        mode_ == Mode::kConcurrent) {
      if (!count_results(samples[0])) return {};
      solve();
    }

    const Orders orders{.kernel = target_.kernel,
                        .inspects = mode_ != Mode::kConcurrent,
                        .seeks_leaks = mode_ == Mode::kLeaks,
                        .decoys = mode_ == Mode::kWeights};
    const int threads = call_.is_large() || mode_ == Mode::kConcurrent ? lab_.threads : 1;
    Marks marks = lab_.for_each_offer(orders, threads, true, [&] {
      if (mode_ == Mode::kConcurrent) return race(samples);
      if (call_.must_fail()) return demand_error(samples[0]);
      const Arrays results = compute(samples[0], operands_of(samples[0]), mode_ == Mode::kInto);
      solve();
      compare(results, samples[0],
              mode_ == Mode::kWeights ? "after a run on other elements, " : "");
      if (mode_ == Mode::kLeaks && target_.kernel != nullptr) seek_leaks(samples[0]);
      if (mode_ == Mode::kSizes) change_sizes(samples[0]);
    });
    if (target_.kernel == nullptr) marks.insert(text("dtype ", name_of(dtype_)));
    if (!marks.empty() && mode_ == Mode::kConcurrent) marks.insert("property concurrent");
    return marks;
  }

 private:
  struct Sample {
    Arrays inputs;
    std::vector<const Form*> forms;
    uint64_t seed;
    Arrays expected;
  };

  void draw_inputs(Sample& sample, int64_t extent = 0, int64_t longer = 0) {
    const Cases& cases = target_.cases;
    sample.seed = random_();
    for (const Input& input : call_.inputs) {
      const bool leads = sample.inputs.empty();
      Shape shape = input.shape;
      std::ranges::replace(shape, extent, extent + longer);
      Array& array = sample.inputs.emplace_back(draw(input.dtype.value_or(dtype_), shape,
                                                     input.range.value_or(cases.range), random_,
                                                     input.range.has_value()));
      const bool many = cases.specials == Cases::Specials::kMany;
      if (mode_ == Mode::kSpecial && !input.dtype && (many || leads)) {
        add_specials(array, many ? element_count(input.shape) / 2 + 1 : 4, random_);
      }
      sample.forms.push_back(leads || mode_ != Mode::kMixed ? &form_ : &any_form());
      // This makes the array repeat what the view will.
      if (sample.forms.back()->view == Form::View::kBroadcast) {
        const Context context(lab_.oracle);
        lay_out(array, *sample.forms.back(), "cpu");
      }
    }
  }

  const Form& any_form() { return forms()[random_() % forms().size()]; }

  std::vector<Tensor> operands_of(Sample& sample) const {
    std::vector<Tensor> operands;
    for (size_t i = 0; i < sample.inputs.size(); ++i) {
      operands.push_back(lay_out(sample.inputs[i], *sample.forms[i], device_));
    }
    return operands;
  }

  Arrays compute(const Sample& sample, const std::vector<Tensor>& operands, bool into) const {
    ContextScope::current().seed(sample.seed);
    const std::span attributes(attributes_.data(), attributes_.size());
    std::vector<Tensor> results;
    if (into) {
      const bool repeats = form_.view == Form::View::kBroadcast;
      for (Array blank : sample.expected) {
        std::ranges::fill(blank.bytes, std::byte{1});
        results.push_back(lay_out(blank, repeats ? forms()[0] : form_, device_));
      }
      call_into(results, target_.op.c_str(), operands, attributes);
    } else {
      results = call_many(target_.op.c_str(), result_count_, operands, attributes);
    }
    Arrays arrays;
    for (const Tensor& result : results) arrays.push_back(Array::of(result));
    return arrays;
  }

  Arrays expected_for(const Sample& sample) const {
    if (!target_.has_oracle) lab_.arm({.kernel = target_.kernel}, 1, true);
    const Context context(target_.has_oracle ? lab_.oracle : lab_.subject);
    std::vector<Tensor> operands;
    for (const Array& input : sample.inputs) {
      operands.push_back(input.tensor().to_device(target_.has_oracle ? "cpu" : device_));
    }
    return compute(sample, operands, false);
  }

  // A schema does not say how many results there are. False if the call is refused with any count.
  bool count_results(Sample& sample) {
    const int most = target_.op.find('.') == std::string::npos ? call_.results : kMostOwnResults;
    for (result_count_ = call_.results; result_count_ <= most; ++result_count_) {
      try {
        sample.expected = expected_for(sample);
        return true;
      } catch (const Error& error) {
        if (error.code() == OD_FAILED) throw;
        if (error.code() != OD_INVALID_ARGUMENT) break;
      }
    }
    return false;
  }

  void compare(const Arrays& results, const Sample& sample, const char* when) const {
    const bool tests_numerics = call_.is_long() || (mode_ == Mode::kSpecial && !is_integer(dtype_));
    for (size_t i = 0; i < results.size(); ++i) {
      if (tests_numerics && lab_.excuses(target_.group, results[i], sample.expected[i],
                                         target_.cases.tolerance(call_)))
        continue;
      demand_equal(results[i], sample.expected[i], target_.cases.tolerance(call_),
                   text(when, "output ", i));
    }
  }

  void demand_error(Sample& sample) const {
    try {
      compute(sample, operands_of(sample), false);
    } catch (const Error&) {
      od_error_release(od_context_wait(ContextScope::current().get()));
      return;
    }
    fail(OD_FAILED, "the call is wrong, but it gave no error");
  }

  // As from a kernel that keeps something for each weight that it has seen.
  void seek_leaks(const Sample& first) {
    if (first.inputs.size() < 2 || target_.cases.accuracy != Cases::Accuracy::kSum) return;
    lab_.spy.give({.kernel = target_.kernel, .inspects = false}, true);
    const int64_t bytes = bytes_leaked_by([&] {
      Sample sample;
      draw_inputs(sample);
      compute(sample, operands_of(sample), false);
    });
    if (bytes > 0) fail(OD_FAILED, "each call with new weights leaks about ", bytes, " bytes");
  }

  // The extents that equal one of the first operand's grow together, where the operator allows
  // that. A block's second size makes a template, and each later one has the kernel rebound.
  void change_sizes(const Sample& first) {
    for (const int64_t extent :
         std::set(first.inputs[0].shape.begin(), first.inputs[0].shape.end())) {
      const Block block = Block::define("Call", [&](const Block& /*self*/, const Value& arguments) {
        std::vector<Tensor> operands;
        for (const Value& argument : arguments.items()) operands.push_back(argument.tensor());
        const std::vector<Tensor> results =
            call_many(target_.op.c_str(), result_count_, operands,
                      std::span(attributes_.data(), attributes_.size()));
        return Value::tuple({results.begin(), results.end()});
      });
      block.hybridize();
      for (const int64_t longer : {0, 1, 3, 18, 2}) {
        Sample sample;
        draw_inputs(sample, extent, longer);
        try {
          sample.expected = expected_for(sample);
        } catch (const Error&) {
          break;
        }
        if (!try_size(block, sample)) break;
      }
    }
  }

  // False if the kernel declines.
  bool try_size(const Block& block, Sample& sample) const {
    const std::vector<Tensor> operands = operands_of(sample);
    ContextScope::current().seed(sample.seed);
    Arrays results;
    try {
      const Value all = block.call(std::vector<Value>(operands.begin(), operands.end()));
      for (const Value& result : all.items()) results.push_back(Array::of(result.tensor()));
    } catch (const Error& error) {
      if (error.code() != OD_UNSUPPORTED) throw;
      return false;
    }
    compare(results, sample, text("at the new size ", sample.inputs[0].shape, ", ").c_str());
    return true;
  }

  // The callers have equal descriptors, so they share one prepared kernel, but other data.
  void race(std::vector<Sample>& samples) const {
    compare(compute(samples[0], operands_of(samples[0]), false), samples[0], "");
    lab_.race([&](int caller) {
      Sample& sample = samples[caller];
      return [this, &sample, operands = operands_of(sample)] {
        compare(compute(sample, operands, false), sample, "when called from several threads, ");
      };
    });
  }

  const Target& target_;
  const Lab& lab_;
  const Call& call_;
  DType dtype_;
  const Form& form_;
  Mode mode_;
  Random random_;
  std::string device_;
  LentValues attributes_;
  int result_count_ = call_.results;
};

// Which cases there are. The main dtype, float32, gets every call in every form. The others get the
// first call in every form, and each other call in two.
bool is_case(const Cases& cases, DType dtype, const Call& call, const Form& form, Mode mode) {
  const bool is_main = dtype == DType::kFloat32 || cases.dtypes == Cases::DTypes::kBool ||
                       (dtype == DType::kInt32 && cases.dtypes == Cases::DTypes::kIntegers);
  const bool is_first = &call == cases.calls.data();
  const bool is_dense = form.view == Form::View::kDense;
  const bool is_plain = &form == forms().data();
  const bool is_blocked = is_dense && form.block == 8;
  if (call.is_large() || call.must_fail()) {
    if (mode != Mode::kFinite || (call.is_long() && !is_main)) return false;
    return is_plain ? is_float(dtype) || is_main : (is_blocked || form.channels_last) && is_main;
  }
  if (mode == Mode::kInto && !cases.takes_destination) return false;
  const auto is_drawn = [&] {
    return &form == &forms()[1 + hash_of(call.name, raw(dtype)) % (forms().size() - 1)];
  };
  switch (mode) {
    case Mode::kFinite:
      return is_main || is_first || is_drawn();
    case Mode::kSpecial:
      return is_plain || (is_main ? is_first || is_blocked : is_first && is_blocked);
    case Mode::kMixed:
      if (call.inputs.size() < 2) return false;
      [[fallthrough]];
    case Mode::kInto:
      return is_main ? is_first || is_drawn() : is_first && is_drawn();
    case Mode::kWeights:
    case Mode::kSizes:
      return is_main && is_plain && (is_first || cases.accuracy == Cases::Accuracy::kSum);
    case Mode::kConcurrent:
    case Mode::kLeaks:
      // Kernels for sums are often narrow, and take only some of the calls.
      return is_main
                 ? (is_first && is_dense) || (is_plain && cases.accuracy == Cases::Accuracy::kSum)
                 : is_first && is_plain && is_float(dtype);
  }
  return false;
}

void check_call(const Target& target, DType dtype, const Call& call) {
  for (const Form& form : forms()) {
    for (size_t index = 0; index < kModeNames.size(); ++index) {
      const auto mode = static_cast<Mode>(index);
      if (!is_case(target.cases, dtype, call, form, mode)) continue;
      const bool rebinds = target.kernel != nullptr && target.kernel->definition.rebind != nullptr;
      if (mode == Mode::kSizes && (!rebinds || !target.has_oracle || call.inputs.empty())) continue;
      const std::string name =
          text(name_of(dtype), '/', call.name, '/', form.name, '/', kModeNames[index]);
      target.lab.runner.run(target.group, name,
                            [&] { return Trial(target, call, dtype, form, mode, name).run(); });
    }
  }
}

void check_target(const Target& target) {
  for (const NamedDType& entry : kDTypes) {
    if (!target.cases.takes(entry.dtype)) continue;
    for (const Call& call : target.cases.calls) check_call(target, entry.dtype, call);
  }
}

}  // namespace

void check_operators(const Lab& lab) {
  const Value operators = lab.subject.report("operators");
  for (const Value& op : operators.items()) {
    const std::string& name = op["name"].string();
    const bool is_own =
        std::ranges::count(lab.plugin["operators"].items(), name, &Value::string) > 0;
    const bool has_oracle = !is_own || op["decomposes"].flag();
    const Cases cases = cases_for(op, lab.settings_of(name));
    if (is_own && op["backends"].items().empty()) {
      check_target({lab, "operator/" + name, name, nullptr, {"cpu"}, cases, true});
    }
    for (const SpiedKernel& kernel : lab.spy.kernels) {
      if (kernel.op != name) continue;
      const Target target{lab,   group_of(kernel), name, &kernel, lab.devices_of(kernel.space),
                          cases, has_oracle};
      if (target.devices.empty() || target.cases.calls.empty()) {
        lab.runner.run(target.group, "none", [] { return Marks(); });
        lab.runner.note(text(target.group, target.devices.empty() ? ": its space has no device"
                                                                  : ": no call reaches a kernel"));
        continue;
      }
      if (!has_oracle && lab.plugin["fusers"].items().empty()) {
        lab.runner.note(name + " has no decomposition, so it is compared only with itself");
      }
      check_target(target);
    }
  }
}

}  // namespace opdock::cli::checker
