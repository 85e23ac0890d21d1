/* How a backend implements an operator: query, prepare, run, destroy. */
#ifndef OPDOCK_KERNEL_H
#define OPDOCK_KERNEL_H

#include "opdock/operator.h"

/* Collects a kernel's answers; see od_query_offer and od_query_decline. */
typedef struct od_query od_query;

/* With one thread, run neither allocates, locks nor makes a system call. */
#define OD_OFFER_REAL_TIME 1U
/* Output 0 may be the very memory of input 0, when their descriptors are equal. */
#define OD_OFFER_IN_PLACE 2U
/* With that: so may each further output be that of the input with its index. */
#define OD_OFFER_ALL_IN_PLACE 4U
/* Since ABI 2, for a `copy` on the CPU into an opaque layout: run stores an od_object there. That
 * is how a library packs a weight into an object of its own. It is made once for each weight, and
 * destroyed with it. The kernels that offer the layout find the od_object as their operand. */
#define OD_OFFER_MAKES_OBJECT 8U

typedef struct od_object {
  void* object;
  void (*destroy)(void* object); /* on any thread, and before the plugin's own destroy */
} od_object;

/* One way in which a kernel can do a call. The dispatcher adds the cost of any conversion that the
 * layouts imply, so an offer may differ even from an output layout that the query required. */
typedef struct od_offer {
  uint32_t struct_size;
  uint32_t flags;
  double cost_ns;
  int64_t variant; /* handed back to prepare */
  /* The layout of each operand; shapes and dtypes are the query's. A null array or entry takes an
   * input as it is, and an output as required, or else plain. */
  const od_desc* const* inputs;
  const od_desc* const* outputs;
  double prepare_ns; /* since ABI 2: what prepare takes; see od_signature.expected_runs */
} od_offer;

/* Runs tasks on several threads. A runtime has at most one. */
typedef struct od_thread_pool {
  uint32_t struct_size;
  int32_t default_threads;
  const char* name;
  void* state;
  /* Calls task(argument, i) once for each i in [0, count), at once where it can, and returns when
   * all have. `count` is at most the runtime's thread count. Tasks do not wait for each other.
   * Thread-safe. */
  void (*parallel_for)(void* state, int32_t count, void (*task)(void* argument, int32_t index),
                       void* argument);
} od_thread_pool;

/* A tensor's data. On a host device its first element is at (char*)buffer + offset, with no more
 * than the element's alignment. Elsewhere `buffer` is whatever the space's allocate returned. */
typedef struct od_operand {
  const od_desc* desc;
  void* buffer;
  int64_t offset;
} od_operand;

typedef struct od_frame od_frame;

/* One run of a prepared kernel. Outputs overlap neither inputs (but see OD_OFFER_IN_PLACE) nor each
 * other, and start undefined: the kernel writes every element, and zero to every padding lane. It
 * writes nothing else, because the gaps of a strided output belong to other tensors. Shapes, dtypes
 * and layouts are those that prepare saw. */
struct od_frame {
  uint32_t struct_size;
  int32_t threads; /* as at prepare */
  int32_t input_count;
  int32_t output_count;
  const od_operand* inputs;
  const od_operand* outputs;
  void* scratch; /* a buffer on the kernel's device, undefined; 64-byte aligned on the CPU */
  void* queue;   /* where to enqueue the work; null for a space without queues */
  const od_thread_pool* pool; /* never null */
  uint64_t random_seed;       /* with the counter, the key of a counter-based generator */
  uint64_t random_counter;
  /* Gives output `index`, which the shape rule left with an OD_UNKNOWN extent, its shape and plain
   * memory, and updates outputs[index]. Call it once for each such output. */
  od_error* (*allocate_output)(const od_frame* frame, int32_t index, const int64_t* shape);
};

/* Every callback may be called from several threads at once. A call whose results are all empty
 * reaches no kernel, but single inputs may be empty. */
typedef struct od_kernel_def {
  uint32_t struct_size;
  uint32_t schema_version; /* the latest of the operator's that it knows */
  const char* op;
  const char* name;  /* unique among the plugin's kernels for `op` */
  const char* space; /* null for the CPU, which stands for every host device */
  void* state;

  /* Makes offers, or declines with a reason; an error fails the call. It should be cheap. An output
   * that has strides is required in that layout. Opaque operands go only to their own plugin. */
  od_error* (*query)(void* state, const od_signature* call, od_query* query);

  /* Optional. Builds an immutable object for the winning offer, whose layouts `call` now has. */
  od_error* (*prepare)(void* state, const od_signature* call, void** prepared,
                       int64_t* scratch_bytes);

  /* Does the work, or enqueues it. Without prepare, `prepared` is `state`. The frame is valid only
   * until it returns; `prepared` and the buffers live until the work is done. */
  od_error* (*run)(const void* prepared, const od_frame* frame);

  /* Optional. Frees what prepare built. */
  void (*destroy)(void* prepared);

  /* Optional, since ABI 2. About how much memory that holds, which bounds the plans kept. */
  int64_t (*prepared_bytes)(const void* prepared);

  /* Optional, since ABI 2. Stands in for prepare when a plan takes a new size. `earlier` was
   * prepared for a call that differs only in extents, strides, sizes among the attributes, and
   * perhaps the variant. Other threads may be running it, and it may be destroyed first. */
  od_error* (*rebind)(const void* earlier, const od_signature* call, void** prepared,
                      int64_t* scratch_bytes);
} od_kernel_def;

#endif
