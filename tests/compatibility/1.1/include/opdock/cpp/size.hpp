// Integers that a trace can follow, so that it holds for other sizes too. See od_size.
#pragma once

#include "opdock/cpp/context.hpp"
#include "opdock/cpp/desc.hpp"

namespace opdock {

// None for a division by zero.
constexpr std::optional<int64_t> compute_size(od_size_op op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  if (op == OD_SIZE_ADD) return static_cast<int64_t>(x + y);
  if (op == OD_SIZE_SUBTRACT) return static_cast<int64_t>(x - y);
  if (op == OD_SIZE_MULTIPLY) return static_cast<int64_t>(x * y);
  if (op == OD_SIZE_MINIMUM) return std::min(a, b);
  if (op == OD_SIZE_MAXIMUM) return std::max(a, b);
  if (op == OD_SIZE_EQUAL) return a == b ? 1 : 0;
  if (op == OD_SIZE_LESS) return a < b ? 1 : 0;
  if (op != OD_SIZE_DIVIDE || b == 0) return std::nullopt;
  return b == -1 ? static_cast<int64_t>(-x) : a / b;
}

// A comparison that gives a bool narrows the trace to the calls in which it gives the same.
// `equal`, `less` and `where` do not.
class Size : public od_size {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Size(int64_t number = 0) : od_size{number, 0} {}
  // NOLINTEND(google-explicit-constructor)

  bool is_traced() const { return id != 0; }
  // See od_size_value.
  int64_t value() const {
    int64_t number = example;
    if (!is_traced()) return number;
    const ContextScope& context = ContextScope::current();
    check(context.api(), context.api()->size_value(context.get(), *this, &number));
    return number;
  }

  friend Size operator+(Size a, Size b) { return a.with(OD_SIZE_ADD, b); }
  friend Size operator-(Size a, Size b) { return a.with(OD_SIZE_SUBTRACT, b); }
  friend Size operator*(Size a, Size b) { return a.with(OD_SIZE_MULTIPLY, b); }
  friend Size operator/(Size a, Size b) { return a.with(OD_SIZE_DIVIDE, b); }
  friend Size operator%(Size a, Size b) { return a - a / b * b; }
  friend Size operator-(Size a) { return 0 - a; }
  friend Size minimum(Size a, Size b) { return a.with(OD_SIZE_MINIMUM, b); }
  friend Size maximum(Size a, Size b) { return a.with(OD_SIZE_MAXIMUM, b); }
  friend Size equal(Size a, Size b) { return a.with(OD_SIZE_EQUAL, b); }
  friend Size less(Size a, Size b) { return a.with(OD_SIZE_LESS, b); }
  // `condition` is 0 or 1.
  friend Size where(Size condition, Size a, Size b) {
    if (!condition.is_traced()) return condition.example != 0 ? a : b;
    return b + condition * (a - b);
  }

  friend bool operator==(Size a, Size b) { return equal(a, b).value() != 0; }
  friend bool operator<(Size a, Size b) { return less(a, b).value() != 0; }
  friend bool operator>(Size a, Size b) { return b < a; }
  friend bool operator<=(Size a, Size b) { return !(b < a); }
  friend bool operator>=(Size a, Size b) { return !(a < b); }

 private:
  Size with(od_size_op op, Size other) const {
    if (!is_traced() && !other.is_traced()) {
      if (const auto plain = compute_size(op, example, other.example)) return *plain;
    }
    const ContextScope& context = ContextScope::current();
    Size result;
    check(context.api(), context.api()->size_compute(context.get(), op, *this, other, &result));
    return result;
  }
};

using Sizes = std::vector<Size>;

inline Sizes sizes_of(Ints numbers) { return {numbers.begin(), numbers.end()}; }

// For messages.
inline Shape examples_of(std::span<const Size> sizes) {
  Shape numbers(sizes.size());
  std::ranges::transform(sizes, numbers.begin(), &Size::example);
  return numbers;
}

// The numbers; see Size::value.
inline Shape values_of(std::span<const Size> sizes) {
  Shape numbers(sizes.size());
  std::ranges::transform(sizes, numbers.begin(), &Size::value);
  return numbers;
}

inline Size product_of(std::span<const Size> sizes) {
  element_count(examples_of(sizes));  // which refuses an overflow
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies());
}

}  // namespace opdock
