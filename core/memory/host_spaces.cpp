#include "core/memory/host_spaces.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <unordered_map>
#include "opdock/cpp/registrar.hpp"

namespace opdock::core {
namespace {

// Both spaces take their pages at once, so asking for too many would bring the kernel's killer.
void check_fits_memory(int64_t bytes) {
  if (bytes / sysconf(_SC_PAGESIZE) >= sysconf(_SC_PHYS_PAGES)) {
    fail(OD_OUT_OF_MEMORY, "that is more than the machine has");
  }
}

void* map_pages(int64_t bytes, int flags, int file) {
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  if (mapped != MAP_FAILED) return mapped;  // NOLINT(performance-no-int-to-ptr)
  const od_code code = errno == ENOMEM ? OD_OUT_OF_MEMORY : OD_INVALID_ARGUMENT;
  fail(code, "cannot map memory: ", system_error_text());
}

struct PinnedMemory {
  static void* allocate(int64_t bytes) {
    check_fits_memory(bytes);
    void* buffer = map_pages(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    // The sanitizers replace mlock with a function that does nothing.
    if (mlock2(buffer, bytes, 0) == 0) return buffer;
    const int cause = errno;
    munmap(buffer, bytes);
    errno = cause;
    fail(OD_OUT_OF_MEMORY, "cannot lock its pages (see `ulimit -l`): ", system_error_text());
  }
  static void deallocate(void* buffer, int64_t bytes) { munmap(buffer, bytes); }
};

// Each buffer is a nameless file, so a process that is killed leaves nothing behind.
class SharedMemory {
 public:
  void* allocate(int64_t bytes) {
    check_fits_memory(bytes);
    FileHandle file(memfd_create("opdock", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!file) {
      fail(OD_OUT_OF_MEMORY, "each buffer needs a file (see `ulimit -n`): ", system_error_text());
    }
    // Sealed, no other process can pull the pages away.
    if (ftruncate(file.get(), bytes) != 0 || fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
      fail(OD_OUT_OF_MEMORY, system_error_text());
    }
    return map(std::move(file), bytes, MAP_POPULATE);
  }

  void* map(FileHandle file, int64_t bytes, int flags = 0) {
    const auto unmap = [bytes](void* buffer) { munmap(buffer, bytes); };
    std::unique_ptr<void, decltype(unmap)> buffer(map_pages(bytes, MAP_SHARED | flags, file.get()),
                                                  unmap);
    const std::lock_guard lock(mutex_);
    files_.emplace(buffer.get(), std::move(file));
    return buffer.release();
  }

  void deallocate(void* buffer, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    files_.erase(buffer);
    munmap(buffer, bytes);
  }

  // Negative for memory that is not this space's own.
  int file_of(void* buffer) {
    const std::lock_guard lock(mutex_);
    const auto found = files_.find(buffer);
    return found != files_.end() ? found->second.get() : -1;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<void*, FileHandle> files_;
};

template <class Memory>
void add_space(Registrar& registrar, const char* name, uint32_t flags) {
  auto space = sized<od_space_def>();
  space.flags = OD_DEVICE_HOST | flags;
  space.name = name;
  space.device_count = 1;
  space.state = &registrar.keep<Memory>();
  space.allocate = [](void* state, int64_t /*device*/, int64_t bytes, void** buffer) {
    return guard(od_get_api(), [&] { *buffer = static_cast<Memory*>(state)->allocate(bytes); });
  };
  space.deallocate = [](void* state, int64_t /*device*/, void* buffer, int64_t bytes) {
    static_cast<Memory*>(state)->deallocate(buffer, bytes);
  };
  od_register_space(registrar.get(), &space);
}

SharedMemory& memory_of(const Device& shared) {
  return *static_cast<SharedMemory*>(shared.driver->state);
}

}  // namespace

void add_host_spaces(Registrar& registrar) {
  add_space<PinnedMemory>(registrar, "cpu_pinned", 0);
  add_space<SharedMemory>(registrar, kSharedSpace, OD_DEVICE_SHARED);
}

int shared_file_of(const Device& shared, void* buffer) { return memory_of(shared).file_of(buffer); }

Allocation map_shared_file(const Device& shared, FileHandle file, int64_t bytes) {
  return {&shared, memory_of(shared).map(std::move(file), bytes), bytes};
}

}  // namespace opdock::core
