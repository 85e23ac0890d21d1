// The safetensors format: a length, a JSON header, then the tensors' plain elements back to back.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

// See od_tensors_save and od_tensors_load.
void save_safetensors(Context& context, const std::string& path, const Value& map);
Value load_safetensors(Context& context, const std::string& path);
// The same in memory.
TensorRef save_safetensors(Context& context, const Value& map);
Value load_safetensors(Context& context, std::span<const std::byte> file);

}  // namespace opdock::core
