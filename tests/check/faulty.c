/* A plugin with a little of everything, and the one fault that FAULT names. With any other name it
 * is sound. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <opdock/opdock.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define HAS(fault) (strcmp(FAULT, #fault) == 0)

static const od_api* api;
static void* volatile escaped; /* keeps the compiler from dropping an allocation */

/* Kernels: relu, and faulty.decay, which is exp(-x). */

static int64_t block_of(const od_desc* desc, int axis) {
  return desc->tile_count == 1 && desc->tiles[0].axis == axis ? desc->tiles[0].size : 1;
}

static int64_t padded_extent(const od_desc* desc, int axis) {
  return (desc->shape[axis] + block_of(desc, axis) - 1) / block_of(desc, axis) *
         block_of(desc, axis);
}

/* Lane `flat` of `lanes`, counting its padding, in `operand`. Null if it is padding there. */
static float* lane_of(const od_operand* operand, const od_desc* lanes, int64_t flat, int is_input) {
  const od_desc* desc = operand->desc;
  float* lane = (float*)((char*)operand->buffer + operand->offset);
  for (int axis = desc->rank - 1; axis >= 0; --axis) {
    const int64_t index = flat % padded_extent(lanes, axis);
    const int64_t stride =
        HAS(reversed_view) && is_input && desc->strides[axis] < 0 ? 0 : desc->strides[axis];
    if (is_input && index >= desc->shape[axis]) return NULL;
    lane += index / block_of(desc, axis) * stride + index % block_of(desc, axis);
    flat /= padded_extent(lanes, axis);
  }
  return lane;
}

static od_error* query(void* state, const od_signature* call, od_query* answers) {
  (void)state;
  if (HAS(declines) || call->inputs[0]->dtype != OD_FLOAT32) {
    api->query_decline(answers, "it takes only float32");
    return NULL;
  }
  const uint32_t flags = OD_OFFER_IN_PLACE | (HAS(race) ? 0 : OD_OFFER_REAL_TIME);
  od_offer offer = {.struct_size = sizeof offer, .flags = flags, .cost_ns = 1};
  api->query_offer(answers, &offer);
  offer.cost_ns = 1e9; /* it never wins, but has to be right too */
  offer.variant = 1;
  api->query_offer(answers, &offer);
  return NULL;
}

typedef struct {
  int is_relu;
  int64_t variant;
  _Atomic(void*) buffer; /* only a race writes here */
} Prepared;

static od_error* prepare(void* state, const od_signature* call, void** prepared, int64_t* scratch) {
  (void)state;
  Prepared* own = calloc(1, sizeof *own);
  if (own == NULL) return api->error_create(OD_OUT_OF_MEMORY, "out of memory");
  own->is_relu = strcmp(call->op, "relu") == 0;
  own->variant = call->variant;
  *prepared = own;
  *scratch = sizeof(float);
  return NULL;
}

static void destroy(void* prepared) {
  if (!HAS(prepare_leak)) free(prepared);
}

static float value_of(const Prepared* own, float x) {
  if (!own->is_relu) return expf(HAS(own_operator) ? x : -x);
  if (HAS(wrong_value) || (HAS(second_offer) && own->variant == 1)) return x < 0 ? 0 : x * 1.0001F;
  if (HAS(nan) || HAS(declared_nan)) return x > 0 ? x : 0;
  return x < 0 ? 0 : x;
}

static void misbehave(const od_frame* frame) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  const int is_scalar = frame->inputs[0].desc->rank == 0;
  if (HAS(crash) && is_scalar) raise(SIGABRT);
  if (HAS(exit) && is_scalar) _exit(0);
  while (HAS(hang) && is_scalar) pause();
  if (HAS(allocation)) free(escaped = malloc(16));
  if (HAS(lock) && pthread_mutex_lock(&mutex) == 0) pthread_mutex_unlock(&mutex);
  if (HAS(system_call)) getppid();
}

static od_error* run(const void* prepared, const od_frame* frame) {
  Prepared* own = (Prepared*)prepared;
  od_operand x = frame->inputs[0];
  const od_operand* y = &frame->outputs[0];
  misbehave(frame);
  if (HAS(race)) {
    own->buffer = x.buffer;
    nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    x.buffer = own->buffer;
  }
  int64_t count = 1;
  for (int axis = 0; axis < y->desc->rank; ++axis) count *= padded_extent(y->desc, axis);
  float* scratch = frame->scratch;
  for (int64_t i = 0; i < count - HAS(unwritten); ++i) {
    float* from = lane_of(&x, y->desc, i, 1);
    float* to = lane_of(y, y->desc, i, 0);
    if (HAS(in_place)) *to = 0;
    scratch[HAS(scratch)] = from != NULL ? value_of(own, *from) : HAS(padding) ? 1.0F : 0.0F;
    *to = scratch[HAS(scratch)] + (HAS(reads_output) ? *to * 0 : 0);
    if (HAS(input) && from != NULL && from != to) *from = 0;
  }
  float* first = lane_of(y, y->desc, 0, 0);
  if (HAS(overrun)) lane_of(y, y->desc, count - 1, 0)[1] = 0;
  if (HAS(underrun)) first[-1] = 0;
  if (HAS(gap) && y->desc->rank == 4 && y->desc->strides[3] == 2) first[1] = 0;
  return NULL;
}

/* Of a whole vector, one term after another. */
static od_error* run_sum(const void* prepared, const od_frame* frame) {
  (void)prepared;
  const od_operand* x = &frame->inputs[0];
  float sum = 0;
  for (int64_t i = 0; i < x->desc->shape[0]; ++i) sum += *lane_of(x, x->desc, i, 1);
  *lane_of(&frame->outputs[0], frame->outputs[0].desc, 0, 0) = sum;
  return NULL;
}

/* The operator, its fuser and a block type. */

static od_error* call_unary(od_context* context, const char* name, od_tensor* x, od_tensor** y) {
  const od_operator* op = NULL;
  od_error* error = api->runtime_operator(api->context_runtime(context), name, &op);
  return error != NULL ? error : api->call(context, op, &x, 1, NULL, 0, y, 1);
}

static od_error* infer(void* state, const od_signature* call, od_inference* inference) {
  (void)state;
  const od_desc* x = call->inputs[0];
  if (x->dtype != OD_FLOAT32) return api->error_create(OD_WRONG_TYPE, "it takes only float32");
  api->inference_output(
      inference,
      &(od_desc){.struct_size = sizeof *x, .dtype = x->dtype, .rank = x->rank, .shape = x->shape});
  return NULL;
}

static od_error* decompose(void* state, od_context* context, const od_signature* call,
                           od_tensor* const* inputs, od_tensor** outputs) {
  (void)state, (void)call;
  od_tensor* negated = NULL;
  od_error* error = call_unary(context, "negative", inputs[0], &negated);
  if (error == NULL) error = call_unary(context, "exp", negated, outputs);
  api->tensor_release(negated);
  return error;
}

static od_error* gradient(void* state, od_context* context, const od_derivation* derivation,
                          od_tensor** gradients) {
  (void)state;
  const od_operator* multiply = NULL;
  od_tensor* factors[] = {NULL, derivation->upstream[0]};
  od_error* error = api->runtime_operator(api->context_runtime(context), "multiply", &multiply);
  if (error != NULL) return error;
  error =
      call_unary(context, HAS(gradient_rule) ? "abs" : "negative", derivation->outputs[0], factors);
  if (error == NULL) error = api->call(context, multiply, factors, 2, NULL, 0, gradients, 1);
  api->tensor_release(factors[0]);
  return error;
}

static od_error* claim(void* state, const od_graph* graph, od_claims* claims) {
  (void)state;
  for (int32_t last = 0; last < graph->node_count; ++last) {
    const od_node* node = graph->nodes[last];
    if (strcmp(node->call->op, HAS(fusion) ? "relu" : "exp") != 0) continue;
    const od_edge* edge = graph->edges[node->inputs[0]];
    if (edge->producer < 0 || edge->uses != 1 || node->call->inputs[0]->dtype != OD_FLOAT32)
      continue;
    const od_node* first = graph->nodes[edge->producer];
    if (strcmp(first->call->op, HAS(fusion) ? "add" : "negative") != 0) continue;
    api->claims_add(claims, &(od_claim){.struct_size = sizeof(od_claim),
                                        .node_count = 2,
                                        .input_count = 1,
                                        .nodes = (int32_t[]){edge->producer, last},
                                        .op = "faulty.decay",
                                        .inputs = first->inputs});
  }
  return NULL;
}

static od_error* forward(void* state, od_context* context, od_block* self,
                         const od_value* arguments, int32_t count, od_value* result) {
  (void)state, (void)self, (void)count;
  static atomic_int calls;
  const char* op = HAS(block) && ++calls % 2 == 0 ? "abs" : "tanh";
  od_error* error = call_unary(context, op, arguments[0].as.tensor, &result->as.tensor);
  if (error == NULL) result->kind = OD_TENSOR;
  return error;
}

static od_error* make(void* state, od_context* context, const od_value* options, int32_t count,
                      od_block** block) {
  (void)state, (void)options, (void)count;
  const od_block_def definition = {
      .struct_size = sizeof definition, .type = "Tanh", .forward = forward};
  return api->block_create(api->context_runtime(context), &definition, block);
}

static void parallel_for(void* state, int32_t count, void (*task)(void*, int32_t), void* argument) {
  (void)state;
  for (int32_t i = HAS(pool); i < count; ++i) task(argument, i);
}

/* A device that holds back its latest upload until something needs it. */

typedef struct {
  void* target;
  const void* source;
  size_t bytes;
} Queue;

static _Thread_local Queue* busy; /* the queue of this thread that may hold one */
static atomic_llong device_bytes;

static void flush(void) {
  if (busy != NULL) memcpy(busy->target, busy->source, busy->bytes);
  busy = NULL;
}

static od_error* allocate(void* state, int64_t device, int64_t bytes, void** buffer) {
  (void)state, (void)device;
  const int fits = device_bytes + bytes <= 1 << 26;
  *buffer = fits ? malloc(bytes) : NULL;
  if (*buffer != NULL) device_bytes += bytes;
  return *buffer != NULL || HAS(out_of_memory)
             ? NULL
             : api->error_create(OD_OUT_OF_MEMORY, "the device is full");
}

static void deallocate(void* state, int64_t device, void* buffer, int64_t bytes) {
  (void)state, (void)device;
  if (!HAS(device_leak) && buffer != NULL) device_bytes -= bytes;
  if (!HAS(buffer_leak)) free(buffer);
}

static od_error* upload(void* state, int64_t device, void* queue, void* buffer, int64_t offset,
                        const void* source, int64_t bytes) {
  (void)state, (void)device;
  flush();
  busy = queue;
  *busy = (Queue){(char*)buffer + (HAS(upload_offset) ? 0 : offset), source, bytes};
  return NULL;
}

static od_error* download(void* state, int64_t device, void* queue, void* buffer, int64_t offset,
                          void* target, int64_t bytes) {
  (void)state, (void)device;
  if (busy == queue && !HAS(order)) flush();
  memcpy(target, (char*)buffer + (HAS(download_offset) ? 0 : offset), bytes);
  return NULL;
}

static od_error* queue_create(void* state, int64_t device, void* native, void** queue) {
  (void)state, (void)device, (void)native;
  *queue = malloc(sizeof(Queue));
  return *queue != NULL ? NULL : api->error_create(OD_OUT_OF_MEMORY, "out of memory");
}

static void queue_destroy(void* state, void* queue) {
  (void)state;
  flush();
  free(queue);
}

static od_error* queue_wait(void* state, void* queue, void* event) {
  (void)state, (void)queue, (void)event;
  if (!HAS(queue_wait)) flush();
  return NULL;
}

static od_error* event_record(void* state, void* queue, void** event) {
  (void)state;
  *event = queue;
  return NULL;
}

static int32_t event_happened(void* state, void* event) {
  (void)state;
  return !HAS(event) && busy != event;
}

static od_error* event_wait(void* state, void* event) {
  (void)state, (void)event;
  flush();
  return NULL;
}

static void event_destroy(void* state, void* event) { (void)state, (void)event; }

static od_error* create(void* state, const od_api* table, od_registrar* registrar,
                        void** instance) {
  (void)state, (void)instance;
  api = table;
  if (HAS(crash_on_load)) raise(SIGABRT);
  puts("faulty: this line must stay out of the report");
  od_kernel_def kernel = {.struct_size = sizeof kernel,
                          .op = "relu",
                          .name = "loop",
                          .query = query,
                          .prepare = prepare,
                          .run = run,
                          .destroy = destroy};
  api->register_kernel(registrar, &kernel);
  kernel.op = "negative"; /* which it is not, and which the gradient of subtract calls */
  if (HAS(backward)) api->register_kernel(registrar, &kernel);
  kernel.op = "faulty.decay";
  api->register_kernel(registrar, &kernel);
  if (HAS(long_sum)) {
    od_kernel_def sum = kernel;
    sum.op = "sum";
    sum.run = run_sum;
    api->register_kernel(registrar, &sum);
  }
  api->register_operator(registrar, &(od_operator_def){.struct_size = sizeof(od_operator_def),
                                                       .name = kernel.op,
                                                       .min_inputs = 1,
                                                       .max_inputs = 1,
                                                       .infer = infer,
                                                       .decompose = decompose,
                                                       .gradient = gradient});
  api->register_fuser(
      registrar,
      &(od_fuser_def){.struct_size = sizeof(od_fuser_def), .name = "decays", .claim = claim});
  api->register_block_type(
      registrar, &(od_block_type_def){sizeof(od_block_type_def), 0, "faulty.Tanh", NULL, make});
  api->register_thread_pool(
      registrar, &(od_thread_pool){sizeof(od_thread_pool), 1, "serial", NULL, parallel_for});
  api->register_space(registrar, &(od_space_def){.struct_size = sizeof(od_space_def),
                                                 .name = "slow",
                                                 .device_count = 1,
                                                 .transfer_bytes_per_ns = 1,
                                                 .allocate = allocate,
                                                 .deallocate = deallocate,
                                                 .upload = upload,
                                                 .download = download,
                                                 .queue_create = queue_create,
                                                 .queue_destroy = queue_destroy,
                                                 .queue_wait = queue_wait,
                                                 .event_record = event_record,
                                                 .event_happened = event_happened,
                                                 .event_wait = event_wait,
                                                 .event_destroy = event_destroy});
  return NULL;
}

OD_PLUGIN_ENTRY {
  static od_plugin_def definition = {.struct_size = sizeof definition,
                                     .abi_version = OD_TARGET_ABI,
                                     .name = "faulty",
                                     .create = create};
  if (HAS(declared_nan)) definition.flags = OD_PLUGIN_LOOSE_NUMERICS;
  return &definition;
}
