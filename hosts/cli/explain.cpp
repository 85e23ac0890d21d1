// opdock explain
#include <fmt/format.h>

#include <map>

#include "cli/graphviz.hpp"
#include "cli/inputs.hpp"
#include "cli/picture.hpp"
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

bool ran_kernel(const Value& record) { return !record["backend"].string().empty(); }

Value totals_of(const std::vector<Value>& records) {
  std::map<std::string, int64_t> ways;
  std::map<std::string, std::pair<int64_t, double>> backends;      // calls and cost
  std::map<std::string, std::pair<int64_t, int64_t>> conversions;  // count and bytes
  conversions["reorder"] = {};
  int64_t fallbacks = 0;
  for (const Value& record : records) {
    ++ways[record["how"].string()];
    fallbacks += record["fallback"].flag() ? 1 : 0;
    if (ran_kernel(record)) {
      auto& [calls, cost] = backends[record["backend"].string()];
      ++calls;
      cost += record["cost_ns"].real();
    }
    for (const Value& conversion : record["conversions"].items()) {
      auto& [count, bytes] = conversions[conversion["kind"].string()];
      ++count;
      bytes += conversion["bytes"].integer();
    }
  }
  const auto pairs = [](const auto& sums, const char* first, const char* second) {
    Value map = Value::map();
    for (const auto& [key, sum] : sums) {
      map.push_back(named(key, Value::map({named(first, sum.first), named(second, sum.second)})));
    }
    return map;
  };
  Value how = Value::map();
  for (const auto& [way, count] : ways) how.push_back(named(way, count));
  return Value::map({named("operators", records.size()), named("how", how),
                     named("backends", pairs(backends, "calls", "cost_ns")),
                     named("conversions", pairs(conversions, "count", "bytes")),
                     named("fallbacks", fallbacks)});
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

void print_totals(const Value& totals) {
  const auto print_row = [](std::string_view topic, const std::string& words) {
    print_line(fmt::format("  {:10}  {}", topic, words));
  };
  std::vector<std::string> ways;
  for (const Value& way : totals["how"].items()) {
    const char* noun = way.key() == "empty" ? " result" : way.key() == "placed" ? " concat" : "";
    ways.push_back(count_words(way.integer(), way.key() + noun));
  }
  print_line("Totals (times are the dispatcher's estimates)");
  print_row("operators", fmt::format("{}{}{}", totals["operators"].integer(),
                                     ways.empty() ? "" : ": ", fmt::join(ways, ", ")));
  for (const Value& backend : totals["backends"].items()) {
    print_row(backend.key(), text(count_words(backend["calls"].integer(), "call"), ", ",
                                  time_words(backend["cost_ns"].real())));
  }
  for (const Value& kind : totals["conversions"].items()) {
    print_row(kind.key() + 's',
              text(kind["count"].integer(), ", ", bytes_words(kind["bytes"].integer())));
  }
  print_row("fallbacks", text(totals["fallbacks"].integer()));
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
                  named("counters", runtime.counters())});
  if (!arguments.graph.empty()) write_picture(arguments.graph, draw_plan(report));
  return report;
}

void print_explain(const Value& report) {
  for (const Value& input : report["inputs"].items()) print_line("input   " + tensor_words(input));
  for (const Value& output : report["outputs"].items()) {
    print_line("output  " + tensor_words(output));
  }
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
  print_line();
  print_totals(report["totals"]);
}

}  // namespace opdock::cli
