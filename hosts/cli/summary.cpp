#include "cli/summary.hpp"

#include <fmt/format.h>

#include <map>

#include "cli/words.hpp"

namespace opdock::cli {
namespace {

constexpr size_t kMostListed = 5;

// "float32", or for a product of unlike operands "float32 with int4 weights".
std::string precision_of(const Value& record) {
  const std::vector<Value>& inputs = record["inputs"].items();
  if (inputs.empty()) return record["outputs"][size_t{0}]["dtype"].string();
  const std::string& own = inputs[0]["dtype"].string();
  if (inputs.size() < 2 || record["op"].string().find("quantized") == std::string::npos) return own;
  const Shape& rows = inputs[0]["shape"].ints();
  const Shape& weights = inputs[1]["shape"].ints();
  const bool has_nibbles = weights.size() == 2 && !rows.empty() && 2 * weights[1] == rows.back();
  return text(own, " with ", has_nibbles ? "int4" : inputs[1]["dtype"].string(), " weights");
}

std::string share_words(double cost_ns, double all_ns) {
  return fmt::format("{} ({:.0f}%)", time_words(cost_ns), all_ns > 0 ? 100 * cost_ns / all_ns : 0);
}

std::vector<std::string> sum_lines(const Value& sums, double all_ns) {
  std::vector<Value> sorted = sums.items();
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const Value& sum) { return sum["cost_ns"].real(); });
  std::vector<std::string> items;
  items.reserve(sorted.size());
  for (const Value& sum : sorted) {
    items.push_back(text(sum.key(), ": ", count_words(sum["calls"].integer(), "call"), " in ",
                         share_words(sum["cost_ns"].real(), all_ns)));
  }
  return wrapped(items);
}

std::vector<std::string> dearest_lines(std::vector<const Value*> records, double all_ns) {
  std::ranges::stable_sort(records, std::greater(),
                           [](const Value* record) { return (*record)["cost_ns"].real(); });
  records.resize(std::min(records.size(), kMostListed));
  std::vector<std::string> lines;
  for (const Value* each : records) {
    const Value& record = *each;
    const std::string& label = record["label"].string();
    lines.push_back(text(share_words(record["cost_ns"].real(), all_ns), "  ",
                         label.empty() ? record["block"].string() : label, ": ",
                         record["op"].string(), " on ", kernel_words(record)));
  }
  return lines;
}

}  // namespace

Value totals_of(const std::vector<Value>& records) {
  std::map<std::string, int64_t> ways;
  std::map<std::string, std::pair<int64_t, double>> backends;      // calls and cost
  std::map<std::string, std::pair<int64_t, int64_t>> conversions;  // count and bytes
  conversions["reorder"] = {};
  std::map<std::string, std::pair<int64_t, double>> precisions;  // likewise
  int64_t fallbacks = 0;
  for (const Value& record : records) {
    ++ways[record["how"].string()];
    fallbacks += record["fallback"].flag() ? 1 : 0;
    if (ran_kernel(record)) {
      for (auto* sums : {&backends[record["backend"].string()], &precisions[precision_of(record)]})
        *sums = {sums->first + 1, sums->second + record["cost_ns"].real()};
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
                     named("precisions", pairs(precisions, "calls", "cost_ns")),
                     named("conversions", pairs(conversions, "count", "bytes")),
                     named("fallbacks", fallbacks)});
}

void print_summary(const Value& totals, const std::vector<Value>& records) {
  std::vector<const Value*> kernels;
  std::vector<const Value*> fallbacks;
  double all_ns = 0;
  for (const Value& record : records) {
    if (ran_kernel(record)) kernels.push_back(&record);
    if (record["fallback"].flag()) fallbacks.push_back(&record);
    all_ns += record["cost_ns"].real();
  }
  std::vector<std::string> ways;
  for (const Value& way : totals["how"].items()) {
    const char* noun = way.key() == "empty" ? " result" : way.key() == "placed" ? " concat" : "";
    ways.push_back(count_words(way.integer(), way.key() + noun));
  }
  print_topic("operators", {fmt::format("{}{}{}", records.size(), ways.empty() ? "" : ": ",
                                        fmt::join(ways, ", "))});
  print_topic("backends", sum_lines(totals["backends"], all_ns));
  print_topic("precisions", sum_lines(totals["precisions"], all_ns));
  for (const Value& kind : totals["conversions"].items())
    print_topic(kind.key() + 's',
                {text(kind["count"].integer(), ", ", bytes_words(kind["bytes"].integer()))});
  std::vector<std::string> fallen = dearest_lines(fallbacks, all_ns);
  fallen.insert(fallen.begin(), text(fallbacks.size()));
  print_topic("fallbacks", fallen);
  print_topic("dearest", dearest_lines(kernels, all_ns));
  print_line(
      "Times are the dispatcher's estimates: `opdock bench` measures. `--all` shows every "
      "operator.");
}

}  // namespace opdock::cli
