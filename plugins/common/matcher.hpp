// The pattern matcher that fusers share: ways to walk a graph of float32 nodes, and to claim them.
#pragma once

#include <set>

#include "opdock/cpp/fusion.hpp"

namespace opdock::common {

class Matcher {
 public:
  static constexpr int32_t kNone = -1;

  explicit Matcher(Fusion& fusion) : fusion_(fusion), users_(fusion.edge_count()) {
    for (int32_t index = 0; index < fusion.node_count(); ++index) {
      for (const int32_t edge : fusion.node(index).input_edges()) users_[edge].push_back(index);
    }
  }

  const Fusion& fusion() const { return fusion_; }
  GraphNode node(int32_t index) const { return fusion_.node(index); }
  int32_t input(int32_t index, int operand) const { return node(index).input_edges()[operand]; }
  bool is_constant(int32_t edge) const {
    return (fusion_.edge(edge).flags & OD_EDGE_CONSTANT) != 0;
  }

  // Whether it is a call of `op` on float32. These four take and give kNone for no node.
  bool is(int32_t index, std::string_view op) const {
    return index != kNone && node(index).op() == op && takes_floats(node(index));
  }
  int32_t maker(int32_t edge, std::string_view op) const {
    return is(fusion_.edge(edge).producer, op) ? fusion_.edge(edge).producer : kNone;
  }
  // The same, if nothing else reads the edge.
  int32_t sole_maker(int32_t edge, std::string_view op) const {
    return fusion_.edge(edge).uses == 1 ? maker(edge, op) : kNone;
  }
  int32_t sole_user(int32_t index, std::string_view op) const {
    return is(sole_user(index), op) ? sole_user(index) : kNone;
  }
  // Of any operator and dtypes.
  int32_t sole_user(int32_t index) const {
    const int32_t edge = node(index).output_edge();
    return fusion_.edge(edge).uses == 1 && !users_[edge].empty() ? users_[edge][0] : kNone;
  }

  // Calls take(index), in the graph's order, for the nodes that follow from node `from`. It stops
  // at one that is refused, is not on floats, or changes the shape.
  template <class Take>
  void follow(int32_t from, const Take& take) const {
    std::set<int32_t> waiting;
    for (int32_t last = from;;) {
      const std::vector<int32_t>& users = users_[node(last).output_edge()];
      waiting.insert(users.begin(), users.end());
      if (waiting.empty()) return;
      last = waiting.extract(waiting.begin()).value();
      if (!takes_floats(node(last)) || node(last).output_count() != 1 ||
          !std::ranges::equal(node(last).output().shape(), node(from).output().shape()) ||
          !take(last)) {
        return;
      }
    }
  }

  // A claim of just that node, for an operator that takes its operands, and a conv's attributes.
  Claim claim_of(int32_t index, std::string op) const {
    const GraphNode own = node(index);
    Claim claim{{index}, std::move(op), {own.input_edges().begin(), own.input_edges().end()}};
    if (own.op() != "conv") return claim;
    for (const char* name : {"stride", "padding", "dilation"})
      claim.attributes.push_back(named(name, own.ints(name)));
    claim.attributes.push_back(named("groups", own.integer("groups")));
    return claim;
  }

  // If the claim's result goes only to an `add` of an operand of `shape`: takes that node in, and
  // gives the operand's edge. Otherwise kNone.
  int32_t take_addend(Claim& claim, Ints shape) const {
    const int32_t last = claim.nodes.back();
    const int32_t sum = sole_user(last, "add");
    if (sum == kNone) return kNone;
    const int other = input(sum, 0) == node(last).output_edge() ? 1 : 0;
    if (!std::ranges::equal(node(sum).input(other).shape(), shape)) return kNone;
    claim.nodes.push_back(sum);
    return input(sum, other);
  }

  // The same for a residual, which becomes the first operand of the operator "OP_add".
  bool take_residual(Claim& claim) const {
    const int32_t residual = take_addend(claim, node(claim.nodes.back()).output().shape());
    if (residual == kNone) return false;
    claim.op += "_add";
    claim.inputs.insert(claim.inputs.begin(), residual);
    return true;
  }

  // Makes the claim if nothing else needs what its nodes pass to each other.
  void add(const Claim& claim) const {
    const int32_t last = std::ranges::max(claim.nodes);
    const auto is_inside = [&](int32_t index) {
      return std::ranges::count(claim.nodes, index) > 0;
    };
    for (const int32_t index : claim.nodes) {
      const int32_t edge = node(index).output_edge();
      if (index != last &&
          std::ranges::count_if(users_[edge], is_inside) != fusion_.edge(edge).uses)
        return;
    }
    const auto is_made_inside = [&](int32_t edge) {
      return is_inside(fusion_.edge(edge).producer);
    };
    if (std::ranges::none_of(claim.inputs, is_made_inside)) fusion_.add(claim);
  }

 private:
  static bool takes_floats(const GraphNode& call) {
    for (int i = 0; i < call.input_count(); ++i) {
      const bool is_condition = i == 0 && call.op() == "where";
      if (call.input(i).dtype() != (is_condition ? DType::kBool : DType::kFloat32)) return false;
    }
    return true;
  }

  Fusion& fusion_;
  std::vector<std::vector<int32_t>> users_;  // of each edge, once for each use
};

}  // namespace opdock::common
