// What a test can see of the emulated devices, and do to them.
#pragma once

#include <cstdint>
#include <functional>

struct CUstream_st;

namespace emulation {

struct Counts {
  int64_t launches = 0;
  int64_t library_calls = 0;
  int64_t graph_launches = 0;
  int64_t pending = 0;  // launches, calls and copies that have not run yet
  int64_t mallocs = 0;
  int64_t frees = 0;
  int64_t registered = 0;  // ranges of the host's own memory that are pinned now
  int64_t bytes_from_registered = 0;
};

struct Probe {
  Counts (*counts)();
  CUstream_st* (*make_stream)(int device);
  void (*destroy_stream)(CUstream_st* stream);
  int64_t (*enqueued_on)(CUstream_st* stream);
  // The next kernel to run fails as after a bad access, and so does each wait from then on.
  void (*set_broken)(bool is_broken);
  // Whether anything has made the device's context since this was last asked.
  bool (*take_context)(int device);
  // The host's own work, which runs as late as all other.
  void (*enqueue)(CUstream_st* stream, std::function<void()> work);
  // It is called once, after the next call of a library that is captured.
  void (*interrupt_capture)(std::function<void()> interruption);
};

// The emulated plugin exports it.
[[gnu::visibility("default")]] extern const Probe kProbe;

// For hosts that are not C++: enqueues a memcpy.
extern "C" [[gnu::visibility("default")]] void emulated_copy(CUstream_st* stream, void* to,
                                                             const void* from, int64_t bytes);

}  // namespace emulation
