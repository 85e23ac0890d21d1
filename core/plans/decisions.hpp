// How each node of a graph whose layouts are chosen is carried out.
#pragma once

#include <deque>

#include "core/graph/instance.hpp"

namespace opdock::core {

struct Decision {
  Few<DescriptorRef, 1> results{};
  // Without one the results are views of the first input, at these offsets, after this reorder.
  SelectionRef selection{};
  Few<int64_t, 1> offsets{};
  registry::Route reorder{};
  // For a concat: the storage that it makes. With `append`, that has room to spare.
  std::optional<Room> room{};
  SelectionRef append{};
};

// It borrows the graph. Nodes that are alike share one decision.
class Decisions {
 public:
  // At the graph's own size. Throws OD_UNSUPPORTED if a node decomposes.
  Decisions(Context& context, const Graph& graph);
  // At another, with the kernels and layouts of `first`, which it borrows. Only the nodes whose
  // operands differ are decided again. Throws an error that `is_misfit` if that cannot be done.
  Decisions(Context& context, const Decisions& first, const Instance& instance, Inputs arguments);
  Decisions(const Decisions&) = delete;
  Decisions& operator=(const Decisions&) = delete;

  const Graph& graph() const { return graph_; }
  const Decision& of(size_t node) const { return *of_nodes_[node]; }
  const Descriptor& desc(EdgeId edge) const { return *descs_[edge]; }
  // Only at the graph's own size.
  const Readers& readers() const { return shared_->readers; }
  // Only at another: for each node, whether it was decided again.
  const std::vector<bool>& differs() const { return differs_; }

 private:
  class Maker;
  // What the other sizes start from.
  struct Shared {
    explicit Shared(const Graph& graph);

    AttributeTable attributes;
    Readers readers;
    EdgeIds arguments;
    std::vector<bool> may_differ;  // of each node: although its operands do not
  };

  const Graph& graph_;
  std::optional<Shared> shared_;  // only at the graph's own size
  std::vector<bool> differs_;
  std::vector<const Decision*> of_nodes_;
  std::vector<const Descriptor*> descs_;
  std::deque<Decision> made_;
};

}  // namespace opdock::core
