#include "core/files/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "opdock/cpp/error.hpp"

namespace opdock::core {

namespace fs = std::filesystem;

FileHandle::~FileHandle() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string system_error_text() { return std::generic_category().message(errno); }

InputFile::InputFile(const std::string& path)
    : path_(path), handle_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (!handle_ || fstat(handle_.get(), &status) != 0) {
    const od_code code = errno == ENOENT ? OD_NOT_FOUND : OD_BAD_FILE;
    fail(code, "cannot read ", path, ": ", system_error_text());
  }
  if (!S_ISREG(status.st_mode)) fail(OD_BAD_FILE, "cannot read ", path, ": it is not a file");
  size_ = status.st_size;
}

void InputFile::read(int64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t got = pread(handle_.get(), target.data(), target.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) {
      fail(OD_BAD_FILE, "cannot read ", path_, ": ",
           got < 0 ? system_error_text() : "it ends early");
    }
    offset += got;
    target = target.subspan(got);
  }
}

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) refuse(error.message());
  target_ = target;
  struct stat old {};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) refuse("it is not a file");
  for (int attempt = 0; !handle_; ++attempt) {
    std::string name = target.parent_path() / text(".opdock-", getpid(), '-', attempt);
    handle_ = FileHandle(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!handle_ && errno != EEXIST) refuse(system_error_text());
    if (handle_) temporary_ = std::move(name);
  }
  if (replaces) fchmod(handle_.get(), old.st_mode & 0777U);  // some file systems have no modes
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(handle_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) refuse(system_error_text());
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void AtomicFile::commit() {
  const fs::path parent = fs::path(target_).parent_path();  // nothing may throw after the rename
  if (fsync(handle_.get()) != 0 || close(handle_.release()) != 0 ||
      rename(temporary_.c_str(), target_.c_str()) != 0) {
    refuse(system_error_text());
  }
  temporary_.clear();
  // Either file is whole after a power cut; this makes it the new one.
  const FileHandle folder(open(parent.c_str(), O_RDONLY | O_CLOEXEC));
  if (folder) fsync(folder.get());
}

void AtomicFile::refuse(const std::string& why) const {
  fail(OD_FAILED, "cannot write ", path_, ": ", why);
}

}  // namespace opdock::core
