#include "core/runtime/world.hpp"

#include "opdock/world.h"
#include "registry/foreign.hpp"

namespace opdock::core {

World world_of(const registry::Catalog& catalog) {
  World world;
  const auto connects = [](const registry::Plugin* plugin) {
    return std::ranges::any_of(plugin->extensions, [](const registry::Extension& extension) {
      return std::string_view(extension.name) == OD_WORLD_EXTENSION;
    });
  };
  if (std::ranges::none_of(catalog.plugins(), connects)) return world;
  const auto* raw =
      static_cast<const od_world_def*>(catalog.extension(OD_WORLD_EXTENSION, 1).table);
  const od_world_def table = registry::read_sized(raw, "the world's table");
  const auto locate = registry::given(table.locate, "the world's locate");
  check(od_get_api(), locate(table.state, &world.rank, &world.size));
  if (world.rank < 0 || world.rank >= world.size) {
    fail(OD_FAILED, "a plugin says that this is rank ", world.rank, " of ", world.size);
  }
  return world;
}

}  // namespace opdock::core
