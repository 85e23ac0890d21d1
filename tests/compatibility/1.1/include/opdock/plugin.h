/* What a plugin exports. It links to nothing of Opdock's: it is handed the function table. */
#ifndef OPDOCK_PLUGIN_H
#define OPDOCK_PLUGIN_H

#include "opdock/types.h"

/* Collects what a plugin adds; see od_register_*. Valid only during create. */
typedef struct od_registrar od_registrar;

/* Its kernels run only when no other accepts or the policy names it; the former is a fallback. */
#define OD_PLUGIN_FALLBACK 1U
/* Since ABI 2. Its kernels depart from the rule for NaN and long sums. They run only when the
 * policy names it or no other accepts, and `opdock check` reports the departures without failing
 * them. */
#define OD_PLUGIN_LOOSE_NUMERICS 2U

/* The option is a string that names a file or folder. The plugin gets it as an absolute path. */
#define OD_OPTION_PATH 1U

/* Since ABI 2. A key that a policy may set in [plugins.options.PLUGIN]. */
typedef struct od_option_def {
  uint32_t struct_size;
  uint32_t flags;
  const char* name;
  const char* summary;
  od_kind kind; /* OD_FLAG, OD_INT, OD_FLOAT, OD_STRING, OD_INTS or OD_FLOATS */
  uint32_t reserved;
} od_option_def;

typedef struct od_plugin_def {
  uint32_t struct_size;
  uint32_t abi_version; /* OD_TARGET_ABI: it meets no dtype or layout feature of a later one */
  /* The oldest runtime that it works with; 0 for abi_version. It must then check the table's
   * abi_version before it uses what came later. */
  uint32_t min_abi_version;
  uint32_t flags;
  const char* name; /* lowercase letters, digits, '_' and '-'; also its backend's name */
  const char* summary;
  void* state; /* handed to create */

  /* Called once for each runtime and set of options. All of the plugin's state belongs in
   * `instance`, which must hold no tensor, context or block: those would keep the runtime alive.
   * After an error nothing that it registered is kept, and destroy is not called. */
  od_error* (*create)(void* state, const od_api* api, od_registrar* registrar, void** instance);
  void (*destroy)(void* instance); /* optional; called after everything that it made is gone */
} od_plugin_def;

/* Starts the definition of a plugin's one symbol: OD_PLUGIN_ENTRY { return &definition; } */
#ifdef __cplusplus
#define OD_PLUGIN_ENTRY \
  extern "C" __attribute__((visibility("default"))) const od_plugin_def* opdock_plugin()
#else
#define OD_PLUGIN_ENTRY \
  __attribute__((visibility("default"))) const od_plugin_def* opdock_plugin(void)
#endif

#endif
