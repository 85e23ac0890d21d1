/* A host in plain C. It builds the block y = relu(dense(x) + bias), where dense is a child with a
 * weight of its own, runs it and checks the result. */
#include <stdio.h>
#include <stdlib.h>

#include "opdock/opdock.h"

/* *target = name(*target, other), in place where it can be. `other` may be null. */
static od_error* apply(od_context* context, const char* name, od_tensor** target,
                       od_tensor* other) {
  const od_operator* op = NULL;
  od_error* error = od_runtime_operator(od_context_runtime(context), name, &op);
  return error ? error : od_call_update(context, op, target, 1, &other, other ? 1 : 0, NULL, 0);
}

/* Hands `tensor` over as a forward's result, unless there was an error. */
static od_error* finish(od_error* error, od_tensor* tensor, od_value* result) {
  if (error) {
    od_tensor_release(tensor);
  } else {
    *result = (od_value){.kind = OD_TENSOR, .as.tensor = tensor};
  }
  return error;
}

static od_error* dense_forward(void* state, od_context* context, od_block* self,
                               const od_value* arguments, int32_t count, od_value* result) {
  (void)state, (void)count;
  od_tensor* y = arguments[0].as.tensor;
  od_tensor_retain(y); /* arguments are borrowed */
  od_tensor* weight = NULL;
  od_error* error = od_block_parameter(context, self, "weight", &weight);
  if (!error) error = apply(context, "matmul", &y, weight);
  od_tensor_release(weight);
  return finish(error, y, result);
}

static od_error* net_forward(void* state, od_context* context, od_block* self,
                             const od_value* arguments, int32_t count, od_value* result) {
  (void)state;
  od_block* dense = NULL;
  od_tensor* bias = NULL;
  od_value y = {0};
  od_error* error = od_block_child(self, "dense", &dense);
  if (!error) error = od_block_parameter(context, self, "bias", &bias);
  if (!error) error = od_block_call(context, dense, arguments, count, &y);
  if (!error) error = apply(context, "add", &y.as.tensor, bias);
  if (!error) error = apply(context, "relu", &y.as.tensor, NULL);
  od_tensor_release(bias);
  od_block_release(dense);
  return finish(error, y.kind == OD_TENSOR ? y.as.tensor : NULL, result);
}

static void check(od_error* error) {
  if (!error) return;
  fprintf(stderr, "block: %s\n", od_error_message(error));
  od_error_release(error);
  exit(EXIT_FAILURE);
}

static od_tensor* matrix(od_context* context, int64_t rows, int64_t columns, const float* values) {
  od_tensor* tensor = NULL;
  check(od_tensor_create(context, OD_FLOAT32, 2, (int64_t[]){rows, columns}, values, &tensor));
  return tensor;
}

static od_block* make_net(od_context* context) {
  /* With a port, the runtime checks each call, so a forward can trust its arguments. */
  const od_port x = {.struct_size = sizeof x,
                     .name = "x",
                     .dtype = OD_FLOAT32,
                     .rank = 2,
                     .shape = (int64_t[]){OD_UNKNOWN, 3}};
  od_block_def definition = {.struct_size = sizeof definition,
                             .type = "dense",
                             .forward = dense_forward,
                             .input_count = 1,
                             .inputs = (const od_port*[]){&x}};
  od_block* dense = NULL;
  check(od_block_create(od_context_runtime(context), &definition, &dense));

  definition.type = "net";
  definition.forward = net_forward;
  od_block* net = NULL;
  check(od_block_create(od_context_runtime(context), &definition, &net));
  check(od_block_set_child(net, "dense", dense));
  od_block_release(dense);

  od_tensor* weight = matrix(context, 3, 2, (float[]){1, 0, 0, 1, 1, -1});
  od_tensor* bias = matrix(context, 1, 2, (float[]){0.5F, 0.25F});
  check(od_block_set_parameter(NULL, net, "dense.weight", weight));
  check(od_block_set_parameter(NULL, net, "bias", bias));
  od_tensor_release(weight);
  od_tensor_release(bias);
  return net;
}

int main(void) {
  od_runtime* runtime = NULL;
  od_context* context = NULL;
  check(od_runtime_create(NULL, &runtime));
  check(od_context_create(runtime, &context));

  od_block* net = make_net(context);
  od_value x = {.kind = OD_TENSOR, .as.tensor = matrix(context, 2, 3, (float[]){1, 2, 3, 4, 7, 6})};
  od_value y = {0};
  float got[4];
  check(od_block_call(context, net, &x, 1, &y));
  check(od_tensor_read(context, y.as.tensor, got, sizeof got));

  od_value_clear(&y);
  od_value_clear(&x);
  od_block_release(net);
  od_context_release(context);
  od_runtime_release(runtime);

  const float expected[4] = {4.5F, 0, 10.5F, 1.25F};
  printf("y = [[%g, %g], [%g, %g]]\n", got[0], got[1], got[2], got[3]);
  for (int i = 0; i < 4; ++i) {
    if (got[i] != expected[i]) {
      fprintf(stderr, "block: element %d should be %g\n", i, expected[i]);
      return EXIT_FAILURE;
    }
  }
  return EXIT_SUCCESS;
}
