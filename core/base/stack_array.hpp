// An array whose size is known at run time, on the stack unless it is long. It costs a few
// instructions, where a small vector's bookkeeping would show in the time of a small call.
#pragma once

#include <array>
#include <memory>
#include <span>

namespace opdock::core {

// Trivial elements start undefined.
template <class T, size_t N = 8>
class StackArray {
 public:
  explicit StackArray(size_t size) : items_(near_.data(), size) {
    if (size > N) [[unlikely]] {
      far_ = std::make_unique_for_overwrite<T[]>(size);
      items_ = {far_.get(), size};
    }
  }
  StackArray(const StackArray&) = delete;
  StackArray& operator=(const StackArray&) = delete;

  T& operator[](size_t index) const { return items_[index]; }
  std::span<T> span() const { return items_; }

 private:
  std::array<T, N> near_;
  std::span<T> items_;
  std::unique_ptr<T[]> far_;
};

}  // namespace opdock::core
