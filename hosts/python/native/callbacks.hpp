// The runtime's calls of Python: a block's forward, and its hooks.
#pragma once

#include "native/values.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::python {

// The Python object of a block; null once that is gone. The runtime does not own it, since the
// collector could not see a cycle through there. A parent keeps its children's objects instead.
using Self = std::shared_ptr<PyObject*>;

// Its forward is the method of that name.
Block define_block(const char* type, const Self& self);

// It calls the methods `_before` and `_after` with `key`.
int64_t add_hook(const Block& block, const Self& self, int64_t key, bool has_before,
                 bool has_after);

}  // namespace opdock::python
