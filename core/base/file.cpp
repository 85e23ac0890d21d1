#include "core/base/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <filesystem>

#include "opdock/cpp/error.hpp"

namespace opdock::core {
namespace {

namespace fs = std::filesystem;

std::chrono::duration<long double> time_of(const timespec& time) {
  return std::chrono::duration<long double>(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Most file systems let a read overtake a write that is under way, but not this kind of seek.
void wait_for_writer(const FileHandle& file) { lseek(file.get(), 0, SEEK_DATA); }

[[noreturn]] void refuse_changed_file() {
  fail(OD_BAD_FILE, "it changed while it was read; load it again once it is written");
}

}  // namespace

FileHandle::~FileHandle() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string system_error_text() { return std::generic_category().message(errno); }

InputFile::InputFile(const std::string& path)
    : handle_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!handle_ || fstat(handle_.get(), &opened_) != 0) {
    const od_code code = errno == ENOENT ? OD_NOT_FOUND : OD_BAD_FILE;
    fail(code, "cannot read ", path, ": ", system_error_text());
  }
  if (!S_ISREG(opened_.st_mode)) fail(OD_BAD_FILE, "cannot read ", path, ": it is not a file");
  wait_for_writer(handle_);
  // A write is stamped as it begins, by a coarse clock, and may then take 2 ns for each byte.
  const auto age = std::chrono::system_clock::now().time_since_epoch() - time_of(opened_.st_ctim);
  is_fresh_ = (age - std::chrono::milliseconds(20)) / 2 < std::chrono::nanoseconds(size());
}

void InputFile::read(int64_t offset, std::span<std::byte> target) {
  peek(offset, target);
  reads_.emplace_back(offset, target);
}

void InputFile::peek(int64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t got = pread(handle_.get(), target.data(), target.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail(OD_BAD_FILE, "it cannot be read: ", system_error_text());
    if (got == 0) refuse_changed_file();
    offset += got;
    target = target.subspan(got);
  }
}

bool InputFile::still_holds(int64_t offset, std::span<const std::byte> bytes) const {
  std::vector<std::byte> again(std::min<size_t>(bytes.size(), 256 << 10));
  for (size_t at = 0; at < bytes.size(); at += again.size()) {
    again.resize(std::min(again.size(), bytes.size() - at));
    peek(offset + static_cast<int64_t>(at), again);
    if (std::memcmp(again.data(), &bytes[at], again.size()) != 0) return false;
  }
  return true;
}

void InputFile::confirm() const {
  struct stat now {};
  if (fstat(handle_.get(), &now) != 0 || now.st_size != size() ||
      time_of(now.st_mtim) != time_of(opened_.st_mtim)) {
    refuse_changed_file();
  }
  // The time of the last change also moves when another file takes this one's name, which is
  // harmless.
  if (!is_fresh_ && time_of(now.st_ctim) == time_of(opened_.st_ctim)) return;
  wait_for_writer(handle_);
  for (const auto& [offset, bytes] : reads_) {
    if (!still_holds(offset, bytes)) refuse_changed_file();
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

void AtomicFile::finish() {
  if (handle_ && (fsync(handle_.get()) != 0 || close(handle_.release()) != 0))
    refuse(system_error_text());
}

void AtomicFile::commit() {
  finish();
  const fs::path parent = fs::path(target_).parent_path();  // nothing may throw after the rename
  if (rename(temporary_.c_str(), target_.c_str()) != 0) refuse(system_error_text());
  temporary_.clear();
  // Either file is whole after a power cut; this makes it the new one.
  const FileHandle folder(open(parent.c_str(), O_RDONLY | O_CLOEXEC));
  if (folder) fsync(folder.get());
}

void AtomicFile::refuse(const std::string& why) const {
  fail(OD_FAILED, "cannot write ", path_, ": ", why);
}

}  // namespace opdock::core
