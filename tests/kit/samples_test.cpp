// The samples `tiny` and `acme`, as they were built against the installed package.
#include <cmath>

#include "support/support.hpp"

namespace opdock::test {
namespace {

std::string backend_of(const std::function<void()>& work) {
  return explain(work).back()["backend"].string();
}

TEST(TinySample, TakesOverOneOperatorForOneLayout) {
  const Session session;
  const Tensor plain = random({2, 11, 3, 3}, 1);
  const Tensor blocked = plain.to_layout("nChw8c");
  session.runtime.configure(KIT_WORK "/tiny/policy.toml");
  Tensor y;
  EXPECT_EQ(backend_of([&] { y = relu(blocked); }), "tiny");
  EXPECT_EQ(y.layout(), "nChw8c");
  EXPECT_TRUE(close(y, relu(plain)));
  EXPECT_TRUE(padding_is_zero(y));
  EXPECT_NE(backend_of([&] { relu(plain); }), "tiny");
  EXPECT_NE(backend_of([&] { relu(slice(blocked, 3, {1})); }), "tiny");
  EXPECT_NE(backend_of([&] { abs(blocked); }), "tiny");
}

class AcmeSample : public ::testing::Test {
 protected:
  static Tensor norm(const Tensor& x, const Tensor& gain) {
    return call("acme.rms_norm", {x, gain});
  }

  Session session{"[plugins]\npaths = ['" KIT_WORK "/acme/build']"};
};

TEST_F(AcmeSample, TheKernelAndTheDecompositionGiveTheDefinition) {
  const double rms = std::sqrt(12.5);
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const Tensor rows = transpose(from_values({3, -6, 4, 8}, {2, 2}, dtype));
    session.mark();
    EXPECT_TRUE(close(norm(rows, from_values({1, 2}, 2)),
                      from_values({3 / rms, 8 / rms, -3 / rms, 8 / rms}, {2, 2}, dtype), 1e-6));
    EXPECT_EQ(session.counted("calls.acme"), dtype == DType::kFloat32 ? 1 : 0);
  }
  EXPECT_EQ(norm(zeros({3, 0}), zeros(0)).shape(), (Shape{3, 0}));
}

TEST_F(AcmeSample, TheShapeRuleNamesTheMistake) {
  EXPECT_TRUE(fails(
      [] {
        norm(ones({2, 3}), ones(2));
      },
      OD_INVALID_ARGUMENT, {"acme.rms_norm", "(2)", "(2, 3)"}));
  EXPECT_TRUE(fails([] { norm(iota(2, DType::kInt32), ones(2)); }, OD_WRONG_TYPE, {"int32"}));
}

TEST_F(AcmeSample, TheBlockIsMadeByNameAndHybridizes) {
  const Block block = Block::make("acme.RmsNorm", {named("features", 5)});
  const Tensor x = random({3, 5}, 1);
  block.hybridize();
  EXPECT_TRUE(close(block(x).tensor(), norm(x, ones(5))));
  block.set_parameter("gain", iota(5));
  EXPECT_TRUE(close(block(x).tensor(), norm(x, iota(5))));
  EXPECT_EQ(session.counted("traces"), 1);
  EXPECT_TRUE(fails([] { Block::make("acme.RmsNorm", {named("width", 5)}); }, OD_INVALID_ARGUMENT,
                    {"width", "features"}));
}

}  // namespace
}  // namespace opdock::test
