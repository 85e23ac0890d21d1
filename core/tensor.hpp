// A tensor: an immutable view of storage.
#pragma once

#include "core/storage.hpp"

struct od_tensor {};

namespace opdock::core {

class Tensor : public od_tensor, public registry::Counted<Tensor> {
 public:
  // `offset` is that of the first element, in bytes.
  Tensor(DescriptorRef desc, StorageRef storage, int64_t offset)
      : operand_{desc->get(), storage->buffer(), offset},
        desc_(std::move(desc)),
        storage_(std::move(storage)) {}

  const Descriptor& desc() const { return *desc_; }
  const Device& device() const { return *desc_->device(); }
  Storage& storage() const { return *storage_; }
  int64_t offset() const { return operand_.offset; }
  const od_operand& operand() const { return operand_; }
  // On a host device.
  std::byte* data() const { return static_cast<std::byte*>(operand_.buffer) + operand_.offset; }

  // Whether its one handle can write through it without any other seeing that.
  bool is_writable() const {
    return is_unique() && storage_->has_one_owner() && !storage_->is_exposed() &&
           !desc_->may_repeat();
  }

 private:
  od_operand operand_;
  DescriptorRef desc_;
  StorageRef storage_;
};

using Inputs = std::span<Tensor* const>;
using Outputs = std::span<TensorRef>;

}  // namespace opdock::core
