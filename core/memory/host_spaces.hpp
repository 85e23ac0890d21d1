// The two standard spaces beside "cpu": "cpu_pinned" is page-locked, and other processes can map
// "cpu_shared".
#pragma once

#include "core/memory/heap.hpp"
#include "os/os.hpp"

namespace opdock {
class Registrar;
}

namespace opdock::core {

inline constexpr const char* kSharedSpace = "cpu_shared";

void add_host_spaces(Registrar& registrar);

// Before an upload from a buffer of `host`: has `device` pin it, if it lies in cpu_pinned.
void offer_if_pinned(const Device& host, void* buffer, const Device& device);

// `shared` is the device of kSharedSpace. The file is negative for memory that is not its own.
int shared_file_of(const Device& shared, void* buffer);
Allocation map_shared_file(const Device& shared, os::File file, int64_t bytes);

}  // namespace opdock::core
