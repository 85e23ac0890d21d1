// Opening plugin libraries.
#pragma once

#include <span>
#include <string>

#include "opdock/opdock.h"

namespace opdock::registry {

// Maps the library at the absolute `path`, for good, and returns its definition. Throws the reason
// if it is not a plugin.
const od_plugin_def* open_plugin(const std::string& path);

// The folder of plugins that lies beside this library.
std::string bundled_plugin_folder();

// The entry points of the plugins that are linked into this library.
using Entries = std::span<const od_plugin_def* (*const)()>;
Entries linked_plugins();

}  // namespace opdock::registry
