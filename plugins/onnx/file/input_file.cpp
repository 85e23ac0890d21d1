#include "onnx/file/input_file.hpp"

#include <thread>

#include "opdock/cpp/error.hpp"

namespace opdock::onnx {
namespace {

constexpr size_t kComparedAtOnce = 1 << 17;

[[noreturn]] void fail_to_read() {
  const std::error_code cause = os::last_error();
  fail(cause == std::errc::no_such_file_or_directory ? OD_NOT_FOUND : OD_BAD_FILE,
       "cannot read it: ", cause.message());
}

[[noreturn]] void fail_as_changed() {
  fail(OD_BAD_FILE, "it changed while the model was loading; load it again");
}

FileVersion version_in(const std::optional<os::FileStatus>& status) {
  if (!status) fail_to_read();
  if (!status->is_regular) fail(OD_BAD_FILE, "it is not a regular file");
  return {*status};
}

// A write stamps the file as it starts, and copies into the page cache faster than this.
bool was_written_long_ago(const FileVersion& version) {
  constexpr int64_t kCoarsestStampNs = 2'000'000'000;
  constexpr int64_t kSlowestByteNs = 50;
  const double age_ns =
      static_cast<double>(os::file_clock_ns()) - static_cast<double>(version.modified_ns);
  return age_ns > kCoarsestStampNs + kSlowestByteNs * static_cast<double>(version.size);
}

}  // namespace

void FileBytes::discard(std::string_view part) const {
  constexpr size_t kLeast = 1 << 16;
  if (part.size() >= kLeast)
    os::advise(data() + (part.data() - data()), std::ssize(part), os::Advice::kDiscard);
}

FileVersion FileVersion::of(const std::filesystem::path& path) {
  return version_in(os::status_of(path));
}

void FileVersion::require_same(const FileVersion& later) const {
  // Renaming another file over an open one marks that as changed, but leaves its contents.
  const bool is_touched = changed_ns != later.changed_ns && links == later.links;
  if (device != later.device || inode != later.inode || size != later.size ||
      modified_ns != later.modified_ns || is_touched) {
    fail_as_changed();
  }
}

void FileVersion::settle() const {
  constexpr int64_t kLongestTickNs = 10'000'000;
  while (true) {
    const int64_t now = os::file_clock_ns();
    if (changed_ns < now || changed_ns > now + kLongestTickNs) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

InputFile::InputFile(const std::filesystem::path& path)
    : file_(os::File::open(path)),
      version_(current_version()),
      is_at_rest_(was_written_long_ago(version_)) {}

FileBytes InputFile::read(uint64_t offset, size_t size) const {
  // Faulting in small pages would take longer than the read.
  constexpr size_t kLeastForHugePages = 1 << 23;
  FileBytes bytes(size);
  if (size >= kLeastForHugePages)
    os::advise(bytes.data(), static_cast<int64_t>(size), os::Advice::kUseHugePages);
  read(offset, {bytes.data(), size});
  return bytes;
}

void InputFile::read(uint64_t offset, std::span<char> target) const {
  fill(target.data(), offset, target.size());
  // A write that was under way when the file was opened leaves no later time stamp.
  const std::string_view doubtful(target.data(), is_at_rest_ ? 0 : target.size());
  const FileBytes again(std::min(doubtful.size(), kComparedAtOnce));
  for (size_t done = 0; done < doubtful.size(); done += kComparedAtOnce) {
    const std::string_view part = doubtful.substr(done, kComparedAtOnce);
    fill(again.data(), offset + done, part.size());
    if (!again.view().starts_with(part)) fail_as_changed();
  }
  version_.require_same(current_version());
}

void InputFile::fill(char* target, uint64_t offset, size_t size) const {
  const std::optional<size_t> got =
      file_.read_at(static_cast<int64_t>(offset), std::as_writable_bytes(std::span(target, size)));
  if (!got) fail_to_read();
  if (*got < size) fail_as_changed();
}

FileVersion InputFile::current_version() const {
  return version_in(file_ ? file_.status() : std::nullopt);
}

}  // namespace opdock::onnx
