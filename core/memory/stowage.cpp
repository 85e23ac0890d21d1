#include "core/memory/stowage.hpp"

#include "os/os.hpp"

namespace opdock::core {

void Storage::note_use(bool lasts) {
  Use use = Use::kUnused;
  if (use_.compare_exchange_strong(use, Use::kUsed) || use == Use::kUsed) return;
  Stowage& stowage = *annex().stowage;
  Restore spent;  // it goes after the lock
  const std::lock_guard lock(stowage.mutex);
  if (stowage.is_stowed) {
    stowage.restore(address());
    stowage.is_stowed = false;
    heap_->counters().count_in_use(bytes_);
  }
  if (!lasts && stowage.borrower == std::this_thread::get_id()) return;
  spent.swap(stowage.restore);
  use_ = Use::kUsed;
}

Loan::Loan(Storage& storage) : storage_(&storage) {
  using Use = Storage::Use;
  if (storage.use_ == Use::kUsed) return;
  Annex& annex = storage.annex();
  {
    const std::lock_guard lock(annex.mutex);
    if (!annex.stowage) annex.stowage = std::make_unique<Stowage>();
  }
  Use use = Use::kUnused;
  storage.use_.compare_exchange_strong(use, Use::kOnlyLent);
  const std::lock_guard lock(annex.stowage->mutex);
  if (storage.use_ == Use::kUsed || annex.stowage->borrower != std::thread::id()) return;
  stowage_ = annex.stowage.get();
  stowage_->borrower = std::this_thread::get_id();
}

Loan::~Loan() {
  if (!has_effect()) return;
  stow();
  const std::lock_guard lock(stowage_->mutex);
  stowage_->borrower = {};
}

bool Loan::can_restore() const {
  const std::lock_guard lock(stowage_->mutex);
  return static_cast<bool>(stowage_->restore);
}

void Loan::stow(Restore restore) noexcept {
  Storage& storage = *storage_;
  const std::lock_guard lock(stowage_->mutex);
  if (storage.use_ == Storage::Use::kUsed || stowage_->is_stowed) return;
  if (restore) stowage_->restore.swap(restore);
  if (!stowage_->restore || storage.references_ >= Storage::kPin) return;
  if (!os::advise(storage.address(), storage.bytes(), os::Advice::kDiscard)) {
    return;  // the host has locked its pages
  }
  stowage_->is_stowed = true;
  count(storage.heap_->counters().bytes_in_use, -storage.bytes());
}

}  // namespace opdock::core
