// Opdock's nodes in the terms of XNNPACK's subgraph API, whose images have their channels last.
#pragma once

#include <xnnpack.h>

#include <deque>
#include <opdock/plugin.hpp>

namespace xnnpack {

void check(xnn_status status, const char* doing);

// Why XNNPACK cannot take the node; empty if it can.
std::string objection_to(const opdock::GraphView& graph, const opdock::GraphNode& node);

// Its external values are numbered as a frame's operands: the inputs, and then the outputs.
class Subgraph {
 public:
  explicit Subgraph(const opdock::Partition& partition);

  xnn_subgraph_t get() const { return raw_.get(); }

 private:
  uint32_t value_of(const opdock::Partition& partition, int32_t edge, const opdock::DescView& desc,
                    int rank);
  uint32_t add_constant(opdock::Shape shape, std::span<const float> plain);
  void add_node(const opdock::Partition& partition, const opdock::GraphNode& node);

  std::unique_ptr<xnn_subgraph, decltype(&xnn_delete_subgraph)> raw_{nullptr, xnn_delete_subgraph};
  std::vector<uint32_t> values_;              // of each edge that is not constant
  std::deque<std::vector<float>> constants_;  // a runtime goes on reading some of them
};

}  // namespace xnnpack
