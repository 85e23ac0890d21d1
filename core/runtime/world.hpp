// Where this process is among those that train together; see opdock/world.h.
#pragma once

#include "registry/catalog.hpp"

namespace opdock::core {

struct World {
  int32_t rank = 0;
  int32_t size = 1;
};

World world_of(const registry::Catalog& catalog);

}  // namespace opdock::core
