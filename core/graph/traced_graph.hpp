// A graph as a trace leaves it, with what forward did to its sizes.
#pragma once

#include "core/graph/graph.hpp"

namespace opdock::core {

// A number, or the traced size that had this value.
struct SizeRef {
  int64_t value = 0;
  SizeId id = kNone;
};

struct SizeTerm {
  enum class Kind {
    kExtent,    // of axis `index` of `edge`
    kElement,   // element `index` of `edge`, an argument; the others are the terms beside it
    kComputed,  // from `a` and `b`
    kGuard,     // the graph holds only while `a` keeps its value
  };

  Kind kind;
  EdgeId edge = kNone;
  int index = 0;
  od_size_op op = 0;
  SizeRef a{};
  SizeRef b{};
  size_t after = 0;  // so many nodes came before it
};

struct TracedGraph {
  Graph graph;
  SizeId first_size = 0;  // those before it belong to earlier segments
  std::vector<SizeTerm> terms{};
  EdgeIds described{};  // the graph holds only while these keep their extents
  // Then the layouts of its arguments are those that plans gave, which forward has not seen.
  bool follows_cut = false;
};

// The attributes of a graph's nodes in their C form. It borrows all but their integers.
class AttributeTable {
 public:
  explicit AttributeTable(std::span<const Node> nodes);
  AttributeTable(const AttributeTable& other);
  AttributeTable& operator=(const AttributeTable&) = delete;

  Attributes operator[](size_t node) const {
    return Attributes(values_).subspan(starts_[node], starts_[node + 1] - starts_[node]);
  }
  // Returns whether that has changed it.
  bool set(size_t node, const SizeUse& use, int64_t value);

 private:
  void link_lists();

  std::vector<od_value> values_;
  Shape integers_;
  std::vector<size_t> starts_{0};
};

}  // namespace opdock::core
