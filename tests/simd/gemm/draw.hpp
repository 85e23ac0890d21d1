// Seeded shapes, values and layouts for the property tests.
#pragma once

#include <random>

#include "simd/gemm/model.hpp"
#include "support/support.hpp"

namespace opdock::test {

// A tensor in the test's own memory. Whatever in it is no element or padding holds NaN, which
// shows in a result if it is read.
class Placed {
 public:
  Placed(const Desc& desc, const std::vector<double>& elements);
  // An output, whose padding is NaN too.
  explicit Placed(const Desc& desc);

  const Tensor& tensor() const { return tensor_; }
  // Whether it holds `expected`, its padding is zero and its gaps are untouched.
  ::testing::AssertionResult holds(const Array& expected, double tolerance) const;

 private:
  template <class Visit>
  void each_lane(const Visit& visit) const;
  double get(int64_t offset) const;
  void set(int64_t offset, double value);

  Desc desc_;
  int64_t first_ = 0;
  int64_t size_ = 0;
  std::shared_ptr<std::vector<std::byte>> memory_;
  Tensor tensor_;
};

class Draw {
 public:
  explicit Draw(uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % (most - least + 1));
  }
  bool one_in(int64_t n) { return between(1, n) == 1; }
  int64_t among(const Shape& choices) { return choices[between(0, std::ssize(choices) - 1)]; }

  // Multiples of 1/8, whose sums of products are exact in float32.
  Array array(const Shape& shape);
  // Plain, channels-last, permuted or blocked on `blocked_axis`; often with gaps or reversed axes.
  Desc desc(DType dtype, const Shape& shape, int blocked_axis);

 private:
  std::mt19937_64 engine_;
};

std::string describe(const DescView& desc);

}  // namespace opdock::test
