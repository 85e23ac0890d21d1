/* A memory space: the memory, queues and events of one kind of device. Spaces are apart from
 * kernels, so any plugin may have kernels for any space. */
#ifndef OPDOCK_SPACE_H
#define OPDOCK_SPACE_H

#include "opdock/types.h"

/* Every callback may be called from several threads at once. `device` is an index below
 * `device_count`. The runtime caches buffers, and frees none while work on it is pending. */
typedef struct od_space_def {
  uint32_t struct_size;
  /* With OD_DEVICE_HOST, CPU kernels use its buffers, and it needs only the first two callbacks. */
  uint32_t flags;
  const char* name; /* lowercase; "cpu" and those that start with "cpu_" are the runtime's */
  int64_t device_count;
  double transfer_bytes_per_ns;
  void* state;

  od_error* (*allocate)(void* state, int64_t device, int64_t bytes, void** buffer);
  void (*deallocate)(void* state, int64_t device, void* buffer, int64_t bytes);

  /* Enqueue a copy from or to host memory, which stays valid until the copy is done. */
  od_error* (*upload)(void* state, int64_t device, void* queue, void* buffer, int64_t offset,
                      const void* source, int64_t bytes);
  od_error* (*download)(void* state, int64_t device, void* queue, void* buffer, int64_t offset,
                        void* target, int64_t bytes);

  /* A synchronous space leaves all the rest null. Work on one queue runs in order. `native` is
   * null, or a host's own queue, which the new one wraps and does not own. */
  od_error* (*queue_create)(void* state, int64_t device, void* native, void** queue);
  void (*queue_destroy)(void* state, void* queue);
  /* Holds back what is enqueued later until `event`, of any queue of this space, has happened. */
  od_error* (*queue_wait)(void* state, void* queue, void* event);

  /* An event happens when all that was enqueued before it is done. It may outlive its queue. */
  od_error* (*event_record)(void* state, void* queue, void** event);
  int32_t (*event_happened)(void* state, void* event);
  /* Blocks until it has happened. Gives the error of work that failed since the event before. */
  od_error* (*event_wait)(void* state, void* event);
  void (*event_destroy)(void* state, void* event);

  /* Since ABI 2; both or neither. The first upload from a buffer of "cpu_pinned" follows a pin of
   * all of it, so that the device can fetch it directly. If that fails, the upload is made anyway.
   * What has been pinned is unpinned just before it is freed. */
  od_error* (*pin)(void* state, int64_t device, void* memory, int64_t bytes);
  void (*unpin)(void* state, int64_t device, void* memory);

  /* Since ABI 2, and optional. What a host knows `queue` by, as queue_create's `native`. */
  void* (*queue_native)(void* state, void* queue);
} od_space_def;

#endif
