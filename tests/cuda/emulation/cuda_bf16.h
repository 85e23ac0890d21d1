// CUDA's bfloat16, as far as the kernels use it.
#pragma once

#include "opdock/cpp/half.hpp"

class __nv_bfloat16 {
 public:
  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float value) : bits_(opdock::to_bfloat16(value)) {}
  explicit operator float() const { return opdock::from_bfloat16(bits_); }

 private:
  uint16_t bits_;
};
