// What turns the core into opdock::embedded. cmake/Embedded.cmake lists the plugins in entries.inc.
#include "os/os.hpp"
#include "registry/library.hpp"

#define ENTRY(name) extern "C" const od_plugin_def* name();
#include "entries.inc"
#undef ENTRY

// A symbol that any object calls hidden is so in all that is linked from it.
#define OD_FUNCTION(result, name, parameters) asm(".hidden od_" #name);
#include "opdock/functions.inc"
OD_FUNCTION(, get_api, )

bool opdock::os::is_embedded() { return true; }

opdock::registry::Entries opdock::registry::linked_plugins() {
#define ENTRY(name) name,
  static constexpr std::initializer_list<const od_plugin_def* (*)()> kEntries{
#include "entries.inc"
  };
  return kEntries;
}
