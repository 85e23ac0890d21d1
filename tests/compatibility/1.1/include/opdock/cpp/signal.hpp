// Frames and spectra. A complex number is a last axis of two: its real and its imaginary part.
#pragma once

#include "opdock/cpp/call.hpp"

namespace opdock {

// A view in which `axis` counts windows of `size`, a `step` apart, and a new last axis walks each.
inline Tensor unfold(const Tensor& x, int64_t axis, int64_t size, int64_t step) {
  return call("unfold", {x}, {{"axis", axis}, {"size", size}, {"step", step}});
}

// From (..., n) to (..., n / 2 + 1, 2).
inline Tensor rfft(const Tensor& x) { return call("rfft", {x}); }
// The way back, to signals of `n` samples.
inline Tensor irfft(const Tensor& spectrum, int64_t n) {
  return call("irfft", {spectrum}, {{"n", n}});
}

}  // namespace opdock
