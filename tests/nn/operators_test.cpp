// The operators behind transposed convolutions and dropout.
#include <random>

#include "nn/model.hpp"
#include "support/targets.hpp"

namespace opdock::test {
namespace {

// Runs seeded calls against the model, and counts those that `backend` took.
int check_transposed_convolutions(const std::string& policy, std::string_view backend) {
  const Session session(policy);
  std::minstd_rand engine(1);
  const auto pick = [&](const Shape& choices) { return choices[engine() % choices.size()]; };
  int taken = 0;
  for (int seed = 0; seed < 150; ++seed) {
    const int64_t axes = pick({1, 2, 2, 3});
    ModelWindow window{{}, {}, {}, pick({1, 1, 2, 3}), true};
    Shape input{pick({1, 2}), window.groups * pick({1, 3, 8, 16})};
    Shape taps{input[1], pick({1, 5, 8, 16})};
    Shape result{input[0], window.groups * taps[1]};
    Shape after;
    Shape extra;
    for (int64_t i = 0; i < axes; ++i) {
      input.push_back(axes == 3 ? 4 : pick({4, 5, 9}));
      taps.push_back(pick({1, 2, 3, axes == 3 ? 2 : 4}));
      window.stride.push_back(pick({1, 2, axes == 3 ? 1 : 3}));
      window.dilation.push_back(pick({1, 1, 1, 2}));
      window.before.push_back(pick({0, 0, 1}));
      after.push_back(pick({0, 1, taps.back() / 2}));
      extra.push_back(pick({0, 0, std::max(window.stride[i], window.dilation[i]) - 1}));
      result.push_back((input.back() - 1) * window.stride[i] - window.before[i] - after[i] +
                       (taps.back() - 1) * window.dilation[i] + 1 + extra[i]);
    }
    ConvOptions options{window.stride, window.before, window.dilation, window.groups};
    for (const int64_t width : after) options.padding.push_back(width);
    const std::array<std::string, 3> layouts{"plain", Layout::channels_last(axes + 2).tag(),
                                             Layout::channel_blocked(axes + 2, 8).tag()};
    const Tensor x = random(input, seed).to_layout(layouts[seed % 3]);
    const Tensor weight = random(taps, seed + 1);
    const Tensor bias = seed % 2 == 0 ? random(result[1], seed + 2) : Tensor();
    Tensor y;
    for (const Value& record :
         explain([&] { y = conv_transpose(x, weight, bias, options, extra); })) {
      taken += record["op"].string() == "conv_transpose" && record["backend"].string() == backend;
    }
    EXPECT_TRUE(close(y, model_conv(x, weight, bias, window, result), 1e-5)) << "seed " << seed;
    EXPECT_TRUE(padding_is_zero(y)) << "seed " << seed;
  }
  return taken;
}

TEST(ConvTranspose, MatchesTheModelOnReference) {
  EXPECT_EQ(check_transposed_convolutions(only_reference(), "reference"), 150);
}

TEST(ConvTranspose, MatchesTheModelOnOneDnn) {
  EXPECT_GT(check_transposed_convolutions("[dispatch]\nprefer = ['onednn']", "onednn"), 40);
}

TEST(ConvTranspose, MatchesTheModelOnSimd) {
  EXPECT_EQ(check_transposed_convolutions(pinned("conv_transpose", "simd"), "simd"), 150);
}

TEST(ConvTranspose, PacksItsWeightsOnce) {
  const Session session(pinned("conv_transpose", "onednn"));
  for (const int64_t groups : {1, 2}) {
    const Tensor x = random({1, 32, 8, 8}, 1);
    const Tensor weight = random({32, 16, 4, 4}, 2);
    const int64_t before = session.runtime.counter("packs");
    for (int i = 0; i < 3; ++i) conv_transpose(x, weight, {}, {{2}, {1}, {1}, groups});
    EXPECT_EQ(session.runtime.counter("packs") - before, 1);
  }
}

TEST(ConvTranspose, SaysWhatDoesNotFit) {
  const Session session;
  const Tensor x = random({1, 4, 2}, 1);
  const Tensor weight = random({4, 3, 2}, 2);
  const auto refused = [](const std::function<void()>& work, const char* part) {
    return fails(work, OD_INVALID_ARGUMENT, {"conv_transpose", part});
  };
  EXPECT_TRUE(refused([&] { conv_transpose(x, random({3, 4, 2}, 2)); }, "axis 0 must be 4"));
  EXPECT_TRUE(refused([&] { conv_transpose(x, weight, {}, {.groups = 3}); }, "groups"));
  EXPECT_TRUE(refused([&] { conv_transpose(x, weight, zeros(4)); }, "must have (3)"));
  EXPECT_TRUE(refused([&] { conv_transpose(x, weight, {}, {}, 1); }, "output_padding"));
  EXPECT_TRUE(refused([&] { conv_transpose(x, weight, {}, {.padding = {2}}); }, "leaves nothing"));
}

TEST(RandomLike, IsPhilox) {
  const Session session(only_reference());
  session.context.seed(0);
  // Philox4x32-10's known answer for a counter and a key of zeros.
  Numbers expected;
  for (const uint32_t word : {0x6627e8d5U, 0xe169c58dU, 0xbc57ac4cU, 0x9b00dbd8U}) {
    expected.push_back(std::ldexp(word >> 8U, -24));
  }
  EXPECT_EQ(values(random_like(zeros(4))), expected);
  EXPECT_NE(values(random_like(zeros(4))), expected);
  EXPECT_TRUE(fails([] { random_like(zeros(4, DType::kInt32)); }, OD_WRONG_TYPE, {"int32"}));
}

class RandomOnSimd : public OnEachTarget {};
INSTANTIATE_TEST_SUITE_P(, RandomOnSimd, OnEachTarget::all_targets(), OnEachTarget::name);

TEST_P(RandomOnSimd, GivesTheSameUniformBitsInEveryLayout) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    const auto draw = [&](const Shape& shape, const char* layout) {
      const Tensor x = zeros(shape, dtype).to_layout(layout);
      ContextScope::current().seed(0xfedcba9876543210);
      random_like(x);
      return random_like(x);
    };
    const Shape large{3, 11, 47, 53};
    const Tensor plain = draw(large, "nchw");
    EXPECT_TRUE(agrees([&] { return draw({1, 1, 1, 3}, "nchw"); }));
    for (const char* layout : {"nchw", "nhwc", "nChw8c"}) {
      EXPECT_TRUE(agrees([&] { return draw(large, layout); })) << layout;
      EXPECT_TRUE(close(draw(large, layout), plain)) << layout;
    }
    const Numbers numbers = values(plain);
    EXPECT_GE(std::ranges::min(numbers), 0);
    EXPECT_LT(std::ranges::max(numbers), 1);
    EXPECT_NEAR(statistics_of(numbers).mean, 0.5, 0.006);
    EXPECT_NEAR(statistics_of(numbers).variance, 1 / 12.0, 0.002);
  }
}

}  // namespace
}  // namespace opdock::test
