// Records what a forward does with its traced sizes.
#pragma once

#include <map>

#include "core/graph/traced_graph.hpp"

namespace opdock::core {

// It borrows the graph that is being traced.
class SizeTracer {
 public:
  // `serial` tells its sizes from those of other traces, which are plain numbers here.
  SizeTracer(const Graph& graph, uint64_t serial) : graph_(graph), serial_(serial) {}

  od_size extent(EdgeId edge, int axis);
  od_size element(EdgeId edge, int index, int64_t value);
  od_size compute(od_size_op op, od_size a, od_size b, int64_t value);
  // From now on the graph holds only while it has that value.
  void guard(od_size size) { guard(resolve(size)); }
  void guard(SizeRef size);
  void guard_attributes(std::span<const SizeUse> uses);
  void guard_extents(EdgeId edge) { segment_.described.push_back(edge); }
  bool has_guards() const { return has_guards_ || !segment_.described.empty(); }

  SizeRef resolve(od_size size) const;
  // Adds the edges whose extents or elements the uses follow from.
  void add_sources(std::span<const SizeUse> uses, EdgeIds& edges) const;

  // Those of the segment that is being traced; its graph is empty.
  const TracedGraph& segment() const { return segment_; }
  void start_segment();

 private:
  od_size add(SizeTerm term, int64_t value);
  od_size add_once(const SizeTerm& term, int64_t value);

  const Graph& graph_;
  uint64_t serial_;
  TracedGraph segment_{};
  std::vector<SizeTerm> all_;
  Shape values_;
  std::map<std::array<int64_t, 5>, od_size> known_;
  bool has_guards_ = false;
};

}  // namespace opdock::core
