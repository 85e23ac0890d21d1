/* The world: the processes that train one model together.
 *
 * A plugin that connects them registers this table as the extension "world", version 1, and kernels
 * for the operators all_reduce and broadcast_from. Without one, the world is this process alone. */
#ifndef OPDOCK_WORLD_H
#define OPDOCK_WORLD_H

#include "opdock/types.h"

#define OD_WORLD_EXTENSION "world"

typedef struct od_world_def {
  uint32_t struct_size;
  uint32_t reserved;
  void* state;

  /* Gives this process's number, from 0, and how many there are. Neither ever changes. It waits for
   * no other process. Thread-safe. */
  od_error* (*locate)(void* state, int32_t* rank, int32_t* size);
} od_world_def;

#endif
