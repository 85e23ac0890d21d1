// The integers that the float64 model cannot hold, and the edges of casts.
#include <cmath>

#include "operators/backends.hpp"

namespace opdock::test {
namespace {

OPDOCK_BACKEND_SUITE(Integers, backends_and_targets());

constexpr int64_t kOdd = (int64_t{1} << 53) + 1;  // the first that float64 lacks
constexpr uint64_t kTop = uint64_t{1} << 63U;

// Repeated, so that the values pass through whole vectors as well as the tail.
template <class T>
Tensor of(std::initializer_list<T> pattern) {
  std::vector<T> repeated;
  for (int i = 0; i < 19; ++i) repeated.insert(repeated.end(), pattern);
  return array(repeated);
}
Tensor i64(std::initializer_list<int64_t> pattern) { return of(pattern); }
Tensor u64(std::initializer_list<uint64_t> pattern) { return of(pattern); }

template <class T>
::testing::AssertionResult repeats(const Tensor& got, std::initializer_list<T> pattern) {
  const std::vector<T> actual = got.to_vector<T>();
  if (actual == of(pattern).template to_vector<T>()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "got " << ::testing::PrintToString(actual);
}

TEST_P(Integers, ArithmeticIsExactAndWraps) {
  EXPECT_TRUE(repeats<int64_t>(i64({kOdd, INT64_MAX}) + 2, {kOdd + 2, INT64_MIN + 1}));
  EXPECT_TRUE(repeats<int64_t>(i64({kOdd, INT64_MIN}) - 2, {kOdd - 2, INT64_MAX - 1}));
  EXPECT_TRUE(repeats<int64_t>(i64({kOdd, INT64_MAX}) * i64({-3, INT64_MAX}), {-3 * kOdd, 1}));
  EXPECT_TRUE(repeats<int64_t>(-i64({kOdd, INT64_MIN}), {-kOdd, INT64_MIN}));
  EXPECT_TRUE(repeats<int64_t>(abs(i64({-kOdd, INT64_MIN})), {kOdd, INT64_MIN}));
  EXPECT_TRUE(repeats<int64_t>(round(i64({kOdd})), {kOdd}));
  EXPECT_TRUE(repeats<uint64_t>(u64({UINT64_MAX, kTop}) + 2, {1, kTop + 2}));
  EXPECT_TRUE(repeats<uint64_t>(sign(u64({0, kTop})), {0, 1}));
  EXPECT_TRUE(repeats<uint64_t>(relu(u64({kTop})), {kTop}));
}

TEST_P(Integers, DivisionRoundsDownAndNeverTraps) {
  const Tensor a = i64({INT64_MIN, INT64_MIN, kOdd, -kOdd, 7, 5});
  const Tensor b = i64({-1, INT64_MAX, 1, 2, -2, 0});
  EXPECT_TRUE(repeats<int64_t>(floor_divide(a, b), {INT64_MIN, -2, kOdd, -kOdd / 2 - 1, -4, 0}));
  EXPECT_TRUE(repeats<int64_t>(remainder(a, b), {0, INT64_MAX - 1, 0, 1, -1, 0}));
  EXPECT_TRUE(repeats<int32_t>(floor_divide(of<int32_t>({INT32_MIN}), -1), {INT32_MIN}));
  EXPECT_TRUE(
      repeats<uint64_t>(floor_divide(u64({UINT64_MAX, 7}), u64({2, UINT64_MAX})), {kTop - 1, 0}));
  EXPECT_TRUE(repeats<uint64_t>(remainder(u64({UINT64_MAX, 7}), u64({10, UINT64_MAX})), {5, 7}));
}

TEST_P(Integers, PowersAreExactAndWrap) {
  EXPECT_TRUE(repeats<int64_t>(
      pow(i64({3, 2, 2, -1, -1, 1, 2, 0}), i64({39, 63, 64, -3, INT64_MIN, -5, -1, 0})),
      {4052555153018976267, INT64_MIN, 0, -1, 1, 1, 0, 1}));
  EXPECT_TRUE(repeats<uint64_t>(pow(u64({3, UINT64_MAX}), u64({40, UINT64_MAX})),
                                {12157665459056928801U, UINT64_MAX}));
}

TEST_P(Integers, ComparisonsSeeTheLastBitAndTheSign) {
  EXPECT_TRUE(repeats(equal(i64({kOdd, kOdd}), i64({kOdd - 1, kOdd})), {false, true}));
  EXPECT_TRUE(repeats(i64({kOdd - 1, INT64_MAX}) < i64({kOdd, INT64_MIN}), {true, false}));
  EXPECT_TRUE(repeats(u64({1, UINT64_MAX}) < u64({kTop, UINT64_MAX - 1}), {true, false}));
  EXPECT_TRUE(repeats<int64_t>(maximum(i64({kOdd - 1, -1}), i64({kOdd, INT64_MIN})), {kOdd, -1}));
  EXPECT_TRUE(repeats<uint64_t>(minimum(u64({kTop}), u64({1})), {1}));
}

TEST_P(Integers, ReductionsAreExactAndWrap) {
  EXPECT_EQ(sum(i64({kOdd, 1})).item<int64_t>(), 19 * (kOdd + 1));
  EXPECT_EQ(sum(of<int32_t>({INT32_MAX})).item<int64_t>(), int64_t{19} * INT32_MAX);
  EXPECT_EQ(sum(u64({UINT64_MAX})).item<uint64_t>(), UINT64_MAX - 18);
  EXPECT_EQ(prod(i64({-3, 3})).item<int64_t>(), -1350851717672992089);
  EXPECT_EQ(max(i64({kOdd - 1, kOdd})).item<int64_t>(), kOdd);
  EXPECT_EQ(max(i64({INT64_MIN})).item<int64_t>(), INT64_MIN);
  EXPECT_EQ(min(u64({UINT64_MAX, kTop + 1})).item<uint64_t>(), kTop + 1);
  EXPECT_EQ(argmax(i64({kOdd - 1, kOdd})).item<int64_t>(), 1);
  EXPECT_EQ(argmin(u64({kTop, 1})).item<int64_t>(), 1);
}

TEST_P(Integers, CastsFromFloatsTruncateAndSaturate) {
  const Tensor x = of<double>({-1.9, 0x1p31, 0x1p63, 0x1p64, -INFINITY, NAN});
  for (const Tensor& floats : {x, cast(x, DType::kFloat32)}) {
    EXPECT_TRUE(repeats<int32_t>(cast(floats, DType::kInt32),
                                 {-1, INT32_MAX, INT32_MAX, INT32_MAX, INT32_MIN, 0}));
    EXPECT_TRUE(repeats<int64_t>(cast(floats, DType::kInt64),
                                 {-1, 2147483648, INT64_MAX, INT64_MAX, INT64_MIN, 0}));
    EXPECT_TRUE(
        repeats<uint64_t>(cast(floats, DType::kUInt64), {0, 2147483648, kTop, UINT64_MAX, 0, 0}));
  }
}

TEST_P(Integers, CastsFromIntegersWrapOrRoundOnce) {
  const Tensor x = i64({-1, kOdd, INT64_MIN});
  EXPECT_TRUE(repeats<uint64_t>(cast(x, DType::kUInt64), {UINT64_MAX, kOdd, kTop}));
  EXPECT_TRUE(repeats<int32_t>(cast(x, DType::kInt32), {-1, 1, 0}));
  EXPECT_TRUE(repeats(cast(x, DType::kBool), {true, true, true}));
  EXPECT_TRUE(repeats(cast(u64({UINT64_MAX}), DType::kFloat64), {0x1p64}));
  // By way of float64 this would be a tie, and round down.
  EXPECT_TRUE(repeats(cast(i64({kOdd + (1 << 29)}), DType::kFloat32), {0x1.000002p53F}));
}

}  // namespace
}  // namespace opdock::test
