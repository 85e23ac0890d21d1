// Files that are read in checked ranges, and files that appear whole or not at all.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "os/os.hpp"

namespace opdock::core {

// A regular file. It is read, not mapped, so one that shrinks meanwhile gives an error, not a
// signal. Only the constructor's errors name the path.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  int64_t size() const { return opened_.size; }
  void peek(int64_t offset, std::span<std::byte> target) const;
  // The same, but it counts for `confirm`, until which `target` must stay as it is.
  void read(int64_t offset, std::span<std::byte> target);
  // Throws unless all that was read is of one version of the file.
  void confirm() const;

 private:
  bool still_holds(int64_t offset, std::span<const std::byte> bytes) const;

  os::File handle_;
  os::FileStatus opened_;
  bool is_fresh_ = false;  // so lately written that a further write may leave its times alone
  std::vector<std::pair<int64_t, std::span<const std::byte>>> reads_;
};

// Written beside `path`, whose place it takes on commit. A link at `path` is followed.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view string) { write(std::as_bytes(std::span(string))); }
  // After this, only the rename can fail.
  void finish();
  void commit();

 private:
  [[noreturn]] void refuse(const std::string& why) const;

  std::string path_;
  std::string target_;
  std::string temporary_;  // empty once there is nothing to remove
  os::File handle_;
};

}  // namespace opdock::core
