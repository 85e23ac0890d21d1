// Tensors from and to other libraries' arrays, and other processes.
#pragma once

#include "native/tensor.hpp"

namespace opdock::python {

// Whether it offers DLPack.
bool is_array(nb::handle object);

// Over the array's own memory, where a descriptor can say how that lies and no trace is under way.
// Otherwise it is a copy; null if the elements are of no dtype of ours.
Tensor borrow_array(nb::handle array);
// Of an array, or of anything that NumPy can make one from.
Tensor copy_array(nb::handle data);

// Whether another library's array lies over its memory.
bool is_shared(const Tensor& tensor);

// A tensor or an array, as the memory that a result goes into.
Tensor destination(nb::handle object);

void add_exchange(nb::module_& module);

}  // namespace opdock::python
