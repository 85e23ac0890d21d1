/* A C host as written for 1.0. It uses all that plugin.c registers. Usage: host PLUGIN FOLDER */
#include <opdock/opdock.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "not so: %s\n", what);
  exit(EXIT_FAILURE);
}
#define EXPECT(condition) expect(condition, #condition)

static void check(od_error* error) { expect(!error, od_error_message(error)); }

/* Releases the tensor. */
static void expect_floats(od_context* context, od_tensor* tensor, const float* floats, int count) {
  float got[3];
  check(od_tensor_read(context, tensor, got, count * (int64_t)sizeof(float)));
  for (int i = 0; i < count; ++i) EXPECT(got[i] == floats[i]);
  od_tensor_release(tensor);
}

static od_error* scale(od_context* context, const char* name, od_tensor* x, od_tensor** y) {
  const od_value factors = {"factors", OD_FLOATS, 3, {.reals = (double[]){2, 0.5, -1}}};
  const od_operator* op = NULL;
  od_error* error = od_runtime_operator(od_context_runtime(context), name, &op);
  return error ? error : od_call(context, op, &x, 1, &factors, 1, y, 1);
}

static void use_operators(od_context* context, od_tensor* x) {
  od_tensor* y = NULL;
  od_tensor* gradient = NULL;
  od_tensor_retain(x);
  check(od_tensor_attach(context, &x, OD_GRAD_REPLACE));
  od_context_set_recording(context, 1);
  check(scale(context, "old.same", x, &y));
  od_context_set_recording(context, 0);
  check(od_backward(context, &y, NULL, 1, 0));
  check(od_tensor_gradient(x, &gradient));
  expect_floats(context, y, (float[]){2, 1, -3}, 3);
  expect_floats(context, gradient, (float[]){2, 0.5F, -1}, 3);
  od_tensor_release(x);

  check(od_tensor_create(context, OD_INT32, 0, NULL, NULL, &x));
  od_error* error = scale(context, "old.scale", x, &y);
  EXPECT(od_error_code(error) == OD_INVALID_ARGUMENT);
  EXPECT(strstr(od_error_message(error), "a float32 for each factor") != NULL);
  od_error_release(error);
  od_tensor_release(x);
}

static void use_devices(od_context* context, od_tensor* x) {
  const od_device* device = NULL;
  od_tensor* moved = NULL;
  od_operand memory;
  check(od_runtime_device(od_context_runtime(context), "old:1", &device));
  check(od_tensor_to(context, x, device, NULL, &moved));
  check(od_tensor_expose(context, moved, &memory));
  EXPECT(memory.desc->device == device && device->index == 1);
  EXPECT(((uint8_t*)memory.buffer)[memory.offset] == 2); /* a zero, under that device's mask */
  expect_floats(context, moved, (float[]){1, 2, 3}, 3);
}

static od_error* scale_twice(void* state, od_context* context, od_block* self,
                             const od_value* arguments, int32_t count, od_value* result) {
  (void)state, (void)self, (void)count;
  od_tensor* once = NULL;
  od_error* error = scale(context, "old.scale", arguments->as.tensor, &once);
  if (!error) error = scale(context, "old.scale", once, &result->as.tensor);
  if (!error) result->kind = OD_TENSOR;
  od_tensor_release(once);
  return error;
}

static void count_record(void* count, const od_value* record) {
  *(int*)count += record->kind == OD_MAP;
}

static void use_fusion(od_context* context, od_tensor* x) {
  const od_block_def twice = {.struct_size = sizeof twice, .type = "Twice", .forward = scale_twice};
  const od_value argument = {.kind = OD_TENSOR, .as.tensor = x};
  od_block* block = NULL;
  od_value y = {0};
  int kernels = 0;
  check(od_block_create(od_context_runtime(context), &twice, &block));
  check(od_block_hybridize(block, 1));
  od_context_observe(context, count_record, &kernels);
  check(od_block_call(context, block, &argument, 1, &y));
  od_context_observe(context, NULL, NULL);
  EXPECT(kernels == 1);
  expect_floats(context, y.as.tensor, (float[]){4, 0.5F, 3}, 3);
  od_block_release(block);
}

static void use_files(od_context* context, const char* folder) {
  const od_value option = {"value", OD_FLOAT, 0, {.real = 1.5}};
  char path[4096];
  snprintf(path, sizeof path, "%s/constant.old", folder);
  od_block* blocks[2] = {NULL, NULL};
  check(od_block_make(context, "old.Constant", &option, 1, &blocks[0]));
  check(od_block_save(context, blocks[0], path, NULL, 0, &option, 1));
  check(od_block_load(context, path, &option, 1, &blocks[1]));
  for (int i = 0; i < 2; ++i) {
    od_value y = {0};
    check(od_block_call(context, blocks[i], NULL, 0, &y));
    expect_floats(context, y.as.tensor, (float[]){1.5F}, 1);
    od_block_release(blocks[i]);
  }
  char saved[16] = "";
  FILE* file = fopen(path, "r");
  EXPECT(file && fgets(saved, sizeof saved, file) && strcmp(saved, "value") == 0);
  fclose(file);
}

int main(int count, char** arguments) {
  EXPECT(count == 3);
  const od_runtime_options options = {.struct_size = sizeof options,
                                      .flags = OD_RUNTIME_NO_ENVIRONMENT};
  od_runtime* runtime = NULL;
  od_context* context = NULL;
  od_tensor* x = NULL;
  const void* word = NULL;
  check(od_runtime_create(&options, &runtime));
  check(od_runtime_load_plugin(runtime, arguments[1]));
  check(od_runtime_extension(runtime, "old.word", 1, &word));
  EXPECT(strcmp(word, "kept") == 0);
  check(od_context_create(runtime, &context));
  check(od_tensor_create(context, OD_FLOAT32, 1, (int64_t[]){3}, (float[]){1, 2, 3}, &x));

  use_operators(context, x);
  use_devices(context, x);
  use_fusion(context, x);
  use_files(context, arguments[2]);

  od_tensor_release(x);
  od_context_release(context);
  od_runtime_release(runtime);
  return EXIT_SUCCESS;
}
