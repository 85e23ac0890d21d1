// What simd fuses.
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

TEST(SimdFusion, RunsAChainInOnePassOnAnyLayout) {
  const Session session;
  const Tensor scale = random({11, 1, 1}, 2);
  for (const char* layout : {"nchw", "nhwc", "nChw8c"}) {
    const Tensor x = random({2, 11, 30, 30}, 1).to_layout(layout);
    const auto swish = [&](const Tensor& in) {
      const Tensor y = scale * in + 1;
      return y * sigmoid(y);
    };
    EXPECT_EQ(fused_kernels(session, "", swish, x), "simd.chain") << layout;
  }
}

TEST(SimdFusion, RefusesStepsThatMakeNoSense) {
  const Session session;
  // A step is its kind and three values. Kind 0 is add, 6 relu, and 9 where.
  for (const Shape& steps :
       std::vector<Shape>{{}, {0, 0}, {0, 0, 1, 0}, {6, -1, 0, 0}, {1000, 0, 0, 0}, {9, 0, 0, 0}}) {
    EXPECT_TRUE(fails(
        [&] {
          call("simd.chain", {iota(2)}, {{"steps", steps}});
        },
        OD_INVALID_ARGUMENT))
        << text(steps);
  }
}

}  // namespace
}  // namespace opdock::test
