// The operators that are computed one element at a time.
#pragma once

#include <cmath>
#include <type_traits>

namespace opdock::simd::scalar {

// Whether a remainder with C's sign differs from one with Python's.
template <class T>
bool has_wrong_sign(T rest, T divisor) {
  if constexpr (std::is_unsigned_v<T>) {
    return false;
  } else {
    return rest != 0 && (rest < 0) != (divisor < 0);
  }
}

// The lowest integer divided by -1 would trap.
template <class T>
bool is_minus_one(T x) {
  return std::is_signed_v<T> && x == static_cast<T>(-1);
}

template <class T>
T remainder(T a, T b) {
  T rest = 0;
  if constexpr (std::is_floating_point_v<T>) {
    rest = std::fmod(a, b);
    if (rest == 0) return std::copysign(T{0}, b);
  } else if (b != 0 && !is_minus_one(b)) {
    rest = a % b;
  }
  return has_wrong_sign(rest, b) ? rest + b : rest;
}

template <class T>
T floor_divide(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (b == 0) return a / b;
    // Flooring a / b would be wrong where the quotient rounds up to an integer.
    const T rest = std::fmod(a, b);
    const T quotient = (a - rest) / b - (has_wrong_sign(rest, b) ? 1 : 0);
    if (quotient == 0) return std::copysign(T{0}, a / b);
    const T whole = std::floor(quotient);
    return quotient - whole > T{0.5} ? whole + 1 : whole;
  } else {
    if (b == 0) return 0;
    if (is_minus_one(b)) return static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(a));
    return a / b - (has_wrong_sign<T>(a % b, b) ? 1 : 0);
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if constexpr (std::is_signed_v<T>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
    }
    using Bits = std::make_unsigned_t<T>;
    Bits result = 1;
    for (Bits square = base, bits = exponent; bits != 0; bits /= 2, square *= square) {
      if (bits % 2 != 0) result *= square;
    }
    return static_cast<T>(result);
  }
}

// clang-format off
template <class T> T erf(T x) { return std::erf(x); }
template <class T> T sin(T x) { return std::sin(x); }
template <class T> T cos(T x) { return std::cos(x); }
// clang-format on

}  // namespace opdock::simd::scalar
