/* Replay: how a device records the work of a planned call once, and repeats it with one launch.
 *
 * Experimental: only emulated devices have run it, so it may change or go in any release.
 *
 * A plugin registers this table as the extension "SPACE.replay", version 1. The runtime uses it if
 * the policy has `replay = true`, and launches a recording only on the queue that it was made on,
 * with the same buffer handles and offsets as then. A handle may have been freed and given out
 * again meanwhile, so a recording must use what its handles mean at each launch. */
#ifndef OPDOCK_REPLAY_H
#define OPDOCK_REPLAY_H

#include "opdock/types.h"

/* Every callback may be called from several threads at once, for different queues. */
typedef struct od_replay_def {
  uint32_t struct_size;
  uint32_t reserved;
  void* state;

  /* Between these two only kernels run on `queue`, and what they enqueue is recorded, not done. If
   * begin succeeds, end is called. After any error the runtime runs that call without a recording.
   */
  od_error* (*begin)(void* state, void* queue);
  od_error* (*end)(void* state, void* queue, void** recording);

  /* Enqueues all that was recorded. */
  od_error* (*launch)(void* state, void* queue, void* recording);
  /* Called when no launch is pending, and before its queue is destroyed. */
  void (*destroy)(void* state, void* recording);
} od_replay_def;

#endif
