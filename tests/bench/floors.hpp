// The least that the machine needs for some work: bare vector loops, on the same threads, over
// buffers in huge pages that are kept. Each function adds its benchmark in all of its settings.
#pragma once

#include "bench/bench.hpp"

namespace opdock::bench {

// The C library's memcpy.
void add_memcpy_floor(Bench& bench, const std::string& name, int64_t bytes);
// A copy, by memcpy or by a vector loop, which may bypass the cache.
void add_copy_floor(Bench& bench, const std::string& name, int64_t bytes);
// One pass that reads `count` floats.
void add_read_floor(Bench& bench, const std::string& name, int64_t count);
// out = in + constant, over `count` floats.
void add_streaming_floor(Bench& bench, const std::string& name, int64_t count);
// That, and then a read of as many others.
void add_streaming_and_read_floor(Bench& bench, const std::string& name, int64_t count);
// That many multiply-adds, in registers.
void add_arithmetic_floor(Bench& bench, const std::string& name, int64_t multiply_adds,
                          int threads);

}  // namespace opdock::bench
