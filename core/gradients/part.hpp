// Which part of its operand a recorded slice has read.
#pragma once

#include "core/gradients/call_entry.hpp"

namespace opdock::core {

// Along every axis: `count` indices from `begin`, `step` apart.
struct Part {
  // The same elements in a tensor of which `outer` is the part that this one was taken from.
  Part within(const Part& outer) const;
  // Of a slice that takes it.
  std::vector<Value> attributes() const;
  int64_t elements() const { return element_count(count); }

  Shape begin, count, step;
};

// Whether it is a call of slice, slice_axis or split.
bool takes_parts(const TapeEntry& entry);
// One for each result of such a call.
std::vector<Part> parts_taken(const Context& context, const CallEntry& entry);

}  // namespace opdock::core
