// What onednn fuses.
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

constexpr const char* kPreferred = "[dispatch]\nprefer = ['onednn']";

TEST(OneDnnFusion, TakesAResidualBlockAsTwoConvolutions) {
  const Session session(kPreferred);
  for (const int64_t channels : {32, 19}) {
    const Tensor w = random({channels, channels, 3, 3}, 2) * 0.1;
    const Tensor scale = random({channels, 1, 1}, 3);
    const auto layer = [&](const Tensor& in) {
      return conv(in, w, {}, {.padding = {1}}) * scale + scale;
    };
    const Tensor x = random({2, channels, 9, 9}, 1);
    EXPECT_EQ(fused_kernels(
                  session, kPreferred,
                  [&](const Tensor& in) { return relu(in + layer(relu(layer(in)))); }, x),
              "onednn.conv onednn.conv_add");
    EXPECT_EQ(
        fused_kernels(
            session, kPreferred, [&](const Tensor& in) { return relu(layer(in) + layer(in)); }, x),
        "conv onednn.conv_add");
  }
}

TEST(OneDnnFusion, TakesAProductWithItsBiasResidualAndActivation) {
  const Session session(kPreferred);
  const Tensor w = random({48, 48}, 2) * 0.1;
  const Tensor bias = random(48, 3);
  const Tensor x = random({2, 40, 48}, 1);
  EXPECT_EQ(
      fused_kernels(
          session, kPreferred, [&](const Tensor& in) { return relu(bias + matmul(in, w)); }, x),
      "onednn.matmul");
  EXPECT_EQ(
      fused_kernels(
          session, kPreferred, [&](const Tensor& in) { return matmul(in, w) + bias + in; }, x),
      "onednn.matmul_add");
}

}  // namespace
}  // namespace opdock::test
