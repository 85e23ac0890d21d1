#include "core/base/file.hpp"

#include <cstdio>
#include <cstring>
#include <filesystem>

#include "opdock/cpp/error.hpp"

namespace opdock::core {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_changed_file() {
  fail(OD_BAD_FILE, "it changed while it was read; load it again once it is written");
}

}  // namespace

InputFile::InputFile(const std::string& path) : handle_(os::File::open(path)) {
  const std::optional<os::FileStatus> status = handle_ ? handle_.status() : std::nullopt;
  if (!status) {
    const std::error_code cause = os::last_error();
    fail(cause == std::errc::no_such_file_or_directory ? OD_NOT_FOUND : OD_BAD_FILE, "cannot read ",
         path, ": ", cause.message());
  }
  opened_ = *status;
  if (!opened_.is_regular) fail(OD_BAD_FILE, "cannot read ", path, ": it is not a file");
  handle_.wait_for_writer();
  // A write is stamped as it begins, by a coarse clock, and may then take 2 ns for each byte.
  constexpr int64_t kCoarsenessNs = 20'000'000;
  is_fresh_ = (os::file_clock_ns() - opened_.changed_ns - kCoarsenessNs) / 2 < size();
}

void InputFile::read(int64_t offset, std::span<std::byte> target) {
  peek(offset, target);
  reads_.emplace_back(offset, target);
}

void InputFile::peek(int64_t offset, std::span<std::byte> target) const {
  const std::optional<size_t> got = handle_.read_at(offset, target);
  if (!got) fail(OD_BAD_FILE, "it cannot be read: ", os::last_error().message());
  if (*got < target.size()) refuse_changed_file();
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
  const std::optional<os::FileStatus> now = handle_.status();
  if (!now || now->size != size() || now->modified_ns != opened_.modified_ns) refuse_changed_file();
  // The time of the last change also moves when another file takes this one's name, which is
  // harmless.
  if (!is_fresh_ && now->changed_ns == opened_.changed_ns) return;
  handle_.wait_for_writer();
  for (const auto& [offset, bytes] : reads_) {
    if (!still_holds(offset, bytes)) refuse_changed_file();
  }
}

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) refuse(error.message());
  target_ = target;
  const std::optional<os::FileStatus> old = os::status_of(target_);
  if (old && !old->is_regular) refuse("it is not a file");
  for (int attempt = 0; !handle_; ++attempt) {
    std::string name = target.parent_path() / text(".opdock-", os::process_id(), '-', attempt);
    handle_ = os::File::create(name);
    if (!handle_ && os::last_error() != std::errc::file_exists) refuse(os::last_error().message());
    if (handle_) temporary_ = std::move(name);
  }
  if (old) handle_.try_to_set_permissions(old->permissions);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) static_cast<void>(std::remove(temporary_.c_str()));
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (!handle_.write(bytes)) refuse(os::last_error().message());
}

void AtomicFile::finish() {
  if (handle_ && !handle_.sync_and_close()) refuse(os::last_error().message());
}

void AtomicFile::commit() {
  finish();
  const fs::path parent = fs::path(target_).parent_path();  // nothing may throw after the rename
  std::error_code error;
  fs::rename(temporary_, target_, error);
  if (error) refuse(error.message());
  temporary_.clear();
  os::sync_folder(parent.c_str());  // either file is whole after a power cut; now it is the new one
}

void AtomicFile::refuse(const std::string& why) const {
  fail(OD_FAILED, "cannot write ", path_, ": ", why);
}

}  // namespace opdock::core
