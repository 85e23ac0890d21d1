/* The data that crosses the Opdock ABI: status codes, dtypes, tensor descriptors and values.
 *
 * A struct whose first field is `struct_size` may gain trailing fields. Zero it, set `struct_size`
 * to its sizeof, and pass it by pointer. A reader takes the fields that it lacks as zero, and
 * passes over those that it does not know. Every other struct is frozen. */
#ifndef OPDOCK_TYPES_H
#define OPDOCK_TYPES_H

#include <stddef.h>
#include <stdint.h>

/* Raised whenever the ABI gains a function, a field, a dtype or a layout feature. */
#define OD_ABI_VERSION 2

/* The version that a plugin is written for. Later headers leave this at 1, so compiling with them
 * neither brings the plugin calls that it does not understand nor shuts it out of older runtimes.
 */
#ifndef OD_TARGET_ABI
#define OD_TARGET_ABI 1
#endif

#if UINTPTR_MAX != UINT64_MAX
#error "Opdock's ABI is defined for 64-bit targets only"
#endif

typedef struct od_api od_api;
typedef struct od_block od_block;
typedef struct od_context od_context;
typedef struct od_epoch od_epoch;
typedef struct od_error od_error;
typedef struct od_loader od_loader;
typedef struct od_operator od_operator;
typedef struct od_runtime od_runtime;
typedef struct od_stream od_stream;
typedef struct od_tensor od_tensor;
typedef struct od_trainer od_trainer;

/* Later versions may add codes, dtypes and kinds of value. */
typedef int32_t od_code;
#define OD_INVALID_ARGUMENT 1 /* a wrong shape, value or option */
#define OD_WRONG_TYPE 2       /* a wrong dtype or kind of value */
#define OD_OUT_OF_RANGE 3     /* an index or an axis */
#define OD_OUT_OF_MEMORY 4
#define OD_NOT_FOUND 5   /* a name or a file */
#define OD_UNSUPPORTED 6 /* valid, but nothing that is loaded and allowed can do it */
#define OD_BAD_FILE 7    /* a damaged model, policy or plugin */
#define OD_FAILED 8      /* a kernel, device or callback failed */
#define OD_CANCELLED 9   /* since ABI 2; see od_context_cancel_when */

/* DLPack's DLDataType as one integer: code | bits << 8 | lanes << 16. */
typedef uint32_t od_dtype;
#define OD_INT8 0x10800U
#define OD_INT16 0x11000U
#define OD_INT32 0x12000U
#define OD_INT64 0x14000U
#define OD_UINT8 0x10801U
#define OD_UINT16 0x11001U
#define OD_UINT32 0x12001U
#define OD_UINT64 0x14001U
#define OD_FLOAT16 0x11002U
#define OD_FLOAT32 0x12002U
#define OD_FLOAT64 0x14002U
#define OD_BFLOAT16 0x11004U
#define OD_BOOL 0x10806U /* one byte: kernels write 0 or 1, and read any other as 1 */

/* The buffers of this device are addresses that the CPU can use. */
#define OD_DEVICE_HOST 1U
/* Other processes may see them, so the runtime writes each once and never reuses it. Only
 * "cpu_shared" has this. */
#define OD_DEVICE_SHARED 2U

/* One device of a memory space. The runtime owns it, so devices compare by pointer. */
typedef struct od_device {
  uint32_t struct_size;
  uint32_t flags;
  const char* space; /* "cpu", or the name of an od_space */
  const char* name;  /* "cpu", "cuda:0" */
  int64_t index;
} od_device;

/* One level of blocking: `size` consecutive indices of `axis` lie together. */
typedef struct od_tile {
  int32_t axis;
  int32_t size;
} od_tile;

/* An extent that is not known yet. */
#define OD_UNKNOWN (-1)

/* Everything about a tensor but its address.
 *
 * The tiles, outermost first, form a dense inner block. With T[a] the product of the tile sizes of
 * axis a, element i lies at sum(i[a] / T[a] * strides[a]) plus its place in that block. nChw8c has
 * the one tile {1, 8}. Lanes of a block that lie past the extent are padding, and hold zero.
 *
 * Strides count elements, and may be zero or negative. Descriptors from the runtime are canonical:
 * an axis that takes a single outer step has stride 0, as has every axis of an empty tensor. */
typedef struct od_desc {
  uint32_t struct_size;
  od_dtype dtype;
  int32_t rank;
  int32_t tile_count;
  const int64_t* shape;
  const int64_t* strides; /* null: the layout is open, or plain where one is needed */
  const od_tile* tiles;
  const od_device* device; /* null: the CPU, or the call's device where there is one */
  /* Non-null for a layout that only its plugin understands: "PLUGIN.anything". That plugin's `copy`
   * kernel converts it from and to plain. Equal names and shapes must mean equal layouts. */
  const char* opaque;
  int64_t opaque_bytes;
} od_desc;

/* What od_backward does with the gradient of a tensor. */
typedef uint32_t od_grad_mode;
#define OD_GRAD_NONE 0U /* it computes none */
#define OD_GRAD_REPLACE 1U
#define OD_GRAD_ACCUMULATE 2U
/* As OD_GRAD_NONE, for a parameter that is state, such as a running mean. It stays so when all the
 * parameters of a block are attached. */
#define OD_GRAD_NEVER 3U

/* For od_backward and od_gradients: keep what the record saved, for another pass. */
#define OD_KEEP_RECORD 1U

/* Since ABI 2. An integer that may follow from the extents of tensors that are being traced. A
 * trace repeats what was done with it for each new size, so forward need not run again. Outside
 * that trace, and with an `id` of 0, it is a plain number.
 *
 * Anything but a message gets the number from od_size_value, which tells the trace. */
typedef struct od_size {
  int64_t example; /* what it is in this call */
  uint64_t id;
} od_size;

/* For od_size_compute. Results wrap around, division rounds toward zero, and a comparison gives 0
 * or 1. */
typedef uint32_t od_size_op;
#define OD_SIZE_ADD 0U
#define OD_SIZE_SUBTRACT 1U
#define OD_SIZE_MULTIPLY 2U
#define OD_SIZE_DIVIDE 3U
#define OD_SIZE_MINIMUM 4U
#define OD_SIZE_MAXIMUM 5U
#define OD_SIZE_EQUAL 6U
#define OD_SIZE_LESS 7U

typedef uint32_t od_kind;
#define OD_NONE 0U
#define OD_FLAG 1U   /* as.integer, 0 or 1 */
#define OD_INT 2U    /* as.integer */
#define OD_FLOAT 3U  /* as.real */
#define OD_STRING 4U /* as.string: UTF-8, zero-terminated */
#define OD_INTS 5U   /* as.integers[count] */
#define OD_FLOATS 6U /* as.reals[count] */
#define OD_TENSOR 7U /* as.tensor */
#define OD_LIST 8U   /* as.items[count] */
#define OD_TUPLE 9U  /* as.items[count] */
#define OD_MAP 10U   /* as.items[count], each with a key */
/* as.object: anything else of the host's, which the runtime passes on and neither reads nor owns.
 * The host keeps it alive until its outermost call returns. A call that takes or gives one is
 * eager. */
#define OD_OBJECT 11U
/* Since ABI 2, and only as an attribute of a call. The operator gets OD_INT and OD_INTS. */
#define OD_SIZE 12U  /* *as.sizes */
#define OD_SIZES 13U /* as.sizes[count] */

/* An attribute, an argument or result of a block, or a report.
 *
 * A value that is passed in is borrowed, so it can live on the caller's stack. A value that a
 * function fills in is owned: pass it to od_value_clear. */
typedef struct od_value {
  const char* key; /* names an attribute, a keyword argument or a map entry; otherwise null */
  od_kind kind;
  int32_t count;
  union {
    int64_t integer;
    double real;
    const char* string;
    const int64_t* integers;
    const double* reals;
    od_tensor* tensor;
    const struct od_value* items;
    void* object;
    const od_size* sizes;
  } as;
} od_value;

#endif
