// Bits, statistics and the functions that decompose. tests/python compares them with NumPy at
// large.
#include "opdock/cpp/numeric.hpp"

#include <cmath>

#include "operators/backends.hpp"

namespace opdock::test {
namespace {

OPDOCK_BACKEND_SUITE(Numeric, backends());

using Numbers = std::vector<double>;

TEST_P(Numeric, AShiftByTheWidthOrMoreLeavesOnlyTheSign) {
  const Tensor x = from_values({-128, 3, 3, -3}, 4, DType::kInt8);
  const Tensor by = from_values({7, 8, -1, 100}, 4, DType::kInt8);
  EXPECT_EQ(values(bitwise_left_shift(x, by)), (Numbers{0, 0, 0, 0}));
  EXPECT_EQ(values(bitwise_right_shift(x, by)), (Numbers{-1, 0, 0, -1}));
}

TEST_P(Numeric, BitwiseOperatorsAreLogicalOnBoolAndRefuseFloats) {
  EXPECT_TRUE(close(bitwise_invert(iota(3) > 0), iota(3) <= 0));
  EXPECT_TRUE(fails([] { bitwise_and(iota(3), 1); }, OD_WRONG_TYPE, {"integers", "float32"}));
}

TEST_P(Numeric, ARunningSumDoesNotStall) {
  EXPECT_EQ(values(cumsum(from_values({0x1p24, 1, 1}, 3))).back(), 0x1p24 + 2);
}

TEST_P(Numeric, TheVarianceOfLargeNumbersDoesNotCancel) {
  const Tensor x = iota(3) + 1e6;
  EXPECT_EQ(var(x, 0, false, 1).item<float>(), 1);
  EXPECT_EQ(stddev(x * 2, 0, false, 1).item<float>(), 2);
}

TEST_P(Numeric, LogsumexpDoesNotOverflow) {
  const Tensor x = from_values({1000, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL, HUGE_VAL, 0}, {3, 2});
  EXPECT_EQ(values(logsumexp(x, 1)), (Numbers{1000, -HUGE_VAL, HUGE_VAL}));
}

TEST_P(Numeric, NothingHoldsForAnyOfNoElementsAndEverythingForAll) {
  EXPECT_FALSE(any(zeros(0)).item<bool>());
  EXPECT_TRUE(all(zeros(0)).item<bool>());
}

TEST_P(Numeric, ARangeCanBeClipped) {
  EXPECT_EQ(values(clip(arange(5), 1, 3)), (Numbers{1, 1, 2, 3, 3}));
}

TEST_P(Numeric, NormalNumbersHaveTheirMoments) {
  const Tensor x = normal_like(zeros(20000));
  EXPECT_NEAR(mean(x).item<float>(), 0, 0.04);
  EXPECT_NEAR(var(x).item<float>(), 1, 0.05);
  EXPECT_NEAR(mean(square(square(x))).item<float>(), 3, 0.35);
}

}  // namespace
}  // namespace opdock::test
