/* Makes one kind of call through the C ABI, again and again, for callgrind to count:
 *
 *   valgrind --tool=callgrind --toggle-collect='counted_*' instructions KIND SIZE CALLS
 *
 * "add" adds two tensors of SIZE elements. "eager" and "hybridized" call a block that holds SIZE
 * parameters and returns its input. Each releases its result. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "opdock/opdock.h"

enum { kLargest = 1024 };

static void check(od_error* error) {
  if (error != NULL) {
    fprintf(stderr, "%s\n", od_error_message(error));
    exit(1);
  }
}

/* first, first + 1, ... */
static od_tensor* ramp(od_context* context, int64_t length, int first) {
  float values[kLargest];
  for (int i = 0; i < length; ++i) values[i] = (float)(first + i);
  od_tensor* tensor = NULL;
  check(od_tensor_create(context, OD_FLOAT32, 1, &length, values, &tensor));
  return tensor;
}

static void check_ramp(od_context* context, od_tensor* tensor, int64_t length, int first,
                       int step) {
  float values[kLargest];
  check(od_tensor_read(context, tensor, values, length * (int64_t)sizeof(float)));
  for (int i = 0; i < length; ++i) {
    if (values[i] != (float)(first + step * i)) check(od_error_create(OD_FAILED, "wrong result"));
  }
}

__attribute__((noinline)) void counted_adds(od_context* context, const od_operator* add,
                                            od_tensor* const* inputs, long calls) {
  for (; calls > 0; --calls) {
    od_tensor* sum = NULL;
    check(od_call(context, add, inputs, 2, NULL, 0, &sum, 1));
    od_tensor_release(sum);
  }
}

static void run_adds(od_context* context, int64_t length, long calls) {
  const od_operator* add = NULL;
  check(od_runtime_operator(od_context_runtime(context), "add", &add));
  od_tensor* inputs[2] = {ramp(context, length, 0), ramp(context, length, 1)};

  /* The first call is checked, and fills the caches. */
  od_tensor* sum = NULL;
  check(od_call(context, add, inputs, 2, NULL, 0, &sum, 1));
  check_ramp(context, sum, length, 1, 2);
  od_tensor_release(sum);

  counted_adds(context, add, inputs, calls);
  od_tensor_release(inputs[0]);
  od_tensor_release(inputs[1]);
}

static od_error* identity(void* state, od_context* context, od_block* self,
                          const od_value* arguments, int32_t count, od_value* result) {
  (void)state, (void)context, (void)self, (void)count;
  od_tensor_retain(arguments[0].as.tensor);
  *result = (od_value){.kind = OD_TENSOR, .as.tensor = arguments[0].as.tensor};
  return NULL;
}

__attribute__((noinline)) void counted_block_calls(od_context* context, od_block* block,
                                                   const od_value* x, long calls) {
  for (; calls > 0; --calls) {
    od_value y;
    check(od_block_call(context, block, x, 1, &y));
    od_value_clear(&y);
  }
}

static void run_block(od_context* context, int hybridized, int64_t parameters, long calls) {
  enum { kLength = 16 };
  const od_block_def definition = {
      .struct_size = sizeof definition, .type = "Identity", .forward = identity};
  od_block* block = NULL;
  check(od_block_create(od_context_runtime(context), &definition, &block));
  for (int i = 0; i < parameters; ++i) {
    const char name[] = {'w', (char)('a' + i / 26 / 26), (char)('a' + i / 26 % 26),
                         (char)('a' + i % 26), '\0'};
    od_tensor* weight = ramp(context, kLength, i);
    check(od_block_set_parameter(NULL, block, name, weight));
    od_tensor_release(weight);
  }
  check(od_block_hybridize(block, hybridized));
  od_value x = {.kind = OD_TENSOR, .as.tensor = ramp(context, kLength, 0)};

  /* The first call is checked, and traces. */
  od_value y;
  check(od_block_call(context, block, &x, 1, &y));
  check_ramp(context, y.as.tensor, kLength, 0, 1);
  od_value_clear(&y);

  counted_block_calls(context, block, &x, calls);
  od_value_clear(&x);
  od_block_release(block);
}

int main(int argc, char** argv) {
  const char* kind = argc == 4 ? argv[1] : "";
  const int64_t size = argc == 4 ? strtol(argv[2], NULL, 10) : 0;
  const int adds = strcmp(kind, "add") == 0;
  const int hybridized = strcmp(kind, "hybridized") == 0;
  if (!(adds || hybridized || strcmp(kind, "eager") == 0) || size < 0 || size > kLargest) {
    fprintf(stderr, "usage: %s add|eager|hybridized SIZE CALLS, with a SIZE from 0 to %d\n",
            argv[0], kLargest);
    return 2;
  }
  od_runtime* runtime = NULL;
  od_context* context = NULL;
  check(od_runtime_create(NULL, &runtime));
  check(od_context_create(runtime, &context));
  const long calls = strtol(argv[3], NULL, 10);
  if (adds) {
    run_adds(context, size, calls);
  } else {
    run_block(context, hybridized, size, calls);
  }
  od_context_release(context);
  od_runtime_release(runtime);
  return 0;
}
