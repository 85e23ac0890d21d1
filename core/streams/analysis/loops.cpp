#include "core/streams/analysis/loops.hpp"

namespace opdock::core {
namespace {

// A view of the plain state.
struct Region {
  DescriptorRef view;
  int64_t offset = 0;

  bool operator==(const Region& other) const {
    return offset == other.offset && view->same_format(*other.view);
  }

  Region with(Shape shape, Shape strides, int64_t elements_further = 0) const {
    return {
        Descriptor::make(Desc(view->dtype(), std::move(shape), std::move(strides)), view->device()),
        offset + elements_further * size_of(view->dtype())};
  }
};

class LoopFinder {
 public:
  LoopFinder(const Context& context, const Graph& graph, EdgeId state)
      : context_(context),
        graph_(graph),
        producers_(graph.producers()),
        regions_(graph.edges.size()) {
    regions_[state] = {graph.edges[state].desc};
    for (const Node& node : graph.nodes) {
      if (node.op->has_flag(OD_OP_VIEW) && regions_[node.inputs[0]]) follow_view(node);
    }
  }

  std::vector<Loop> find(EdgeId next, const Region& whole) {
    if (!cover(next, whole)) return {};
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
      const Node& node = graph_.nodes[i];
      const auto reads = std::ranges::count_if(
          node.inputs, [&](EdgeId edge) { return regions_[edge].has_value(); });
      const bool is_known = std::ranges::count(loops_, i, &Loop::concat) == 1 ||
                            (!node.outputs.empty() && regions_[node.outputs[0]]);
      if (reads > (is_known ? 1 : 0)) return {};
    }
    const auto is_state = [&](EdgeId edge) { return regions_[edge].has_value(); };
    return std::ranges::any_of(graph_.results, is_state) ? std::vector<Loop>() : loops_;
  }

 private:
  // Empty if the node gives no views of that.
  std::vector<Region> views_of(const Node& node, const Region& region) const {
    NodeCall call(graph_, node);
    call.set_input(0, *region.view);
    const registry::Inference inference = call.infer(context_);
    std::vector<Region> views;
    for (const auto& [desc, offset] : inference.results()) {
      if (inference.gives_views()) views.push_back({desc, region.offset + offset});
    }
    return views;
  }

  void follow_view(const Node& node) {
    const std::vector<Region> views = views_of(node, *regions_[node.inputs[0]]);
    for (size_t i = 0; i < views.size(); ++i) regions_[node.outputs[i]] = views[i];
  }

  int axis_of(const Node& node) const {
    return static_cast<int>(canonical(NodeCall(graph_, node).infer(context_), "axis").as.integer);
  }

  // Whether `edge`, which becomes that region of the next state, is made of loops.
  bool cover(EdgeId edge, const Region& region) {
    if (producers_[edge] == kNone) return false;
    const Node& node = graph_.nodes[producers_[edge]];
    if (node.is("slice") || node.is("slice_axis")) return closes_loop(node, region);
    if (node.is("concat") || node.is("stack")) return cover_pieces(node, region);
    if (!node.is("expand_dims") && !node.is("squeeze") && !node.is("reshape")) return false;
    const Node back{&context_.runtime().op("reshape"),
                    {edge},
                    {named("shape", graph_.desc(node.inputs[0]).shape())}};
    const std::vector<Region> views = views_of(back, region);
    return !views.empty() && cover(node.inputs[0], views[0]);
  }

  bool cover_pieces(const Node& node, const Region& region) {
    const int axis = axis_of(node);
    Shape strides = to_shape(region.view->strides());
    if (node.is("stack")) strides.erase(strides.begin() + axis);
    int64_t start = 0;
    for (const EdgeId piece : node.inputs) {
      const Descriptor& desc = graph_.desc(piece);
      if (!cover(piece,
                 region.with(to_shape(desc.shape()), strides, start * region.view->stride(axis))))
        return false;
      start += node.is("stack") ? 1 : desc.extent(axis);
    }
    return true;
  }

  bool closes_loop(const Node& slice, const Region& region) {
    const int index = producers_[slice.inputs[0]];
    if (index == kNone) return false;
    const Node& concat = graph_.nodes[index];
    if (!concat.is("concat") || concat.inputs.size() != 2 || regions_[concat.inputs[0]] != region)
      return false;
    const Descriptor& joined = graph_.desc(concat.outputs[0]);
    const Descriptor& added = graph_.desc(concat.inputs[1]);
    if (added.is_empty() || region.view->is_empty() || added.dtype() != region.view->dtype())
      return false;
    const int axis = axis_of(concat);
    const Region all{Descriptor::make(Desc::plain(joined), joined.device())};
    const Region last = all.with(to_shape(region.view->shape()), to_shape(all.view->strides()),
                                 added.extent(axis) * all.view->stride(axis));
    if (views_of(slice, all) != std::vector{last}) return false;
    loops_.push_back({index, axis, region.view, region.offset});
    return true;
  }

  const Context& context_;
  const Graph& graph_;
  std::vector<int> producers_;
  std::vector<std::optional<Region>> regions_;  // of the edges that are views of the state
  std::vector<Loop> loops_;
};

}  // namespace

std::vector<Loop> find_loops(const Context& context, const Graph& graph, EdgeId state,
                             EdgeId next) {
  return LoopFinder(context, graph, state).find(next, {graph.edges[state].desc});
}

}  // namespace opdock::core
