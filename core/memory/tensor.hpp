// A tensor: an immutable view of storage.
#pragma once

#include "core/memory/storage.hpp"

struct od_tensor {};

namespace opdock::core {

// The tape's entries and traces are opaque here.
class TapeEntry;
class Tracer;

void intrusive_ptr_add_ref(TapeEntry* entry);
void intrusive_ptr_release(TapeEntry* entry) noexcept;

// Where a tensor is on the tape.
struct Link {
  Ref<TapeEntry> entry;  // null if it is not tracked
  int32_t output = 0;
};

// What a tensor has instead of storage while a block is traced.
struct Placeholder {
  Tracer* trace = nullptr;  // null once the trace is over
  int32_t edge = 0;
  TensorRef value{};    // what it stands for after that, if a handle has outlived the trace
  bool varies = false;  // another call that the trace stands for may give it other extents
  od_desc outline{};    // if so
  std::atomic<bool> was_described{false};  // its extents have been read, on whichever thread
};

class Tensor : public od_tensor, public registry::Counted<Tensor> {
 public:
  // `offset` is that of the first element, in bytes.
  Tensor(DescriptorRef desc, StorageRef storage, int64_t offset)
      : operand_{desc->get(), storage->address(), offset},
        desc_(std::move(desc)),
        storage_(std::move(storage)) {}

  Tensor(DescriptorRef desc, std::unique_ptr<Placeholder> placeholder)
      : operand_{desc->get(), nullptr, 0},
        desc_(std::move(desc)),
        placeholder_(std::move(placeholder)) {}

  // The first tensor of fresh storage. It lives in that storage's own memory.
  static TensorRef seated(const DescriptorRef& desc, StorageRef storage) {
    static_assert(sizeof(Tensor) <= Storage::kSeatBytes);
    void* seat = storage->seat();
    return {new (seat) Tensor(desc, std::move(storage), -desc->span_begin()), false};
  }

  static void destroy(const Tensor* tensor) {
    const StorageRef storage = std::move(const_cast<Tensor*>(tensor)->storage_);
    storage && storage->seat() == tensor ? tensor->~Tensor() : Counted::destroy(tensor);
  }

  // Null for a real tensor. The C boundary and traces let no other kind through.
  Placeholder* placeholder() const { return placeholder_.get(); }

  bool is_tracked() const { return entry_ != nullptr; }
  const Ref<TapeEntry>& entry() const { return entry_; }
  Link link() const { return {entry_, output_}; }
  // Only for a tensor that nobody else has; see `relinked`.
  void set_link(Link link) {
    entry_ = std::move(link.entry);
    output_ = link.output;
  }

  const Descriptor& desc() const { return *desc_; }
  const Device& device() const { return *desc_->device(); }
  Storage& storage() const { return *storage_; }
  int64_t offset() const { return operand_.offset; }
  od_operand operand() const { return {operand_.desc, storage_->buffer(), operand_.offset}; }
  const od_desc* raw_desc() const { return operand_.desc; }
  // On a host device.
  std::byte* data() const { return static_cast<std::byte*>(storage_->buffer()) + operand_.offset; }

  // Whether its one handle can write through it without any other seeing that.
  bool is_writable() const {
    return is_unique() && storage_->has_one_owner() && !storage_->is_exposed() &&
           !device().is_shared() && !desc_->may_repeat();
  }

 private:
  int32_t output_ = 0;  // here, it fills the gap after the count of references
  od_operand operand_;
  DescriptorRef desc_;
  StorageRef storage_;
  std::unique_ptr<Placeholder> placeholder_;
  Ref<TapeEntry> entry_;
};

// `offset` counts bytes from the first element of `base`, which is itself the result if it fits.
// The view is not tracked.
[[gnu::always_inline]] inline TensorRef view_of(Tensor& base, const DescriptorRef& desc,
                                                int64_t offset) {
  if (offset == 0 && desc->equals(base.desc()) && !base.is_tracked()) return &base;
  return make_ref<Tensor>(desc, &base.storage(), base.offset() + offset);
}

using Attributes = std::span<const od_value>;
using Inputs = std::span<Tensor* const>;
using Outputs = std::span<TensorRef>;

}  // namespace opdock::core
