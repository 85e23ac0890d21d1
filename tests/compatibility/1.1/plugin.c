/* A plugin as written for 1.1, with one of each thing that a plugin could not register before.
 *
 * With LONGER, it poses as one from a later release: each struct that it hands over has further
 * fields. The first are zero, as it leaves unset what the releases since 1.1 have added, and the
 * last, which no runtime knows yet, are not. */
#define OD_TARGET_ABI 2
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

/* The host reads the first two through the extension kept.counts. */
typedef struct Instance {
  int64_t rebinds;
  int64_t objects;
  const od_api* api;
  float factor;
} Instance;

static char* address(const od_operand* operand) { return (char*)operand->buffer + operand->offset; }

static od_error* no_memory(const Instance* own) {
  return own->api->error_create(OD_OUT_OF_MEMORY, "there is no memory");
}

static int is_vector(const od_desc* desc) { return desc->dtype == OD_FLOAT32 && desc->rank == 1; }

static const od_desc* plain_vector(Room* room, const od_desc* like) {
  static const int64_t strides[] = {0, 1};
  const od_desc plain = {.dtype = OD_FLOAT32,
                         .rank = 1,
                         .shape = like->shape,
                         .strides = &strides[like->shape[0] > 1]};
  return lend(room, &plain, sizeof plain);
}

/* kept.shift adds a weight of one element, times the option `factor`, to a vector. It packs that
 * product into an object. */

static const char* const kPacked = "kept.product";

typedef struct Product {
  Instance* own;
  float value;
} Product;

static void destroy_product(void* product) {
  --((Product*)product)->own->objects;
  free(product);
}

static od_error* query_packing(void* state, const od_signature* call, od_query* query) {
  const od_api* api = ((Instance*)state)->api;
  const char* wanted = call->outputs[0]->opaque;
  if (!wanted || strcmp(wanted, kPacked) != 0) {
    api->query_decline(query, "it only packs");
  } else {
    api->query_offer(query, LENT(od_offer, .flags = OD_OFFER_MAKES_OBJECT, .cost_ns = 1));
  }
  return NULL;
}

static od_error* run_packing(const void* state, const od_frame* frame) {
  Instance* own = (Instance*)state;
  Product* product = malloc(sizeof *product);
  if (!product) return no_memory(own);
  *product = (Product){own, own->factor * *(const float*)address(frame->inputs)};
  ++own->objects;
  memcpy(address(frame->outputs), &(od_object){product, destroy_product}, sizeof(od_object));
  return NULL;
}

static od_error* infer_shift(void* state, const od_signature* call, od_inference* inference) {
  const od_api* api = ((Instance*)state)->api;
  if (!is_vector(call->inputs[0]) || !is_vector(call->inputs[1]) || call->inputs[1]->shape[0] != 1)
    return api->error_create(OD_INVALID_ARGUMENT, "it takes a vector, and one of one element");
  api->inference_reuse(inference, "add", (int32_t[]){0, 1}, 2);
  return NULL;
}

static od_error* query_shift(void* state, const od_signature* call, od_query* query) {
  const od_desc* inputs[] = {
      plain_vector(&(Room){{0}}, call->inputs[0]),
      LENT(od_desc, .dtype = OD_FLOAT32, .rank = 1, .shape = call->inputs[1]->shape,
           .opaque = kPacked, .opaque_bytes = sizeof(od_object))};
  ((Instance*)state)
      ->api->query_offer(query, LENT(od_offer, .flags = OD_OFFER_REAL_TIME, .cost_ns = 1,
                                     .inputs = inputs, .prepare_ns = 1));
  return NULL;
}

typedef struct Shift {
  Instance* own;
  int64_t length;
} Shift;

static od_error* prepare_shift(void* state, const od_signature* call, void** prepared,
                               int64_t* scratch_bytes) {
  Shift* shift = malloc(sizeof *shift);
  if (!shift) return no_memory(state);
  *shift = (Shift){state, call->inputs[0]->shape[0]};
  *prepared = shift;
  *scratch_bytes = 0;
  return NULL;
}

static od_error* rebind_shift(const void* earlier, const od_signature* call, void** prepared,
                              int64_t* scratch_bytes) {
  Instance* own = ((const Shift*)earlier)->own;
  ++own->rebinds;
  return prepare_shift(own, call, prepared, scratch_bytes);
}

static int64_t bytes_of_shift(const void* prepared) { return sizeof *(const Shift*)prepared; }

static od_error* run_shift(const void* prepared, const od_frame* frame) {
  od_object held;
  memcpy(&held, address(&frame->inputs[1]), sizeof held);
  const float* x = (const float*)address(frame->inputs);
  float* y = (float*)address(frame->outputs);
  for (int64_t i = 0; i < ((const Shift*)prepared)->length; ++i)
    y[i] = x[i] + ((const Product*)held.object)->value;
  return NULL;
}

/* The partitioner takes `negative` of vectors. Each output is an input, with a sign. */

typedef struct Source {
  int32_t input;
  float sign;
} Source;

typedef struct Program {
  int64_t bytes;
  Source sources[];
} Program;

static od_error* claim(void* state, const od_graph* graph, od_claims* claims) {
  const od_api* api = ((Instance*)state)->api;
  for (int32_t i = 0; i < graph->node_count; ++i) {
    const od_signature* call = graph->nodes[i]->call;
    if (strcmp(call->op, "negative") == 0 && is_vector(call->inputs[0])) {
      api->claims_take(claims, i, 0, 1);
    } else {
      api->claims_decline(claims, i, "it only negates vectors");
    }
  }
  return NULL;
}

static Source source_of(const od_partition* partition, int32_t edge) {
  const od_graph* graph = partition->graph;
  Source source = {0, 1};
  for (; graph->edges[edge]->producer >= 0; source.sign = -source.sign)
    edge = graph->nodes[graph->edges[edge]->producer]->inputs[0];
  while (partition->inputs[source.input] != edge) ++source.input;
  return source;
}

static od_error* compile(void* state, const od_partition* partition, void** compiled) {
  const int64_t bytes = partition->output_count * (int64_t)sizeof(Source);
  Program* program = malloc(sizeof *program + bytes);
  if (!program) return no_memory(state);
  program->bytes = bytes;
  if (partition->cached_bytes == bytes) {
    memcpy(program->sources, partition->cached, bytes);
  } else {
    for (int32_t i = 0; i < partition->output_count; ++i)
      program->sources[i] = source_of(partition, partition->outputs[i]);
  }
  *compiled = program;
  return NULL;
}

static od_error* save_program(const void* compiled,
                              od_error* (*write)(void* sink, const void* bytes, int64_t count),
                              void* sink) {
  const Program* program = compiled;
  return write(sink, program->sources, program->bytes);
}

static od_error* run_program(const void* compiled, const od_frame* frame) {
  for (int32_t output = 0; output < frame->output_count; ++output) {
    const Source source = ((const Program*)compiled)->sources[output];
    const float* x = (const float*)address(&frame->inputs[source.input]);
    float* y = (float*)address(&frame->outputs[output]);
    for (int64_t i = 0; i < frame->outputs[output].desc->shape[0]; ++i) y[i] = source.sign * x[i];
  }
  return NULL;
}

/* A file NAME.kept holds its own name, and its data the word "data". From memory it loads as a
 * block whose parameter `bytes` counts those of all the files. */

static od_error* save(void* state, od_context* context, const od_saving* saving) {
  (void)state, (void)context;
  od_error* error = saving->write(saving->sink, saving->name, (int64_t)strlen(saving->name));
  return error ? error : saving->write_data(saving->sink, "data", 4);
}

static od_error* load(void* state, od_context* context, const char* path, const od_value* options,
                      int32_t count, od_block** block) {
  (void)context, (void)path, (void)options, (void)count, (void)block;
  return ((Instance*)state)->api->error_create(OD_UNSUPPORTED, "it loads only from memory");
}

static od_error* load_bytes(void* state, od_context* context, const od_bytes* files,
                            int32_t file_count, const od_value* options, int32_t option_count,
                            od_block** block) {
  (void)options, (void)option_count;
  const od_api* api = ((Instance*)state)->api;
  float bytes = 0;
  for (int32_t i = 0; i < file_count; ++i) bytes += (float)files[i].size;
  od_tensor* value = NULL;
  od_block* made = NULL;
  od_error* error = api->tensor_create(context, OD_FLOAT32, 0, NULL, &bytes, &value);
  if (!error) error = api->block_make(context, "nn.Identity", NULL, 0, &made);
  if (!error) error = api->block_set_parameter(context, made, "bytes", value);
  api->tensor_release(value);
  error ? api->block_release(made) : (void)(*block = made);
  return error;
}

static od_error* describe(void* state, od_context* context, const char* path, od_value* report) {
  (void)context, (void)path;
  const od_value item = {"producer", OD_STRING, 0, {.string = "kept"}};
  return ((Instance*)state)
      ->api->value_copy(&(od_value){NULL, OD_MAP, 1, {.items = &item}}, report);
}

static od_error* create(void* unused, const od_api* api, od_registrar* registrar, void** instance) {
  (void)unused;
  const od_value* factor = api->register_option(
      registrar, LENT(od_option_def, .name = "factor", .summary = "Of a shift", .kind = OD_FLOAT));
  const od_value* cache =
      api->register_option(registrar, LENT(od_option_def, .flags = OD_OPTION_PATH, .name = "cache",
                                           .summary = "For partitions", .kind = OD_STRING));
  Instance* own = malloc(sizeof *own);
  if (!own) return api->error_create(OD_OUT_OF_MEMORY, "there is no memory");
  *own = (Instance){.api = api, .factor = factor ? (float)factor->as.real : 1};
  *instance = own;

  api->register_operator(
      registrar, LENT(od_operator_def, .name = "kept.shift", .min_inputs = 2, .max_inputs = 2,
                      .weights = 2, .state = own, .infer = infer_shift));
  api->register_kernel(registrar, LENT(od_kernel_def, .op = "copy", .name = "pack", .state = own,
                                       .query = query_packing, .run = run_packing));
  api->register_kernel(
      registrar, LENT(od_kernel_def, .op = "kept.shift", .name = "loop", .state = own,
                      .query = query_shift, .prepare = prepare_shift, .run = run_shift,
                      .destroy = free, .prepared_bytes = bytes_of_shift, .rebind = rebind_shift));
  api->register_partitioner(
      registrar,
      LENT(od_partitioner_def, .flags = OD_PARTITIONER_ANY_SIZE, .version = "1",
           .cache = cache ? cache->as.string : NULL, .state = own, .claim = claim,
           .compile = compile, .save = save_program, .run = run_program, .destroy = free));
  api->register_format(
      registrar, LENT(od_format_def, .name = "kept", .extension = ".kept", .state = own,
                      .load = load, .save = save, .load_bytes = load_bytes, .describe = describe));
  api->register_extension(registrar, "kept.counts", 1, own);
  return NULL;
}

OD_PLUGIN_ENTRY {
  static Room room;
  static const od_plugin_def plugin = {.abi_version = kKnownVersion,
                                       .min_abi_version = OD_TARGET_ABI,
                                       .name = "kept",
                                       .create = create,
                                       .destroy = free};
  return lend(&room, &plugin, sizeof plugin);
}
