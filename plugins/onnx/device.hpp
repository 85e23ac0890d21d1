// A model whose inputs are on a device. Its constants and shapes are on the CPU, and a node that
// meets them with the device's tensors has them brought there.
#pragma once

#include <map>
#include <mutex>

#include "onnx/datum.hpp"

namespace opdock::onnx {

// Of a constant, so that each device gets it once. Thread-safe.
class DeviceCopies {
 public:
  Tensor on(const std::string& device, const Tensor& constant);

 private:
  std::mutex mutex_;
  std::map<std::string, Tensor> copies_;
};

// That of the first tensor, or empty for the CPU.
std::string device_of(std::span<const Datum> data);

// Whether a node that reads it must run on the model's device: it is there, or it is traced, and a
// plan has one device.
bool needs_device(const Datum& datum);

// With all its tensors on `device`, unless that is empty.
Datum brought(const std::string& device, Datum datum);

}  // namespace opdock::onnx
