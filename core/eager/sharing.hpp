// Handing tensors to other processes.
#pragma once

#include "core/runtime/context.hpp"
#include "os/os.hpp"

namespace opdock::core {

// See od_tensor_share and od_tensor_map.
std::pair<os::File, int64_t> share(const Context& context, const Tensor& tensor);
TensorRef map_shared(Context& context, const od_desc* foreign, int file, int64_t offset);

}  // namespace opdock::core
