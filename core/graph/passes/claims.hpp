// Showing a graph to the plugins' fusers and partitioners, and checking what they claim.
#pragma once

#include <deque>

#include "core/graph/lent_graph.hpp"

struct od_claims {};

namespace opdock::core {

struct CheckedClaim {
  std::vector<int> nodes;  // in order
  Node replacement;        // it stands where the last of them did
};

// A partitioner's word on one node.
struct NodeClaim {
  bool is_taken = false;
  int32_t group = 0;
  double cost_ns = 0;
  std::string reason{};  // for declining it
};

// The functions that ask throw if a plugin fails or makes a malformed claim.
class Claims : public od_claims, public registry::Collector {
 public:
  Claims(Context& context, const Graph& graph) : context_(context), graph_(graph) {}

  std::deque<CheckedClaim> ask_fusers();
  // For each node.
  std::vector<NodeClaim> ask(const registry::Partitioner& partitioner);

  // The plugins' answers.
  void add(const od_claim* foreign);
  void answer(int32_t node, NodeClaim claim);

 private:
  template <class Definition>
  void show_graph(const Definition& definition, const std::string& who);
  void check_edges(const CheckedClaim& claim) const;

  Context& context_;
  const Graph& graph_;
  std::optional<LentGraph> lent_;
  const od_fuser_def* fuser_ = nullptr;  // that is being asked
  std::deque<CheckedClaim> fusions_;
  std::vector<NodeClaim> node_claims_;
};

}  // namespace opdock::core
