// Reading files that another process may be changing. They are not mapped, since touching the lost
// pages of a file that has shrunk ends the process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "os/os.hpp"

namespace opdock::onnx {

// A copy of part of a file.
class FileBytes {
 public:
  explicit FileBytes(size_t size)
      : data_(std::make_unique_for_overwrite<char[]>(size)), size_(size) {}

  char* data() const { return data_.get(); }
  std::string_view view() const { return {data_.get(), size_}; }
  // Gives back the memory of a part of view() that will not be read again.
  void discard(std::string_view part) const;

 private:
  std::unique_ptr<char[]> data_;
  size_t size_;
};

// What tells one state of a path from another. Errors give the cause, but not the path.
struct FileVersion : os::FileStatus {
  static FileVersion of(const std::filesystem::path& path);

  // Fails unless `later` has the same contents.
  void require_same(const FileVersion& later) const;
  // Returns once a further write is sure to get another time stamp: within a tick of the clock.
  void settle() const;
};

// A regular file. Errors give the cause, but not the path.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  // As it was opened.
  const FileVersion& version() const { return version_; }

  // Whether it was last written so long ago that no write can still be under way.
  bool is_at_rest() const { return is_at_rest_; }
  // The range must lie within that version, and the result is of that version.
  void read(uint64_t offset, std::span<char> target) const;
  FileBytes read(uint64_t offset, size_t size) const;

 private:
  void fill(char* target, uint64_t offset, size_t size) const;
  FileVersion current_version() const;

  os::File file_;
  FileVersion version_;
  bool is_at_rest_;
};

}  // namespace opdock::onnx
