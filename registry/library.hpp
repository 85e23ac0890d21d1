// Opening plugin libraries.
#pragma once

#include <string>

#include "opdock/opdock.h"

namespace opdock::registry {

// Maps the library at the absolute `path`, for good, and returns its definition. Throws the reason
// if it is not a plugin.
const od_plugin_def* open_plugin(const std::string& path);

// The folder of plugins that lies beside this library.
std::string bundled_plugin_folder();

}  // namespace opdock::registry
