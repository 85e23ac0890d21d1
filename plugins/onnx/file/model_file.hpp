// A model's own file in memory. Large weights are left on disk until they are decoded, so that no
// memory is claimed for a second copy of them all.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "onnx/file/input_file.hpp"

namespace opdock::onnx {

class ModelFile {
 public:
  // Refuses a file that is too long or is of another format, before it reads it all.
  explicit ModelFile(const std::filesystem::path& path);

  const FileVersion& version() const { return file_.version(); }
  const FileBytes& bytes() const { return bytes_; }
  // For a tensor's raw data in bytes(): its contents, if they were left on disk.
  std::optional<FileBytes> read_if_left(std::string_view raw) const;

 private:
  // `path` has the numbers of the fields that lead from `message` to raw data.
  void read_around(std::string_view message, std::span<const uint32_t> path);
  void read_up_to(size_t end);
  size_t offset_of(std::string_view part) const { return part.data() - bytes_.data(); }

  InputFile file_;
  FileBytes bytes_;
  size_t cursor_ = 0;      // all before it has been read or left
  std::set<size_t> left_;  // the offsets of raw data
};

}  // namespace opdock::onnx
