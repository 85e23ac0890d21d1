/* Fusion: how a plugin takes over part of a hybridized block's graph.
 *
 * The plugin defines an operator that does the work of several, with a kernel for it, and registers
 * a fuser that says where that operator can stand in. Layouts, costs, the policy and `explain` then
 * treat it like any other. */
#ifndef OPDOCK_FUSION_H
#define OPDOCK_FUSION_H

#include "opdock/operator.h"

/* Collects the answers of a fuser or a partitioner; see od_claims_*. */
typedef struct od_claims od_claims;

/* It follows from parameters and constants alone. */
#define OD_EDGE_CONSTANT 1U

/* One tensor of a graph. */
typedef struct od_edge {
  uint32_t struct_size;
  uint32_t flags;
  int32_t producer; /* a node, or -1 */
  int32_t uses;     /* as an input of a node or as a result of the graph, each time counted */
} od_edge;

/* The layouts in `call` are not chosen yet, and its inputs not cast: go by dtypes and shapes. */
typedef struct od_node {
  uint32_t struct_size;
  uint32_t flags; /* the operator's */
  const od_signature* call;
  const int32_t* inputs; /* edges */
  const int32_t* outputs;
} od_node;

/* A node comes after those that produce its inputs. */
typedef struct od_graph {
  uint32_t struct_size;
  int32_t node_count;
  int64_t edge_count;
  const od_node* const* nodes;
  const od_edge* const* edges;
} od_graph;

/* Says that one call gives the outputs of the last of `nodes`. Nothing outside `nodes` may use the
 * outputs of the others. Claims may overlap: the runtime takes those that save the most by the
 * kernels' estimates, and none that saves nothing or goes against the policy. */
typedef struct od_claim {
  uint32_t struct_size;
  int32_t node_count;
  int32_t input_count;
  int32_t attribute_count;
  const int32_t* nodes;
  const char* op;
  const int32_t* inputs; /* edges that the claimed nodes take from outside */
  const od_value* attributes;
} od_claim;

/* Since ABI 2. The fuser's claims hold at any extents for which their operator's shape rule gives
 * the same shapes as the nodes do. Without this, a plan that has one is made for each size. */
#define OD_FUSER_ANY_SIZE 1U

typedef struct od_fuser_def {
  uint32_t struct_size;
  uint32_t reserved;
  const char* name;
  void* state;
  /* Thread-safe. The graph is valid until it returns. */
  od_error* (*claim)(void* state, const od_graph* graph, od_claims* claims);
  uint32_t flags; /* since ABI 2 */
  uint32_t spare; /* zero */
} od_fuser_def;

#endif
