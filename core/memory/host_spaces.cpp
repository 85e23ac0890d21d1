#include "core/memory/host_spaces.hpp"

#include <unordered_map>
#include "opdock/cpp/registrar.hpp"

namespace opdock::core {
namespace {

constexpr const char* kPinnedSpace = "cpu_pinned";

// Both spaces take their pages at once, so asking for too many would bring the kernel's killer.
void check_fits_memory(int64_t bytes) {
  if (bytes >= os::memory_size().physical) {
    fail(OD_OUT_OF_MEMORY, "that is more than the machine has");
  }
}

class PinnedMemory {
 public:
  void* allocate(int64_t bytes) {
    check_fits_memory(bytes);
    const auto unmap = [bytes](void* buffer) { os::unmap(buffer, bytes); };
    std::unique_ptr<void, decltype(unmap)> buffer(os::map_locked(bytes), unmap);
    if (!buffer) {
      fail(OD_OUT_OF_MEMORY,
           "cannot lock its pages (see `ulimit -l`): ", os::last_error().message());
    }
    const std::lock_guard lock(mutex_);
    buffers_[buffer.get()].bytes = bytes;
    return buffer.release();
  }

  void deallocate(void* buffer, int64_t bytes) {
    std::unique_lock lock(mutex_);
    const auto entry = buffers_.extract(buffer);
    lock.unlock();
    for (const auto& [device, is_pinned] : entry.mapped().offers) {
      if (is_pinned) device->driver->unpin(device->driver->state, device->index, buffer);
    }
    os::unmap(buffer, bytes);
  }

  void offer(void* buffer, const Device& device) {
    const od_space_def& space = *device.driver;
    const std::lock_guard lock(mutex_);
    const auto found = buffers_.find(buffer);
    if (found == buffers_.end()) return;
    std::vector<Offer>& offers = found->second.offers;
    if (std::ranges::any_of(offers, [&](const Offer& old) { return old.device->driver == &space; }))
      return;
    Offer& fresh = offers.emplace_back(Offer{&device});
    od_error* error = space.pin(space.state, device.index, buffer, found->second.bytes);
    fresh.is_pinned = error == nullptr;
    od_error_release(error);
  }

 private:
  struct Offer {
    const Device* device;
    bool is_pinned = false;
  };
  struct Buffer {
    int64_t bytes = 0;
    std::vector<Offer> offers;  // one for each space
  };

  std::mutex mutex_;
  std::unordered_map<void*, Buffer> buffers_;
};

// Each buffer is a nameless file, so a process that is killed leaves nothing behind.
class SharedMemory {
 public:
  void* allocate(int64_t bytes) {
    check_fits_memory(bytes);
    os::File file = os::File::in_memory(bytes);
    if (!file) {
      fail(OD_OUT_OF_MEMORY,
           "each buffer needs a file (see `ulimit -n`): ", os::last_error().message());
    }
    return map(std::move(file), bytes, true);
  }

  void* map(os::File file, int64_t bytes, bool is_needed_at_once = false) {
    const auto unmap = [bytes](void* buffer) { os::unmap(buffer, bytes); };
    std::unique_ptr<void, decltype(unmap)> buffer(os::map_shared(file, bytes, is_needed_at_once),
                                                  unmap);
    if (!buffer) {
      const std::error_code cause = os::last_error();
      fail(cause == std::errc::not_enough_memory ? OD_OUT_OF_MEMORY : OD_INVALID_ARGUMENT,
           "cannot map memory: ", cause.message());
    }
    const std::lock_guard lock(mutex_);
    files_.emplace(buffer.get(), std::move(file));
    return buffer.release();
  }

  void deallocate(void* buffer, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    files_.erase(buffer);
    os::unmap(buffer, bytes);
  }

  // Negative for memory that is not this space's own.
  int file_of(void* buffer) {
    const std::lock_guard lock(mutex_);
    const auto found = files_.find(buffer);
    return found != files_.end() ? found->second.number() : -1;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<void*, os::File> files_;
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
  add_space<PinnedMemory>(registrar, kPinnedSpace, 0);
  add_space<SharedMemory>(registrar, kSharedSpace, OD_DEVICE_SHARED);
}

void offer_if_pinned(const Device& host, void* buffer, const Device& device) {
  if (device.driver->pin != nullptr && host.space == std::string_view(kPinnedSpace))
    static_cast<PinnedMemory*>(host.driver->state)->offer(buffer, device);
}

int shared_file_of(const Device& shared, void* buffer) { return memory_of(shared).file_of(buffer); }

Allocation map_shared_file(const Device& shared, os::File file, int64_t bytes) {
  return {&shared, memory_of(shared).map(std::move(file), bytes), bytes};
}

}  // namespace opdock::core
