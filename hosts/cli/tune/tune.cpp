// opdock tune
#include <fmt/core.h>

#include <map>

#include "cli/output_dir.hpp"
#include "cli/tune/search.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

namespace fs = std::filesystem;

std::string base_path(const Arguments& arguments) {
  const char* ambient = secure_getenv("OPDOCK_POLICY");
  return arguments.policy.empty() && ambient != nullptr ? ambient : arguments.policy;
}

// Before the search, so that no result is lost to a typing mistake.
void check_writable(const fs::path& path) {
  if (!path.has_filename() || fs::is_directory(path)) {
    fail(OD_INVALID_ARGUMENT, "cannot write ", path.string(), ": it is a folder");
  }
  OutputDir(path.has_parent_path() ? path.parent_path() : ".").add_file(path.filename(), "");
}

std::string verdict_words(const Value& report) {
  const double before = report["before_ns"].real();
  const double after = report["after_ns"].real();
  if (report["rules"].items().empty()) {
    return text("No rule made it measurably faster than its ", time_words(before), '.');
  }
  return fmt::format("With {} it takes {} instead of {}: {:.0f}% less.",
                     count_words(std::ssize(report["rules"].items()), "rule"), time_words(after),
                     time_words(before), 100 * (1 - after / before));
}

std::string heading_of(const Arguments& arguments, const Value& report) {
  std::string heading =
      text("Tuned by opdock tune for ", fs::path(arguments.model).filename().string(), ", on ",
           count_words(report["threads"].integer(), "thread"), ", with\n");
  for (const Value& input : report["inputs"].items()) heading += "  " + tensor_words(input) + '\n';
  return heading + verdict_words(report) +
         "\nThe rules hold for that model at any size. Tune again for another machine, thread "
         "count or\nset of plugins.";
}

Value describe_rule(const tune::Rule& rule) {
  return Value::map(
      {named("op", rule.site.op), named("dtype", rule.site.dtype), named("shape", rule.site.shape),
       named("labels", Value::list({rule.site.labels.begin(), rule.site.labels.end()})),
       named("backend", rule.choice.backend), named("kernel", rule.choice.kernel),
       named("use_layout", rule.choice.layout)});
}

}  // namespace

Value tune_report(const Runtime& runtime, const Arguments& arguments) {
  if (!(arguments.budget >= 0)) throw UsageError("--seconds must be 0 or more");
  check_writable(arguments.output);
  const tune::BasePolicy base(base_path(arguments), runtime.report("plugins"), arguments.model,
                              arguments.device);
  const tune::Findings findings = tune::search(arguments, base, runtime.report("plugins"));
  Value rules = Value::list();
  for (const tune::Rule& rule : findings.rules) rules.push_back(describe_rule(rule));
  Value report = Value::map(
      {named("inputs", findings.inputs), named("threads", runtime.report("machine")["threads"]),
       named("trials", findings.trials), named("untried", findings.untried), named("rules", rules),
       named("before_ns", findings.before_ns), named("after_ns", findings.after_ns),
       named("model", base.model()), named("output", arguments.output)});
  write_file(arguments.output,
             base.file_with(findings.rules, heading_of(arguments, report), arguments.output));
  return report;
}

void print_tune(const Value& report) {
  std::map<std::string, int64_t> outcomes;
  for (const Value& trial : report["trials"].items()) {
    const std::string& outcome = trial["outcome"].string();
    ++outcomes[outcome];
    if (outcome == "kept") {
      print_line(text("kept    ", trial["choice"].string(), ": ", trial["detail"].string()));
    } else if (outcome == "different results") {
      print_line(text("WRONG   ", trial["choice"].string(), ": it changes the model's results"));
    }
  }
  std::string tally = count_words(std::ssize(report["trials"].items()), "choice");
  for (const auto& [outcome, count] : outcomes) tally += text(", ", count, ' ', outcome);
  print_line("tried   " + tally);
  if (const int64_t untried = report["untried"].integer(); untried > 0) {
    print_line(text("left    ", count_words(untried, "choice"), "; give it more --seconds"));
  }
  print_line("wrote   " + report["output"].string());
  print_line(verdict_words(report));
}

}  // namespace opdock::cli
