// Inputs that have broken the convolutions and products of other frameworks.
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "support/support.hpp"

namespace opdock::test {
namespace {

#ifdef OPDOCK_HAS_ONEDNN
constexpr std::array kBackends{"simd", "onednn"};
#else
constexpr std::array kBackends{"simd"};
#endif

class LinearCases : public ::testing::TestWithParam<const char*> {
 protected:
  Session session_{pinned("conv", GetParam()) + pinned("matmul", GetParam())};
};

TEST_P(LinearCases, ConvNeverSeesTheChannelsBesideASlice) {
  std::vector<double> channels;
  for (int c = 0; c < 16; ++c) channels.insert(channels.end(), 36, c == 5 ? NAN : c);
  const Tensor x = from_values(channels, {1, 16, 6, 6}).to_layout("nChw8c");
  const Tensor y = conv(slice_axis(x, 1, 0, 5), ones({4, 5, 3, 3}));
  EXPECT_TRUE(close(y, full({1, 4, 4, 4}, 9 * (0 + 1 + 2 + 3 + 4))));
  EXPECT_TRUE(padding_is_zero(y));
}

TEST_P(LinearCases, ConcatOfAConvAndItsInputCountsNoPadding) {
  for (const char* layout : {"nchw", "nChw8c"}) {
    const Tensor x = ones({1, 1, 4, 4}).to_layout(layout);
    const Tensor y = concat({conv(x, ones({32, 1, 3, 3}), {}, {.padding = {1}}), x}, 1);
    std::vector<double> expected;
    for (int filter = 0; filter < 32; ++filter) {
      expected.insert(expected.end(), {4, 6, 6, 4, 6, 9, 9, 6, 6, 9, 9, 6, 4, 6, 6, 4});
    }
    expected.insert(expected.end(), 16, 1);
    EXPECT_TRUE(close(y, from_values(expected, {1, 33, 4, 4}))) << layout;
  }
}

TEST_P(LinearCases, WeightsArePackedOnceAndNeverStale) {
  const Tensor x = ones({1, 32, 4, 4}).to_layout("nChw16c");
  const Block layer = Block::define("layer", [](const Block& self, const Value& arguments) {
    return Value(conv(arguments[0].tensor(), self.parameter("w")));
  });
  const auto gives = [&](int weight) {
    return close(layer(x).tensor(), full({1, 64, 2, 2}, weight * 32 * 9));
  };
  for (const int weight : {2, 3}) {
    layer.set_parameter("w", full({64, 32, 3, 3}, weight));
    session_.mark();
    EXPECT_TRUE(gives(weight));
    EXPECT_TRUE(gives(weight));
    EXPECT_EQ(session_.counted("packs"), 1);
  }
}

TEST_P(LinearCases, WeightsWrittenInPlaceArePackedAgain) {
  const Tensor x = ones({1, 32, 16, 16}).to_layout("nChw16c");
  Tensor w = from_values(std::vector<double>(64 * 32, 2), {64, 32, 1, 1});
  session_.mark();
  EXPECT_TRUE(close(conv(x, w), full({1, 64, 16, 16}, 2 * 32)));
  const uint64_t storage = w.storage_id();
  assign(w, {}, 3);
  ASSERT_EQ(w.storage_id(), storage);
  EXPECT_TRUE(close(conv(x, w), full({1, 64, 16, 16}, 3 * 32)));
  EXPECT_EQ(session_.counted("packs"), 2);
}

TEST_P(LinearCases, BroadcastOperandsAreReadRight) {
  const Tensor a = broadcast_to(iota({1, 20}), {3, 5, 20});
  const Tensor b = broadcast_to(ones({20, 1}), {3, 20, 40});
  EXPECT_TRUE(close(matmul(a, b), full({3, 5, 40}, 190)));
  const Tensor x = broadcast_to(iota({1, 20, 1}), {2, 20, 30});
  EXPECT_TRUE(close(conv(x, broadcast_to(ones({1}), {17, 20, 3})), full({2, 17, 28}, 3 * 190)));
}

TEST_P(LinearCases, MaxPoolIgnoresItsPadding) {
  const Tensor x = full({1, 3, 20, 20}, -5);
  for (const char* layout : {"nchw", "nhwc", "nChw8c"}) {
    EXPECT_TRUE(close(max_pool(x.to_layout(layout), 3, {.stride = {1}, .padding = {1}}), x));
  }
}

TEST_P(LinearCases, ThreadsShareOnePreparedConv) {
  const Tensor w = random({32, 16, 3, 3}, 1);
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 3; ++seed) {
    const Tensor x = random({1, 16, 12, 12}, seed);
    threads.emplace_back([&, x, expected = conv(x, w)] {
      const Context context(session_.runtime);
      for (int i = 0; i < 20; ++i) EXPECT_TRUE(close(conv(x, w), expected));
    });
  }
}

TEST_P(LinearCases, AForkedChildRunsAConvPreparedForTwoThreads) {
  session_.runtime.set_threads(2);
  const Tensor x = random({2, 32, 24, 24}, 1);
  const Tensor w = random({32, 32, 3, 3}, 2);
  const Tensor expected = conv(x, w);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);
    _exit(close(conv(x, w), expected) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

INSTANTIATE_TEST_SUITE_P(, LinearCases, ::testing::ValuesIn(kBackends),
                         [](const auto& tested) { return std::string(tested.param); });

TEST(SimdProducts, SumsOfNoTermsGiveZeroOrTheBias) {
  const Session session(pinned("conv", "simd") + pinned("matmul", "simd"));
  EXPECT_TRUE(close(matmul(zeros({3, 0}), zeros({0, 20})), zeros({3, 20})));
  EXPECT_TRUE(close(conv(zeros({1, 0, 40}), zeros({2, 0, 3}), full({2}, 7)), full({1, 2, 38}, 7)));
}

TEST(SimdProducts, ProductsOfActivationsNeedNoReorder) {
  const Session session(strict() + pinned("matmul", "simd"));
  const Tensor keys = full({2, 24, 32}, 2) + 1;
  EXPECT_TRUE(close(matmul(keys, transpose(keys, {0, 2, 1})), full({2, 24, 24}, 9 * 32)));
}

}  // namespace
}  // namespace opdock::test
