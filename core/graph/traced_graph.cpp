#include "core/graph/traced_graph.hpp"

namespace opdock::core {

AttributeTable::AttributeTable(std::span<const Node> nodes) {
  starts_.reserve(nodes.size() + 1);
  for (const Node& node : nodes) {
    for (const Value& attribute : node.attributes) {
      values_.push_back(*LentValues(attribute).data());
      if (attribute.kind() == OD_INTS)
        integers_.insert(integers_.end(), attribute.ints().begin(), attribute.ints().end());
    }
    starts_.push_back(values_.size());
  }
  link_lists();
}

AttributeTable::AttributeTable(const AttributeTable& other)
    : values_(other.values_), integers_(other.integers_), starts_(other.starts_) {
  link_lists();
}

void AttributeTable::link_lists() {
  const int64_t* next = integers_.data();
  for (od_value& value : values_) {
    if (value.kind == OD_INTS) value.as.integers = std::exchange(next, next + value.count);
  }
}

bool AttributeTable::set(size_t node, const SizeUse& use, int64_t value) {
  od_value& attribute = values_[starts_[node] + use.attribute];
  int64_t& held = attribute.kind == OD_INT
                      ? attribute.as.integer
                      : integers_[attribute.as.integers - integers_.data() + use.element];
  return std::exchange(held, value) != value;
}

}  // namespace opdock::core
