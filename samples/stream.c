/* Runs a mono audio effect, such as a temporal convolution network, over a WAV file as an audio
 * host would: all is prepared first, and a callback then gets 64 samples at a time.
 *
 * Usage: sample_stream MODEL.onnx IN.wav OUT.wav
 * The model takes and gives float32 (1, 1, samples). */
#include <opdock/opdock.h>
#include <sndfile.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kBlock = 64 };

static void quit(const char* what, const char* why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

static void check(od_error* error) {
  if (error) quit("opdock", od_error_message(error));
}

/* The audio thread's part. It allocates nothing, takes no lock and makes no system call. */
static od_error* process(od_stream* stream, const float* in, float* out, int64_t count) {
  const void* input = in;
  void* output = out;
  return od_stream_push(stream, &input, 1, count, &output, &count, 1);
}

static od_stream* prepare(const char* path) {
  od_runtime* runtime = NULL;
  od_context* context = NULL;
  od_block* model = NULL;
  check(od_runtime_create(NULL, &runtime));
  check(od_context_create(runtime, &context));
  check(od_block_load(context, path, NULL, 0, &model));

  od_value example = {.kind = OD_TENSOR};
  check(od_tensor_create(context, OD_FLOAT32, 3, (int64_t[]){1, 1, kBlock}, NULL,
                         &example.as.tensor));
  const od_value examples = {.kind = OD_TUPLE, .count = 1, .as.items = &example};
  const od_value time_axis = {.kind = OD_INT, .as.integer = 2};
  const od_stream_def definition = {
      .struct_size = sizeof definition, .examples = &examples, .time_axis = &time_axis};
  od_stream* stream = NULL;
  check(od_stream_create(context, model, &definition, &stream));
  check(od_stream_prime(stream)); /* so that each sample in gives one out */

  od_tensor_release(example.as.tensor);
  od_block_release(model);
  od_context_release(context);
  od_runtime_release(runtime);
  return stream;
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fprintf(stderr, "usage: %s MODEL.onnx IN.wav OUT.wav\n", argv[0]);
    return 2;
  }
  SF_INFO format = {0};
  SNDFILE* source = sf_open(argv[2], SFM_READ, &format);
  if (!source) quit(argv[2], sf_strerror(NULL));
  if (format.channels != 1) quit(argv[2], "it must have one channel");
  od_stream* stream = prepare(argv[1]);
  format.format = SF_FORMAT_WAV | SF_FORMAT_FLOAT;
  SNDFILE* target = sf_open(argv[3], SFM_WRITE, &format);
  if (!target) quit(argv[3], sf_strerror(NULL));

  float in[kBlock];
  float out[kBlock] = {0};
  double busy = 0;
  long blocks = 0;
  for (sf_count_t count; (count = sf_read_float(source, in, kBlock)) > 0; ++blocks) {
    const double start = seconds();
    check(process(stream, in, out, count));
    busy += seconds() - start;
    if (sf_write_float(target, out, count) != count) quit(argv[3], sf_strerror(target));
  }
  printf("%ld blocks of %d samples; each took %.0f us of the %.0f that it lasts\n", blocks, kBlock,
         blocks ? 1e6 * busy / (double)blocks : 0, 1e6 * kBlock / format.samplerate);

  od_stream_release(stream);
  sf_close(source);
  return sf_close(target) == 0 ? 0 : 1;
}
