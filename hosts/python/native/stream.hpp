// The handle behind opdock.Stream.
#pragma once

#include "native/thread.hpp"

namespace opdock::python {

void add_stream_type(nb::module_& module);

}  // namespace opdock::python
