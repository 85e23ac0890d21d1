// Sums up the outcomes: the coverage table, the failures and the verdict.
#include <fmt/format.h>

#include <map>

#include "cli/check/lab.hpp"
#include "cli/words.hpp"

namespace opdock::cli::checker {
namespace {

// One fault tends to fail many cases. The JSON has them all.
constexpr int kMostPrintedPerGroup = 3;

struct Group {
  std::string name;
  int64_t passed = 0;
  int64_t declined = 0;
  int64_t failed = 0;
  Marks marks{};

  // The marks "KIND WORD" of one kind.
  Value words(const std::string& kind) const {
    Value list = Value::list();
    for (const std::string& mark : marks) {
      if (mark.starts_with(kind + ' ')) list.push_back(mark.substr(kind.size() + 1));
    }
    return list;
  }
};

std::string for_shell(const std::string& word) {
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-@:+=").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_safe)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + '\'';
}

// The options that a repeat needs. Loading and unloading may depend on all that ran between them.
std::string command_for(const Options& options, const Outcome& failure) {
  std::string command = "opdock check " + for_shell(options.plugin);
  if (!options.policy.empty()) command += " --policy " + for_shell(options.policy);
  for (const std::string& setting : options.settings) command += " --set " + for_shell(setting);
  if (options.seed != 0) command += text(" --seed ", options.seed);
  if (options.timeout_seconds != Options().timeout_seconds) {
    command += fmt::format(" --timeout {}", options.timeout_seconds);
  }
  if (failure.group != kLifeGroup) return command + " --only " + for_shell(failure.name);
  for (const std::string& pattern : options.only) command += " --only " + for_shell(pattern);
  for (const std::string& pattern : options.skip) command += " --skip " + for_shell(pattern);
  return command;
}

class Tally {
 public:
  explicit Tally(const Options& options) : options_(options) {}

  void record(const Outcome& outcome) {
    if (outcome.kind == Outcome::Kind::kNote) {
      notes_.insert(outcome.detail);
      return;
    }
    auto group = std::ranges::find(groups_, outcome.group, &Group::name);
    if (group == groups_.end()) group = groups_.insert(group, {outcome.group});
    if (outcome.kind == Outcome::Kind::kDeclined) ++group->declined;
    if (outcome.kind == Outcome::Kind::kFailed) {
      ++group->failed;
      failures_.push_back(Value::map({named("group", outcome.group), named("case", outcome.name),
                                      named("message", outcome.detail),
                                      named("repeat", command_for(options_, outcome))}));
    }
    if (outcome.kind != Outcome::Kind::kPassed) return;
    ++group->passed;
    for (size_t at = 0, end = 0; (end = outcome.detail.find(',', at)) != std::string::npos;
         at = end + 1) {
      group->marks.insert(outcome.detail.substr(at, end - at));
    }
  }

  Value report() {
    Value coverage = Value::list();
    int64_t passed = 0;
    bool has_kernels = false;
    bool ran_kernels = false;
    for (const Group& group : groups_) {
      passed += group.passed;
      const bool computes = group.name.starts_with("kernel/") || group.name == "partitions";
      has_kernels = has_kernels || computes;
      ran_kernels = ran_kernels || (computes && group.passed > 0);
      if (group.passed + group.failed == 0) {
        const bool is_guess = group.name.starts_with("block/") ||
                              group.name.starts_with("operator/") ||
                              group.name.starts_with("gradient/");
        notes_.insert(text(group.name, ": it took no case", is_guess ? "; it may need --set" : ""));
      }
      coverage.push_back(Value::map(
          {named("group", group.name), named("passed", group.passed),
           named("declined", group.declined), named("failed", group.failed),
           named("dtypes", group.words("dtype")), named("layouts", group.words("layout")),
           named("properties", group.words("property"))}));
    }
    const std::string objection =
        !failures_.items().empty()    ? count_words(std::ssize(failures_.items()), "failure")
        : has_kernels && !ran_kernels ? "its kernels declined every case"
        : passed > 0                  ? ""
        : options_.only.empty() && options_.skip.empty() ? "it has nothing that can be checked"
                                                         : "the filters leave no case that runs";
    return Value::map(
        {named("plugin", options_.plugin), named("passed", objection.empty()),
         named("verdict", objection.empty() ? count_words(passed, "case") : objection),
         named("coverage", std::move(coverage)), named("failures", failures_),
         named("notes", Value::list({notes_.begin(), notes_.end()}))});
  }

 private:
  const Options& options_;
  std::vector<Group> groups_;
  Value failures_ = Value::list();
  std::set<std::string> notes_;
};

std::string joined(const Value& list) {
  std::string words;
  for (const Value& item : list.items()) words += text(words.empty() ? "" : " ", item.string());
  return words;
}

// "f32 i8", or "all".
std::string dtype_words(const Value& dtypes) {
  if (dtypes.items().size() == kDTypes.size()) return "all";
  Value brief = Value::list();
  for (const auto& [dtype, name] : kDTypes) {
    if (std::ranges::count(dtypes.items(), name, &Value::string) == 0) continue;
    brief.push_back(dtype == DType::kBool       ? "bool"
                    : dtype == DType::kBFloat16 ? "bf16"
                                                : text(name[0], size_of(dtype) * 8));
  }
  return joined(brief);
}

void print_coverage(const std::vector<Value>& groups) {
  size_t name_width = 0;
  size_t dtype_width = std::string_view("dtypes").size();
  for (const Value& group : groups) {
    name_width = std::max(name_width, group["group"].string().size());
    dtype_width = std::max(dtype_width, dtype_words(group["dtypes"]).size());
  }
  const auto print_row = [&](const std::array<std::string, 7>& cells) {
    const std::string line =
        fmt::format("{:{}}  {:>6}  {:>8}  {:>6}  {:{}}  {:>7}  {}", cells[0], name_width, cells[1],
                    cells[2], cells[3], cells[4], dtype_width, cells[5], cells[6]);
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  };
  print_row({"", "passed", "declined", "failed", "dtypes", "layouts", "also"});
  for (const Value& group : groups) {
    const size_t layouts = group["layouts"].items().size();
    print_row({group["group"].string(), text(group["passed"].integer()),
               text(group["declined"].integer()), text(group["failed"].integer()),
               dtype_words(group["dtypes"]), layouts == 0 ? "" : text(layouts),
               joined(group["properties"])});
  }
}

}  // namespace

Value report(const Options& options) {
  Tally tally(options);
  supervise(
      options, [&](Runner& runner) { check_plugin(options, runner); },
      [&](const Outcome& outcome) { tally.record(outcome); });
  return tally.report();
}

void print(const Value& report) {
  if (!report["coverage"].items().empty()) print_coverage(report["coverage"].items());
  if (!report["notes"].items().empty()) print_line();
  for (const Value& note : report["notes"].items()) print_line("note: " + note.string());
  std::map<std::string, int> counts;
  for (const Value& failure : report["failures"].items()) {
    if (++counts[failure["group"].string()] > kMostPrintedPerGroup) continue;
    print_line();
    print_line("FAILED " + failure["case"].string());
    print_line("  " + failure["message"].string());
    print_line("  " + failure["repeat"].string());
  }
  print_line();
  for (const auto& [group, count] : counts) {
    if (count <= kMostPrintedPerGroup) continue;
    print_line(text(group, ": ", count - kMostPrintedPerGroup, " more; --json lists them"));
  }
  print_line(text(report["plugin"].string(),
                  report["passed"].flag() ? " passed: " : " FAILED: ", report["verdict"].string()));
}

}  // namespace opdock::cli::checker
