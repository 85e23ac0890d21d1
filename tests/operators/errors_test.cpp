// An error names the operator, the operand and the shapes.
#include "operators/backends.hpp"

namespace opdock::test {
namespace {

class ShapeErrors : public ::testing::Test {
 protected:
  Session session;
  const Tensor x = zeros({2, 3});
};

TEST_F(ShapeErrors, OperandsThatDoNotBroadcast) {
  EXPECT_TRUE(
      fails([&] { x + zeros(4); }, OD_INVALID_ARGUMENT, {"add", "operand 1", "(2, 3)", "(4)"}));
  EXPECT_TRUE(fails(
      [&] {
        where(x, x, zeros({3, 3}));
      },
      OD_INVALID_ARGUMENT, {"where", "operand 2", "(2, 3)", "(3, 3)"}));
  EXPECT_TRUE(fails(
      [&] {
        broadcast_to(x, {4, 3});
      },
      OD_INVALID_ARGUMENT, {"broadcast_to", "(2, 3)", "(4, 3)"}));
  EXPECT_TRUE(
      fails([&] { sum_to_shape(x, 2); }, OD_INVALID_ARGUMENT, {"sum_to_shape", "(2, 3)", "(2)"}));
}

TEST_F(ShapeErrors, PartsThatDoNotJoin) {
  EXPECT_TRUE(fails(
      [&] {
        concat({x, x, zeros({2, 4})});
      },
      OD_INVALID_ARGUMENT, {"concat", "operand 2", "(2, 4)", "operand 0"}));
  EXPECT_TRUE(fails(
      [&] {
        concat({x, zeros(3)});
      },
      OD_INVALID_ARGUMENT, {"concat", "operand 1", "(3)"}));
  EXPECT_TRUE(fails(
      [&] {
        split(x, {1, 1}, 1);
      },
      OD_INVALID_ARGUMENT, {"split", "(1, 1)", "(2, 3)"}));
}

TEST_F(ShapeErrors, MismatchedSamples) {
  EXPECT_TRUE(fails(
      [&] {
        stack({zeros({10, 2}), zeros({10, 1})});
      },
      OD_INVALID_ARGUMENT, {"stack", " 1 ", "(10, 2)", "(10, 1)"}));
  EXPECT_TRUE(fails(
      [&] {
        stack({x, x, zeros({3, 2})});
      },
      OD_INVALID_ARGUMENT, {"stack", " 2 ", "(2, 3)", "(3, 2)"}));
}

TEST_F(ShapeErrors, AxesThatAreMissingOrRepeated) {
  EXPECT_TRUE(fails([&] { sum(x, 2); }, OD_OUT_OF_RANGE, {"sum", "axis 2", "(2, 3)"}));
  EXPECT_TRUE(fails([&] { concat({x, x}, -3); }, OD_OUT_OF_RANGE, {"concat", "axis -3", "(2, 3)"}));
  EXPECT_TRUE(fails([&] { sum(x, {1, -1}); }, OD_INVALID_ARGUMENT, {"sum"}));
  EXPECT_TRUE(fails([&] { transpose(x, {0, 0}); }, OD_INVALID_ARGUMENT, {"transpose"}));
  EXPECT_TRUE(fails([&] { squeeze(x, 0); }, OD_INVALID_ARGUMENT, {"squeeze", "(2, 3)"}));
}

TEST_F(ShapeErrors, ReshapesThatDoNotFit) {
  EXPECT_TRUE(fails(
      [&] {
        reshape(x, {4, -1});
      },
      OD_INVALID_ARGUMENT, {"reshape", "(2, 3)", "(4, -1)"}));
  EXPECT_TRUE(fails([&] { reshape(x, {-1, -1}); }, OD_INVALID_ARGUMENT, {"reshape", "(-1, -1)"}));
}

TEST_F(ShapeErrors, AFailedAssignmentLeavesItsTarget) {
  Tensor target = iota({2, 3});
  EXPECT_TRUE(fails(
      [&] {
        assign(target, {{}, {0, 2}}, zeros(3));
      },
      OD_INVALID_ARGUMENT, {"slice_update", "(3)", "(2, 2)"}));
  EXPECT_TRUE(fails([&] { assign(target, {{.step = 0}}, 1); }, OD_INVALID_ARGUMENT, {"step"}));
  EXPECT_TRUE(close(target, iota({2, 3})));
}

TEST_F(ShapeErrors, ExtremesOfNothing) {
  EXPECT_TRUE(fails([&] { max(zeros({0, 3}), 0); }, OD_INVALID_ARGUMENT, {"max", "(0, 3)"}));
  EXPECT_TRUE(fails([&] { argmin(zeros(0)); }, OD_INVALID_ARGUMENT, {"argmin", "(0)"}));
}

TEST_F(ShapeErrors, ProductsAndWindowsThatDoNotFit) {
  EXPECT_TRUE(fails(
      [&] {
        matmul(x, zeros({4, 5}));
      },
      OD_INVALID_ARGUMENT, {"matmul", "(2, 3)", "(4, 5)"}));
  EXPECT_TRUE(fails(
      [&] {
        conv(zeros({1, 3, 8}), zeros({4, 2, 3}));
      },
      OD_INVALID_ARGUMENT, {"conv", "(1, 3, 8)", "(4, 2, 3)"}));
  EXPECT_TRUE(fails(
      [&] {
        max_pool(zeros({1, 3, 2}), 3);
      },
      OD_INVALID_ARGUMENT, {"max_pool", "(1, 3, 2)"}));
}

TEST_F(ShapeErrors, SizesThatOverflowOrCannotBeAllocated) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_TRUE(fails(
      [&] {
        broadcast_to(x, {kHuge, kHuge, 2, 3});
      },
      OD_INVALID_ARGUMENT, {"overflow"}));
  EXPECT_TRUE(fails([&] { exp(broadcast_to(x, {kHuge, 4096, 2, 3})); }, OD_OUT_OF_MEMORY));
}

OPDOCK_BACKEND_SUITE(IndexErrors, backends());

TEST_P(IndexErrors, GatherNamesAnIndexOutOfRange) {
  for (const int64_t index : {int64_t{3}, int64_t{-4}, INT64_MIN}) {
    const Tensor indices = array<int64_t>({0, index});
    EXPECT_TRUE(fails(
        [&] {
          gather(zeros({2, 3}), indices, 1);
        },
        OD_OUT_OF_RANGE, {"gather", text(index)}));
  }
}

}  // namespace
}  // namespace opdock::test
