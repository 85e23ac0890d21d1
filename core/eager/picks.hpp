// index and index_update, where every axis has indices and they pick a few elements of many. Their
// decompositions would take time for all the elements.
#pragma once

#include "core/eager/selection.hpp"

namespace opdock::core {

// The same elements, as a gather or a scatter along one axis would name them.
struct Picks {
  TensorRef span;  // all the memory from the operand's first element to its last
  TensorRef places;
};

// None if the call is of another kind, or an index is out of range. Throws if the call is wrong in
// any other way.
std::optional<Picks> find_picks(Context& context, const Operator& op, Inputs inputs,
                                Attributes attributes);

}  // namespace opdock::core
