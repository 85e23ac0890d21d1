// Test data that belongs to no runtime: drawing it, laying it out in memory, and comparing it.
#pragma once

#include <cstring>
#include <random>

#include "opdock/cpp/tensor.hpp"

namespace opdock::cli::checker {

using Bytes = std::vector<std::byte>;
using Random = std::mt19937_64;

// Much faster than ==, which goes byte by byte.
inline bool same(const Bytes& a, const Bytes& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

// NaN in every float dtype, so that a kernel that reads it gives itself away.
inline constexpr std::byte kGarbage{0xff};

// The same numbers for the same name and seed, on every platform.
uint64_t hash_of(std::string_view name, uint64_t seed);
inline Random random_for(std::string_view name, uint64_t seed) {
  return Random(hash_of(name, seed));
}

// Elements in plain order.
struct Array {
  DType dtype;
  Shape shape;
  Bytes bytes;

  // These two use the current context.
  static Array of(const Tensor& tensor);
  Tensor tensor() const { return array(dtype, shape, bytes.empty() ? nullptr : bytes.data()); }
};

// An element of an array of floats.
double real_at(const Array& array, int64_t index);
void put_real(Array& array, int64_t index, double value);

struct Range {
  double low = -2;
  double high = 2;
};

// Floats from `range`; integers from 8 times that, or from `range` itself if `is_exact`.
Array draw(DType dtype, const Shape& shape, Range range, Random& random, bool is_exact = false);
// Overwrites `count` elements with NaN, infinities, zeros and ties, or an integer's extremes, or
// bytes other than 1 for true.
void add_specials(Array& array, int64_t count, Random& random);

// A way for a tensor to lie in memory.
struct Form {
  enum class View { kDense, kOffset, kStepped, kReversed, kBroadcast, kTransposed, kWindow };
  const char* name;
  int block = 0;  // of channels
  bool channels_last = false;
  View view = View::kDense;
};
// The first is plain.
std::span<const Form> forms();

// The elements that a layout reaches, from its first element's place.
struct Span {
  explicit Span(const DescView& desc);
  int64_t begin = 0;
  int64_t end = 0;
};
// Where each element lies, in plain order; with `padded`, each padding lane too.
std::vector<int64_t> offsets_of(const DescView& desc, bool padded = false);

// A tensor on `device` in the current context, with garbage in its gaps. A form that does not fit
// the rank gives plain, and one that repeats elements changes `array` to match.
Tensor lay_out(Array& array, const Form& form, const std::string& device);

// How far a float may be from the right one; see docs/plugins.md.
struct Tolerance {
  int64_t terms = 0;     // how many roundings add up in one result; 0 demands the exact value
  bool cancels = false;  // errors go with the largest result, not with each
};
// Says where they first differ; empty if they agree.
std::string difference(const Array& got, const Array& expected, Tolerance tolerance);

}  // namespace opdock::cli::checker
