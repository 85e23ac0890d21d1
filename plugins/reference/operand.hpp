// Reading and writing single elements of any dtype and layout.
#pragma once

#include <cstring>
#include <limits>

#include "opdock/cpp/desc.hpp"
#include "opdock/cpp/half.hpp"

namespace opdock::reference {

using Index = std::vector<int64_t>;

// 0, 1, ..., count - 1.
Shape first_axes(size_t count);

// Calls visit() with `index` at each position along `axes` of `shape`, in plain order. Those
// entries of `index` start at zero, and end there.
template <class Visit>
void for_each_along(Ints axes, Ints shape, Index& index, const Visit& visit) {
  if (std::ranges::any_of(axes, [&](int64_t axis) { return shape[axis] == 0; })) return;
  for (auto axis = axes.rbegin();;) {
    visit();
    for (axis = axes.rbegin(); axis != axes.rend() && ++index[*axis] == shape[*axis]; ++axis) {
      index[*axis] = 0;
    }
    if (axis == axes.rend()) return;
  }
}

// Calls visit(index) for each index of `shape`, in plain order.
template <class Visit>
void for_each_index(Ints shape, const Visit& visit) {
  Index index(shape.size());
  for_each_along(first_axes(shape.size()), shape, index, [&] { visit(std::as_const(index)); });
}

// Calls visit(index) with the first index of each line along `axis`.
template <class Visit>
void for_each_line(Ints shape, int64_t axis, const Visit& visit) {
  Shape firsts(shape.begin(), shape.end());
  firsts[axis] = 1;
  for_each_index(firsts, visit);
}

// Calls body(T{}), where T is the type that `dtype` is computed in: double, uint64_t or int64_t.
template <class Body>
void with_wide_type(DType dtype, const Body& body) {
  if (is_float(dtype)) return body(double{});
  if (is_unsigned_integer(dtype)) return body(uint64_t{});
  body(int64_t{});
}

// `value` in a type whose sums and products wrap rather than overflow.
template <class T>
auto wrapping(T value) {
  return static_cast<std::conditional_t<std::is_integral_v<T>, uint64_t, T>>(value);
}

// The rule of `cast`.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

// `value` as a float whose last bit is set if any were lost, so that rounding it again to 16 bits
// gives what rounding `value` itself would.
float narrowed_to_odd(long double value);

// A tensor during one run. Offsets count elements from its first.
class Operand {
 public:
  explicit Operand(const od_operand& raw);

  DType dtype() const { return dtype_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  Ints shape() const { return shape_; }
  int64_t extent(int64_t axis) const { return shape_[axis]; }
  bool starts_where(const Operand& other) const { return first_ == other.first_; }

  // What `position` along `axis` adds to an offset.
  int64_t offset(int64_t axis, int64_t position) const {
    const Axis& along = axes_[axis];
    if (along.lanes.empty()) return position * along.stride;
    const int64_t block = std::ssize(along.lanes);
    return position / block * along.stride + along.lanes[position % block];
  }

  // `index` may be into any shape that this one broadcasts to.
  int64_t offset(Ints index) const {
    index = index.last(shape_.size());
    int64_t sum = 0;
    for (int axis = 0; axis < rank(); ++axis) {
      if (extent(axis) != 1) sum += offset(axis, index[axis]);
    }
    return sum;
  }

  // These convert, and take an index or an offset.
  template <class T>
  T get(Ints index) const {
    return get<T>(offset(index));
  }
  template <class T>
  void set(Ints index, T value) const {
    set(offset(index), value);
  }
  template <class T>
  T get(int64_t at) const;
  template <class T>
  void set(int64_t at, T value) const;

  // Copies one element of the same dtype, bit for bit.
  void set(Ints index, const Operand& source, Ints source_index) const;
  void zero_padding() const;

 private:
  struct Axis {
    int64_t stride;
    std::vector<int64_t> lanes;  // the offsets within one block; none if it is not blocked
  };

  template <class Stored>
  Stored& element(int64_t at) const {
    return static_cast<Stored*>(first_)[at];
  }
  template <class Stored, class T>
  void store(int64_t at, T value) const {
    element<Stored>(at) = convert<Stored>(value);
  }
  std::byte* address(int64_t at) const { return &element<std::byte>(at * size_of(dtype_)); }

  void* first_;
  DType dtype_;
  Ints shape_;
  std::vector<Axis> axes_;
};

template <class T>
[[gnu::always_inline]] inline T Operand::get(int64_t at) const {
  // clang-format off
  switch (dtype_) {
    case DType::kBool: return convert<T>(element<uint8_t>(at) != 0);
    case DType::kInt8: return convert<T>(element<int8_t>(at));
    case DType::kInt16: return convert<T>(element<int16_t>(at));
    case DType::kInt32: return convert<T>(element<int32_t>(at));
    case DType::kInt64: return convert<T>(element<int64_t>(at));
    case DType::kUInt8: return convert<T>(element<uint8_t>(at));
    case DType::kUInt16: return convert<T>(element<uint16_t>(at));
    case DType::kUInt32: return convert<T>(element<uint32_t>(at));
    case DType::kUInt64: return convert<T>(element<uint64_t>(at));
    case DType::kFloat16: return convert<T>(from_float16(element<uint16_t>(at)));
    case DType::kBFloat16: return convert<T>(from_bfloat16(element<uint16_t>(at)));
    case DType::kFloat32: return convert<T>(element<float>(at));
    case DType::kFloat64: return convert<T>(element<double>(at));
  }
  // clang-format on
  fail(OD_WRONG_TYPE, "unknown dtype ", raw(dtype_));
}

template <class T>
void Operand::set(int64_t at, T value) const {
  // clang-format off
  switch (dtype_) {
    case DType::kBool: return store<uint8_t>(at, value != 0);
    case DType::kInt8: return store<int8_t>(at, value);
    case DType::kInt16: return store<int16_t>(at, value);
    case DType::kInt32: return store<int32_t>(at, value);
    case DType::kInt64: return store<int64_t>(at, value);
    case DType::kUInt8: return store<uint8_t>(at, value);
    case DType::kUInt16: return store<uint16_t>(at, value);
    case DType::kUInt32: return store<uint32_t>(at, value);
    case DType::kUInt64: return store<uint64_t>(at, value);
    case DType::kFloat16: return store<uint16_t>(at, to_float16(narrowed_to_odd(value)));
    case DType::kBFloat16: return store<uint16_t>(at, to_bfloat16(narrowed_to_odd(value)));
    case DType::kFloat32: return store<float>(at, value);
    case DType::kFloat64: return store<double>(at, value);
  }
  // clang-format on
  fail(OD_WRONG_TYPE, "unknown dtype ", raw(dtype_));
}

}  // namespace opdock::reference
