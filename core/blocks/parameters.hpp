// All the parameters of a block and its descendants at once.
#pragma once

#include "core/blocks/block.hpp"

namespace opdock::core {

// One place for a parameter. A block that is there under two names gives each of its own twice.
struct ParameterSlot {
  std::string path;
  BlockRef owner;
  Port port;                     // its name in the owner, and what fits there
  TensorRef value;               // null while it is deferred
  bool is_in_container = false;  // a Python list or dict, at any depth
};

// Depth first.
std::vector<ParameterSlot> parameter_slots(Block& block);

// A map by path. Throws if one is still deferred.
Value complete_parameters(Block& block);

// See od_block_attach.
void attach_parameters(Block& block, std::string_view path, od_grad_mode mode);

// See od_block_set_parameters. Errors name the map as `source`.
void set_parameters(Context& context, Block& block, const Value& map, uint32_t flags,
                    std::string_view source);

}  // namespace opdock::core
