// A weight is in memory once. If nothing but packing has used its elements, and the packed form can
// give them back, its pages go to the system. It keeps its address, and any use restores it first.
#pragma once

#include <functional>
#include <thread>

#include "core/memory/storage.hpp"

namespace opdock::core {

// Writes all the elements to that address.
using Restore = std::function<void(void* buffer)>;

struct Stowage {
  std::mutex mutex;
  std::thread::id borrower;
  Restore restore;
  bool is_stowed = false;
  std::optional<std::optional<DType>> exact_dtype;  // only the borrower sees it
};

// While it lives, what this thread does with the elements is not a use that keeps them in memory.
// So it must only read them, and keep no address. It has no effect on storage that has been used,
// or is on loan already.
class Loan {
 public:
  explicit Loan(Storage& storage);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  bool has_effect() const { return stowage_ != nullptr; }
  // It must have effect for these.
  bool can_restore() const;
  // Gives up the elements now, and at the end of each loan. `restore` is needed only once.
  void stow(Restore restore = {}) noexcept;
  // For remembering which 16-bit dtype, if any, holds all the elements.
  std::optional<std::optional<DType>>& exact_dtype() const { return stowage_->exact_dtype; }

 private:
  StorageRef storage_;
  Stowage* stowage_ = nullptr;
};

}  // namespace opdock::core
