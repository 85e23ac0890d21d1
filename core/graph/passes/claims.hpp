// Showing a graph to the plugins' fusers, and checking what they claim.
#pragma once

#include <deque>

#include "core/graph/graph.hpp"

struct od_claims {};

namespace opdock::core {

struct CheckedClaim {
  std::vector<int> nodes;  // in order
  Node replacement;        // it stands where the last of them did
};

class Claims : public od_claims, public registry::Collector {
 public:
  // Throws if a fuser fails or makes a malformed claim.
  Claims(Context& context, const Graph& graph);
  ~Claims();

  void add(const od_claim* foreign);

  std::deque<CheckedClaim> checked;

 private:
  class Signatures;

  void check_edges(const CheckedClaim& claim) const;

  Context& context_;
  const Graph& graph_;
  std::vector<od_edge> edges_;
  std::unique_ptr<Signatures> signatures_;
  bool holds_at_any_size_ = false;  // what the fuser that is running claims
};

}  // namespace opdock::core
