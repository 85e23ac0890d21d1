#include "cli/picture.hpp"

#include <fmt/format.h>

#include <map>
#include <set>

#include "cli/graphviz.hpp"
#include "cli/words.hpp"

namespace opdock::cli {
namespace {

using Lines = std::vector<std::string>;

// Pale, and none of them red, which is for conversions.
constexpr std::array kColours{"#a6cee3", "#b2df8a", "#ffe699", "#cab2d6", "#8dd3c7", "#d9d9d9"};
constexpr const char* kPort = "shape=ellipse, style=solid";
constexpr const char* kFree = R"(style="rounded,dashed")";
constexpr const char* kConversion =
    R"(shape=hexagon, style=filled, color="#c62828", fillcolor="#c62828", fontcolor=white, margin=0)";

// A plan lists the reorder before a view as a copy, which is its own conversion.
bool is_only_a_reorder(const Value& record) {
  const std::vector<Value>& steps = record["conversions"].items();
  return record["op"].string() == "copy" && steps.size() == 1 &&
         steps[0]["kind"].string() == "reorder" && steps[0]["side"].string() == "input" &&
         steps[0]["to"].string() == record["outputs"][0]["layout"].string();
}

class Picture {
 public:
  explicit Picture(const Value& report) {
    // By name, so that the colours do not depend on which operator comes first.
    for (const Value& backend : report["totals"]["backends"].items()) {
      styles_[backend.key()] =
          text("fillcolor=\"", kColours[styles_.size() % kColours.size()], '"');
    }
    for (const Value& input : report["inputs"].items()) {
      producers_[input["id"].integer()] = add_node({input["name"].string()}, kPort);
    }
    for (const Value& record : report["operators"].items()) add_record(record);
    for (const Value& output : report["outputs"].items()) {
      const int node = add_node({output["name"].string()}, kPort);
      if (const int* producer = producer_of(output))
        add_edge(*producer, node, operand_words(output));
    }
    add_legend();
  }

  std::string source() const {
    return text(R"(digraph plan {
  graph [fontname=Helvetica, fontsize=11, ranksep=0.3];
  node [fontname=Helvetica, fontsize=11, shape=box, style="rounded,filled"];
  edge [fontname=Helvetica, fontsize=9, color="#555555"];
)",
                body_, "}\n");
  }

 private:
  int add_node(const Lines& lines, std::string_view style) {
    body_ += fmt::format("  n{} [label={}, {}];\n", nodes_, dot_label(lines), style);
    return nodes_++;
  }

  void add_edge(int from, int to, const std::string& words) {
    body_ += fmt::format("  n{} -> n{} [label={}];\n", from, to, dot_label({' ' + words}));
  }

  // Null for a weight.
  const int* producer_of(const Value& operand) const {
    const auto found = producers_.find(operand["id"].integer());
    return found != producers_.end() ? &found->second : nullptr;
  }

  // Where an edge starts, and what it will carry.
  struct Flow {
    int node;
    std::string words;
  };

  // Leads an operand through its conversions.
  Flow convert(int node, const Value& record, const std::string& side, int64_t index) {
    const Value& operand = record[side + 's'][index];
    Flow flow{node, operand_words(operand)};
    for (const Value& step : record["conversions"].items()) {
      if (step["side"].string() != side || step["operand"].integer() != index) continue;
      const std::string shape = shape_words(operand["shape"].ints()) + ' ';
      const std::string& kind = step["kind"].string();
      const int next = add_node({kind, bytes_words(step["bytes"].integer())}, kConversion);
      add_edge(flow.node, next, shape + step["from"].string());
      flow = {next, shape + step["to"].string()};
      conversions_.insert(kind);
    }
    return flow;
  }

  void add_record(const Value& record) {
    const std::string& how = record["how"].string();
    // The parts of a decomposition have their own records, and a view shows on its reader's edge.
    if (how == "decomposition" || (how == "view" && record["conversions"].items().empty())) return;
    std::vector<Flow> flows;
    Lines constants;
    for (size_t i = 0; i < record["inputs"].items().size(); ++i) {
      if (const int* producer = producer_of(record["inputs"][i])) {
        flows.push_back(convert(*producer, record, "input", static_cast<int64_t>(i)));
      } else {
        constants.push_back(shape_words(record["inputs"][i]["shape"].ints()));
      }
    }
    if (is_only_a_reorder(record) && !flows.empty()) {
      producers_[record["outputs"][0]["id"].integer()] = flows[0].node;
      return;
    }
    const std::string& backend = record["backend"].string();
    has_free_ = has_free_ || backend.empty();
    const int node = add_node(
        {text(record["op"].string(), how == "kernel" ? "" : " (" + how + ')'),
         record["label"].string().empty() ? record["block"].string() : record["label"].string(),
         constants.empty() ? "" : fmt::format("with {}", fmt::join(constants, ", ")),
         backend.empty() ? "free"
                         : text(kernel_words(record), ", ", time_words(record["cost_ns"].real()),
                                record["fallback"].flag() ? ", FALLBACK" : "")},
        backend.empty() ? kFree : styles_.at(backend));
    for (const Flow& flow : flows) add_edge(flow.node, node, flow.words);
    for (size_t i = 0; i < record["outputs"].items().size(); ++i) {
      producers_[record["outputs"][i]["id"].integer()] =
          convert(node, record, "output", static_cast<int64_t>(i)).node;
    }
  }

  void add_legend() {
    body_ += "  subgraph cluster_legend {\n  label=\"Legend (times are estimates)\"; color=gray;\n";
    const int first = nodes_;
    for (const auto& [backend, style] : styles_) add_node({backend}, style);
    for (const std::string& kind : conversions_) add_node({kind}, kConversion);
    if (has_free_) add_node({"free: no kernel runs"}, kFree);
    for (int node = first + 1; node < nodes_; ++node) {
      body_ += fmt::format("  n{} -> n{} [style=invis];\n", node - 1, node);
    }
    body_ += "  }\n";
  }

  std::string body_;
  int nodes_ = 0;
  std::map<int64_t, int> producers_;  // the node that last wrote each id
  std::map<std::string, std::string> styles_;
  std::set<std::string> conversions_;
  bool has_free_ = false;
};

}  // namespace

std::string draw_plan(const Value& report) { return Picture(report).source(); }

}  // namespace opdock::cli
