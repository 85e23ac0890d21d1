// A circular buffer around a dilated convolution, and the other calls that simd should win.
#include "support/support.hpp"

namespace opdock::test {
namespace {

constexpr int64_t kBatch = 24;
constexpr int64_t kChannels = 80;
constexpr int64_t kDilation = 12;
constexpr int64_t kHistory = 2 * kDilation + 1;

class Ring {
 public:
  explicit Ring(const char* layout)
      : x_(random({kBatch, kChannels, 1, kHistory}, 1).to_layout(layout)) {}

  const Tensor& x() const { return x_; }
  Tensor column() const { return conv(x_, w_, bias_, {.dilation = {1, kDilation}}); }
  void step() { x_ = slice(concat({x_, column()}, 3), 3, {.begin = -kHistory}); }

 private:
  Tensor x_;
  Tensor w_ = from_values(values(random({kChannels, kChannels, 1, 3}, 2) / 10),
                          {kChannels, kChannels, 1, 3});
  Tensor bias_ = random({kChannels}, 3);
};

class RingLayouts : public ::testing::TestWithParam<const char*> {};

TEST_P(RingLayouts, KeepsItsLayoutAndMatchesReference) {
  constexpr int kSteps = 2 * kHistory;
  std::vector<double> expected;
  {
    const Session session(only_reference());
    Ring ring("nchw");
    for (int i = 0; i < kSteps; ++i) ring.step();
    expected = values(ring.x());
  }
  Session session(strict());
  Ring ring(GetParam());
  session.mark();
  for (int i = 0; i < kSteps; ++i) {
    ring.step();
    ASSERT_EQ(ring.x().layout(), GetParam());
  }
  EXPECT_EQ(session.counted("reorders"), 0);
  EXPECT_EQ(session.counted("packs"), 1);
  EXPECT_TRUE(close(ring.x(), from_values(expected, ring.x().shape()), 1e-5));
}

TEST_P(RingLayouts, ScratchHoldsNoMoreThanTheTapsRead) {
  const Session session(strict());
  Ring ring(GetParam());
  ring.step();
  for (const int threads : {1, 2, 4}) {
    session.runtime.set_threads(threads);
    const Value record = explain([&] { ring.column(); }).back();
    EXPECT_EQ(record["backend"].string(), "simd");
    EXPECT_LE(record["scratch_bytes"].integer(), kBatch * kChannels * 3 * size_of(DType::kFloat32));
  }
}

INSTANTIATE_TEST_SUITE_P(, RingLayouts, ::testing::Values("nChw8c", "nChw16c", "nchw", "nhwc"),
                         [](const auto& tested) { return std::string(tested.param); });

TEST(LinearDispatch, SmallAndSkinnyWorkGoesToSimd) {
  const Session session;
  const auto winner = [](const std::function<void()>& work) {
    return explain(work).back()["backend"].string();
  };
  EXPECT_EQ(winner([] { matmul(random({1, 128}, 1), random({128, 96}, 2)); }), "simd");
  EXPECT_EQ(winner([] { conv(random({1, 4, 12}, 1), random({8, 4, 3}, 2)); }), "simd");
  EXPECT_EQ(winner([] { max_pool(random({1, 8, 12, 12}, 1), 2); }), "simd");
}

}  // namespace
}  // namespace opdock::test
