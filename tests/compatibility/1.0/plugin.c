/* A plugin as written for 1.0, with one of each thing that a plugin can register.
 *
 * With LONGER, it poses as one from a later release: each struct that it hands over has further
 * fields. The first are zero, as it leaves unset what the releases since 1.0 have added, and the
 * last, which no runtime knows yet, are not. */
#include <opdock/opdock.h>
#include <stdlib.h>
#include <string.h>

#ifdef LONGER
enum { kUnset = 128, kLater = kUnset + 24, kKnownVersion = OD_TARGET_ABI + 1 };
#else
enum { kUnset = 0, kLater = 0, kKnownVersion = OD_TARGET_ABI };
#endif

/* Room for any of the structs, and for what follows it. */
typedef struct Room {
  uint64_t words[64];
} Room;

static const void* lend(Room* room, const void* fields, size_t size) {
  const uint32_t struct_size = (uint32_t)(size + kLater);
  memset(room, 0x5a, sizeof *room);
  memset(room, 0, size + kUnset);
  memcpy(room, fields, size);
  memcpy(room, &struct_size, sizeof struct_size);
  return room;
}
#define LENT(type, ...) ((const type*)lend(&(Room){{0}}, &(type){__VA_ARGS__}, sizeof(type)))

static char* address(const od_operand* operand) { return (char*)operand->buffer + operand->offset; }

/* old.scale multiplies each element of a vector by its own entry of the attribute `factors`. */

static od_error* infer_scale(void* state, const od_signature* call, od_inference* inference) {
  const od_api* api = state;
  const od_desc* x = call->inputs[0];
  if (x->dtype != OD_FLOAT32 || x->rank != 1 || x->shape[0] != call->attributes[0].count) {
    return api->error_create(OD_INVALID_ARGUMENT, "it takes a float32 for each factor");
  }
  api->inference_output(inference, LENT(od_desc, .dtype = x->dtype, .rank = 1, .shape = x->shape));
  return NULL;
}

static od_error* call_scale(const od_api* api, od_context* context, const od_signature* call,
                            od_tensor* const* input, od_tensor** output) {
  const od_operator* op = NULL;
  od_error* error = api->runtime_operator(api->context_runtime(context), "old.scale", &op);
  return error ? error : api->call(context, op, input, 1, call->attributes, 1, output, 1);
}

static od_error* derive_scale(void* state, od_context* context, const od_derivation* derivation,
                              od_tensor** gradients) {
  return call_scale(state, context, derivation->call, derivation->upstream, gradients);
}

static od_error* query_scale(void* state, const od_signature* call, od_query* query) {
  const od_api* api = state;
  const int64_t stride = call->inputs[0]->shape[0] > 1 ? 1 : 0;
  const od_desc* plain = LENT(od_desc, .dtype = OD_FLOAT32, .rank = 1,
                              .shape = call->inputs[0]->shape, .strides = &stride);
  api->query_offer(query, LENT(od_offer, .cost_ns = 1, .variant = 7, .inputs = &plain));
  return NULL;
}

static od_error* prepare_scale(void* state, const od_signature* call, void** prepared,
                               int64_t* scratch_bytes) {
  const od_api* api = state;
  if (call->variant != 7) return api->error_create(OD_FAILED, "that was not offered");
  *scratch_bytes = call->attributes[0].count * (int64_t)sizeof(double);
  *prepared = malloc(*scratch_bytes);
  if (!*prepared) return api->error_create(OD_OUT_OF_MEMORY, "no memory for the factors");
  memcpy(*prepared, call->attributes[0].as.reals, *scratch_bytes);
  return NULL;
}

static od_error* run_scale(const void* prepared, const od_frame* frame) {
  const int64_t count = frame->inputs[0].desc->shape[0];
  const double* factors = memcpy(frame->scratch, prepared, count * sizeof(double));
  const float* x = (const float*)address(&frame->inputs[0]);
  float* y = (float*)address(&frame->outputs[0]);
  for (int64_t i = 0; i < count; ++i) y[i] = (float)(x[i] * factors[i]);
  return NULL;
}

/* old.same has no kernel: it decomposes into old.scale. */
static od_error* decompose_same(void* state, od_context* context, const od_signature* call,
                                od_tensor* const* inputs, od_tensor** outputs) {
  return call_scale(state, context, call, inputs, outputs);
}

/* Claims old.scale(old.scale(x)) as one call, for vectors of 3. */
static od_error* claim_pairs(void* state, const od_graph* graph, od_claims* claims) {
  const od_api* api = state;
  for (int32_t i = 0; i < graph->node_count; ++i) {
    const od_node* second = graph->nodes[i];
    if (strcmp(second->call->op, "old.scale") != 0) continue;
    const od_edge* between = graph->edges[second->inputs[0]];
    if (between->producer < 0 || between->uses != 1) continue;
    const od_node* first = graph->nodes[between->producer];
    if (strcmp(first->call->op, "old.scale") != 0 || first->call->attributes->count != 3) continue;
    double products[3];
    for (int k = 0; k < 3; ++k) {
      products[k] = first->call->attributes->as.reals[k] * second->call->attributes->as.reals[k];
    }
    const int32_t nodes[] = {between->producer, i};
    const od_value factors = {"factors", OD_FLOATS, 3, {.reals = products}};
    api->claims_add(claims, LENT(od_claim, .node_count = 2, .input_count = 1, .attribute_count = 1,
                                 .nodes = nodes, .op = "old.scale", .inputs = first->inputs,
                                 .attributes = &factors));
  }
  return NULL;
}

/* Two devices without queues. Each stores its bytes under a mask of its own. */

static od_error* allocate(void* state, int64_t device, int64_t bytes, void** buffer) {
  const od_api* api = state;
  (void)device;
  *buffer = malloc(bytes + 1);
  return *buffer ? NULL : api->error_create(OD_OUT_OF_MEMORY, "the device is full");
}

static void deallocate(void* state, int64_t device, void* buffer, int64_t bytes) {
  (void)state, (void)device, (void)bytes;
  free(buffer);
}

static od_error* transfer(int64_t device, uint8_t* target, const uint8_t* source, int64_t bytes) {
  for (int64_t i = 0; i < bytes; ++i) target[i] = source[i] ^ (uint8_t)(device + 1);
  return NULL;
}

static od_error* upload(void* state, int64_t device, void* queue, void* buffer, int64_t offset,
                        const void* source, int64_t bytes) {
  (void)state, (void)queue;
  return transfer(device, (uint8_t*)buffer + offset, source, bytes);
}

static od_error* download(void* state, int64_t device, void* queue, void* buffer, int64_t offset,
                          void* target, int64_t bytes) {
  (void)state, (void)queue;
  return transfer(device, target, (uint8_t*)buffer + offset, bytes);
}

/* old.Constant gives its parameter `value`, which is its first option. */

static od_error* give_value(void* state, od_context* context, od_block* self,
                            const od_value* arguments, int32_t count, od_value* result) {
  const od_api* api = state;
  (void)arguments, (void)count;
  od_error* error = api->block_parameter(context, self, "value", &result->as.tensor);
  if (!error) result->kind = OD_TENSOR;
  return error;
}

static od_error* make_constant(void* state, od_context* context, const od_value* options,
                               int32_t count, od_block** block) {
  const od_api* api = state;
  if (count != 1) return api->error_create(OD_INVALID_ARGUMENT, "it takes one option");
  od_tensor* value = NULL;
  od_block* made = NULL;
  const od_port* port = LENT(od_port, .name = "y", .rank = 0);
  const od_block_def* definition = LENT(od_block_def, .type = "old.Constant", .state = state,
                                        .forward = give_value, .output_count = 1, .outputs = &port);
  od_error* error = api->tensor_scalar(context, options, NULL, &value);
  if (!error) error = api->block_create(api->context_runtime(context), definition, &made);
  if (!error) error = api->block_set_parameter(NULL, made, "value", value);
  api->tensor_release(value);
  error ? api->block_release(made) : (void)(*block = made);
  return error;
}

/* A file NAME.old holds the keys of the options that it was saved with, and loads as a constant. */

static od_error* load(void* state, od_context* context, const char* path, const od_value* options,
                      int32_t count, od_block** block) {
  (void)path;
  return make_constant(state, context, options, count, block);
}

static od_error* save(void* state, od_context* context, const od_saving* saving) {
  (void)state, (void)context;
  od_error* error = NULL;
  for (int32_t i = 0; !error && i < saving->option_count; ++i) {
    const char* key = saving->options[i].key;
    error = saving->write(saving->sink, key, (int64_t)strlen(key));
  }
  return error;
}

static od_error* create(void* unused, const od_api* api, od_registrar* registrar, void** instance) {
  (void)unused, (void)instance;
  void* state = (void*)api;
  const od_attribute_def* factors =
      LENT(od_attribute_def, .flags = OD_ATTRIBUTE_REQUIRED, .name = "factors", .kind = OD_FLOATS);
  const uint64_t nothing = 0;
  api->register_operator(
      registrar,
      LENT(od_operator_def, .name = "old.scale", .min_inputs = 1, .max_inputs = 1,
           .attribute_count = 1, .attributes = &factors, .state = state, .infer = infer_scale,
           .gradient = derive_scale, .saves = &nothing, .save_count = 1));
  api->register_operator(registrar,
                         LENT(od_operator_def, .name = "old.same", .min_inputs = 1, .max_inputs = 1,
                              .attribute_count = 1, .attributes = &factors, .state = state,
                              .infer = infer_scale, .decompose = decompose_same));
  api->register_kernel(
      registrar,
      LENT(od_kernel_def, .op = "old.scale", .name = "loop", .state = state, .query = query_scale,
           .prepare = prepare_scale, .run = run_scale, .destroy = free));
  api->register_fuser(registrar,
                      LENT(od_fuser_def, .name = "pairs", .state = state, .claim = claim_pairs));
  api->register_space(
      registrar, LENT(od_space_def, .name = "old", .device_count = 2, .transfer_bytes_per_ns = 1,
                      .state = state, .allocate = allocate, .deallocate = deallocate,
                      .upload = upload, .download = download));
  api->register_block_type(registrar, LENT(od_block_type_def, .name = "old.Constant",
                                           .state = state, .make = make_constant));
  api->register_format(registrar, LENT(od_format_def, .name = "old", .extension = ".old",
                                       .state = state, .load = load, .save = save));
  api->register_extension(registrar, "old.word", 2, "kept");
  return NULL;
}

OD_PLUGIN_ENTRY {
  static Room room;
  static const od_plugin_def plugin = {.abi_version = kKnownVersion,
                                       .min_abi_version = OD_TARGET_ABI,
                                       .name = "old",
                                       .create = create};
  return lend(&room, &plugin, sizeof plugin);
}
