// CUDA's float16, as far as the kernels use it.
#pragma once

#include "opdock/cpp/half.hpp"

class __half {
 public:
  __half() = default;
  explicit __half(float value) : bits_(opdock::to_float16(value)) {}
  explicit operator float() const { return opdock::from_float16(bits_); }

 private:
  uint16_t bits_;
};
