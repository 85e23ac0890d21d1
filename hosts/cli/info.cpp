// opdock info
#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/ports.hpp"
#include "cli/words.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::cli {
namespace {

// "float32 (batch, 3, ?, ?)"
std::string declared_words(const Value& port) {
  const std::string dtype = port["dtype"].is_none() ? "any dtype" : port["dtype"].string();
  const Value* steers = port.find("steers");
  const char* note = steers != nullptr && steers->flag() ? ", steers a branch or a loop" : "";
  if (port["shape"].is_none()) return text(dtype, " of any shape", note);
  std::vector<std::string> extents;
  for (const int64_t extent : port["shape"].ints()) {
    const Value& name = port["axes"][extents.size()];
    extents.push_back(extent != OD_UNKNOWN ? text(extent) : name.is_none() ? "?" : name.string());
  }
  return fmt::format("{} ({}){}", dtype, fmt::join(extents, ", "), note);
}

// The commonest first.
std::vector<std::string> operator_words(const Value& report, bool are_supported) {
  std::vector<Value> operators = report["operators"].items();
  std::erase_if(operators,
                [&](const Value& one) { return one["supported"].flag() != are_supported; });
  std::ranges::stable_sort(operators, std::greater(),
                           [](const Value& one) { return one["count"].integer(); });
  std::vector<std::string> words;
  words.reserve(operators.size());
  for (const Value& one : operators)
    words.push_back(text(one["count"].integer(), ' ', one["name"].string()));
  return wrapped(words);
}

}  // namespace

Value info_report(const Runtime& /*runtime*/, const Arguments& arguments) {
  Value report = describe_model(arguments.model);
  Value refusal;
  try {
    load(arguments.model);
  } catch (const Error& error) {
    refusal = error.what();
  }
  report.push_back(named("passed", refusal.is_none()));
  report.push_back(named("refusal", std::move(refusal)));
  return report;
}

void print_info(const Value& report) {
  print_topic("format", {report["format"].string()});
  print_topic("inputs", port_lines(report["inputs"], declared_words));
  print_topic("outputs", port_lines(report["outputs"], declared_words));
  print_topic("operators", operator_words(report, true));
  print_topic("UNSUPPORTED", operator_words(report, false));
  std::vector<std::string> weights;
  for (const Value& sums : report["weights"].items()) {
    weights.push_back(
        text(sums.key(), ": ", count_words(sums["elements"].integer(), "element"), " in ",
             count_words(sums["tensors"].integer(), "tensor"),
             sums["bytes"].is_none() ? "" : ", " + bytes_words(sums["bytes"].integer())));
  }
  print_topic("weights", weights);
  print_topic("loads", {report["passed"].flag() ? "yes" : "NO: " + report["refusal"].string()});
}

}  // namespace opdock::cli
