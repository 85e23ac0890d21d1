#include "operators/model.hpp"

#include <cfloat>
#include <cmath>
#include <sstream>

namespace opdock::test {
namespace {

constexpr double kExactIntegers = 0x1p53;

double lowest(DType dtype) {
  return is_signed_integer(dtype) ? -std::ldexp(1, 8 * size_of(dtype) - 1) : 0;
}
double range(DType dtype) { return std::ldexp(1, 8 * size_of(dtype)); }

// To the nearest float with that many significant bits and that largest exponent.
double rounded(double value, int bits, int max_exponent) {
  if (value == 0 || !std::isfinite(value)) return value;
  const double unit = std::ldexp(1, std::max(std::ilogb(value), 1 - max_exponent) - (bits - 1));
  const double nearest = std::rint(value / unit) * unit;
  return std::abs(nearest) < std::ldexp(2, max_exponent) ? nearest : value * INFINITY;
}

double stored(double value, DType dtype) {
  if (dtype == DType::kFloat64) return value;
  if (dtype == DType::kFloat32) return static_cast<float>(value);
  if (dtype == DType::kFloat16) return rounded(value, 11, 15);
  if (dtype == DType::kBFloat16) return rounded(value, 8, 127);
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  const double low = lowest(dtype);
  if (value >= low && value < low + range(dtype)) return value;
  return value - range(dtype) * std::floor((value - low) / range(dtype));
}

}  // namespace

double Array::operator[](const Index& index) const {
  const int64_t* position = index.data() + (index.size() - shape.size());
  int64_t offset = 0;
  for (const int64_t extent : shape) {
    offset = offset * extent + (extent == 1 ? 0 : *position);
    ++position;
  }
  return values[offset];
}

void for_each_index(const Shape& shape, const std::function<void(const Index&)>& visit) {
  Index index(shape.size());
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) index[axis] = 0;
  }
}

Array tabulate(DType dtype, const Shape& shape, const std::function<Answer(const Index&)>& answer) {
  Array result{dtype, shape, {}};
  for_each_index(shape, [&](const Index& index) {
    Answer exact = answer(index);
    if (is_integer(dtype) && !(std::abs(exact.value) < kExactIntegers)) exact = kAnything;
    const double value = stored(exact.value, dtype);
    // Rounding is monotonic, so the ends of the interval bound all that may be stored.
    double slack = exact.slack;
    if (slack > 0 && std::isfinite(slack)) {
      slack = std::isfinite(value) ? std::max(stored(exact.value + slack, dtype) - value,
                                              value - stored(exact.value - slack, dtype))
                                   : 0;
    }
    result.values.push_back(value);
    result.slack.push_back(slack);
  });
  return result;
}

Array cast_to(const Array& x, DType dtype) {
  Array result{dtype, x.shape, x.values};
  for (double& value : result.values) {
    if (is_float(x.dtype) && is_integer(dtype)) {
      const double low = lowest(dtype);
      value = std::isnan(value) ? 0 : std::clamp(std::trunc(value), low, low + range(dtype) - 1);
    } else {
      value = stored(value, dtype);
    }
  }
  return result;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape result = a;
  for (size_t i = 1; i <= b.size(); ++i) {
    if (b[b.size() - i] != 1) result[a.size() - i] = b[b.size() - i];
  }
  return result;
}

std::optional<DType> promote(DType a, DType b) {
  const auto kind = [](DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; };
  if (a == b || kind(a) != kind(b)) return kind(a) > kind(b) ? a : b;
  if (is_float(a)) return size_of(a) == 8 || size_of(b) == 8 ? DType::kFloat64 : DType::kFloat32;
  const auto holds = [](DType wide, DType narrow) {
    return lowest(wide) <= lowest(narrow) &&
           lowest(wide) + range(wide) >= lowest(narrow) + range(narrow);
  };
  std::optional<DType> smallest;
  for (const NamedDType& entry : kDTypes) {
    if (is_integer(entry.dtype) && holds(entry.dtype, a) && holds(entry.dtype, b) &&
        (!smallest || size_of(entry.dtype) < size_of(*smallest))) {
      smallest = entry.dtype;
    }
  }
  return smallest;
}

Precision precision_of(DType dtype) {
  return dtype == DType::kFloat64 ? Precision{DBL_EPSILON, DBL_MIN, DBL_MAX}
                                  : Precision{FLT_EPSILON, FLT_MIN, FLT_MAX};
}

std::string difference(const Array& got, const Array& expected) {
  if (got.dtype != expected.dtype || got.shape != expected.shape) {
    return text("got ", name_of(got.dtype), ' ', got.shape, ", expected ", name_of(expected.dtype),
                ' ', expected.shape);
  }
  for (size_t i = 0; i < got.values.size(); ++i) {
    const double a = got.values[i];
    const double b = expected.values[i];
    const double slack = expected.slack.empty() ? 0 : expected.slack[i];
    if (a == b || (std::isnan(a) && std::isnan(b)) || std::isinf(slack) ||
        std::abs(a - b) <= slack) {
      continue;
    }
    std::ostringstream message;
    message.precision(17);
    message << "element " << i << " is " << a << ", expected " << b << " within " << slack;
    return message.str();
  }
  return "";
}

}  // namespace opdock::test
