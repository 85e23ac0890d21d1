/* Partitions, since ABI 2: how a compiler takes whole subgraphs of a hybridized block.
 *
 * The plugin says which nodes it can take. The runtime weighs that against the policy and the
 * kernels' estimates, and joins the nodes that it gives to the plugin into convex sets. Each set is
 * compiled once, and then runs as one step of the plan. The plugin needs no kernels. */
#ifndef OPDOCK_PARTITION_H
#define OPDOCK_PARTITION_H

#include "opdock/fusion.h"
#include "opdock/kernel.h"

/* What is to be compiled. All of it is valid only until compile returns. */
typedef struct od_partition {
  uint32_t struct_size;
  uint32_t reserved;
  const od_graph* graph; /* just these nodes, and their edges; no layout in it counts */
  int32_t input_count;
  int32_t output_count;
  const int32_t* inputs; /* edges, in the order of a frame's operands; none is constant */
  const int32_t* outputs;
  /* For each edge. One with OD_EDGE_CONSTANT has its elements here, plain and on the CPU. */
  const od_operand* constants;
  /* What save wrote for an equal partition, intact; otherwise null. If compile then fails, it is
   * called again without. */
  const void* cached;
  int64_t cached_bytes;
} od_partition;

/* What is compiled runs at any extents that its nodes' shape rules allow, and reads them from the
 * frame. Without this, each size is compiled anew. */
#define OD_PARTITIONER_ANY_SIZE 1U

/* A plugin has at most one. Every callback may be called from several threads at once. */
typedef struct od_partitioner_def {
  uint32_t struct_size;
  uint32_t flags;
  const char* version; /* of the compiler: what another version saved is not used */
  /* Where run finds its operands: null for the CPU, or a device such as "npu:0". The runtime
   * transfers them, and run enqueues on the frame's queue. */
  const char* device;
  const char* layout; /* a tag for the inputs and outputs that have its rank; the rest are plain */
  const char* cache;  /* a folder for what save writes, or null */
  void* state;

  /* Answers with od_claims_take and od_claims_decline. Any subset of the nodes that it takes may
   * come to be compiled. The graph is valid until it returns. */
  od_error* (*claim)(void* state, const od_graph* graph, od_claims* claims);

  /* After OD_UNSUPPORTED the nodes stay with the kernels. Any other error fails the call. */
  od_error* (*compile)(void* state, const od_partition* partition, void** compiled);

  /* Optional. Hands bytes to `write`, in any number of pieces. */
  od_error* (*save)(const void* compiled,
                    od_error* (*write)(void* sink, const void* bytes, int64_t count), void* sink);

  /* As a kernel's run, without scratch. */
  od_error* (*run)(const void* compiled, const od_frame* frame);

  /* Called when the last plan that uses it is gone, or its constants have been replaced. */
  void (*destroy)(void* compiled);
} od_partitioner_def;

#endif
