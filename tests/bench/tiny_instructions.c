/* Adds two small tensors through the C ABI, for callgrind to count:
 *
 *   valgrind --tool=callgrind --toggle-collect=counted_calls tiny_instructions LENGTH CALLS */
#include <stdio.h>
#include <stdlib.h>

#include "opdock/opdock.h"

enum { kLongest = 1024 };

static void check(od_error* error) {
  if (error != NULL) {
    fprintf(stderr, "%s\n", od_error_message(error));
    exit(1);
  }
}

__attribute__((noinline)) void counted_calls(od_context* context, const od_operator* add,
                                             od_tensor* const* inputs, long calls) {
  for (; calls > 0; --calls) {
    od_tensor* sum = NULL;
    check(od_call(context, add, inputs, 2, NULL, 0, &sum, 1));
    od_tensor_release(sum);
  }
}

int main(int argc, char** argv) {
  const int64_t length = argc == 3 ? strtol(argv[1], NULL, 10) : 0;
  if (length < 1 || length > kLongest) {
    fprintf(stderr, "usage: %s LENGTH CALLS, with a LENGTH from 1 to %d\n", argv[0], kLongest);
    return 2;
  }
  od_runtime* runtime = NULL;
  od_context* context = NULL;
  const od_operator* add = NULL;
  check(od_runtime_create(NULL, &runtime));
  check(od_context_create(runtime, &context));
  check(od_runtime_operator(runtime, "add", &add));

  float values[kLongest + 1];
  for (int i = 0; i <= length; ++i) values[i] = (float)i;
  od_tensor* inputs[2] = {NULL, NULL};
  check(od_tensor_create(context, OD_FLOAT32, 1, &length, values, &inputs[0]));
  check(od_tensor_create(context, OD_FLOAT32, 1, &length, values + 1, &inputs[1]));

  /* The first call is checked, and fills the caches. */
  od_tensor* sum = NULL;
  check(od_call(context, add, inputs, 2, NULL, 0, &sum, 1));
  check(od_tensor_read(context, sum, values, length * (int64_t)sizeof(float)));
  od_tensor_release(sum);
  for (int i = 0; i < length; ++i) {
    if (values[i] != (float)(2 * i + 1)) check(od_error_create(OD_FAILED, "the sum is wrong"));
  }

  counted_calls(context, add, inputs, strtol(argv[2], NULL, 10));

  od_tensor_release(inputs[0]);
  od_tensor_release(inputs[1]);
  od_context_release(context);
  od_runtime_release(runtime);
  return 0;
}
