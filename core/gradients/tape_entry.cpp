#include "core/gradients/tape_entry.hpp"

namespace opdock::core {

void intrusive_ptr_add_ref(TapeEntry* entry) {
  entry->references_.fetch_add(1, std::memory_order_relaxed);
}

// Without recursion, since a tape may be millions of entries long.
void intrusive_ptr_release(TapeEntry* entry) noexcept {
  TapeEntry* dead = nullptr;
  const auto drop = [&](TapeEntry* dropped) {
    if (dropped != nullptr && dropped->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      dropped->next_to_free_ = std::exchange(dead, dropped);
    }
  };
  drop(entry);
  while (dead != nullptr) {
    const std::unique_ptr<TapeEntry> freed(std::exchange(dead, dead->next_to_free_));
    for (Link& input : freed->inputs) drop(input.entry.detach());
  }
}

void TapeEntry::refuse_if_spent() const {
  if (is_spent_) {
    fail(OD_INVALID_ARGUMENT, "an earlier pass has freed what ", name(),
         " saved; have that one keep the record, or record again");
  }
}

void TapeEntry::check() const {
  const std::lock_guard lock(mutex_);
  refuse_if_spent();
}

Saved TapeEntry::take_saved(bool keep) {
  const std::lock_guard lock(mutex_);
  refuse_if_spent();
  if (keep || std::ranges::count(saved, nullptr) == std::ssize(saved)) return saved;
  is_spent_ = true;
  return std::exchange(saved, {});
}

Leaf::Leaf(Runtime& runtime, const Descriptor& desc, od_grad_mode its_mode)
    : TapeEntry(runtime, Kind::kLeaf), mode(its_mode) {
  outputs.emplace_back(&desc);
}

TensorRef Leaf::gradient() const {
  const std::lock_guard lock(mutex_);
  return gradient_;
}

TensorRef Leaf::exchange(TensorRef gradient) {
  const std::lock_guard lock(mutex_);
  return std::exchange(gradient_, std::move(gradient));
}

bool Leaf::replace(const TensorRef& expected, TensorRef gradient) {
  const std::lock_guard lock(mutex_);
  if (gradient_ != expected) return false;
  gradient_.swap(gradient);
  return true;
}

Gate::Gate(Runtime& runtime, const Tensor& outside) : TapeEntry(runtime, Kind::kGate) {
  inputs.push_back(outside.link());
  outputs.emplace_back(&outside.desc());
}

Link through_gates(Link link) {
  while (link.entry && link.entry->kind == TapeEntry::Kind::kGate)
    link = Link(link.entry->inputs[0]);
  return link;
}

}  // namespace opdock::core
