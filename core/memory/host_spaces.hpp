// The two standard spaces beside "cpu": "cpu_pinned" is page-locked, and other processes can map
// "cpu_shared".
#pragma once

#include "core/base/file.hpp"
#include "core/runtime/context.hpp"

namespace opdock {
class Registrar;
}

namespace opdock::core {

void add_host_spaces(Registrar& registrar);

// See od_tensor_share and od_tensor_map.
std::pair<FileHandle, int64_t> share(const Context& context, const Tensor& tensor);
TensorRef map_shared(Context& context, const od_desc* foreign, int file, int64_t offset);

}  // namespace opdock::core
