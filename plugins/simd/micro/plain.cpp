// Row functions that need no Highway: the compiler vectorizes those for bits, and the rest call
// libm.
#include <cmath>
#include <functional>

#include "simd/micro/plain.hpp"

namespace opdock::simd {
namespace {

// `Function` takes two elements, and ignores the second if there is one input.
template <class T, class Function, int kInputs>
void run(std::byte* output, const Source* inputs, int64_t count) {
  const Source first = inputs[0];
  const Source second = inputs[kInputs - 1];
  T* results = reinterpret_cast<T*>(output);
  int64_t at = 0;
  for (; at + kMaxLanes <= count; at += kMaxLanes) {
    const T* a = first.at<T>(at);
    const T* b = second.at<T>(at);
    std::array<T, kMaxLanes> lanes;  // since the output may be an input
    for (int64_t i = 0; i < kMaxLanes; ++i) lanes[i] = Function()(a[i], b[i]);
    std::ranges::copy(lanes, results + at);
  }
  for (; at < count; ++at) results[at] = Function()(*first.at<T>(at), *second.at<T>(at));
}

template <class T, int kInputs, class Function>
RowFunction row(Function /*function*/) {
  return run<T, Function, kInputs>;
}

template <std::floating_point T>
RowFunction find(std::string_view op) {
  if (op == "log2") return row<T, 1>([](T x, T) { return std::log2(x); });
  if (op == "log10") return row<T, 1>([](T x, T) { return std::log10(x); });
  if (op == "atan2") return row<T, 2>([](T a, T b) { return std::atan2(a, b); });
  return nullptr;
}

template <std::integral T>
RowFunction find(std::string_view op) {
  using Bits = std::make_unsigned_t<T>;
  constexpr Bits kWidth = 8 * sizeof(T);
  if (op == "bitwise_invert") return row<T, 1>([](T x, T) { return ~x; });
  if (op == "bitwise_and") return row<T, 2>(std::bit_and<T>());
  if (op == "bitwise_or") return row<T, 2>(std::bit_or<T>());
  if (op == "bitwise_xor") return row<T, 2>(std::bit_xor<T>());
  if (op == "bitwise_left_shift") {
    return row<T, 2>([](T a, T b) -> T { return static_cast<Bits>(b) < kWidth ? a << b : 0; });
  }
  if (op == "bitwise_right_shift") {
    return row<T, 2>([](T a, T b) -> T {
      return static_cast<Bits>(b) < kWidth ? a >> b : a >> (kWidth - 1) >> 1;
    });
  }
  return nullptr;
}

}  // namespace

RowFunction find_plain(std::string_view op, DType dtype) {
  return with_working_type(dtype, [&]<class T>(T) { return find<T>(op); });
}

}  // namespace opdock::simd
