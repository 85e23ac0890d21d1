// Going backwards, each edge gets the box that its users need. Going forwards, nodes are rewritten
// to compute just that.
#include "core/graph/passes/passes.hpp"

namespace opdock::core {
namespace {

// A narrowed node reads strided windows, which some kernels take badly. Small savings would not
// pay.
constexpr double kLeastSaving = 0.25;

struct Box {
  explicit Box(Ints shape) : begin(shape.size()), end(shape.begin(), shape.end()) {}
  bool operator==(const Box&) const = default;

  double elements() const {
    double count = 1;
    for (size_t axis = 0; axis < begin.size(); ++axis)
      count *= static_cast<double>(end[axis] - begin[axis]);
    return count;
  }

  Shape begin, end;
};

// How a node computes one box of its result.
struct Narrowing {
  Box output;
  std::vector<Box> inputs;
  Shape padding{};  // a convolution's
};

class SlicePusher {
 public:
  SlicePusher(Context& context, Graph& graph)
      : context_(context), graph_(graph), needed_(graph.edges.size()), parts_(graph.edges.size()) {}

  void run() {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    graph_.nodes.reserve(nodes.size());
    std::vector<std::optional<Narrowing>> narrowings(nodes.size());
    for (const EdgeId result : graph_.results) need(result, whole(result));
    for (size_t i = nodes.size(); i-- > 0;) {
      narrowings[i] = narrowing(nodes[i]);
      for (size_t input = 0; input < nodes[i].inputs.size(); ++input) {
        const EdgeId edge = nodes[i].inputs[input];
        need(edge, narrowings[i] ? narrowings[i]->inputs[input] : whole(edge));
      }
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      narrowings[i] ? rewrite(std::move(nodes[i]), *narrowings[i])
                    : graph_.nodes.push_back(std::move(nodes[i]));
    }
  }

 private:
  Box whole(EdgeId edge) const { return Box(graph_.desc(edge).shape()); }

  void need(EdgeId edge, const Box& box) {
    if (!needed_[edge]) needed_[edge] = box;
    for (size_t axis = 0; axis < box.begin.size(); ++axis) {
      needed_[edge]->begin[axis] = std::min(needed_[edge]->begin[axis], box.begin[axis]);
      needed_[edge]->end[axis] = std::max(needed_[edge]->end[axis], box.end[axis]);
    }
  }

  std::optional<Narrowing> narrowing(const Node& node) const {
    if (node.outputs.size() != 1 || !needed_[node.outputs[0]] || !node.is_pure())
      return std::nullopt;
    const Descriptor& result = graph_.desc(node.outputs[0]);
    if (result.is_empty()) return std::nullopt;
    Box box = *needed_[node.outputs[0]];
    if (node.is("slice")) return through_slice(node, box);
    // A narrowed node has other shapes and strides than the policy was written for.
    if (!rules_for(context_, node).empty()) return std::nullopt;
    // Channels stay whole: they may be blocked, where a slice would have to copy.
    if (result.rank() > 2) {
      box.begin[1] = 0;
      box.end[1] = result.extent(1);
    }
    if (box.elements() > (1 - kLeastSaving) * static_cast<double>(result.elements()))
      return std::nullopt;
    if (node.op->has_flag(OD_OP_ELEMENTWISE)) return through_elementwise(node, box);
    return node.is("conv") ? through_conv(node, box) : std::nullopt;
  }

  std::optional<Narrowing> through_slice(const Node& node, const Box& box) const {
    // Against a plain input the rule always gives a view, whose offset says where it starts.
    const DescriptorRef plain = Descriptor::make(Desc::plain(graph_.desc(node.inputs[0])),
                                                 graph_.desc(node.inputs[0]).device());
    NodeCall call(graph_, node);
    call.set_input(0, *plain);
    const registry::Inference inference = call.infer(context_);
    const auto& [view, bytes] = inference.results()[0];
    Box input = box;
    for (int axis = 0; axis < plain->rank(); ++axis) {
      if (view->extent(axis) > 1 && view->stride(axis) != plain->stride(axis)) return std::nullopt;
      const int64_t stride = plain->stride(axis) * size_of(plain->dtype());
      const int64_t start = stride == 0 ? 0 : bytes / stride % plain->extent(axis);
      input.begin[axis] += start;
      input.end[axis] += start;
    }
    return Narrowing{box, {input}};
  }

  Narrowing through_elementwise(const Node& node, const Box& box) const {
    Narrowing narrowing{box, {}};
    for (const EdgeId edge : node.inputs) {
      Box& input = narrowing.inputs.emplace_back(whole(edge));
      for (size_t axis = 0, at = box.begin.size() - input.begin.size(); axis < input.begin.size();
           ++axis, ++at) {
        if (input.end[axis] == 1) continue;
        input.begin[axis] = box.begin[at];
        input.end[axis] = box.end[at];
      }
    }
    return narrowing;
  }

  std::optional<Narrowing> through_conv(const Node& node, const Box& box) const {
    const NodeCall call(graph_, node);
    const registry::Inference inference = call.infer(context_);
    const Ints padding = canonical_ints(inference, "padding");
    Narrowing narrowing{box, {}, Shape(padding.size())};
    for (const EdgeId edge : node.inputs) narrowing.inputs.push_back(whole(edge));
    Box& x = narrowing.inputs[0];
    x.begin[0] = box.begin[0];
    x.end[0] = box.end[0];
    for (size_t i = 0, axis = 2; axis < x.begin.size(); ++i, ++axis) {
      const int64_t stride = canonical_ints(inference, "stride")[i];
      const int64_t taps = graph_.desc(node.inputs[1]).extent(axis);
      const int64_t reach = (taps - 1) * canonical_ints(inference, "dilation")[i] + 1;
      const int64_t first = box.begin[axis] * stride - padding[i];
      const int64_t last = (box.end[axis] - 1) * stride - padding[i] + reach;
      x.begin[axis] = std::max<int64_t>(first, 0);
      x.end[axis] = std::min(last, x.end[axis]);
      if (x.begin[axis] >= x.end[axis]) return std::nullopt;  // the windows hold only padding
      narrowing.padding[i] = x.begin[axis] - first;
      narrowing.padding[i + padding.size() / 2] = last - x.end[axis];
    }
    return narrowing;
  }

  // An edge that holds just `box` of the original one.
  EdgeId window(const Node& user, EdgeId original, Box box) {
    const auto [edge, held] = parts_[original].value_or(std::pair(original, whole(original)));
    if (held == box) return edge;
    for (size_t axis = 0; axis < box.begin.size(); ++axis) {
      box.begin[axis] -= held.begin[axis];
      box.end[axis] -= held.begin[axis];
    }
    return graph_.emit(context_, {context_.runtime().ops().slice,
                                  {edge},
                                  {named("begin", box.begin), named("end", box.end)},
                                  user.site});
  }

  void rewrite(Node node, const Narrowing& narrowing) {
    const EdgeId original = node.outputs[0];
    for (size_t i = 0; i < node.inputs.size(); ++i)
      node.inputs[i] = window(node, node.inputs[i], narrowing.inputs[i]);
    if (node.is("conv")) {
      std::erase_if(node.attributes,
                    [](const Value& attribute) { return attribute.key() == "padding"; });
      node.attributes.push_back(named("padding", narrowing.padding));
    }
    if (narrowing.output != whole(original)) {
      parts_[original].emplace(node.is("slice") ? node.inputs[0] : graph_.emit(context_, node),
                               narrowing.output);
      return;
    }
    // Only a slice is rewritten though all of it is needed. It keeps its edge, which others name.
    node.attributes = {named("begin", Shape()), named("end", Shape())};
    graph_.nodes.push_back(std::move(node));
  }

  Context& context_;
  Graph& graph_;
  std::vector<std::optional<Box>> needed_;
  std::vector<std::optional<std::pair<EdgeId, Box>>> parts_;  // what stands for a narrowed edge
};

}  // namespace

void push_slices(Context& context, Graph& graph) {
  if (std::ranges::any_of(graph.nodes, [](const Node& node) { return node.is("slice"); }))
    SlicePusher(context, graph).run();
}

}  // namespace opdock::core
