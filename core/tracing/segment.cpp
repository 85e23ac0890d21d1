#include "core/tracing/segment.hpp"

#include <set>

#include "core/eager/host_data.hpp"

namespace opdock::core {
namespace {

class Extraction {
 public:
  Extraction(const Graph& whole, TracedGraph& part, Slots& arguments)
      : whole_(whole), part_(part.graph), arguments_(arguments) {}

  EdgeId own(EdgeId id) {
    const auto [known, is_new] = ids_.try_emplace(id);
    if (!is_new) return known->second;
    Edge edge = whole_.edges[id];
    if (edge.source == Edge::Source::kArgument) {
      arguments_.push_back(std::exchange(edge.index, static_cast<int>(arguments_.size())));
    } else if (edge.source == Edge::Source::kLiteral) {
      const int index = std::exchange(edge.index, static_cast<int>(part_.literals.size()));
      part_.literals.push_back(whole_.literals[index]);
    }
    return known->second = part_.add_edge(std::move(edge));
  }

  void add(Node node) {
    for (EdgeIds* edges : {&node.inputs, &node.outputs}) {
      for (EdgeId& edge : *edges) edge = own(edge);
    }
    part_.nodes.push_back(std::move(node));
  }

 private:
  const Graph& whole_;
  Graph& part_;
  Slots& arguments_;
  std::unordered_map<EdgeId, EdgeId> ids_;
};

template <class T>
Shape read_as(Context& context, Tensor& tensor) {
  Few<T, 8> elements(tensor.desc().elements());
  read(context, tensor, std::as_writable_bytes(std::span(elements.data(), elements.size())));
  return {elements.begin(), elements.end()};
}

}  // namespace

Segment extract_segment(const Graph& graph, std::span<const int> producers, size_t first,
                        const EdgeIds& results, TracedGraph sizes) {
  const auto nodes = std::span(graph.nodes).subspan(first);
  EdgeIds open = results;
  for (const Node& node : nodes) open.insert(open.end(), node.inputs.begin(), node.inputs.end());
  std::set<size_t> earlier;
  while (!open.empty()) {
    const EdgeId edge = open.back();
    open.pop_back();
    if (graph.edges[edge].source != Edge::Source::kNode) continue;
    const auto producer = static_cast<size_t>(producers[edge]);
    const EdgeIds& inputs = graph.nodes[producer].inputs;
    if (producer < first && earlier.insert(producer).second)
      open.insert(open.end(), inputs.begin(), inputs.end());
  }

  const auto traced = std::make_shared<TracedGraph>(std::move(sizes));
  Segment segment{traced, {}};
  Extraction extraction(graph, *traced, segment.arguments);
  for (const size_t node : earlier) extraction.add(graph.nodes[node]);
  for (const Node& node : nodes) extraction.add(node);
  for (const EdgeId result : results) traced->graph.results.push_back(extraction.own(result));
  for (EdgeId& edge : traced->described) edge = extraction.own(edge);
  for (SizeTerm& term : traced->terms) {
    if (term.edge != kNone) term.edge = extraction.own(term.edge);
    term.after = term.after - first + earlier.size();
  }
  return segment;
}

Shape read_integers(Context& context, Tensor& tensor) {
  const DType dtype = tensor.desc().dtype();
  if (dtype == DType::kInt64) return read_as<int64_t>(context, tensor);
  if (dtype == DType::kInt32) return read_as<int32_t>(context, tensor);
  Shape flags = read_as<uint8_t>(context, tensor);
  for (int64_t& flag : flags) flag = flag != 0 ? 1 : 0;
  return flags;
}

}  // namespace opdock::core
