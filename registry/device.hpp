// Devices, as the runtime knows them.
#pragma once

#include <string>

#include "opdock/opdock.h"

namespace opdock::registry {

// It points into itself, so it stays where it was made.
struct Device : od_device {
  // The CPU.
  Device() : od_device{sizeof(od_device), OD_DEVICE_HOST, "cpu", "cpu", 0}, cpu(this) {}

  Device(const od_space_def& of, int64_t number, const Device& runtimes_cpu)
      : od_device{sizeof(od_device), of.flags, of.name, nullptr, number},
        driver(&of),
        cpu(&runtimes_cpu),
        label_(of.name) {
    if (!is_host() || of.device_count > 1) label_ += ":" + std::to_string(number);
    name = label_.c_str();
  }

  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  bool is_host() const { return (flags & OD_DEVICE_HOST) != 0; }
  bool is_shared() const { return (flags & OD_DEVICE_SHARED) != 0; }
  bool has_queues() const { return !is_host() && driver->queue_create != nullptr; }
  // Where kernels on its memory run and put their results.
  const Device* processor() const { return is_host() ? cpu : this; }

  const od_space_def* driver = nullptr;  // null for the CPU
  const Device* cpu;                     // also tells one runtime's devices from another's

 private:
  std::string label_;
};

}  // namespace opdock::registry
