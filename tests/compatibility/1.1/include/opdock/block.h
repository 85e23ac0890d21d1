/* Blocks, and the file formats that load as blocks. */
#ifndef OPDOCK_BLOCK_H
#define OPDOCK_BLOCK_H

#include "opdock/types.h"

/* A named tensor that a block takes, gives or will hold. */
typedef struct od_port {
  uint32_t struct_size;
  od_dtype dtype; /* 0 for any */
  const char* name;
  int64_t rank;            /* OD_UNKNOWN for any */
  const int64_t* shape;    /* OD_UNKNOWN for an extent that may vary */
  const char* const* axes; /* optional, since ABI 2: a name or null for each axis */
} od_port;

typedef struct od_block_def {
  uint32_t struct_size;
  uint32_t reserved;
  const char* type; /* shown in errors and reports */
  void* state;

  /* Computes an owned `result`, which starts as OD_NONE. Keyword arguments come last and have a
   * key. It is called from as many threads as call the block. After an error the runtime clears
   * `result`. */
  od_error* (*forward)(void* state, od_context* context, od_block* self, const od_value* arguments,
                       int32_t argument_count, od_value* result);
  void (*destroy)(void* state); /* optional; called when the last handle goes */

  /* Optional. With inputs, the runtime checks each call against them, and forward gets exactly
   * these tensors, by position. With outputs, it gives one tensor, or a tuple of several. */
  int32_t input_count;
  int32_t output_count;
  const od_port* const* inputs;
  const od_port* const* outputs;
} od_block_def;

/* The part steers by the elements of tensors. So it is not traced, but runs on each call, between
 * two segments of the plan. It must have no effect but its result. */
#define OD_PART_STEERS 1U

/* Since ABI 2. A piece of a block's forward, such as a loop or its body; see od_block_call_part. */
typedef struct od_part_def {
  uint32_t struct_size;
  uint32_t flags;
  void* state; /* it tells the part from others, and lives as long as the block's own */
  od_error* (*forward)(void* state, od_context* context, od_block* self, const od_value* arguments,
                       int32_t argument_count, od_value* result);
} od_part_def;

/* Runs around each call of a block, with real tensors, from as many threads as call it. An error
 * fails the call. Every callback is optional. */
typedef struct od_hook_def {
  uint32_t struct_size;
  uint32_t reserved;
  void* state;
  od_error* (*before)(void* state, od_context* context, od_block* block, const od_value* arguments,
                      int32_t argument_count);
  /* `result` is owned, and the hook may replace it. After an error the runtime clears it. */
  od_error* (*after)(void* state, od_context* context, od_block* block, const od_value* arguments,
                     int32_t argument_count, od_value* result);
  void (*destroy)(void* state); /* called once it is removed and no call is using it */
} od_hook_def;

/* For od_block_set_parameters: parameters that get no tensor stay as they are. */
#define OD_ALLOW_MISSING 1U
/* Tensors that name no parameter are left out. */
#define OD_ALLOW_EXTRA 2U

/* A kind of block that any host can make by name. */
typedef struct od_block_type_def {
  uint32_t struct_size;
  uint32_t reserved;
  const char* name; /* "vendor.name" */
  void* state;
  /* Gives an owned block, or an error and none. It refuses an option that it does not know.
   * Thread-safe. */
  od_error* (*make)(void* state, od_context* context, const od_value* options, int32_t option_count,
                    od_block** block);
} od_block_type_def;

/* One call of od_block_save, as a format sees it. */
typedef struct od_saving {
  uint32_t struct_size;
  uint32_t reserved;
  od_block* block;
  int32_t argument_count;
  int32_t option_count;
  const od_value* arguments;
  const od_value* options;
  /* Takes the file's bytes, in order. */
  od_error* (*write)(void* sink, const void* data, int64_t bytes);
  void* sink;
  /* Since ABI 2. The file's name, without its folder. */
  const char* name;
  /* Since ABI 2. Takes the bytes, in order, of a second file beside it, whose name is that and
   * ".data". Both are whole on the disk before either takes its place. */
  od_error* (*write_data)(void* sink, const void* data, int64_t bytes);
} od_saving;

/* A file in memory, which is only lent. */
typedef struct od_bytes {
  /* What a model calls it. For the model itself: null, or a name for errors. */
  const char* name;
  const void* data;
  int64_t size;
} od_bytes;

/* Its callbacks are thread-safe, and refuse an option that they do not know. */
typedef struct od_format_def {
  uint32_t struct_size;
  uint32_t reserved;
  const char* name;
  const char* extension; /* ".onnx"; matched in any letter case */
  void* state;
  /* Gives an owned block, or an error and none. */
  od_error* (*load)(void* state, od_context* context, const char* path, const od_value* options,
                    int32_t option_count, od_block** block);
  od_error* (*save)(void* state, od_context* context, const od_saving* saving); /* optional */
  /* Since ABI 2, and optional. As `load`; see od_block_load_bytes. */
  od_error* (*load_bytes)(void* state, od_context* context, const od_bytes* files,
                          int32_t file_count, const od_value* options, int32_t option_count,
                          od_block** block);
  /* Since ABI 2, and optional. Gives an owned map, or an error and none; see od_model_describe. */
  od_error* (*describe)(void* state, od_context* context, const char* path, od_value* report);
} od_format_def;

#endif
