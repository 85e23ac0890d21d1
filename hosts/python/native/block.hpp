// BlockBase, which holds a block's handle and calls it. opdock._block builds Block on it.
#pragma once

#include "native/callbacks.hpp"

namespace opdock::python {

class Members;

bool is_block(nb::handle object);

// These throw TypeError for any other object.
const Block& block_of(nb::handle object);
Watch& watch_of(nb::handle object);
Members& members_of(nb::handle object);

void add_block_type(nb::module_& module);

}  // namespace opdock::python
