// The tensors inside a block's arguments or result.
#pragma once

#include "core/memory/values.hpp"

namespace opdock::core {

// Borrows them, depth first, and checks the values on the way.
class Leaves {
 public:
  explicit Leaves(std::span<const od_value> values) : values_(values) {
    for (const od_value& value : values) {
      value.kind == OD_TENSOR ? add_tensor(value) : add_other(value, 0);
    }
  }

  Inputs tensors() const { return span_of(tensors_); }

  // The device rule: where the first tensor is, or null without one. Throws if another is
  // elsewhere.
  const Device* device() const {
    if (tensors_.empty()) return nullptr;
    const Device* first = tensors_[0]->device().processor();
    for (size_t i = 1; i < tensors_.size(); ++i) {
      if (tensors_[i]->device().processor() != first) refuse_device(i);
    }
    return first;
  }

 private:
  void add_tensor(const od_value& value) {
    tensors_.push_back(static_cast<Tensor*>(given(value.as.tensor, "a value's tensor")));
  }
  void add_other(const od_value& value, int depth);
  [[noreturn]] void refuse_device(size_t leaf) const;

  std::span<const od_value> values_;
  Few<Tensor*, 8> tensors_;
};

}  // namespace opdock::core
