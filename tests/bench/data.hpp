// Random inputs, and the check of a result.
#pragma once

#include "opdock/opdock.hpp"

namespace opdock::bench {

// Values uniform in [-scale, scale). Each follows from its position, so a check needs no copy.
struct Noise {
  Shape shape;
  uint64_t seed = 0;
  float scale = 1;

  float operator[](int64_t plain_offset) const {
    uint64_t bits = (static_cast<uint64_t>(plain_offset) + (seed << 40U)) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9U;  // SplitMix64's mixer
    bits = (bits ^ bits >> 27U) * 0x94d049bb133111ebU;
    return scale * (static_cast<float>(bits >> 40U) * 0x1p-23F - 1);
  }
  float operator()(Ints index) const;

  std::vector<float> values() const;
  Tensor tensor(const std::string& layout = "plain") const;
};

// Throws unless `result` has this shape and these values. Of a large one, a random sample and the
// last element are compared. It exposes the tensor.
void verify(const Tensor& result, const Shape& shape,
            const std::function<double(const Shape& index)>& expected, double tolerance = 0);
void verify(const Tensor& result, const Tensor& expected, double tolerance);

}  // namespace opdock::bench
