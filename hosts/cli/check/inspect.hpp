// Runs a kernel on copies of its operands, among guard bytes, to see what else it does.
#pragma once

#include "cli/check/device.hpp"
#include "cli/check/supervisor.hpp"

namespace opdock::cli::checker {

// A breach of the ABI's rules, as opposed to an error that a plugin reports.
struct Breach : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct PreparedKernel {
  const od_kernel_def* definition;
  void* object;
  int64_t scratch_bytes;
  uint32_t flags;  // the offer's
};

// Stands in for the kernel's run: the frame's outputs get its results. Returns the properties that
// it has seen hold. With `decoys`, a first run finds other floats at the same addresses.
Marks inspect(const PreparedKernel& kernel, const od_frame& frame, const Lane& lane, bool decoys);

}  // namespace opdock::cli::checker
