#include "onnx/file/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "opdock/cpp/error.hpp"

namespace opdock::onnx {
namespace {

[[noreturn]] void fail_to_read() {
  const int cause = errno;
  fail(cause == ENOENT ? OD_NOT_FOUND : OD_BAD_FILE,
       "cannot read it: ", std::generic_category().message(cause));
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail_to_read();
  const std::unique_ptr<const int, void (*)(const int*)> closer(
      &file, [](const int* descriptor) { close(*descriptor); });
  struct stat status {};
  if (fstat(file, &status) != 0) fail_to_read();
  if (!S_ISREG(status.st_mode)) fail(OD_BAD_FILE, "it is not a regular file");
  size_ = static_cast<size_t>(status.st_size);
  if (size_ == 0) return;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
  if (data_ == MAP_FAILED) fail_to_read();
}

void MappedFile::release(std::string_view part) const {
  constexpr size_t kLeast = 1 << 16;
  const size_t start =
      reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(data_);
  if (part.size() < kLeast || start >= size_) return;
  const size_t first = start - start % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(static_cast<char*>(data_) + first, start + part.size() - first, MADV_DONTNEED);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace opdock::onnx
