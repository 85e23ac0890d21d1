#include "core/runtime/queue.hpp"

namespace opdock::core {
namespace {

// How far the host may run ahead of a device.
constexpr size_t kMostInFlight = 1024;
// Most tensors die young, so only the latest that were written are looked at for reuse.
constexpr size_t kMostReuseTries = 256;

void check_device(const Device& device, od_error* error) {
  if (error != nullptr) registry::rethrow(od_get_api(), error, device.name);
}

}  // namespace

Fence::Fence(const Device& device, void* queue, uint64_t queue_id, std::string work)
    : device_(device), space_(*device.driver), queue_id_(queue_id), work_(std::move(work)) {
  check_device(device, space_.event_record(space_.state, queue, &event_));
}

Fence::~Fence() {
  od_error_release(failure_);
  space_.event_destroy(space_.state, event_);
}

bool Fence::wait() noexcept {
  std::call_once(waited_, [&] { failure_ = space_.event_wait(space_.state, event_); });
  return failure_ == nullptr;
}

void Fence::throw_failure() const {
  fail(od_error_code(failure_), work_, " failed on ", device_.name, ": ",
       od_error_message(failure_));
}

Queue::Queue(const Device& device, uint64_t id, void* native)
    : device_(device), space_(*device.driver), id_(id) {
  check_device(device, space_.queue_create(space_.state, device.index, native, &raw_));
}

Queue::~Queue() {
  drain();
  replays_.clear();
  space_.queue_destroy(space_.state, raw_);
}

void Queue::begin(Work work) {
  while (!in_flight_.empty() && (in_flight_.size() >= kMostInFlight || !in_flight_.front().fence ||
                                 in_flight_.front().fence->has_passed())) {
    retire_oldest();
  }
  InFlight entry{std::move(work)};
  for (std::vector<Storage*>* storages : {&entry.work.reads, &entry.work.writes}) {
    for (Storage* storage : *storages) {
      entry.pins.emplace_back(*storage);
      Annex& annex = storage->annex();
      const std::lock_guard lock(annex.mutex);
      follow(annex.last_write);
      if (storages == &entry.work.writes) {
        for (const FenceRef& read : annex.reads) follow(read);
      }
    }
  }
  in_flight_.push_back(std::move(entry));
}

void Queue::follow(const FenceRef& fence) {
  if (fence && fence->queue_id() != id_ && !fence->has_passed()) {
    check_device(device_, space_.queue_wait(space_.state, raw_, fence->event()));
  }
}

void Queue::end() {
  InFlight& entry = in_flight_.back();
  entry.fence = std::make_shared<Fence>(device_, raw_, id_, std::move(entry.work.name));
  for (Storage* storage : entry.work.reads) {
    Annex& annex = storage->annex();
    const std::lock_guard lock(annex.mutex);
    std::erase_if(annex.reads, [&](const FenceRef& read) {
      return read->queue_id() == id_ || read->has_passed();
    });
    annex.reads.push_back(entry.fence);
  }
  for (Storage* storage : entry.work.writes) {
    Annex& annex = storage->annex();
    const std::lock_guard lock(annex.mutex);
    annex.last_write = entry.fence;
    annex.reads.clear();  // it has waited for them
  }
  for (Storage* storage : entry.work.writes) {
    written_[storage->capacity()].push_back(storage);
    ++entry.listed;
  }
}

StorageRef Queue::reuse(int64_t bytes) {
  const auto found = written_.find(Allocator::capacity_for(bytes));
  if (found == written_.end()) return nullptr;
  const std::deque<Storage*>& storages = found->second;
  for (size_t age = 1; age <= std::min(storages.size(), kMostReuseTries); ++age) {
    StorageRef storage = storages[storages.size() - age]->revive(bytes);
    if (!storage) continue;
    // At once, since an output that a kernel allocates is not among its work's writes.
    Annex& annex = storage->annex();
    const std::lock_guard lock(annex.mutex);
    for (const FenceRef& use : annex.reads) follow(use);
    return storage;
  }
  return nullptr;
}

void Queue::mark_written(Storage& storage) {
  const auto fence = std::make_shared<Fence>(device_, raw_, id_, "the host's own work");
  Annex& annex = storage.annex();
  const std::lock_guard lock(annex.mutex);
  annex.last_write = fence;
}

// Waits for all that is enqueued, without allocating. The caller has a failure to tell of already.
void Queue::settle() noexcept {
  void* event = nullptr;
  if (od_error* error = space_.event_record(space_.state, raw_, &event)) {
    return od_error_release(error);
  }
  od_error_release(space_.event_wait(space_.state, event));
  space_.event_destroy(space_.state, event);
}

void Queue::retire_oldest() noexcept {
  const FenceRef& fence = in_flight_.front().fence;
  if (!fence) {
    settle();  // the space may have had no event to give when the work failed
  } else if (!fence->wait() && !first_failed_) {
    first_failed_ = fence;
  }
  const InFlight& oldest = in_flight_.front();
  for (const Storage* storage : std::span(oldest.work.writes).first(oldest.listed))
    written_.find(storage->capacity())->second.pop_front();
  in_flight_.pop_front();
}

void Queue::drain() noexcept {
  while (!in_flight_.empty()) retire_oldest();
}

void Queue::finish() {
  drain();
  if (const FenceRef failed = std::exchange(first_failed_, nullptr)) failed->throw_failure();
}

void throw_if_write_failed(Storage& storage) {
  Annex& annex = storage.annex();
  std::unique_lock lock(annex.mutex);
  const FenceRef write = annex.last_write;
  lock.unlock();
  if (write && !write->wait()) write->throw_failure();
}

void wait_for(Storage& storage) {
  Annex* annex = storage.annex_if_any();
  if (annex == nullptr) return;
  std::unique_lock lock(annex->mutex);
  const std::vector<FenceRef> reads = annex->reads;
  lock.unlock();
  for (const FenceRef& read : reads) read->wait();
  throw_if_write_failed(storage);
}

}  // namespace opdock::core
