// Whether parts of two traces are the same.
#pragma once

#include "core/eager/host_data.hpp"
#include "core/graph/graph.hpp"

namespace opdock::core {

inline bool same_attributes(const Node& a, const Node& b) {
  const LentValues first(a.attributes);
  const LentValues second(b.attributes);
  return std::equal(first.data(), first.data() + first.size(), second.data(),
                    second.data() + second.size(), [](const od_value& x, const od_value& y) {
                      return x.kind == y.kind && registry::same_content(x, y);
                    });
}

inline bool same_wiring(const Node& a, const Node& b) {
  return a.op == b.op && a.inputs == b.inputs && a.outputs == b.outputs;
}

inline bool same_values(Context& context, Tensor& a, Tensor& b) {
  if (!a.desc().same_format(b.desc())) return false;
  if (&a.storage() == &b.storage() && a.offset() == b.offset()) return true;
  std::vector<std::byte> first(a.desc().bytes());
  std::vector<std::byte> second(first.size());
  read(context, a, first);
  read(context, b, second);
  return first == second;
}

}  // namespace opdock::core
