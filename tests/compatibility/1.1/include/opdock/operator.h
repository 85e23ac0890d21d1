/* How an operator is defined: a schema, a shape rule and, optionally, a decomposition. */
#ifndef OPDOCK_OPERATOR_H
#define OPDOCK_OPERATOR_H

#include "opdock/types.h"

/* Collects a shape rule's answers; see od_inference_*. */
typedef struct od_inference od_inference;

/* What cost estimates are based on. The rates are nominal: they rank kernels, nothing more. */
typedef struct od_machine {
  uint32_t struct_size;
  int32_t threads;            /* how many a kernel may use */
  const char* pool;           /* the thread pool's name; "" without one */
  int64_t vector_bytes;       /* the widest SIMD register */
  int64_t l1_bytes;           /* data cache, per core */
  int64_t l2_bytes;           /* per core */
  int64_t l3_bytes;           /* shared */
  double flops_per_ns;        /* float32 peak, per core */
  double cache_bytes_per_ns;  /* read plus written, per core, when the data fits a cache */
  double memory_bytes_per_ns; /* the same, when it does not */
  double fork_ns;             /* starting and joining one parallel loop */
} od_machine;

/* One call of an operator, without its data. It is valid during the callback that receives it. */
typedef struct od_signature {
  uint32_t struct_size;
  int32_t input_count;
  int32_t output_count; /* 0 in a shape rule */
  int32_t attribute_count;
  const char* op;
  const od_desc* const* inputs;
  const od_desc* const* outputs;
  const od_value* attributes; /* all of the schema's, in its order, defaults filled in */
  const od_machine* machine;
  int64_t variant; /* in prepare: that of the winning offer */
  /* Since ABI 2, in a query: how many runs share the cost of preparing. It is 0 where that cost
   * decides nothing, because the policy has chosen the backend. */
  int64_t expected_runs;
} od_signature;

#define OD_ATTRIBUTE_REQUIRED 1U

typedef struct od_attribute_def {
  uint32_t struct_size;
  uint32_t flags;
  const char* name;
  /* OD_FLAG, OD_INT, OD_FLOAT, OD_STRING, OD_INTS or OD_FLOATS. A caller may give integers for
   * floats, an integer for a flag, and one number for a list. */
  od_kind kind;
  /* The schema version that added it. A kernel that knows an earlier one is offered only calls
   * that leave it at its default. */
  uint32_t since;
  const od_value* fallback; /* the default; null for OD_NONE */
} od_attribute_def;

/* The results are usually views of input 0, so the shape rule runs on every call, uncached. When
 * the rule gives no view and the operator has neither kernel nor decomposition, the input is
 * reordered to plain and the rule asked again. */
#define OD_OP_VIEW 1U
/* It only moves elements; its results count as bytes copied. */
#define OD_OP_MOVES_DATA 2U
/* It does more than give results, so it runs even when they are empty. */
#define OD_OP_EFFECTS 4U
/* Each call gets a fresh random counter in its frame. */
#define OD_OP_RANDOM 8U
/* Each element of its one result follows from the same element of its inputs, which broadcast. */
#define OD_OP_ELEMENTWISE 16U

/* No gradient flows through it: its results count as constants. */
#define OD_OP_NO_GRADIENT 32U
/* Since ABI 2. Its decomposition takes extents from its tensors alone, and not from the signature,
 * so a trace of it may hold for other sizes. */
#define OD_OP_TRACES_SIZES 64U

#define OD_VARIADIC INT32_MAX

/* The operands that a gradient rule reads. The last bit of each kind stands for all later ones. */
#define OD_SAVE_INPUT(index) (UINT64_C(1) << ((index) < 31 ? (index) : 31))
#define OD_SAVE_OUTPUT(index) (OD_SAVE_INPUT(index) << 32U)

/* One recorded call, as its gradient rule sees it. The tensors are borrowed. */
typedef struct od_derivation {
  uint32_t struct_size;
  uint32_t reserved;
  const od_signature* call;  /* the inputs are as the caller gave them, not cast */
  od_tensor* const* inputs;  /* null where none was saved */
  od_tensor* const* outputs; /* the same */
  /* The gradient of each output, with its shape and dtype. Null stands for zeros; not all are. */
  od_tensor* const* upstream;
  const uint8_t* wanted; /* for each input; never set for one that is not floats */
} od_derivation;

typedef struct od_operator_def {
  uint32_t struct_size;
  uint32_t flags;
  const char* name; /* "vendor.name"; names without a dot are the standard operators' */
  const char* summary;
  uint32_t version; /* of the schema, from 1; later versions only add to what it accepts */
  int32_t min_inputs;
  int32_t max_inputs;
  int32_t attribute_count;
  const od_attribute_def* const* attributes;
  uint64_t weights; /* bit i: input i is a weight, so its conversions are cached */
  void* state;

  /* The shape rule: checks the call and adds each result to `inference`. Thread-safe and pure. */
  od_error* (*infer)(void* state, const od_signature* call, od_inference* inference);

  /* Optional: computes the results with other operators. Used when no kernel on the inputs' device
   * accepts. It stores an owned tensor in each of `outputs`, which start null. After an error the
   * runtime releases those that it stored. Thread-safe. */
  od_error* (*decompose)(void* state, od_context* context, const od_signature* call,
                         od_tensor* const* inputs, od_tensor** outputs);

  /* Optional: the gradient rule, written with other operators. Without one, and for a call that
   * always decomposes, gradients go through the decomposition. It stores an owned tensor in
   * `gradients` for each wanted input, or leaves null for zeros. The runtime sums one that has the
   * shape of a broadcast of its input, and casts it; after an error it releases them.
   * Thread-safe. */
  od_error* (*gradient)(void* state, od_context* context, const od_derivation* derivation,
                        od_tensor** gradients);
  /* Entry i has OD_SAVE_* bits for what the gradient of input i needs, and the last entry also
   * serves the inputs after it. With no entries, every operand is saved. */
  const uint64_t* saves;
  int64_t save_count;
} od_operator_def;

#endif
