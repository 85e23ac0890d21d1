/* Batches of a data set, in a seeded order. */
#ifndef OPDOCK_LOADER_H
#define OPDOCK_LOADER_H

#include "opdock/types.h"

#define OD_LOADER_SHUFFLE 1U
/* Leave out a last batch that is not full. */
#define OD_LOADER_DROP_LAST 2U

/* Give either `arrays`, or `length` and `fetch`. */
typedef struct od_loader_def {
  uint32_t struct_size;
  uint32_t flags;
  int64_t batch_size;
  uint64_t seed;    /* with an epoch's number, it fixes the order */
  int32_t workers;  /* threads that make batches ahead; with 0, the caller makes each */
  int32_t prefetch; /* how many batches each of them may be ahead; 0 for 2 */
  /* The samples are dealt to `shard_count` shards; 0 for one to each process of the world. */
  int32_t shard;
  int32_t shard_count;
  const od_device* device; /* where batches go, such as "cpu_pinned"; null leaves them */

  /* A tensor, or any nesting of them, with a sample at each index of axis 0. A batch is one gather
   * from each. */
  const od_value* arrays;

  int64_t length;
  void* state;
  /* Stores an owned value for each of `count` indices in `samples`, which start as OD_NONE; they
   * are then stacked, leaf by leaf, and released before that thread's next fetch. On failure it
   * sets `failed` to the position of the index at fault, and the runtime releases what it stored.
   * Workers call it from their own threads, with their own contexts. It must not release the epoch
   * that it serves. If samples share an address, they are fetched again and copied one by one. */
  od_error* (*fetch)(void* state, od_context* context, const int64_t* indices, int32_t count,
                     od_value* samples, int32_t* failed);
  void (*destroy)(void* state); /* optional; called when the last handle and epoch are gone */
} od_loader_def;

#endif
