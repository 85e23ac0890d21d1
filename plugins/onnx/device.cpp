#include "onnx/device.hpp"

namespace opdock::onnx {

Tensor DeviceCopies::on(const std::string& device, const Tensor& constant) {
  std::unique_lock lock(mutex_);
  if (const auto known = copies_.find(device); known != copies_.end()) return known->second;
  lock.unlock();  // a transfer may call the host
  Tensor copy = constant.to_device(device);
  lock.lock();
  return copies_.try_emplace(device, std::move(copy)).first->second;
}

std::string device_of(std::span<const Datum> data) {
  for (const Datum& datum : data) {
    const bool has_items = datum.sequence && !datum.sequence->empty();
    const Tensor& tensor = has_items ? datum.sequence->front() : datum.tensor;
    if (tensor) return tensor.is_on_host() ? "" : std::string(tensor.device());
  }
  return "";
}

bool needs_device(const Datum& datum) {
  if (datum.sequence) return true;
  if (datum.tensor) return !datum.tensor.is_on_host() || !is_real(datum.tensor);
  return datum.small && datum.small->is_traced();
}

Datum brought(const std::string& device, Datum datum) {
  if (device.empty()) return datum;
  if (datum.sequence) {
    std::vector<Tensor> items = *datum.sequence;
    for (Tensor& item : items) item = item.to_device(device);
    datum.sequence = std::make_shared<const std::vector<Tensor>>(std::move(items));
  } else if (datum.tensor || datum.small) {
    const Tensor own = datum.tensor ? datum.tensor : to_tensor(*datum.small);
    if (!own.is_on_host()) return datum;
    datum.tensor = datum.copies ? datum.copies->on(device, own) : own.to_device(device);
  }
  return datum;
}

}  // namespace opdock::onnx
