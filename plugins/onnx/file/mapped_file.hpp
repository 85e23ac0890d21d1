// A regular file, mapped for reading, so that weights are copied only once: into their tensors.
#pragma once

#include <filesystem>
#include <string_view>

namespace opdock::onnx {

class MappedFile {
 public:
  // Errors give the cause, but not the path.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }
  // If `part` is of this file, its pages stop counting as ours until they are read again.
  void release(std::string_view part) const;

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace opdock::onnx
