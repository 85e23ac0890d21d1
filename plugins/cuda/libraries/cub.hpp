// What CUB does for us. Each needs a workspace, whose size is asked for with the device current.
#pragma once

#include "cuda/device/jobs.hpp"

namespace opdock::cuda {

struct Pairs {
  uint64_t* keys;
  int64_t* values;
};

struct Workspace {
  void* memory;
  int64_t bytes;
};

// A stable sort, by the bits of the keys from `first_bit` up to `end_bit`.
int64_t sorting_bytes(int64_t count);
void sort_pairs(Stream stream, Pairs from, Pairs to, int64_t count, int first_bit, int end_bit,
                Workspace workspace);

// Lists where the flags are not zero, and writes how many those are to `found`.
int64_t selecting_bytes(int64_t count);
void select_positions(Stream stream, const uint8_t* flags, int64_t count, int64_t* positions,
                      int64_t* found, Workspace workspace);

}  // namespace opdock::cuda
