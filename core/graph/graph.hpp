// What a trace records, and the planner's passes rewrite.
#pragma once

#include "core/eager/selection.hpp"
#include "core/runtime/site.hpp"

namespace opdock::core {

using EdgeId = int32_t;
using EdgeIds = std::vector<EdgeId>;
inline constexpr int kNone = -1;

// One tensor.
struct Edge {
  enum class Source { kNode, kArgument, kParameter, kLiteral };

  DescriptorRef desc;  // a node's result has a nominal layout until layouts are chosen
  Source source = Source::kNode;
  int index = 0;             // of the argument, parameter or literal
  bool is_constant = false;  // it changes only when a parameter is set
};

using SizeId = int32_t;

// Where an attribute of a node holds a traced size.
struct SizeUse {
  int attribute;
  int element;  // 0 unless it is a list
  SizeId size;
};

struct Node {
  const Operator* op = nullptr;
  EdgeIds inputs{};
  std::vector<Value> attributes{};  // as given
  std::shared_ptr<const Site> site{};
  EdgeIds outputs{};
  // A change of layout, which does nothing if the input turns out to have that layout.
  std::optional<Layout> wanted_layout{};
  // For a concat that appends to an argument: the storage that it plans on.
  std::optional<Room> room{};
  int appends_to = kNone;  // that argument, whether or not it has room
  std::vector<SizeUse> sizes{};
  // In an open template: the traced node whose attributes it takes at each size.
  int origin = kNone;
  bool is_tied = false;  // a fuser made it for just these extents

  bool is(std::string_view name) const { return name == op->name; }
  bool is_pure() const { return !op->has_flag(OD_OP_EFFECTS | OD_OP_RANDOM); }
  bool is_open() const { return origin != kNone || !sizes.empty(); }
};

// A constant for each channel, and what is done with it; or the weights that it is folded into.
struct Scaling {
  enum class Kind { kMultiply, kDivide, kShift, kWeights };
  EdgeId factor;
  Kind kind;
};
using ScaleChain = std::vector<Scaling>;

// Two extents that a pass has taken to be the same. Without `other`, the first is 1.
struct ExtentTie {
  EdgeId edge;
  int axis;
  EdgeId other = kNone;
  int other_axis = 0;
};

// Nodes are in an order in which they can run. Edges keep their ids, used or not.
struct Graph {
  std::vector<Edge> edges;
  std::vector<Node> nodes;
  std::vector<Node> folded;               // run when parameters change, not on each call
  std::vector<ScaleChain> folded_scales;  // the graph is right only while these are moderate
  std::vector<ExtentTie> ties;            // and while these hold
  std::vector<std::pair<EdgeId, EdgeId>> narrowed;  // and while these casts of constants are exact
  std::vector<TensorRef> literals;
  EdgeIds results;
  std::vector<int> appendable_arguments;  // the layouts depend on whether these have room

  const Descriptor& desc(EdgeId edge) const { return *edges[edge].desc; }
  EdgeId add_edge(Edge edge);
  // Runs the node's shape rule, gives it fresh outputs, appends it, and returns the first.
  EdgeId emit(Context& context, Node node);

  // Works out anew which results of nodes are constant, after a source has changed its kind.
  void find_constants();

  // For each edge: how often `nodes` and `results` use it, and which of `nodes` makes it, or kNone.
  std::vector<int> uses() const;
  std::vector<int> producers() const;
};

// Whether the host has got the address of a literal that the graph takes for a constant.
bool has_exposed_literal(const Graph& graph);

// For the node's dispatch record.
void note_lost_claim(Node& node, const PartitionNotes::LostClaim& claim);

// The policy's rules that might decide a call of `op` in the node's place.
inline registry::Rules rules_at(const Context& context, const Node& node, std::string_view op) {
  return context.dispatcher().rules_for(op, node.site->scope);
}
inline registry::Rules rules_for(const Context& context, const Node& node) {
  return rules_at(context, node, node.op->name);
}

// A node as the dispatcher sees it. It borrows the node.
class NodeCall {
 public:
  NodeCall(const Graph& graph, const Node& node);
  NodeCall(const NodeCall&) = delete;
  NodeCall& operator=(const NodeCall&) = delete;

  void set_input(size_t index, const Descriptor& desc) { inputs_[index] = &desc; }
  // With that layout for the first result.
  void require(const Descriptor& output);
  // With the layouts that the graph has for the results.
  void require_outputs(const Graph& graph, const Node& node);

  const Call& get() const { return call_; }
  registry::Inference infer(const Context& context) const {
    return {od_get_api(), call_, context.runtime().cpu(), context.dispatcher().machine()};
  }

 private:
  Few<const Descriptor*> inputs_;
  Few<const Descriptor*> outputs_;
  LentValues attributes_;
  Call call_;
};

// Text that only an equal attribute has.
std::string recipe_of(const Value& attribute);

// An attribute after the shape rule.
const od_value& canonical(const registry::Inference& inference, std::string_view name);
inline Ints canonical_ints(const registry::Inference& inference, std::string_view name) {
  const od_value& value = canonical(inference, name);
  return {value.as.integers, static_cast<size_t>(value.count)};
}

}  // namespace opdock::core
