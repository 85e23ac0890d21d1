#include <barrier>
#include <thread>

#include "core/fixtures.hpp"

namespace opdock::test {
namespace {

Tensor one(double value) { return from_values({value}, 1); }

// [0, 1, 2], with room for three more.
Tensor with_room() { return concat({concat({one(0), one(1)}), one(2)}); }

// Each case runs with all the backends, and with the reference alone.
class Append : public ::testing::TestWithParam<std::string> {
 protected:
  Session session{GetParam()};
};

TEST_P(Append, WritesOnlyWhatIsNew) {
  const Tensor a = with_room();
  const Tensor next = one(3);
  session.mark();
  const Tensor b = concat({a, next, next});
  EXPECT_EQ(b.storage_id(), a.storage_id());
  EXPECT_EQ(session.counted("bytes_copied"), 8);
  EXPECT_EQ(session.counted("allocations"), 0);
  EXPECT_EQ(values(b), (Numbers{0, 1, 2, 3, 3}));
}

TEST_P(Append, GivesOneBufferTwoFutures) {
  const Tensor a = with_room();
  const Tensor b = concat({a, one(7)});
  const Tensor c = concat({a, one(8)});
  EXPECT_EQ(values(a), (Numbers{0, 1, 2}));
  EXPECT_EQ(values(b), (Numbers{0, 1, 2, 7}));
  EXPECT_EQ(values(c), (Numbers{0, 1, 2, 8}));
}

TEST_P(Append, GivesTwoThreadsTheirOwnFutures) {
  constexpr int kRounds = 2000;
  std::vector<Tensor> shared(kRounds);
  std::ranges::generate(shared, with_room);
  std::barrier start(2);
  const auto race = [&](double own) {
    const Context context(session.runtime);
    const Tensor last = one(own);
    for (const Tensor& a : shared) {
      start.arrive_and_wait();
      const Tensor result = concat({a, last});
      start.arrive_and_wait();
      EXPECT_EQ(values(result), (Numbers{0, 1, 2, own}));
    }
  };
  const std::jthread other(race, 7);
  race(8);
}

TEST_P(Append, LeavesSteppedAndReversedViewsAlone) {
  const Tensor a = with_room();
  EXPECT_EQ(values(concat({slice(a, 0, {.step = 2}), one(9)})), (Numbers{0, 2, 9}));
  EXPECT_EQ(values(concat({slice(a, 0, {.step = -1}), one(9)})), (Numbers{2, 1, 0, 9}));
  EXPECT_EQ(values(concat({slice(a, 0, {0, 2}), one(9)})), (Numbers{0, 1, 9}));
  EXPECT_EQ(values(a), (Numbers{0, 1, 2}));
}

TEST_P(Append, LeavesAViewOfSomeRowsAlone) {
  const Tensor column = iota({2, 1});
  const Tensor a = concat({concat({column, column}, 1), column}, 1);
  EXPECT_EQ(values(concat({slice(a, 0, {0, 1}), full({1, 1}, 9)}, 1)), (Numbers{0, 0, 0, 9}));
  EXPECT_EQ(values(concat({a, column}, 1)), (Numbers{0, 0, 0, 0, 1, 1, 1, 1}));
}

TEST_P(Append, NeverFillsTheLanesOfARaggedBlock) {
  const Tensor channel = ones({1, 1, 2, 2}).to_layout("nChw8c");
  const Tensor three = concat({concat({channel, channel}, 1), channel}, 1);
  const Tensor four = concat({three, channel}, 1);
  EXPECT_TRUE(close(four, ones({1, 4, 2, 2})));
  EXPECT_TRUE(padding_is_zero(three));
  EXPECT_TRUE(padding_is_zero(four));
}

TEST_P(Append, AddsWholeBlocksOfChannelsInPlace) {
  const Tensor plain = random({2, 8, 2, 3}, 1);
  const Tensor block = plain.to_layout("nChw8c");
  const Tensor three = concat({concat({block, block}, 1), block}, 1);
  const Tensor more = concat({three, slice(block, 1, {0, 3})}, 1);
  EXPECT_EQ(more.storage_id(), three.storage_id());
  EXPECT_TRUE(close(more, concat({plain, plain, plain, slice(plain, 1, {0, 3})}, 1)));
  EXPECT_TRUE(padding_is_zero(more));
}

TEST_P(Append, KeepsMemoryFlatUnderASlidingWindow) {
  Tensor x = iota(8);
  const Tensor next = one(5);
  for (int step = 0; step < 100'000; ++step) {
    concat({x, next});
    x = slice(concat({x, next}), 0, {-8});
  }
  EXPECT_EQ(values(x), Numbers(8, 5));
  EXPECT_LE(session.runtime.counter("peak_bytes"), 1024);
}

TEST_P(Append, WorksAfterASliceAndAfterARollback) {
  Tensor x = iota(64);
  Tensor k = iota(64);
  const Tensor three = iota(3);
  for (int step = 0; step < 200; ++step) {
    x = concat({slice(x, 0, {1}), one(step + 64)});
    k = slice(k, 0, {0, -2});
    k = concat({k, three});
  }
  EXPECT_TRUE(close(x, iota(64) + 200));
  EXPECT_EQ(values(slice(k, 0, {60, 64})), (Numbers{60, 61, 0, 0}));
  EXPECT_EQ(values(slice(k, 0, {-4})), (Numbers{0, 0, 1, 2}));
  EXPECT_GE(session.counted("appends"), 385);
}

TEST_P(Append, DoesNotRollBackOverWhatAnotherHandleSees) {
  const Tensor k = with_room();
  EXPECT_EQ(values(concat({slice(k, 0, {0, -2}), one(9)})), (Numbers{0, 9}));
  EXPECT_EQ(values(k), (Numbers{0, 1, 2}));
}

TEST_P(Append, ASlidingWindowWrapsAroundButNeverOverAWindowThatIsKept) {
  Tensor x = iota(8);
  int64_t first = 0;
  const auto slide = [&] { x = slice(concat({x, one(8 + first++)}), 0, {-8}); };
  for (int step = 0; step < 3; ++step) slide();
  const uint64_t storage = x.storage_id();
  for (int step = 0; step < 100; ++step) slide();
  EXPECT_EQ(x.storage_id(), storage);
  for (int phase = 0; phase < 24; ++phase) {
    for (int step = 0; step < phase; ++step) slide();
    const Tensor kept = slice(x, 0, {0});
    const Tensor expected = iota(8) + first;
    for (int step = 0; step < 30; ++step) slide();
    ASSERT_TRUE(close(kept, expected)) << phase;
    ASSERT_TRUE(close(x, iota(8) + first)) << phase;
  }
}

TEST_P(Append, NeverGrowsExposedStorage) {
  const Tensor a = with_room();
  a.expose();
  EXPECT_NE(concat({a, one(3)}).storage_id(), a.storage_id());
}

TEST_P(Append, ReportsMistakesAsAnyConcatDoes) {
  EXPECT_TRUE(fails(
      [] {
        concat({with_room(), one(1), zeros({1, 1})});
      },
      OD_INVALID_ARGUMENT, {"concat: operand 2", "(1, 1)"}));
  EXPECT_EQ(concat({with_room(), zeros(1, DType::kFloat64)}).dtype(), DType::kFloat64);
}

TEST_P(Append, MakesARingStepCopyOneColumn) {
  constexpr int64_t kHistory = 65;
  constexpr int64_t kSteps = 400;
  constexpr int64_t kColumnBytes = 2 * 16 * 4;
  const Tensor weight = random({16, 16, 1, 3}, 2) * 0.1;
  for (const char* layout : {"nChw8c", "nchw", "nhwc"}) {
    Tensor x = random({2, 16, 1, kHistory}, 1).to_layout(layout);
    const auto step = [&] {
      x = slice(concat({x, conv(x, weight, {}, {.dilation = {1, 32}})}, 3), 3, {-kHistory});
    };
    for (int i = 0; i < 2 * kHistory; ++i) step();
    session.mark();
    for (int i = 0; i < kSteps; ++i) step();
    EXPECT_EQ(x.layout(), layout);
    EXPECT_EQ(session.counted("reorders"), 0);
    EXPECT_EQ(session.counted("dispatches"), 0);
    // The new column, and the history's share of a move once in every kHistory steps.
    EXPECT_LE(session.counted("bytes_copied"), (2 * kSteps + kHistory) * kColumnBytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Append, ::testing::Values("", only_reference()),
                         [](const auto& test) { return test.param.empty() ? "all" : "reference"; });

}  // namespace
}  // namespace opdock::test
