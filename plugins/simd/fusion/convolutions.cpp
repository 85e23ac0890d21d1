// Finds each convolution, with the scale, shift and relu before it and the residual and relu after.
#include "simd/ops/conv/fused.hpp"

namespace opdock::simd::layers {
namespace {

bool is(const GraphNode& node, std::string_view op) {
  for (int i = 0; i < node.input_count(); ++i) {
    if (node.input(i).dtype() != DType::kFloat32) return false;
  }
  return node.op() == op;
}

bool has_one_value_per_channel(const DescView& factor, const DescView& x) {
  const int axis = factor.rank() - x.rank() + 1;
  return axis >= 0 && axis <= 1 && factor.extent(axis) == x.extent(1) &&
         factor.elements() == x.extent(1);
}

class Finder {
 public:
  explicit Finder(Fusion& fusion) : fusion_(fusion), users_(fusion.edge_count(), -1) {
    for (int32_t index = 0; index < fusion.node_count(); ++index) {
      for (const int32_t edge : fusion.node(index).input_edges()) users_[edge] = index;
    }
  }

  void claim_around(int32_t index) {
    const GraphNode conv = fusion_.node(index);
    if (!is(conv, "conv")) return;
    Claim claim{{index}, "simd.conv", {conv.input_edges().begin(), conv.input_edges().end()}};
    for (const char* name : {"stride", "padding", "dilation"}) {
      claim.attributes.push_back(named(name, conv.ints(name)));
    }
    claim.attributes.push_back(named("groups", conv.integer("groups")));
    claim_with_tails(claim);
    if (take_head(claim, conv.input(0))) claim_with_tails(claim);
  }

 private:
  // The claim, and each longer one too, since a tail may go to another convolution.
  void claim_with_tails(Claim claim) {
    fusion_.add(claim);
    const GraphNode conv = fusion_.node(claim.nodes.back());
    int32_t result = conv.output_edge();
    if (const std::optional<GraphNode> add = sole_user(result, "add")) {
      const int other = add->input_edges()[0] == result ? 1 : 0;
      if (!std::ranges::equal(add->input(other).shape(), conv.output().shape())) return;
      claim.op += "_add";
      claim.inputs.insert(claim.inputs.begin(), add->input_edges()[other]);
      claim.nodes.push_back(users_[std::exchange(result, add->output_edge())]);
      fusion_.add(claim);
    }
    if (sole_user(result, "relu")) {
      claim.attributes.push_back(named("relu", true));
      claim.nodes.push_back(users_[result]);
      fusion_.add(claim);
    } else if (const std::optional<GraphNode> prelu = sole_user(result, "prelu")) {
      const DescView slope = prelu->input(1);
      if (prelu->input_edges()[1] == result || slope.rank() > conv.output().rank() ||
          (slope.elements() != 1 && !has_one_value_per_channel(slope, conv.output()))) {
        return;
      }
      claim.attributes.push_back(named("prelu", true));
      claim.inputs.push_back(prelu->input_edges()[1]);
      claim.nodes.push_back(users_[result]);
      fusion_.add(claim);
    }
  }

  // Takes in relu(x * scale + shift), if that is what the convolution reads.
  bool take_head(Claim& claim, const DescView& x) const {
    for (const std::string_view op : {"relu", "add", "multiply"}) {
      const od_edge& edge = fusion_.edge(claim.inputs[0]);
      if (edge.uses != 1 || edge.producer < 0 || !is(fusion_.node(edge.producer), op)) return false;
      const GraphNode node = fusion_.node(edge.producer);
      const int main = std::ranges::equal(node.input(0).shape(), x.shape()) ? 0 : 1;
      claim.nodes.insert(claim.nodes.begin(), edge.producer);
      claim.inputs[0] = node.input_edges()[main];
      if (op == "relu") continue;
      if (!std::ranges::equal(node.input(main).shape(), x.shape()) ||
          !has_one_value_per_channel(node.input(1 - main), x)) {
        return false;
      }
      claim.inputs.insert(claim.inputs.end() - (op == "add" ? 0 : 1), node.input_edges()[1 - main]);
    }
    return true;
  }

  std::optional<GraphNode> sole_user(int32_t edge, std::string_view op) const {
    if (fusion_.edge(edge).uses != 1 || users_[edge] < 0) return std::nullopt;
    const GraphNode user = fusion_.node(users_[edge]);
    return is(user, op) ? std::optional(user) : std::nullopt;
  }

  Fusion& fusion_;
  std::vector<int32_t> users_;
};

}  // namespace

void claim_layers(Fusion& fusion) {
  Finder finder(fusion);
  for (int32_t index = 0; index < fusion.node_count(); ++index) finder.claim_around(index);
}

}  // namespace opdock::simd::layers
