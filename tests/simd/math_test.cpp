// The accuracy and special values of the row functions.
#include <cmath>
#include <random>

#include "support/targets.hpp"

namespace opdock::test {
namespace {

using Math = OnEachTarget;
INSTANTIATE_TEST_SUITE_P(Simd, Math, Math::all_targets(), Math::name);

constexpr double kInf = std::numeric_limits<double>::infinity();

// Special values, then every magnitude, then the ranges where the functions do something. Each
// stands apart, because one large angle sends a whole vector another way.
template <class T>
std::vector<T> arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> all{0,
                     -T{0},
                     Limits::infinity(),
                     -Limits::infinity(),
                     Limits::quiet_NaN(),
                     Limits::max(),
                     Limits::lowest(),
                     Limits::denorm_min(),
                     1,
                     -1};
  std::mt19937 engine(1);
  std::uniform_real_distribution<T> unit(-1, 1);
  for (int exponent = Limits::min_exponent - Limits::digits; exponent <= Limits::max_exponent;
       ++exponent) {
    all.push_back(std::ldexp(unit(engine), exponent));
  }
  for (const T range : {1, 5, 110, 750}) {
    for (int i = 0; i < 4000; ++i) all.push_back(range * unit(engine));
  }
  for (int quarters = 1; quarters < 200; ++quarters) all.push_back(quarters * std::acos(0.0));
  return all;
}

template <class T>
::testing::AssertionResult within_ulps(const char* op, long double (*exact)(long double),
                                       int ulps) {
  const std::vector<T> inputs = arguments<T>();
  const std::vector<T> results = call(op, {array(inputs)}).template to_vector<T>();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto expected = static_cast<T>(exact(inputs[i]));
    const T ulp = std::abs(expected - std::nextafter(expected, T{0}));
    const bool right = std::isnan(expected) ? std::isnan(results[i])
                       : std::isinf(expected)
                           ? results[i] == expected
                           : std::signbit(results[i]) == std::signbit(expected) &&
                                 std::abs(results[i] - expected) <=
                                     ulps * std::max(ulp, std::numeric_limits<T>::denorm_min());
    if (!right) {
      return ::testing::AssertionFailure()
             << op << '(' << inputs[i] << ") is " << results[i] << ", not " << expected;
    }
  }
  return ::testing::AssertionSuccess();
}

TEST_P(Math, FunctionsAreWithinAFewUlpsEverywhere) {
  const std::vector<std::tuple<const char*, long double (*)(long double), int>> functions{
      {"exp", expl, 2},
      {"expm1", expm1l, 4},
      {"log", logl, 4},
      {"log1p", log1pl, 4},
      {"tanh", tanhl, 4},
      {"erf", erfl, 4},
      {"sin", sinl, 4},
      {"cos", cosl, 4},
      {"sqrt", sqrtl, 1},
      {"floor", floorl, 0},
      {"ceil", ceill, 0},
      {"round", rintl, 0},
      {"sigmoid", [](long double x) { return 1 / (1 + expl(-x)); }, 4}};
  for (const auto& [op, exact, ulps] : functions) {
    EXPECT_TRUE(within_ulps<float>(op, exact, ulps));
    EXPECT_TRUE(within_ulps<double>(op, exact, ulps));
  }
}

TEST_P(Math, BinaryOperatorsAgreeOnEveryPairOfSpecialValues) {
  const std::vector<double> special{0, 1, -1, 2, -2.5, 7, kInf, -kInf, std::nan("")};
  for (const char* op :
       {"maximum", "minimum", "divide", "floor_divide", "remainder", "prelu", "gate", "equal",
        "not_equal", "less", "less_equal", "greater", "greater_equal"}) {
    EXPECT_TRUE(agrees([&] {
      return call(op, {from_values(special, {9, 1}), from_values(special, 9)});
    })) << op;
  }
}

TEST_P(Math, IntegerDivisionNeverTraps) {
  const Tensor a = array<int32_t>({INT32_MIN, 7, -7});
  const Tensor b = array<int32_t>({-1, 0, 2});
  EXPECT_EQ(floor_divide(a, b).to_vector<int32_t>(), (std::vector{INT32_MIN, 0, -4}));
  EXPECT_EQ(remainder(a, b).to_vector<int32_t>(), (std::vector{0, 0, 1}));
}

TEST_P(Math, CastsSaturateAndWrapBetweenAllDtypes) {
  const std::vector<double> edges{0,      0.9,    -0.9,    1.5,    127,         128,
                                  -129,   255.5,  256,     32768,  -32769,      65519,
                                  65520,  0x1p31, -0x1p31, 0x1p32, 0x1p63,      -0x1p63,
                                  0x1p64, 1e-7,   kInf,    -kInf,  std::nan("")};
  for (const NamedDType& from : kDTypes) {
    for (const NamedDType& to : kDTypes) {
      EXPECT_TRUE(agrees([&] {
        const Tensor twice = concat(
            {from_values(edges, 23, DType::kFloat64), from_values(edges, 23, DType::kFloat64)});
        return cast(cast(twice, from.dtype), to.dtype);
      })) << from.name
          << " to " << to.name;
    }
  }
}

TEST_P(Math, WideValuesAreRoundedToSixteenBitsOnce) {
  // Just above a tie, by less than float32 can tell.
  EXPECT_EQ(values(cast(array<double>({1 + 0x1p-11 + 0x1p-40}), DType::kFloat16))[0], 1 + 0x1p-10);
  EXPECT_EQ(values(cast(array<int64_t>({(1LL << 60) + (1LL << 52) + 1}), DType::kBFloat16))[0],
            0x1p60 + 0x1p53);
}

TEST_P(Math, EverySixteenBitFloatSurvivesWidening) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const Tensor all = array(dtype, std::ssize(bits), bits.data());
    EXPECT_TRUE(close(cast(cast(all, DType::kFloat32), dtype), all));
  }
}

}  // namespace
}  // namespace opdock::test
