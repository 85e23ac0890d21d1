/* Streams: the state of one signal over a shared block. */
#ifndef OPDOCK_STREAM_H
#define OPDOCK_STREAM_H

#include "opdock/types.h"

/* Accept kernels that do not promise to be safe for real time. */
#define OD_STREAM_ANY_KERNEL 1U
/* Since ABI 2. Every push gives its whole share of frames, late by the report's `latency`. */
#define OD_STREAM_FIXED_LATENCY 2U

typedef struct od_stream_def {
  uint32_t struct_size;
  uint32_t flags;
  /* A tuple of the block's arguments, or a map of them by name. They give the shapes, the largest
   * push, the first state, and the values of the inputs that are neither signals nor state. */
  const od_value* examples;
  /* An integer, for the first input that is not state and for the outputs; or a map of integers by
   * the names of inputs and outputs. */
  const od_value* time_axis;
  /* A map from the name of each input that is state to that of its output. Null has the runtime
   * work out what history each operator needs. */
  const od_value* state;
  /* Since ABI 2. Null, or a list of the names of the inputs that can be set between pushes. */
  const od_value* controls;
} od_stream_def;

#endif
