#include "onnx/file/input_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <thread>

#include "opdock/cpp/error.hpp"

namespace opdock::onnx {
namespace {

constexpr size_t kComparedAtOnce = 1 << 17;

[[noreturn]] void fail_to_read() {
  const int cause = errno;
  fail(cause == ENOENT ? OD_NOT_FOUND : OD_BAD_FILE,
       "cannot read it: ", std::generic_category().message(cause));
}

[[noreturn]] void fail_as_changed() {
  fail(OD_BAD_FILE, "it changed while the model was loading; load it again");
}

int64_t nanoseconds(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

FileVersion version_in(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) fail(OD_BAD_FILE, "it is not a regular file");
  return {.device = status.st_dev,
          .inode = status.st_ino,
          .size = static_cast<uint64_t>(status.st_size),
          .links = status.st_nlink,
          .modified_ns = nanoseconds(status.st_mtim),
          .changed_ns = nanoseconds(status.st_ctim)};
}

// Of the whole pages in `part`.
void advise(std::span<char> part, int advice) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* first = part.data();
  size_t size = part.size();
  if (std::align(page, page, first, size) != nullptr) madvise(first, size - size % page, advice);
}

// A write stamps the file as it starts, and copies into the page cache faster than this.
bool was_written_long_ago(const FileVersion& version) {
  constexpr int64_t kCoarsestStampNs = 2'000'000'000;
  constexpr int64_t kSlowestByteNs = 50;
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const double age_ns =
      static_cast<double>(nanoseconds(now)) - static_cast<double>(version.modified_ns);
  return age_ns > kCoarsestStampNs + kSlowestByteNs * static_cast<double>(version.size);
}

}  // namespace

void FileBytes::discard(std::string_view part) const {
  constexpr size_t kLeast = 1 << 16;
  if (part.size() >= kLeast) advise({data() + (part.data() - data()), part.size()}, MADV_DONTNEED);
}

FileVersion FileVersion::of(const std::filesystem::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) fail_to_read();
  return version_in(status);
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
    timespec now{};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (changed_ns < nanoseconds(now) || changed_ns > nanoseconds(now) + kLongestTickNs) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::Descriptor::Descriptor(const std::filesystem::path& path)
    : number(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (number < 0) fail_to_read();
}

InputFile::Descriptor::~Descriptor() { close(number); }

InputFile::InputFile(const std::filesystem::path& path)
    : file_(path), version_(current_version()), is_at_rest_(was_written_long_ago(version_)) {}

FileBytes InputFile::read(uint64_t offset, size_t size) const {
  // Faulting in small pages would take longer than the read.
  constexpr size_t kLeastForHugePages = 1 << 23;
  FileBytes bytes(size);
  if (size >= kLeastForHugePages) advise({bytes.data(), size}, MADV_HUGEPAGE);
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
  for (size_t done = 0; done < size;) {
    const ssize_t count =
        pread(file_.number, target + done, size - done, static_cast<off_t>(offset + done));
    if (count == 0) fail_as_changed();
    if (count < 0 && errno != EINTR) fail_to_read();
    done += std::max<ssize_t>(count, 0);
  }
}

FileVersion InputFile::current_version() const {
  struct stat status {};
  if (fstat(file_.number, &status) != 0) fail_to_read();
  return version_in(status);
}

}  // namespace opdock::onnx
