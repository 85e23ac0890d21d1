/* A whole backend: relu, for float32 tensors in the blocked layout nChw8c. */
#include <opdock/opdock.h>

/* With the lanes that pad the channels to a multiple of 8. */
static int64_t count_lanes(const od_desc* x) {
  return x->shape[0] * ((x->shape[1] + 7) / 8 * 8) * x->shape[2] * x->shape[3];
}

/* Sees no data. What it declines goes to the other backends. */
static od_error* query_relu(void* state, const od_signature* call, od_query* query) {
  const od_api* api = state;
  const od_desc* x = call->inputs[0];
  if (x->dtype != OD_FLOAT32 || !api->desc_matches(x, "nChw8c") || !api->desc_is_dense(x)) {
    api->query_decline(query, "it takes only dense float32 nChw8c");
    return NULL;
  }
  const double bytes_moved = 2.0 * sizeof(float) * (double)count_lanes(x);
  const od_offer offer = {
      .struct_size = sizeof offer,
      .flags = OD_OFFER_REAL_TIME | OD_OFFER_IN_PLACE,
      .cost_ns = bytes_moved / call->machine->memory_bytes_per_ns,
      .outputs = &x, /* the result is laid out as the input is */
  };
  api->query_offer(query, &offer);
  return NULL;
}

static float* first_element(const od_operand* operand) {
  return (float*)((char*)operand->buffer + operand->offset);
}

static od_error* run_relu(const void* prepared, const od_frame* frame) {
  (void)prepared;
  const float* x = first_element(&frame->inputs[0]);
  float* y = first_element(&frame->outputs[0]);
  const int64_t count = count_lanes(frame->inputs[0].desc);
  /* Padding is zero and must stay so, which it does under relu. So does NaN stay NaN. */
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] < 0 ? 0 : x[i];
  return NULL;
}

/* Called once for each runtime that loads the plugin. */
static od_error* create(void* state, const od_api* api, od_registrar* registrar, void** instance) {
  (void)state;
  (void)instance;
  const od_kernel_def relu = {
      .struct_size = sizeof relu,
      .schema_version = 1,
      .op = "relu",
      .name = "blocked",
      .state = (void*)api,
      .query = query_relu,
      .run = run_relu,
  };
  api->register_kernel(registrar, &relu);
  return NULL;
}

OD_PLUGIN_ENTRY {
  static const od_plugin_def plugin = {
      .struct_size = sizeof plugin,
      .abi_version = OD_TARGET_ABI,
      .name = "tiny",
      .summary = "relu in nChw8c",
      .create = create,
  };
  return &plugin;
}
