// The plain float64 model that the backends are compared with. It knows nothing of layouts.
#pragma once

#include "support/support.hpp"

namespace opdock::test {

using Index = std::vector<int64_t>;

// A right answer, and how far from it a result may be.
struct Answer {
  double value;
  double slack = 0;
};

// For a result that the contract leaves open, or that float64 cannot hold.
inline constexpr Answer kAnything{0, std::numeric_limits<double>::infinity()};

struct Array {
  DType dtype;
  Shape shape;
  std::vector<double> values;
  std::vector<double> slack{};  // for each value, in an expected result

  int rank() const { return static_cast<int>(shape.size()); }
  // `index` may be into any shape that this one broadcasts to.
  double operator[](const Index& index) const;
};

void for_each_index(const Shape& shape, const std::function<void(const Index&)>& visit);

// The answers are rounded, or wrapped, to `dtype`.
Array tabulate(DType dtype, const Shape& shape, const std::function<Answer(const Index&)>& answer);

// The values that the `cast` operator gives.
Array cast_to(const Array& x, DType dtype);

Shape broadcast_shapes(const Shape& a, const Shape& b);
// None for uint64 with a signed integer.
std::optional<DType> promote(DType a, DType b);

// Of the type that `dtype` is computed in.
struct Precision {
  double epsilon;
  double smallest;  // normal
  double largest;
};
Precision precision_of(DType dtype);

// Empty if `got` is within the slack of `expected`; otherwise the first difference.
std::string difference(const Array& got, const Array& expected);

}  // namespace opdock::test
