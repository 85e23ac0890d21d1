// Options, first values, and layers put together.
#include "nn/model.hpp"
#include "opdock/nn.hpp"

namespace opdock::test {
namespace {

class Network : public ::testing::Test {
 protected:
  Block seeded_net(uint64_t seed, bool has_sizes) const {
    session.context.seed(seed);
    const auto size = [&](int64_t value) { return has_sizes ? nn::Size(value) : nn::Size(); };
    return nn::sequential(
        {nn::conv2d(8, 3, {.in_channels = size(3)}), nn::batch_norm({.num_features = size(8)}),
         nn::relu(), nn::conv_transpose2d(4, 2, {.in_channels = size(8)}),
         nn::group_norm(2, {.num_channels = size(4)}), nn::dropout(), nn::flatten(),
         nn::sequential({nn::dense(5, {.in_features = size(100)})})});
  }

  Session session;
  Tensor x = random({2, 3, 6, 6}, 1);
};

TEST_F(Network, ASeedGivesTheSameWeightsHoweverShapesAreFound) {
  const Block given = seeded_net(7, true);
  const Value expected = given.parameters();
  for (const bool hybridized : {false, true}) {
    const Block inferred = seeded_net(7, false);
    session.context.seed(99);
    inferred.hybridize(hybridized);
    session.mark();
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(close(inferred(x).tensor(), given(x).tensor(), 1e-5));
    EXPECT_EQ(session.counted("traces"), hybridized ? 1 : 0);
    for (const Value& item : expected.items()) {
      EXPECT_TRUE(close(inferred.parameter(item.key()), item.tensor())) << item.key();
    }
  }
  EXPECT_FALSE(close(seeded_net(8, true).parameter("0.weight"), given.parameter("0.weight")));
  EXPECT_TRUE(session.warnings.empty());
}

TEST_F(Network, ParametersLoadBeforeTheFirstCall) {
  const TempDir folder;
  const Block saved = seeded_net(1, true);
  saved.save_parameters(folder / "net.safetensors");
  const Block loaded = seeded_net(2, false);
  loaded.load_parameters(folder / "net.safetensors");
  EXPECT_TRUE(close(loaded(x).tensor(), saved(x).tensor()));
  const Value parameters = loaded.parameters();
  for (const char* name : {"0.bias", "1.running_var", "1.num_batches_tracked", "7.0.weight"}) {
    EXPECT_NE(parameters.find(name), nullptr) << name;
  }
}

TEST_F(Network, InitializersHaveTheirMeanAndVariance) {
  const auto has = [](const Value& initializer, double mean, double variance, double bound) {
    // The fans are 360 and 900.
    const Numbers numbers = values(
        nn::conv2d(100, 3, {.in_channels = 40, .weight_init = initializer}).parameter("weight"));
    const Statistics found = statistics_of(numbers);
    EXPECT_NEAR(found.mean, mean, 0.03 * std::sqrt(variance) + 1e-9);
    EXPECT_NEAR(found.variance, variance, 0.04 * variance + 1e-9);
    // Only a normal distribution passes the bound of a uniform one.
    EXPECT_NEAR((std::ranges::max(numbers) - mean) / std::sqrt(variance + 1e-30), bound, bound / 3);
  };
  const double uniform = std::sqrt(3);
  has({}, 0, 1.0 / 3 / 360, uniform);
  has("xavier_uniform", 0, 2.0 / 1260, uniform);
  has(Value::tuple({"xavier_normal", 2}), 0, 8.0 / 1260, 4.4);
  has("kaiming_uniform", 0, 2.0 / 360, uniform);
  has("kaiming_normal", 0, 2.0 / 360, 4.4);
  has(nn::uniform(1, 4), 2.5, 0.75, uniform);
  has(nn::normal(-1, 3), -1, 9, 4.4);
  has(0.5, 0.5, 0, 0);
  has("zeros", 0, 0, 0);
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat64}) {
    const Block dense = nn::dense(2, {.in_features = 1, .bias_init = 1.5, .dtype = dtype});
    EXPECT_TRUE(close(dense.parameter("bias"), from_values({1.5, 1.5}, 2, dtype)));
  }
}

TEST_F(Network, AWrongOptionIsAnErrorThatListsTheValidOnes) {
  const auto refused = [](const std::function<void()>& make,
                          const std::vector<std::string>& parts) {
    return fails(make, OD_INVALID_ARGUMENT, parts);
  };
  EXPECT_TRUE(refused([] { Block::make("nn.Dense", {named("units", 3)}); },
                      {"nn.Dense", "\"units\"", "out_features, in_features, bias"}));
  EXPECT_TRUE(refused([] { Block::make("nn.Dense"); }, {"\"out_features\" is missing"}));
  EXPECT_TRUE(refused([] { Block::make("nn.ReLU", {named("p", 1)}); }, {"takes none"}));
  EXPECT_TRUE(refused([] { Block::make("nn.Dropout", {named("p", "x")}); }, {"finite number"}));
  EXPECT_TRUE(refused([] { nn::dense(-1); }, {"is -1", "at least 1"}));
  EXPECT_TRUE(refused([] { nn::dense(1, {.weight_init = "he"}); }, {"\"he\"", "kaiming_normal"}));
  EXPECT_TRUE(refused([] { nn::dense(1, {.dtype = DType::kInt8}); }, {"one of float32"}));
  EXPECT_TRUE(refused([] { nn::dropout(1.5); }, {"from 0 to 1"}));
  EXPECT_TRUE(refused([] { nn::gelu("fast"); }, {"one of none, tanh"}));
  EXPECT_TRUE(refused([] { nn::conv2d(4, {3, 3, 3}); }, {"kernel_size", "2 spatial axes"}));
  EXPECT_TRUE(refused([] { nn::conv2d(4, 3, {.groups = 3}); }, {"divisor"}));
  EXPECT_TRUE(refused([] { nn::conv2d(4, 3, {.stride = 2, .padding = "same"}); }, {"stride"}));
  EXPECT_TRUE(refused([] { nn::batch_norm({.weight_init = "xavier_normal"}); }, {"no fans"}));
}

TEST_F(Network, AWrongFirstCallSettlesNoShape) {
  const Block net = seeded_net(1, false);
  EXPECT_TRUE(fails([&] { net(zeros({2, 7, 6})); }, OD_INVALID_ARGUMENT, {"nn.Sequential.0"}));
  EXPECT_EQ(net(x).tensor().shape(), (Shape{2, 5}));
}

TEST_F(Network, ASequentialRunsTheChildrenThatItHasNow) {
  const Block net = nn::sequential({});
  net.hybridize();
  EXPECT_TRUE(close(net(x).tensor(), x));
  net.set_child("0", nn::relu());
  EXPECT_TRUE(close(net(x).tensor(), relu(x)));
  net.set_child("1", nn::tanh());
  net.set_child("3", nn::flatten());
  EXPECT_TRUE(fails([&] { net(x); }, OD_INVALID_ARGUMENT, {"0, 1, 3", "without a gap"}));
  net.set_child("2", nn::identity());
  EXPECT_TRUE(close(net(x).tensor(), reshape(tanh(relu(x)), {2, -1}), 1e-6));
}

TEST_F(Network, EagerCallsPackAWeightOnce) {
  const Block dense = nn::dense(256);
  const Tensor rows = random({64, 256}, 1);
  session.mark();
  for (int i = 0; i < 3; ++i) dense(rows);
  EXPECT_EQ(session.counted("packs"), 1);
  EXPECT_EQ(session.counted("reorders"), 0);
}

}  // namespace
}  // namespace opdock::test
