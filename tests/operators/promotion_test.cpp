#include <sstream>

#include "support/support.hpp"

namespace opdock::test {
namespace {

// Rows and columns are in the order of kDTypes; "-" is an error.
constexpr const char* kTable = R"(
    b    i8   i16  i32  i64  u8   u16  u32  u64  f16  bf16 f32  f64
    i8   i8   i16  i32  i64  i16  i32  i64  -    f16  bf16 f32  f64
    i16  i16  i16  i32  i64  i16  i32  i64  -    f16  bf16 f32  f64
    i32  i32  i32  i32  i64  i32  i32  i64  -    f16  bf16 f32  f64
    i64  i64  i64  i64  i64  i64  i64  i64  -    f16  bf16 f32  f64
    u8   i16  i16  i32  i64  u8   u16  u32  u64  f16  bf16 f32  f64
    u16  i32  i32  i32  i64  u16  u16  u32  u64  f16  bf16 f32  f64
    u32  i64  i64  i64  i64  u32  u32  u32  u64  f16  bf16 f32  f64
    u64  -    -    -    -    u64  u64  u64  u64  f16  bf16 f32  f64
    f16  f16  f16  f16  f16  f16  f16  f16  f16  f16  f32  f32  f64
    bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 f32  bf16 f32  f64
    f32  f32  f32  f32  f32  f32  f32  f32  f32  f32  f32  f32  f64
    f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64  f64)";

std::string abbreviation(DType dtype) {
  if (dtype == DType::kBool) return "b";
  return dtype == DType::kBFloat16 ? "bf16" : text(name_of(dtype)[0], 8 * size_of(dtype));
}

class Promotion : public ::testing::Test {
  Session session_;
};

TEST_F(Promotion, FollowsTheTable) {
  std::istringstream table(kTable);
  for (const NamedDType& row : kDTypes) {
    for (const NamedDType& column : kDTypes) {
      SCOPED_TRACE(text(row.name, " with ", column.name));
      std::string expected;
      table >> expected;
      const auto choose = [&] {
        return where(scalar(true), zeros(2, row.dtype), zeros(2, column.dtype)).dtype();
      };
      if (expected == "-") {
        EXPECT_TRUE(fails(choose, OD_WRONG_TYPE, {text(row.name), text(column.name)}));
      } else {
        EXPECT_EQ(abbreviation(choose()), expected);
      }
    }
  }
}

TEST_F(Promotion, ANumberTakesTheTensorsDtypeUnlessItsKindIsHigher) {
  EXPECT_EQ((zeros(2, DType::kInt8) + 1).dtype(), DType::kInt8);
  EXPECT_EQ((2.5 * zeros(2, DType::kFloat16)).dtype(), DType::kFloat16);
  EXPECT_EQ((zeros(2, DType::kBool) + 1).dtype(), DType::kInt64);
  EXPECT_EQ((zeros(2, DType::kInt64) + 0.5).dtype(), DType::kFloat32);
  EXPECT_EQ((zeros({}, DType::kFloat64) + 0.1).item<double>(), 0.1);
}

TEST_F(Promotion, AnIntegerThatDoesNotFitIsAnError) {
  EXPECT_THROW(zeros(2, DType::kInt8) + 128, Error);
  EXPECT_THROW(zeros(2, DType::kUInt64) + -1, Error);
  EXPECT_EQ((zeros({}, DType::kInt8) + -128).item<int8_t>(), -128);
}

TEST_F(Promotion, FloatOperatorsComputeOnIntegersInFloat32) {
  EXPECT_TRUE(close(iota(2, DType::kInt64) / 2, from_values({0, 0.5}, 2)));
  EXPECT_TRUE(close(exp(zeros(1, DType::kBool)), from_values({1}, 1)));
  EXPECT_TRUE(close(mean(iota(4, DType::kUInt8)), from_values({1.5}, {})));
}

TEST_F(Promotion, JoinedOperandsArePromoted) {
  const Tensor small = from_values({-1}, 1, DType::kInt8);
  const Tensor large = from_values({255}, 1, DType::kUInt8);
  EXPECT_TRUE(close(concat({small, large}), from_values({-1, 255}, 2, DType::kInt16)));
  EXPECT_TRUE(close(stack({small, large}), from_values({-1, 255}, {2, 1}, DType::kInt16)));
}

TEST_F(Promotion, ArithmeticOnBoolsAloneIsAnError) {
  const Tensor flags = zeros(2, DType::kBool);
  EXPECT_TRUE(fails([&] { flags + flags; }, OD_WRONG_TYPE, {"add", "bool"}));
  EXPECT_TRUE(fails([&] { -flags; }, OD_WRONG_TYPE, {"negative", "bool"}));
}

}  // namespace
}  // namespace opdock::test
