#include "core/fixtures.hpp"

namespace opdock::test {
namespace {

class View : public ::testing::Test {
 protected:
  Session session;
  Tensor plain = iota({2, 24, 3, 5});
  Tensor blocked = plain.to_layout("nChw8c");

  // Whether `op` gives a view of the blocked tensor; either way, with the values that plain gives.
  bool stays_a_view(const std::function<Tensor(const Tensor&)>& op) {
    const Tensor result = op(blocked);
    EXPECT_TRUE(close(result, op(plain)));
    return result.storage_id() == blocked.storage_id();
  }
};

TEST_F(View, SlicesOfUnblockedAxesAreViewsWithAnyStep) {
  EXPECT_TRUE(stays_a_view([](const Tensor& x) {
    return slice(x, {{1}, {}, {.step = -2}, {1, 5, 3}});
  }));
}

TEST_F(View, SlicesOnBlockBoundariesAreViews) {
  EXPECT_TRUE(stays_a_view([](const Tensor& x) { return slice(x, 1, {8, 16}); }));
  const Tensor ragged = iota({1, 11, 2, 2}).to_layout("nChw8c");
  EXPECT_EQ(slice(ragged, 1, {8}).storage_id(), ragged.storage_id());
}

TEST_F(View, OtherSlicesCopyJustTheResultAndStayBlocked) {
  session.mark();
  const Tensor part = slice(blocked, 1, {5, 11});
  EXPECT_EQ(session.counted("bytes_copied"), 2 * 6 * 3 * 5 * 4);
  EXPECT_EQ(session.counted("reorders"), 0);
  EXPECT_EQ(part.layout(), "nChw8c");
  EXPECT_TRUE(close(part, slice(plain, 1, {5, 11})));
  EXPECT_TRUE(padding_is_zero(part));
  EXPECT_FALSE(stays_a_view([](const Tensor& x) { return slice(x, 1, {0, 5}); }));
}

TEST_F(View, SliceClampsWhereSliceAxisRefuses) {
  const Tensor x = iota(10);
  EXPECT_EQ(slice(x, 0, {-1025}).shape(), Shape{10});
  EXPECT_EQ(values(slice(x, 0, {8, -100, -4})), (Numbers{8, 4, 0}));
  EXPECT_EQ(values(slice(x, 0, {.step = INT64_MIN})), Numbers{9});
  EXPECT_TRUE(fails([&] { slice_axis(x, 0, -1025); }, OD_OUT_OF_RANGE, {"-1025:", "(10)"}));
}

TEST_F(View, SplitMixesViewsAndCopies) {
  const std::vector<Tensor> parts = split(blocked, {8, 3, 13}, 1);
  EXPECT_EQ(parts[0].storage_id(), blocked.storage_id());
  EXPECT_TRUE(close(concat(parts, 1), plain));
}

TEST_F(View, RearrangingAxesKeepsTheBlocks) {
  EXPECT_TRUE(stays_a_view([](const Tensor& x) { return transpose(x, {1, 3, 0, 2}); }));
  EXPECT_TRUE(stays_a_view([](const Tensor& x) { return reshape(x, {2, 24, 15}); }));
  EXPECT_TRUE(stays_a_view([](const Tensor& x) { return squeeze(expand_dims(x, {0, 3}), 3); }));
  EXPECT_TRUE(stays_a_view([](const Tensor& x) { return broadcast_to(x, {3, 2, 24, 3, 5}); }));
}

TEST_F(View, FlatteningPooledChannelsNeedsNoReorder) {
  const Tensor pooled = iota({2, 11, 1, 1}).to_layout("nChw8c");
  const Tensor flat = reshape(pooled, {2, -1});
  EXPECT_EQ(flat.storage_id(), pooled.storage_id());
  EXPECT_FALSE(flat.desc().is_blocked());
  EXPECT_TRUE(close(flat, iota({2, 11})));
}

TEST_F(View, AReshapeThatMustCopyCountsAsAReorder) {
  session.mark();
  EXPECT_FALSE(stays_a_view([](const Tensor& x) { return reshape(x, {2, -1}); }));
  EXPECT_EQ(session.counted("reorders"), 1);
  session.runtime.configure_text("[dispatch]\nreorder = 'error'");
  EXPECT_TRUE(
      fails([&] { reshape(transpose(plain), -1); }, OD_UNSUPPORTED, {"reshape", "reorder"}));
}

TEST_F(View, AViewKeepsItsStorageAlive) {
  const Tensor tail = slice(iota(1 << 20), 0, {-2});
  const Tensor other = zeros(1 << 20);
  EXPECT_EQ(values(tail), (Numbers{(1 << 20) - 2, (1 << 20) - 1}));
}

}  // namespace
}  // namespace opdock::test
