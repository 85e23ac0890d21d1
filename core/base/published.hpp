// A reference that many threads read and few replace.
#pragma once

#include <atomic>
#include <thread>

#include "registry/counted.hpp"

namespace opdock::core {

// The lock covers one increment, for which a mutex would cost several times as much.
template <class T>
class Published {
 public:
  registry::Ref<T> get() const {
    lock();
    registry::Ref<T> copy = current_;
    locked_.clear(std::memory_order_release);
    return copy;
  }

  // Returns what it replaces.
  registry::Ref<T> exchange(registry::Ref<T> next) {
    lock();
    current_.swap(next);
    locked_.clear(std::memory_order_release);
    return next;
  }

 private:
  void lock() const {
    while (locked_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }

  mutable std::atomic_flag locked_;
  registry::Ref<T> current_;
};

}  // namespace opdock::core
