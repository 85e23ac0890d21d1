// The description of this machine that kernels base their estimates on.
#pragma once

#include "opdock/opdock.h"

namespace opdock::registry {

// Nothing in it is timed, so the same machine always makes the same choices.
od_machine describe_machine(const od_thread_pool& pool, int threads);

// Runs every task on the caller's thread.
od_thread_pool serial_pool();

}  // namespace opdock::registry
