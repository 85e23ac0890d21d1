// Decoding a model's stored tensors, from the model itself or from the files beside it.
#pragma once

#include <filesystem>

#include "onnx/file/model.hpp"
#include "opdock/cpp/tensor.hpp"

namespace opdock::onnx {

class Weights {
 public:
  explicit Weights(const std::filesystem::path& model) : model_(std::filesystem::absolute(model)) {}

  // Allocates the tensor only once the data that its shape claims is known to be there.
  Tensor decode(const StoredTensor& stored) const;

 private:
  // Refuses a location that leads out of the model's folder.
  std::filesystem::path locate(const std::filesystem::path& location) const;

  std::filesystem::path model_;
};

}  // namespace opdock::onnx
