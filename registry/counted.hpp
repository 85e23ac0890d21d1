// Intrusive reference counts, for objects that cross the C ABI or sit on the hot path.
#pragma once

#include <atomic>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <cstdint>
#include <memory>

namespace opdock::registry {

template <class T>
using Ref = boost::intrusive_ptr<T>;

// Starts with one reference, which make_ref takes over.
template <class Derived>
class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  bool is_unique() const { return references_.load(std::memory_order_acquire) == 1; }

  // A class that is not always made by make_ref has its own.
  static void destroy(const Derived* object) { std::default_delete<const Derived>()(object); }

  friend void intrusive_ptr_add_ref(const Derived* object) {
    object->references_.fetch_add(1, std::memory_order_relaxed);
  }
  friend void intrusive_ptr_release(const Derived* object) {
    // The last owner has nobody to race with, and saves the locked instruction.
    if (object->is_unique() || object->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      Derived::destroy(object);
    }
  }

 protected:
  ~Counted() = default;

 private:
  mutable std::atomic<uint32_t> references_{1};
};

template <class T, class... Arguments>
Ref<T> make_ref(Arguments&&... arguments) {
  return {std::make_unique<T>(std::forward<Arguments>(arguments)...).release(), false};
}

}  // namespace opdock::registry
