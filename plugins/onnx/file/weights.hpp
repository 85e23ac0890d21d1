// Decoding a model's stored tensors, from the model itself or from the files beside it.
#pragma once

#include <filesystem>

#include "onnx/file/mapped_file.hpp"
#include "onnx/file/model.hpp"
#include "opdock/cpp/tensor.hpp"

namespace opdock::onnx {

class Weights {
 public:
  // Borrows `file`.
  Weights(const std::filesystem::path& model, const MappedFile& file)
      : model_(std::filesystem::absolute(model)), file_(file) {}

  // Allocates the tensor only once the data that its shape claims is known to be there.
  Tensor decode(const StoredTensor& stored) const;

 private:
  // Refuses a location that leads out of the model's folder.
  std::filesystem::path locate(const std::filesystem::path& location) const;

  std::filesystem::path model_;
  const MappedFile& file_;
};

}  // namespace opdock::onnx
