// A tensor's elements, for the checks that the core makes of values itself.
#pragma once

#include "core/runtime/context.hpp"

namespace opdock::core {

double number_at(DType dtype, const std::byte* elements, int64_t index);

// In plain order, whatever the tensor's dtype, layout and device.
class Numbers {
 public:
  Numbers(Context& context, Tensor& tensor);

  int64_t size() const { return plain_->desc().elements(); }
  double operator[](int64_t index) const {
    return number_at(plain_->desc().dtype(), plain_->data(), index);
  }
  std::span<const std::byte> bytes() const {
    return {plain_->data(), static_cast<size_t>(plain_->desc().bytes())};
  }
  double largest_finite_magnitude() const;
  // How many elements are further than `tolerance` from those of `other`; all, if that has another
  // size. A NaN is like another.
  int64_t count_unlike(const Numbers& other, double tolerance) const;

 private:
  TensorRef plain_;
};

// Says which finite element of the tensor a cast to `dtype` would make infinite; empty if none.
std::string overflow_in(Context& context, Tensor& tensor, DType dtype);

}  // namespace opdock::core
