/* A plugin that needs a later runtime. */
#include "opdock/opdock.h"

static od_error* create(void* state, const od_api* api, od_registrar* registrar, void** instance) {
  (void)state, (void)registrar, (void)instance;
  return api->error_create(OD_FAILED, "a runtime that is too old started the plugin");
}

OD_PLUGIN_ENTRY {
  static const od_plugin_def definition = {.struct_size = sizeof(od_plugin_def),
                                           .abi_version = OD_ABI_VERSION + 1,
                                           .name = "future",
                                           .create = create};
  return &definition;
}
