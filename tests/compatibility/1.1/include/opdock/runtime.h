/* The options of a runtime. */
#ifndef OPDOCK_RUNTIME_H
#define OPDOCK_RUNTIME_H

#include "opdock/kernel.h"

/* Ignore OPDOCK_POLICY and OPDOCK_PLUGIN_PATH. */
#define OD_RUNTIME_NO_ENVIRONMENT 1U
/* Do not load the plugins that lie beside libopdock. */
#define OD_RUNTIME_NO_BUNDLED_PLUGINS 2U

typedef struct od_runtime_options {
  uint32_t struct_size;
  uint32_t flags;
  /* At most one of these. With neither, the file that OPDOCK_POLICY names, if any. */
  const char* policy_file;
  const char* policy_text;
  const od_thread_pool*
      pool; /* the host's own; it is copied, and its state must outlive all handles */
  /* Receives warnings, from any thread. By default they go to standard error. */
  void (*warn)(void* state, const char* message);
  void* warn_state;
  /* Since ABI 2. Folders or files of plugins, separated by colons, that are searched after
   * OPDOCK_PLUGIN_PATH. */
  const char* plugin_path;
} od_runtime_options;

#endif
