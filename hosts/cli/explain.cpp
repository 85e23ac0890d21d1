// opdock explain
#include <fmt/format.h>

#include "cli/graphviz.hpp"
#include "cli/inputs.hpp"
#include "cli/picture.hpp"
#include "cli/ports.hpp"
#include "cli/summary.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

// With the keys that tie them to the records.
Value describe_as_operands(const std::vector<Port>& ports, const std::vector<Tensor>& tensors) {
  Value list = Value::list();
  for (size_t i = 0; i < ports.size(); ++i) {
    Value operand = describe(ports[i], tensors[i]);
    operand.push_back(named("layout", tensors[i].layout()));
    operand.push_back(named("device", tensors[i].device()));
    operand.push_back(named("id", tensors[i].storage_id()));
    list.push_back(std::move(operand));
  }
  return list;
}

std::string operands_words(const Value& operands) {
  std::vector<std::string> words;
  for (const Value& operand : operands.items()) words.push_back(operand_words(operand));
  return fmt::to_string(fmt::join(words, ", "));
}

void print_detail(std::string_view topic, const std::string& words) {
  print_line(fmt::format("    {:8}  {}", topic, words));
}

void print_partition(const Value& partition) {
  const std::vector<Value>& calls = partition["calls"].items();
  print_detail("compiled",
               text(count_words(std::ssize(calls), "call"), " for ", partition["device"].string(),
                    partition["from_cache"].flag() ? ", from the cache" : ""));
  for (const Value& call : calls)
    print_detail("", fmt::format("{:10}  {}", call["op"].string(), call["label"].string()));
}

void print_record(const Value& record) {
  const std::string& how = record["how"].string();
  print_line(fmt::format("  {:10}  {} -> {}{}", record["op"].string(),
                         operands_words(record["inputs"]), operands_words(record["outputs"]),
                         how == "kernel" ? "" : text("  (", how, ')')));
  if (how == "placed") print_detail("free", "its operands were written straight into its result");
  if (ran_kernel(record)) {
    const int64_t scratch = record["scratch_bytes"].integer();
    print_detail(record["fallback"].flag() ? "FALLBACK" : "runs on",
                 text(kernel_words(record), ", ", time_words(record["cost_ns"].real()),
                      scratch > 0 ? text(", ", bytes_words(scratch), " of scratch") : "", ": ",
                      record["reason"].string()));
  }
  if (!record["partition"].is_none()) print_partition(record["partition"]);
  for (const Value& conversion : record["conversions"].items()) {
    const std::string& kind = conversion["kind"].string();
    const std::string& backend = conversion["backend"].string();
    print_detail(
        kind == "reorder" ? "REORDER" : kind,
        text(conversion["side"].string(), ' ', conversion["operand"].integer(), " from ",
             conversion["from"].string(), " to ", conversion["to"].string(), ", ",
             bytes_words(conversion["bytes"].integer()), backend.empty() ? "" : ", by ", backend));
  }
  for (const Value& loser : record["candidates"].items()) {
    const Value& cost = loser["cost_ns"];
    print_detail(
        "not", text(kernel_words(loser), cost.is_none() ? "" : ", " + time_words(cost.real()), ": ",
                    loser["why"].string()));
  }
}

}  // namespace

Value explain_report(const Runtime& runtime, const Arguments& arguments) {
  if (!arguments.graph.empty()) check_picture_name(arguments.graph);
  const Model model(arguments.model);
  const std::vector<Tensor> inputs = make_inputs(model, arguments, Filling::kZeros);
  std::vector<Tensor> outputs;
  const std::vector<Value> records = explain([&] { outputs = model(inputs); });
  Value report =
      Value::map({named("inputs", describe_as_operands(model.inputs(), inputs)),
                  named("outputs", describe_as_operands(model.outputs(), outputs)),
                  named("operators", Value::list(records)), named("totals", totals_of(records)),
                  named("counters", runtime.counters()),
                  named("made_up", made_up_steering(model, arguments, Filling::kZeros))});
  if (!arguments.graph.empty()) write_picture(arguments.graph, draw_plan(report));
  return report;
}

void print_explain(const Value& report) {
  print_topic("inputs", tensor_lines(report["inputs"]));
  print_topic("outputs", tensor_lines(report["outputs"]));
  print_made_up(report["made_up"]);
  print_summary(report["totals"], report["operators"].items());
}

void print_whole_explanation(const Value& report) {
  print_explain(report);
  const std::string* heading = nullptr;
  for (const Value& record : report["operators"].items()) {
    const std::string& label = record["label"].string();
    if (heading == nullptr || label != *heading) {
      print_line();
      print_line(label.empty() ? record["block"].string() : label);
    }
    heading = &label;
    print_record(record);
  }
}

}  // namespace opdock::cli
