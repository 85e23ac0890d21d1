#include "cli/input_file.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>

#include "opdock/cpp/error.hpp"

namespace opdock::cli {
namespace {

[[noreturn]] void refuse_unreadable() {
  fail(OD_BAD_FILE, "cannot read it: ", std::generic_category().message(errno));
}

[[noreturn]] void refuse_changed() {
  fail(OD_BAD_FILE, "it changed while it was read; try again once it is written");
}

}  // namespace

InputFile::InputFile(const std::string& path) {
  std::error_code error;
  static_cast<void>(std::filesystem::file_size(path, error));
  if (error) fail(OD_NOT_FOUND, "cannot read it as a regular file: ", error.message());
  file_.reset(std::fopen(path.c_str(), "rbe"));
  if (!file_ || fstat(fileno(file_.get()), &opened_) != 0) refuse_unreadable();
}

void InputFile::fill(char* target, int64_t size) {
  for (const char* end = target + size; target != end;) {
    const ssize_t got = pread(fileno(file_.get()), target, end - target, offset_);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) refuse_unreadable();
    if (got == 0) refuse_changed();
    target += got;
    offset_ += got;
  }
}

std::string InputFile::read(int64_t size) {
  if (size > left()) fail(OD_BAD_FILE, "it is truncated");
  std::string bytes(size, '\0');
  fill(bytes.data(), size);
  start_ += bytes;
  return bytes;
}

void InputFile::expect(std::string_view bytes) {
  for (std::string again; !bytes.empty(); bytes.remove_prefix(again.size())) {
    again.resize(std::min<size_t>(bytes.size(), 256 << 10));
    fill(again.data(), std::ssize(again));
    if (!bytes.starts_with(again)) refuse_changed();
  }
}

// A write is stamped as it begins, so only a second reading shows one that was under way.
void InputFile::read_rest(char* target) {
  fill(target, left());
  // Most file systems let a read overtake such a write, but not this kind of seek.
  lseek(fileno(file_.get()), 0, SEEK_DATA);
  offset_ = 0;
  expect(start_);
  expect({target, static_cast<size_t>(left())});
  struct stat now {};
  if (fstat(fileno(file_.get()), &now) != 0) refuse_unreadable();
  if (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
    refuse_changed();
  }
}

std::string read_whole_file(const std::string& path) {
  if (std::error_code ignored; std::filesystem::is_fifo(path, ignored)) {
    std::ifstream pipe(path, std::ios::binary);
    if (!pipe) refuse_unreadable();
    return {std::istreambuf_iterator<char>(pipe), {}};
  }
  InputFile file(path);
  std::string contents(file.left(), '\0');
  file.read_rest(contents.data());
  return contents;
}

}  // namespace opdock::cli
