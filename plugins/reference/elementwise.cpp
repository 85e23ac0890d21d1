// Elementwise operators. Each is a function on the three wide types, which one loop calls.
#include <tuple>

#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

constexpr Traits kElementwise{.follow = Follow::kLargestInput, .in_place = true};

template <class T>
using Unary = T (*)(T);
template <class T>
using Binary = T (*)(T, T);

// One operator for each wide type. Those that it does not take are null.
template <template <class> class Function>
using Overloads = std::tuple<Function<double>, Function<int64_t>, Function<uint64_t>>;

template <class T>
T evaluate(Unary<T> function, Inputs in, Ints index) {
  return function(in[0].get<T>(index));
}

template <class T>
T evaluate(Binary<T> function, Inputs in, Ints index) {
  return function(in[0].get<T>(index), in[1].get<T>(index));
}

template <template <class> class Function>
void add_overloads(Registrar& registrar, std::string_view op, Overloads<Function> overloads) {
  add_loop(registrar, op, kElementwise, [overloads](Inputs in, const Operand& out) {
    with_wide_type(in[0].dtype(), [&]<class T>(T) {
      const auto function = std::get<Function<T>>(overloads);
      if (function == nullptr) fail(OD_WRONG_TYPE, "it does not take ", name_of(in[0].dtype()));
      for_each_index(out.shape(),
                     [&](Ints index) { out.set(index, evaluate(function, in, index)); });
    });
  });
}

template <class T>
constexpr bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class T>
T negate(T x) {
  return static_cast<T>(-wrapping(x));
}

// Python's divmod.
template <class T>
std::pair<T, T> divide_down(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    const T rest = std::fmod(a, b);
    if (b == 0) return {a / b, rest};
    const T quotient = std::round((a - rest) / b);
    if (rest != 0 && (rest < 0) != (b < 0)) return {quotient - 1, rest + b};
    return {quotient == 0 ? std::copysign(0.0, a / b) : quotient,
            rest == 0 ? std::copysign(0.0, b) : rest};
  } else {
    if (b == 0) return {0, 0};
    if (is_negative(b) && negate(b) == 1) return {negate(a), 0};  // the lowest integer would trap
    if (a % b != 0 && is_negative(a) != is_negative(b)) return {a / b - 1, a % b + b};
    return {a / b, a % b};
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if (is_negative(exponent) && base != 1 && negate(base) != 1) return 0;
    uint64_t result = 1;
    uint64_t square = wrapping(base);
    for (uint64_t bits = wrapping(exponent); bits != 0; bits /= 2, square *= square) {
      if (bits % 2 == 1) result *= square;
    }
    return static_cast<T>(result);
  }
}

void add_unary(Registrar& registrar) {
  const auto numbers = [&](std::string_view op, auto function) {
    add_overloads<Unary>(registrar, op, {function, function, function});
  };
  numbers("negative", []<class T>(T x) -> T { return negate(x); });
  numbers("abs", []<class T>(T x) -> T { return is_negative(x) ? negate(x) : x == 0 ? 0 : x; });
  numbers("sign", []<class T>(T x) -> T { return is_negative(x) ? negate(T{1}) : x > 0 ? 1 : x; });
  numbers("relu", []<class T>(T x) -> T { return is_negative(x) ? 0 : x; });
  numbers("logical_not", []<class T>(T x) -> T { return x == 0; });

  const auto same = []<class T>(T x) -> T { return x; };
  add_overloads<Unary>(registrar, "cast", {same, same, same});  // the store converts

  const auto rounding = [&](std::string_view op, Unary<double> function) {
    add_overloads<Unary>(registrar, op, {function, same, same});
  };
  rounding("floor", [](double x) { return std::floor(x); });
  rounding("ceil", [](double x) { return std::ceil(x); });
  rounding("round", [](double x) { return std::nearbyint(x); });

  const auto floats = [&](std::string_view op, Unary<double> function) {
    add_overloads<Unary>(registrar, op, {function, nullptr, nullptr});
  };
  floats("sqrt", [](double x) { return std::sqrt(x); });
  floats("exp", [](double x) { return std::exp(x); });
  floats("log", [](double x) { return std::log(x); });
  floats("expm1", [](double x) { return std::expm1(x); });
  floats("log1p", [](double x) { return std::log1p(x); });
  floats("log2", [](double x) { return std::log2(x); });
  floats("log10", [](double x) { return std::log10(x); });
  floats("tanh", [](double x) { return std::tanh(x); });
  floats("sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); });
  floats("erf", [](double x) { return std::erf(x); });
  floats("sin", [](double x) { return std::sin(x); });
  floats("cos", [](double x) { return std::cos(x); });
  floats("isnan", [](double x) { return std::isnan(x) ? 1.0 : 0.0; });
}

void add_binary(Registrar& registrar) {
  const auto all = [&](std::string_view op, auto function) {
    add_overloads<Binary>(registrar, op, {function, function, function});
  };
  all("add", []<class T>(T a, T b) -> T { return wrapping(a) + wrapping(b); });
  all("subtract", []<class T>(T a, T b) -> T { return wrapping(a) - wrapping(b); });
  all("multiply", []<class T>(T a, T b) -> T { return wrapping(a) * wrapping(b); });
  all("floor_divide", []<class T>(T a, T b) -> T { return divide_down(a, b).first; });
  all("remainder", []<class T>(T a, T b) -> T { return divide_down(a, b).second; });
  all("pow", []<class T>(T a, T b) -> T { return power(a, b); });
  all("maximum", []<class T>(T a, T b) -> T { return a > b || std::isnan(a) ? a : b; });
  all("minimum", []<class T>(T a, T b) -> T { return a < b || std::isnan(a) ? a : b; });
  all("equal", []<class T>(T a, T b) -> T { return a == b; });
  all("not_equal", []<class T>(T a, T b) -> T { return a != b; });
  all("less", []<class T>(T a, T b) -> T { return a < b; });
  all("less_equal", []<class T>(T a, T b) -> T { return a <= b; });
  all("greater", []<class T>(T a, T b) -> T { return a > b; });
  all("greater_equal", []<class T>(T a, T b) -> T { return a >= b; });
  all("logical_and", []<class T>(T a, T b) -> T { return a != 0 && b != 0; });
  all("logical_or", []<class T>(T a, T b) -> T { return a != 0 || b != 0; });
  all("logical_xor", []<class T>(T a, T b) -> T { return (a != 0) != (b != 0); });

  const auto floats = [&](std::string_view op, Binary<double> function) {
    add_overloads<Binary>(registrar, op, {function, nullptr, nullptr});
  };
  floats("divide", [](double a, double b) { return a / b; });
  floats("atan2", [](double a, double b) { return std::atan2(a, b); });
  floats("prelu", [](double x, double slope) { return x < 0 ? x * slope : x; });
  floats("gate", [](double x, double control) { return control <= 0 ? 0 : x; });
}

void add_bitwise(Registrar& registrar) {
  const auto invert = []<class T>(T x) -> T { return ~x; };
  add_overloads<Unary>(registrar, "bitwise_invert", {nullptr, invert, invert});

  const auto integers = [&](std::string_view op, auto function) {
    add_overloads<Binary>(registrar, op, {nullptr, function, function});
  };
  integers("bitwise_and", []<class T>(T a, T b) -> T { return a & b; });
  integers("bitwise_or", []<class T>(T a, T b) -> T { return a | b; });
  integers("bitwise_xor", []<class T>(T a, T b) -> T { return a ^ b; });
  integers("bitwise_left_shift",
           []<class T>(T a, T b) -> T { return wrapping(b) < 64 ? a << b : 0; });
  integers("bitwise_right_shift", []<class T>(T a, T b) -> T {
    return wrapping(b) < 64 ? a >> b : is_negative(a) ? negate(T{1}) : 0;
  });
}

void where(Inputs in, const Operand& out) {
  for_each_index(out.shape(), [&](Ints index) {
    out.set(index, in[0].get<bool>(index) ? in[1] : in[2], index);
  });
}

}  // namespace

void add_elementwise(Registrar& registrar) {
  add_unary(registrar);
  add_binary(registrar);
  add_bitwise(registrar);
  add_loop(registrar, "where", {.follow = Follow::kLargestInput}, where);
}

}  // namespace opdock::reference
