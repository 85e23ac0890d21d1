#include "support/support.hpp"

namespace opdock::test {
namespace {

TEST(OneDnn, ABlockedResultFeedsTheNextConvWithoutAReorder) {
  Session session(pinned("conv", "onednn"));
  const Tensor w = random({32, 32, 3, 3}, 1);
  const Tensor first = conv(random({1, 32, 20, 20}, 2).to_layout("nChw8c"), w);
  EXPECT_NE(first.layout(), "nchw");
  session.mark();
  conv(first, w);
  EXPECT_EQ(session.counted("reorders"), 0);
}

TEST(OneDnn, AWindowWithGapsIsCompactedRatherThanRunByReferenceCode) {
  Session session(pinned("conv", "onednn"));
  const Tensor window = slice_axis(ones({2, 16, 1, 40}).to_layout("nChw8c"), 3, 5, 30);
  session.mark();
  EXPECT_TRUE(close(conv(window, ones({16, 16, 1, 3})), full({2, 16, 1, 23}, 48)));
  EXPECT_GE(session.counted("reorders"), 1);
}

TEST(OneDnn, GroupsThatFillNoBlockArePackedOnceInAnOpaqueLayout) {
#ifdef __x86_64__
  const bool packs = __builtin_cpu_supports("avx2");
#else
  const bool packs = false;
#endif
  if (!packs) GTEST_SKIP() << "oneDNN packs these with AVX2";
  Session session(pinned("conv", "onednn"));
  const Tensor x = ones({1, 2 * 20, 12, 12}).to_layout("nhwc");
  const Tensor w = full({2 * 20, 20, 3, 3}, 2);
  const Tensor expected = full({1, 2 * 20, 10, 10}, 2 * 20 * 9);
  session.mark();
  const Value record = explain([&] { conv(x, w, {}, {.groups = 2}); }).back();
  EXPECT_TRUE(record["conversions"][0]["to"].string().starts_with("onednn.2."));
  EXPECT_TRUE(close(conv(x, w, {}, {.groups = 2}), expected));
  EXPECT_EQ(session.counted("packs"), 1);
}

TEST(OneDnn, SaysWhyItDeclines) {
  const Session session(pinned("matmul", "onednn") + pinned("avg_pool", "onednn"));
  const Tensor doubles = random({4, 4}, 1, DType::kFloat64);
  EXPECT_TRUE(fails([&] { matmul(doubles, doubles); }, OD_UNSUPPORTED, {"float32"}));
  EXPECT_TRUE(fails(
      [] {
        avg_pool(random({1, 8, 5}, 1), 2, {.ceil_mode = true}, true);
      },
      OD_UNSUPPORTED, {"ceil_mode"}));
}

TEST(OneDnn, ReordersAreExactAndLeavePaddingZero) {
  const Session session(pinned("copy", "onednn"));
  const Tensor x = random({2, 32, 5, 7}, 1);
  for (const char* layout : {"nhwc", "nChw8c", "nChw16c"}) {
    const Tensor reordered = x.to_layout(layout);
    EXPECT_TRUE(close(reordered.to_layout("nchw"), x)) << layout;
  }
  EXPECT_TRUE(padding_is_zero(random({2, 21, 5, 7}, 2).to_layout("nChw8c")));
}

}  // namespace
}  // namespace opdock::test
