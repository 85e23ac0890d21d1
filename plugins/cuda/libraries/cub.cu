#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>

#include "cuda/libraries/cub.hpp"

namespace opdock::cuda {
namespace {

// Without memory, these two only say how much they need.
size_t sort(Stream stream, Pairs from, Pairs to, int64_t count, int first_bit, int end_bit,
            Workspace workspace) {
  auto bytes = static_cast<size_t>(workspace.bytes);
  check_status(
      ::cub::DeviceRadixSort::SortPairs(workspace.memory, bytes, from.keys, to.keys, from.values,
                                        to.values, count, first_bit, end_bit, stream),
      "sorting");
  return bytes;
}

size_t select(Stream stream, const uint8_t* flags, int64_t count, int64_t* positions,
              int64_t* found, Workspace workspace) {
  auto bytes = static_cast<size_t>(workspace.bytes);
  check_status(
      ::cub::DeviceSelect::Flagged(workspace.memory, bytes, thrust::counting_iterator<int64_t>(0),
                                   flags, positions, found, count, stream),
      "selecting");
  return bytes;
}

}  // namespace

int64_t sorting_bytes(int64_t count) { return sort(nullptr, {}, {}, count, 0, 64, {}); }

void sort_pairs(Stream stream, Pairs from, Pairs to, int64_t count, int first_bit, int end_bit,
                Workspace workspace) {
  sort(stream, from, to, count, first_bit, end_bit, workspace);
}

int64_t selecting_bytes(int64_t count) {
  return select(nullptr, nullptr, count, nullptr, nullptr, {});
}

void select_positions(Stream stream, const uint8_t* flags, int64_t count, int64_t* positions,
                      int64_t* found, Workspace workspace) {
  select(stream, flags, count, positions, found, workspace);
}

}  // namespace opdock::cuda
