// The parameters that a stream's plans take, by the names that its traces give them.
#pragma once

#include <map>
#include <set>

#include "core/graph/evaluate.hpp"

namespace opdock::core {

struct ParameterBook {
  int index_of(const std::string& name, const TensorRef& value) {
    const auto [known, is_new] = indices.try_emplace(name, static_cast<int>(values.size()));
    if (is_new) values.push_back(value);
    return known->second;
  }

  std::map<std::string, int> indices;
  std::vector<TensorRef> values;
  // Those whose elements the analysis has looked at. Its outcome holds only for the same.
  std::map<std::string, TensorRef> consulted;
};

// As in a Capture, for an edge of any kind: empty unless it is a parameter's.
inline std::string parameter_name(const Graph& graph, std::span<const std::string> literal_names,
                                  EdgeId id) {
  const Edge& edge = graph.edges[id];
  return edge.source == Edge::Source::kLiteral && edge.index < std::ssize(literal_names)
             ? literal_names[edge.index]
             : "";
}

// Computes the constants of a captured graph when they are asked for.
class KnownValues {
 public:
  KnownValues(Context& context, Graph graph, std::vector<std::string> literal_names,
              ParameterBook& book)
      : context_(&context),
        graph_(std::move(graph)),
        names_(std::move(literal_names)),
        book_(&book),
        producers_(graph_.producers()),
        values_(graph_.edges.size()) {}

  const Graph& graph() const { return graph_; }
  // Null for a source.
  const Node* maker(EdgeId edge) const {
    return edge < std::ssize(producers_) && producers_[edge] != kNone
               ? &graph_.nodes[producers_[edge]]
               : nullptr;
  }
  std::string name_of(EdgeId edge) const { return parameter_name(graph_, names_, edge); }

  TensorRef operator()(EdgeId edge) const {
    if (values_[edge]) return values_[edge];
    for (const EdgeId source : parameters_behind(edge))
      book_->consulted.emplace(name_of(source), graph_.literals[graph_.edges[source].index]);
    return values_[edge] = evaluate_constants(*context_, graph_, graph_.nodes, {}, {edge})[edge];
  }

  EdgeIds parameters_behind(EdgeId edge) const {
    EdgeIds found;
    std::set<EdgeId> seen;
    for (EdgeIds open{edge}; !open.empty();) {
      const EdgeId next = open.back();
      open.pop_back();
      if (!seen.insert(next).second) continue;
      if (!name_of(next).empty()) found.push_back(next);
      if (const Node* node = maker(next))
        open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    }
    return found;
  }

 private:
  Context* context_;
  Graph graph_;
  std::vector<std::string> names_;
  ParameterBook* book_;
  std::vector<int> producers_;
  mutable EdgeValues values_;
};

}  // namespace opdock::core
