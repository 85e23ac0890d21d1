// opdock explain
#include <fmt/format.h>

#include <charconv>
#include <map>

#include "cli/commands.hpp"
#include "cli/model.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

Shape parse_shape(const std::string& words) {
  Shape shape;
  if (words == "scalar") return shape;
  const char* end = words.data() + words.size();
  for (const char* next = words.data();;) {
    const auto [stop, error] = std::from_chars(next, end, shape.emplace_back());
    if (error != std::errc() || shape.back() < 0 || (stop != end && *stop != 'x')) {
      throw UsageError(text("--shape: \"", words, "\" is not a shape such as 1x3x224x224"));
    }
    if (stop == end) return shape;
    next = stop + 1;
  }
}

Tensor zeros_for(const Port& port, const std::optional<std::string>& given) {
  if (!given && (!port.shape || std::ranges::count(*port.shape, OD_UNKNOWN) > 0)) {
    fail(OD_INVALID_ARGUMENT, "the model leaves the shape of ", port_words(port),
         " open; give it with --shape");
  }
  const Shape shape = given ? parse_shape(*given) : *port.shape;
  const DType dtype = port.dtype.value_or(DType::kFloat32);
  check_fits(port, dtype, shape, "--shape");
  return zeros(shape, dtype);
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

// float32 and the CPU go without saying, as does the layout of a scalar or a list.
std::string operands_words(const Value& operands) {
  std::vector<std::string> words;
  for (const Value& operand : operands.items()) {
    const std::string& dtype = operand["dtype"].string();
    const std::string& device = operand["device"].string();
    const Shape& shape = operand["shape"].ints();
    words.push_back(text(dtype == "float32" ? "" : dtype + ' ', shape_words(shape),
                         shape.size() < 2 ? "" : ' ' + operand["layout"].string(),
                         device == "cpu" ? "" : " on " + device));
  }
  return fmt::to_string(fmt::join(words, ", "));
}

std::string kernel_words(const Value& choice) {
  const std::string& kernel = choice["kernel"].string();
  return text(choice["backend"].string(), kernel.empty() ? "" : "/", kernel);
}

void print_detail(std::string_view topic, const std::string& words) {
  print_line(fmt::format("    {:8}  {}", topic, words));
}

void print_record(const Value& record) {
  const std::string& how = record["how"].string();
  print_line(fmt::format("  {:10}  {} -> {}{}", record["op"].string(),
                         operands_words(record["inputs"]), operands_words(record["outputs"]),
                         how == "kernel" ? "" : text("  (", how, ')')));
  if (ran_kernel(record)) {
    const int64_t scratch = record["scratch_bytes"].integer();
    print_detail(record["fallback"].flag() ? "FALLBACK" : "runs on",
                 text(kernel_words(record), ", ", time_words(record["cost_ns"].real()),
                      scratch > 0 ? text(", ", bytes_words(scratch), " of scratch") : "", ": ",
                      record["reason"].string()));
  }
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
    ways.push_back(count_words(way.integer(), way.key() == "empty" ? "empty result" : way.key()));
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
  const Model model(arguments.model);
  const std::vector<std::optional<std::string>> shapes = model.match(arguments.shapes);
  std::vector<Tensor> tensors;
  Value inputs = Value::list();
  for (size_t i = 0; i < shapes.size(); ++i) {
    tensors.push_back(zeros_for(model.inputs()[i], shapes[i]));
    inputs.push_back(describe(model.inputs()[i], tensors.back()));
  }
  const std::vector<Value> records = explain([&] { tensors = model(tensors); });
  Value outputs = Value::list();
  for (size_t i = 0; i < tensors.size(); ++i) {
    outputs.push_back(describe(model.outputs()[i], tensors[i]));
  }
  return Value::map({named("inputs", inputs), named("outputs", outputs),
                     named("operators", Value::list(records)), named("totals", totals_of(records)),
                     named("counters", runtime.counters())});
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
