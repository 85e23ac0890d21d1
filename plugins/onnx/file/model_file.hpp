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

  // The same for a file that the host holds, and which must outlive this.
  explicit ModelFile(std::string_view bytes);

  // It must have been made from a path.
  const FileVersion& version() const { return file_->version(); }
  std::string_view view() const { return view_; }
  // Gives back the memory of a part of view() that will not be read again.
  void discard(std::string_view part) const {
    if (file_) bytes_.discard(part);
  }
  // For a tensor's raw data in view(): its contents, if they were left on disk.
  std::optional<FileBytes> read_if_left(std::string_view raw) const;

 private:
  // `path` has the numbers of the fields that lead from `message` to raw data.
  void read_around(std::string_view message, std::span<const uint32_t> path);
  void read_up_to(size_t end);
  size_t offset_of(std::string_view part) const { return part.data() - view_.data(); }

  std::unique_ptr<const InputFile> file_;
  FileBytes bytes_;
  std::string_view view_;
  size_t cursor_ = 0;      // all before it has been read or left
  std::set<size_t> left_;  // the offsets of raw data
};

}  // namespace opdock::onnx
