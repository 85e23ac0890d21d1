/* Streams: the state of one signal over a shared block. They are for hosts, so these functions are
 * not in the table that plugins get; the conventions of functions.inc hold for them too.
 *
 * A stream is used by one thread at a time. The functions marked "real time" allocate nothing, take
 * no lock and make no system call, unless they return an error. */
#ifndef OPDOCK_STREAM_H
#define OPDOCK_STREAM_H

#include "opdock/opdock.h"

#ifdef __cplusplus
extern "C" {
#endif

#define OD_STREAM_API __attribute__((visibility("default")))

typedef struct od_stream od_stream;

/* Accept kernels that do not promise to be safe for real time. */
#define OD_STREAM_ANY_KERNEL 1U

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
} od_stream_def;

/* The stream takes a snapshot of the parameters, and does not keep the block alive. */
OD_STREAM_API od_error* od_stream_create(od_context* context, od_block* block,
                                         const od_stream_def* definition, od_stream** stream);
/* One in the same state, which shares all else. */
OD_STREAM_API od_error* od_stream_copy(const od_stream* stream, od_stream** copy);
OD_STREAM_API void od_stream_release(od_stream* stream);
/* A map; docs/streams.md has its keys. */
OD_STREAM_API od_error* od_stream_report(const od_stream* stream, od_value* report);

/* Real time. Each buffer is dense and plain, in the shape of its signal with as many frames as it
 * holds. `frames` counts those of the first input. For each output, `output_frames` brings how many
 * its buffer has room for, and is left with how many it got. Too little room is an error, and the
 * stream then stays as it was. */
OD_STREAM_API od_error* od_stream_push(od_stream* stream, const void* const* inputs,
                                       int32_t input_count, int64_t frames, void* const* outputs,
                                       int64_t* output_frames, int32_t output_count);
/* Real time. Ends the signal and gives the rest of it; the stream is then as after a reset. */
OD_STREAM_API od_error* od_stream_flush(od_stream* stream, void* const* outputs,
                                        int64_t* output_frames, int32_t output_count);
/* Those two with tensors, by position or name. The result is a tensor, or a tuple of several. With
 * null arguments it flushes. */
OD_STREAM_API od_error* od_stream_call(od_context* context, od_stream* stream,
                                       const od_value* arguments, int32_t argument_count,
                                       od_value* result);

/* Real time. How many input frames have been pushed whose output is still held back. */
OD_STREAM_API int64_t od_stream_delay(const od_stream* stream);
/* Real time, though each takes as long as the history is. Both start a new signal; after prime, it
 * follows so much silence that the first push already gives its whole share of frames. */
OD_STREAM_API void od_stream_reset(od_stream* stream);
OD_STREAM_API od_error* od_stream_prime(od_stream* stream);

/* The state, as a map of tensors and strings that od_tensors_save can write. Any stream of the same
 * model and time axes can take it; after an error that one stays as it was. */
OD_STREAM_API od_error* od_stream_state(od_context* context, const od_stream* stream,
                                        od_value* state);
OD_STREAM_API od_error* od_stream_set_state(od_context* context, od_stream* stream,
                                            const od_value* state);

#ifdef __cplusplus
}
#endif

#endif
