// Decoding a model's stored tensors, from the model itself or from the files beside it.
#pragma once

#include <filesystem>
#include <set>

#include "onnx/file/allowance.hpp"
#include "onnx/file/mapped_file.hpp"
#include "onnx/file/model.hpp"
#include "opdock/cpp/tensor.hpp"

namespace opdock::onnx {

class Weights {
 public:
  // Borrows `file` and `allowance`, which grows with each file that is read.
  Weights(const std::filesystem::path& model, const MappedFile& file, Allowance& allowance);

  Allowance& allowance() const { return allowance_; }

  // Allocates the tensor only once the data that its shape claims is known to be there.
  Tensor decode(const StoredTensor& stored) const;

 private:
  // Refuses a location that leads out of the model's folder.
  std::filesystem::path locate(const std::filesystem::path& location) const;

  std::filesystem::path model_;
  const MappedFile& file_;
  Allowance& allowance_;
  mutable std::set<std::filesystem::path> counted_files_;
};

}  // namespace opdock::onnx
