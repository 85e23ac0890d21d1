// What a test can see of the emulated devices, and do to them.
#pragma once

#include <cstdint>

struct CUstream_st;

namespace emulation {

struct Counts {
  int64_t launches = 0;
  int64_t library_calls = 0;
  int64_t graph_launches = 0;
  int64_t pending = 0;  // launches, calls and copies that have not run yet
};

struct Probe {
  Counts (*counts)();
  CUstream_st* (*make_stream)(int device);
  void (*destroy_stream)(CUstream_st* stream);
  int64_t (*enqueued_on)(CUstream_st* stream);
  // The next kernel to run fails as after a bad access, and so does each wait from then on.
  void (*set_broken)(bool is_broken);
};

// The emulated plugin exports it.
[[gnu::visibility("default")]] extern const Probe kProbe;

}  // namespace emulation
