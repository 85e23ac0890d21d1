/* A C host as written for 1.1. It uses all that plugin.c registers. Usage: host PLUGIN FOLDER */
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

static od_tensor* vector(od_context* context, const float* floats, int64_t count) {
  od_tensor* tensor = NULL;
  check(od_tensor_create(context, OD_FLOAT32, 1, &count, floats, &tensor));
  return tensor;
}

/* Releases the tensor. */
static void expect_floats(od_context* context, od_tensor* tensor, const float* floats, int count) {
  float got[4];
  check(od_tensor_read(context, tensor, got, count * (int64_t)sizeof(float)));
  for (int i = 0; i < count; ++i) EXPECT(got[i] == floats[i]);
  od_tensor_release(tensor);
}

static const od_value* item(const od_value* map, const char* key) {
  for (int32_t i = 0; i < map->count; ++i) {
    if (strcmp(map->as.items[i].key, key) == 0) return &map->as.items[i];
  }
  expect(0, key);
  return NULL;
}

static int64_t counter(od_context* context, const char* name) {
  od_value counters = {0};
  check(od_runtime_report(od_context_runtime(context), "counters", &counters));
  const int64_t count = item(&counters, name)->as.integer;
  od_value_clear(&counters);
  return count;
}

/* Replaces `x` by the result. */
static void apply(od_context* context, const char* name, od_tensor** x, od_tensor* other,
                  const od_value* attributes, int32_t attribute_count) {
  const od_operator* op = NULL;
  od_tensor* inputs[] = {*x, other};
  *x = NULL;
  check(od_runtime_operator(od_context_runtime(context), name, &op));
  check(od_call(context, op, inputs, other ? 2 : 1, attributes, attribute_count, x, 1));
  od_tensor_release(inputs[0]);
}

/* Negates and shifts all but the last element, whatever the length. */
static od_error* forward(void* state, od_context* context, od_block* self,
                         const od_value* arguments, int32_t count, od_value* result) {
  (void)state, (void)count;
  od_tensor* x = arguments->as.tensor;
  od_tensor* weight = NULL;
  od_size end;
  EXPECT(od_tensor_outline(x)->rank == 1);
  check(od_tensor_size(context, x, 0, &end));
  check(od_size_compute(context, OD_SIZE_SUBTRACT, end, (od_size){1, 0}, &end));
  check(od_block_parameter(context, self, "weight", &weight));
  od_tensor_retain(x);
  apply(context, "negative", &x, NULL, NULL, 0);
  apply(context, "kept.shift", &x, weight, NULL, 0);
  const od_value range[] = {{"axes", OD_INT, 0, {.integer = 0}},
                            {"begin", OD_INT, 0, {.integer = 0}},
                            {"end", OD_SIZE, 0, {.sizes = &end}}};
  apply(context, "slice", &x, NULL, range, 3);
  od_tensor_release(weight);
  *result = (od_value){.kind = OD_TENSOR, .as.tensor = x};
  return NULL;
}

static od_error* call(od_context* context, od_block* block, int count, od_value* y) {
  const od_value x = {.kind = OD_TENSOR,
                      .as.tensor = vector(context, (float[]){1, 2, 3, 4, 5}, count)};
  od_error* error = od_block_call(context, block, &x, 1, y);
  od_tensor_release(x.as.tensor);
  return error;
}

static int32_t always(void* state) { return state == NULL; }

static void use_open_sizes(od_context* context, const int64_t* counts) {
  const od_block_def definition = {
      .struct_size = sizeof definition, .type = "Shift", .forward = forward};
  od_block* block = NULL;
  od_tensor* weight = vector(context, (float[]){3}, 1);
  od_value y = {0};
  check(od_block_create(od_context_runtime(context), &definition, &block));
  check(od_block_set_parameter(context, block, "weight", weight));
  od_tensor_release(weight);
  check(od_block_configure(block, NULL, "rule = [{ op = 'negative', backend = 'kept' }]"));
  check(od_block_hybridize(block, 1));
  for (int count = 3; count <= 5; ++count) {
    check(call(context, block, count, &y));
    expect_floats(context, y.as.tensor, (float[]){5, 4, 3, 2}, count - 1);
  }
  EXPECT(counter(context, "traces") == 1);
  EXPECT(counter(context, "partitions_compiled") + counter(context, "partitions_restored") > 0);
  EXPECT(counts[0] > 0 && counts[1] == 1);

  od_context_cancel_when(context, always, NULL);
  od_error* error = call(context, block, 5, &y);
  od_context_cancel_when(context, NULL, NULL);
  EXPECT(od_error_code(error) == OD_CANCELLED);
  od_error_release(error);
  od_block_release(block);
  EXPECT(counts[1] == 0);
}

static void expect_file(const char* path, const char* ending, const char* contents) {
  char line[4200];
  snprintf(line, sizeof line, "%s%s", path, ending);
  FILE* file = fopen(line, "r");
  EXPECT(file && fgets(line, sizeof line, file) && strcmp(line, contents) == 0);
  fclose(file);
}

static void use_files(od_context* context, const char* folder) {
  const od_bytes files[] = {{NULL, "four", 4}, {"more", "seven", 3}};
  od_block* blocks[2] = {NULL, NULL};
  od_tensor* bytes = NULL;
  check(od_block_load_bytes(context, "kept", files, 2, NULL, 0, &blocks[0]));
  check(od_block_copy(blocks[0], &blocks[1]));
  check(od_block_parameter(context, blocks[1], "bytes", &bytes));
  expect_floats(context, bytes, (float[]){7}, 1);

  char path[4096];
  od_value report = {0};
  snprintf(path, sizeof path, "%s/model.kept", folder);
  check(od_block_save(context, blocks[1], path, NULL, 0, NULL, 0));
  expect_file(path, "", "model.kept");
  expect_file(path, ".data", "data");
  check(od_model_describe(context, path, &report));
  EXPECT(strcmp(item(&report, "producer")->as.string, "kept") == 0);
  od_value_clear(&report);
  for (int i = 0; i < 2; ++i) od_block_release(blocks[i]);
}

/* Gives the runtime's counter of restored partitions. */
static int64_t use_a_runtime(const char* plugin, const char* folder) {
  char policy[4200];
  snprintf(policy, sizeof policy,
           "[plugins]\nrequire = ['kept']\noptions.kept = { factor = 2.0, cache = '%s' }", folder);
  const od_runtime_options options = {.struct_size = sizeof options,
                                      .flags = OD_RUNTIME_NO_ENVIRONMENT,
                                      .policy_text = policy,
                                      .plugin_path = plugin};
  od_runtime* runtime = NULL;
  od_context* context = NULL;
  const void* counts = NULL;
  check(od_runtime_create(&options, &runtime));
  check(od_runtime_extension(runtime, "kept.counts", 1, &counts));
  check(od_context_create(runtime, &context));
  use_open_sizes(context, counts);
  use_files(context, folder);
  const int64_t restored = counter(context, "partitions_restored");
  od_context_release(context);
  od_runtime_release(runtime);
  return restored;
}

int main(int count, char** arguments) {
  EXPECT(count == 3);
  EXPECT(od_get_api()->abi_version >= 2);
  use_a_runtime(arguments[1], arguments[2]);
  EXPECT(use_a_runtime(arguments[1], arguments[2]) > 0);
  return EXIT_SUCCESS;
}
