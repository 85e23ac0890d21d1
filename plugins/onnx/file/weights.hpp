// Decoding a model's stored tensors, from the model itself or from the files beside it.
#pragma once

#include <filesystem>
#include <map>

#include "onnx/file/allowance.hpp"
#include "onnx/file/model.hpp"
#include "onnx/file/model_file.hpp"
#include "opdock/cpp/tensor.hpp"

namespace opdock::onnx {

// What a stored tensor says of itself, unchecked.
struct StoredType {
  int64_t element_type;
  Shape shape;
};
StoredType type_of(const StoredTensor& stored);

class Weights {
 public:
  // Borrows `file` and `allowance`, which grows with each file that is read.
  Weights(const std::filesystem::path& model, const ModelFile& file, Allowance& allowance);
  // For a model in memory, whose external data can only be among `others`, which it borrows too.
  Weights(std::span<const od_bytes> others, const ModelFile& file, Allowance& allowance);

  Allowance& allowance() const { return allowance_; }

  // Allocates the tensor only once the data that its shape claims is known to be there.
  struct Decoded {
    Tensor tensor;
    bool has_4_bits;
  };
  Decoded decode(const StoredTensor& stored) const;
  // Fails if the tensors decoded so far may be of different states of the model's files.
  void require_files_unchanged() const;

 private:
  // Refuses a location that leads out of the model's folder.
  std::filesystem::path locate(const std::filesystem::path& location) const;

  std::string_view find_in_memory(const std::filesystem::path& location) const;

  std::filesystem::path model_;  // empty for one in memory
  std::map<std::filesystem::path, std::string_view> in_memory_;
  const ModelFile& file_;
  Allowance& allowance_;
  mutable std::map<std::filesystem::path, FileVersion> external_files_;  // as first seen
};

}  // namespace opdock::onnx
