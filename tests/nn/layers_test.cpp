// Each layer against its model, eagerly and hybridized.
#include <numbers>

#include "nn/model.hpp"
#include "opdock/nn.hpp"
#include "opdock/opdock.hpp"

namespace opdock::test {
namespace {

class Layer : public ::testing::TestWithParam<bool> {
 protected:
  static Tensor run(const Block& layer, const Tensor& x) {
    layer.hybridize(GetParam());
    return layer(x).tensor();
  }

  Session session;
  Tensor images = random({3, 4, 5, 2}, 1) * 3 + 1;
  Selector channel = [](int64_t i) { return i / 10 % 4; };
};
INSTANTIATE_TEST_SUITE_P(, Layer, ::testing::Bool(),
                         [](const auto& mode) { return mode.param ? "hybridized" : "eager"; });

TEST_P(Layer, DenseMultipliesTheLastAxis) {
  const Block dense = nn::dense(7);
  const Numbers y = values(run(dense, images));
  ASSERT_EQ(dense.parameter("weight").shape(), (Shape{7, 2}));
  const Tensor expected = model_conv(reshape(images, {60, 2}), dense.parameter("weight"),
                                     dense.parameter("bias"), {}, {60, 7});
  EXPECT_TRUE(close(from_values(y, {60, 7}), expected, 1e-6));
  EXPECT_TRUE(fails(
      [&] {
        run(dense, zeros({2, 3}));
      },
      OD_INVALID_ARGUMENT, {"nn.Dense", "last axis must be 2"}));
}

TEST_P(Layer, ConvolutionsTakeOneToThreeAxes) {
  const auto matches = [](const Block& conv, const Shape& input, const Shape& taps,
                          const ModelWindow& window, const Shape& result) {
    const Tensor x = random(input, 2);
    const Tensor y = run(conv, x);
    EXPECT_EQ(conv.parameter("weight").shape(), taps);
    return close(y, model_conv(x, conv.parameter("weight"), conv.parameter("bias"), window, result),
                 1e-5);
  };
  EXPECT_TRUE(matches(nn::conv1d(6, 4, {.padding = "same", .dilation = 3}), {2, 3, 11}, {6, 3, 4},
                      {{1}, {4}, {3}}, {2, 6, 11}));
  EXPECT_TRUE(matches(nn::conv2d(6, {3, 2}, {.stride = {2, 1}, .padding = {1, 0}, .groups = 2}),
                      {2, 4, 7, 5}, {6, 2, 3, 2}, {{2, 1}, {1, 0}, {1, 1}, 2}, {2, 6, 4, 4}));
  EXPECT_TRUE(matches(nn::conv3d(2, 2), {1, 3, 3, 4, 5}, {2, 3, 2, 2, 2},
                      {{1, 1, 1}, {0, 0, 0}, {1, 1, 1}}, {1, 2, 2, 3, 4}));
  EXPECT_TRUE(matches(
      nn::conv_transpose2d(6, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2}),
      {2, 4, 3, 5}, {4, 3, 3, 3}, {{2, 2}, {1, 1}, {1, 1}, 2, true}, {2, 6, 6, 10}));
}

TEST_P(Layer, ConvolutionsPadInEachMode) {
  const auto sums = [](const char* mode) {
    const Block conv =
        nn::conv1d(1, 3, {.padding = 1, .padding_mode = mode, .bias = false, .weight_init = 1});
    return values(run(conv, from_values({1, 2, 4}, {1, 1, 3})));
  };
  EXPECT_EQ(sums("zeros"), (Numbers{3, 7, 6}));
  EXPECT_EQ(sums("reflect"), (Numbers{5, 7, 8}));
  EXPECT_EQ(sums("replicate"), (Numbers{4, 7, 10}));
  EXPECT_EQ(sums("circular"), (Numbers{7, 7, 7}));
}

TEST_P(Layer, PoolsFlattenAndEmbeddingSelectTheRightElements) {
  const Tensor x = from_values({2, 8, 4, 6, 10}, {1, 1, 5});
  EXPECT_EQ(values(run(nn::max_pool(2), x)), (Numbers{8, 6}));
  EXPECT_EQ(values(run(nn::max_pool(2, {.ceil_mode = true}), x)), (Numbers{8, 6, 10}));
  EXPECT_EQ(values(run(nn::avg_pool(2, {.padding = 1}), x)), (Numbers{1, 6, 8}));
  EXPECT_EQ(values(run(nn::avg_pool(2, {.padding = 1, .count_include_pad = false}), x)),
            (Numbers{2, 6, 8}));
  EXPECT_TRUE(close(run(nn::global_avg_pool(), x), from_values({6}, {1, 1, 1}), 1e-7));
  EXPECT_TRUE(close(run(nn::global_max_pool(), x), from_values({10}, {1, 1, 1})));
  EXPECT_TRUE(close(run(nn::flatten(), images), from_values(values(images), {3, 40})));
  EXPECT_EQ(run(nn::flatten(0, -2), images).shape(), (Shape{60, 2}));

  const Block embedding = nn::embedding(5, 2, {.padding_idx = -1});
  const Numbers table = values(embedding.parameter("weight"));
  EXPECT_NE(table[2], 0);
  EXPECT_TRUE(close(run(embedding, array<int64_t>({4, 1}, {1, 2})),
                    from_values({0, 0, table[2], table[3]}, {1, 2, 2})));
  EXPECT_TRUE(
      fails([&] { run(embedding, array<int64_t>({5})); }, OD_OUT_OF_RANGE, {"nn.Embedding"}));
}

TEST_P(Layer, LayerAndGroupNormStandardizeTheirSets) {
  const Value spread = nn::uniform(-2, 2);
  const auto matches = [&](const Block& norm, const Selector& set, const Selector& parameter) {
    const Tensor y = run(norm, images);
    return close(y, model_norm(norm, images, set, statistics_by(images, set), parameter), 1e-5);
  };
  EXPECT_TRUE(matches(
      nn::layer_norm({.weight_init = spread, .bias_init = spread}), [](int64_t i) { return i / 2; },
      [](int64_t i) { return i % 2; }));
  EXPECT_TRUE(matches(
      nn::layer_norm({.normalized_shape = {5, 2}, .weight_init = spread, .bias_init = spread}),
      [](int64_t i) { return i / 10; }, [](int64_t i) { return i % 10; }));
  EXPECT_TRUE(matches(
      nn::group_norm(2, {.weight_init = spread, .bias_init = spread}),
      [](int64_t i) { return i / 20; }, channel));
  EXPECT_TRUE(fails([&] { run(nn::group_norm(3), images); }, OD_INVALID_ARGUMENT, {"3 groups"}));
  EXPECT_TRUE(fails([&] { run(nn::layer_norm({.normalized_shape = 1}), images); },
                    OD_INVALID_ARGUMENT, {"must end in (1)"}));
}

// tests/python/test_pytorch_layers.py compares the rest of these with PyTorch's.
TEST_P(Layer, InstanceAndRmsNormsAndUpsampling) {
  EXPECT_TRUE(close(run(nn::instance_norm(), images), run(nn::group_norm(4), images), 1e-5));
  EXPECT_TRUE(close(run(nn::rms_norm({.eps = 1e-12}), images),
                    images * std::sqrt(2.0) / norm(images, -1, true), 1e-5));
  EXPECT_TRUE(close(run(nn::upsample({.scale_factor = 2}), reshape(iota(2), {1, 1, 2})),
                    from_values({0, 0, 1, 1}, {1, 1, 4})));
}

TEST_P(Layer, RecurrentLayersGoOnFromTheirState) {
  const Tensor x = random({6, 2, 3}, 1);
  for (const Block& layer : {nn::lstm(4, {.num_layers = 2}), nn::gru(4)}) {
    layer.hybridize(GetParam());
    const Value first = layer(slice(x, 0, {0, 2}));
    const Tensor rest = layer(slice(x, 0, {2}), first[1])[0].tensor();
    EXPECT_TRUE(close(concat({first[0].tensor(), rest}), layer(x)[0].tensor(), 1e-5));
  }
}

TEST_P(Layer, MultiheadAttentionIsTheSameWithoutItsWeights) {
  const Block layer = nn::multihead_attention(6, 2);
  layer.hybridize(GetParam());
  const Tensor x = random({5, 3, 6}, 1);
  const Value spelled = layer(x, x, x);
  EXPECT_TRUE(close(einsum("bqk->bq", {spelled[1].tensor()}), ones({3, 5}), 1e-5));
  EXPECT_TRUE(
      close(layer(x, x, x, named("need_weights", false))[0].tensor(), spelled[0].tensor(), 1e-5));
}

TEST_P(Layer, ADrawnClassBecomesItsOneHotRow) {
  const Tensor weights = from_values({0, 0, 7, 2, 0, 0}, {2, 3});
  EXPECT_TRUE(
      close(one_hot(squeeze(multinomial(weights), 1), 3), cast(weights > 0, DType::kInt64)));
  EXPECT_TRUE(close(silu(rsqrt(full(1, 0.25))), full(1, 2 / (1 + std::exp(-2.0))), 1e-6));
}

TEST_P(Layer, BatchNormLearnsStatisticsAndThenUsesThem) {
  const Block norm = nn::batch_norm({.weight_init = "normal", .bias_init = "normal"});
  norm.hybridize(GetParam());
  std::vector<Statistics> running(4, {0, 1});
  session.context.set_training(true);
  for (const Tensor& x : {images, images * images, -images}) {
    const std::vector<Statistics> batch = statistics_by(x, channel);
    const Tensor y = norm(x).tensor();
    EXPECT_TRUE(close(y, model_norm(norm, x, channel, batch, channel), 1e-5));
    for (size_t i = 0; i < batch.size(); ++i) {
      running[i] = {0.9 * running[i].mean + 0.1 * batch[i].mean,
                    0.9 * running[i].variance + 0.1 * batch[i].variance * 30 / 29};
    }
  }
  EXPECT_TRUE(fails([&] { norm(zeros({1, 4})); }, OD_INVALID_ARGUMENT, {"more than one value"}));
  session.context.set_training(false);
  EXPECT_TRUE(
      close(norm(images).tensor(), model_norm(norm, images, channel, running, channel), 1e-5));
  EXPECT_EQ(norm.parameter("num_batches_tracked").item<int64_t>(), 3);
  EXPECT_EQ(norm(cast(images, DType::kFloat16)).tensor().dtype(), DType::kFloat16);
  EXPECT_TRUE(fails([&] { norm(zeros({2, 1, 3})); }, OD_INVALID_ARGUMENT, {"axis 1 must be 4"}));
}

TEST_P(Layer, BatchNormWithoutMomentumAveragesAllBatches) {
  const Block norm = nn::batch_norm({.momentum = nullptr, .affine = false});
  session.context.set_training(true);
  run(norm, from_values({1, 3}, {2, 1}));
  run(norm, from_values({4, 8}, {2, 1}));
  EXPECT_EQ(values(norm.parameter("running_mean")), Numbers{4});
  EXPECT_EQ(values(norm.parameter("running_var")), Numbers{5});
}

// A softplus often makes a scale, whose logarithm must be finite.
TEST_P(Layer, ActivationsKeepTheDigitsOfSmallResults) {
  const auto at = [&](const Block& layer, double x) {
    return values(run(layer, from_values({x}, 1)))[0];
  };
  EXPECT_NEAR(at(nn::softplus(), -30) / std::exp(-30), 1, 1e-6);
  EXPECT_NEAR(at(nn::mish(), -30) / std::exp(-30), -30, 30e-6);
  EXPECT_NEAR(at(nn::elu(), -0x1p-30) / 0x1p-30, -1, 1e-6);
}

TEST_P(Layer, ActivationsFollowTheirFormulas) {
  const Numbers points{-200, -7, -3, -1, -0.25, 0, 0.5, 2, 6.5, 200};
  const auto follows = [&](const Block& layer, double (*formula)(double)) {
    const Numbers y = values(run(layer, from_values(points, 10)));
    for (size_t i = 0; i < y.size(); ++i) {
      EXPECT_NEAR(y[i], formula(points[i]), 1e-6 * std::max(1.0, std::abs(y[i])))
          << layer.report()["type"].string() << " of " << points[i];
    }
  };
  using std::numbers::pi;
  follows(nn::relu(), [](double x) { return std::max(x, 0.0); });
  follows(nn::relu6(), [](double x) { return std::clamp(x, 0.0, 6.0); });
  follows(nn::leaky_relu(), [](double x) { return x < 0 ? x / 100 : x; });
  follows(nn::prelu(), [](double x) { return x < 0 ? x / 4 : x; });
  follows(nn::elu(2), [](double x) { return x < 0 ? 2 * std::expm1(x) : x; });
  follows(nn::sigmoid(), [](double x) { return 1 / (1 + std::exp(-x)); });
  follows(nn::tanh(), [](double x) { return std::tanh(x); });
  follows(nn::silu(), [](double x) { return x / (1 + std::exp(-x)); });
  follows(nn::hardsigmoid(), [](double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); });
  follows(nn::hardswish(), [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); });
  follows(nn::softplus(), [](double x) { return std::log1p(std::exp(x)); });
  follows(nn::mish(), [](double x) { return x * std::tanh(std::log1p(std::exp(x))); });
  follows(nn::gelu(), [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; });
  follows(nn::gelu("tanh"), [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
  });
  follows(nn::log_softmax(), [](double x) { return x - 200; });
  EXPECT_TRUE(close(run(nn::softmax(0), from_values({0, 5, std::log(3), 5}, {2, 2})),
                    from_values({0.25, 0.5, 0.75, 0.5}, {2, 2}), 1e-6));
  const Block sloped = nn::prelu(2);
  sloped.set_parameter("weight", from_values({2, 3}, 2));
  EXPECT_EQ(values(run(sloped, from_values({-1, 1, -1, 1}, {1, 2, 2}))), (Numbers{-2, 1, -3, 1}));
}

TEST_P(Layer, DropoutActsOnlyInTrainingAndKeepsTheLayout) {
  session.runtime.configure_text(strict());
  const Tensor x = ones({4, 12, 20, 20}).to_layout("nChw8c");
  const Block dropout = nn::dropout(0.2);
  EXPECT_EQ(run(dropout, x).storage_id(), x.storage_id());
  session.context.set_training(true);
  session.context.seed(5);
  Numbers expected = values(random_like(x));
  for (double& number : expected) number = number < 0.2F ? 0 : 1.25;
  session.context.seed(5);
  const Tensor y = dropout(x).tensor();
  EXPECT_EQ(y.layout(), "nChw8c");
  EXPECT_TRUE(values(y) == expected);
  EXPECT_FALSE(values(dropout(x).tensor()) == expected);
  EXPECT_TRUE(close(run(nn::dropout(1), x), zeros(x.shape())));
  EXPECT_TRUE(session.warnings.empty());
}

}  // namespace
}  // namespace opdock::test
