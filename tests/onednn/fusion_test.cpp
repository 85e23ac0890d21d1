// What the bundled backends fuse.
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

// The kernels of `function` hybridized, whose result is checked against the reference's.
std::string fused(const Session& session, const Function& function, const Tensor& x) {
  const Block net = hybrid(function);
  const Tensor got = net(x).tensor();
  std::string kernels = kernels_of(net, x);
  session.runtime.configure_text(only_reference());
  EXPECT_TRUE(close(got, function(x), 1e-5));
  EXPECT_TRUE(padding_is_zero(got));
  session.runtime.configure_text("[dispatch]\nprefer = ['onednn']");
  return kernels;
}

TEST(OneDnnFusion, TakesAResidualBlockAsTwoConvolutions) {
  const Session session("[dispatch]\nprefer = ['onednn']");
  for (const int64_t channels : {32, 19}) {
    const Tensor w = random({channels, channels, 3, 3}, 2) * 0.1;
    const Tensor scale = random({channels, 1, 1}, 3);
    const auto layer = [&](const Tensor& in) {
      return conv(in, w, {}, {.padding = {1}}) * scale + scale;
    };
    const Tensor x = random({2, channels, 9, 9}, 1);
    EXPECT_EQ(fused(
                  session, [&](const Tensor& in) { return relu(in + layer(relu(layer(in)))); }, x),
              "onednn.conv onednn.conv_add");
    EXPECT_EQ(fused(
                  session, [&](const Tensor& in) { return sigmoid(layer(in) + layer(in)); }, x),
              "conv onednn.conv_add");
  }
}

TEST(OneDnnFusion, TakesAProductWithItsBiasResidualAndActivation) {
  const Session session("[dispatch]\nprefer = ['onednn']");
  const Tensor w = random({48, 48}, 2) * 0.1;
  const Tensor bias = random(48, 3);
  const Tensor x = random({2, 40, 48}, 1);
  EXPECT_EQ(fused(
                session, [&](const Tensor& in) { return tanh(bias + matmul(in, w)); }, x),
            "onednn.matmul");
  EXPECT_EQ(fused(
                session, [&](const Tensor& in) { return matmul(in, w) + bias + in; }, x),
            "onednn.matmul_add");
}

TEST(SimdFusion, RunsAChainInOnePassOnAnyLayout) {
  const Session session;
  const Tensor scale = random({11, 1, 1}, 2);
  for (const char* layout : {"nchw", "nhwc", "nChw8c"}) {
    const Tensor x = random({2, 11, 30, 30}, 1).to_layout(layout);
    const auto swish = [&](const Tensor& in) {
      const Tensor y = scale * in + 1;
      return y * sigmoid(y);
    };
    EXPECT_EQ(fused(session, swish, x), "simd.chain") << layout;
  }
}

TEST(SimdFusion, RefusesStepsThatMakeNoSense) {
  const Session session;
  for (const char* steps : {"", "add 0", "add 0 1", "exp -1", "less 0 0", "relu 0;;"}) {
    EXPECT_TRUE(fails(
        [&] {
          call("simd.chain", {iota(2)}, {{"steps", steps}});
        },
        OD_INVALID_ARGUMENT))
        << steps;
  }
}

}  // namespace
}  // namespace opdock::test
