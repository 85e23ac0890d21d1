// Small inputs that have broken other tensor frameworks.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>

#include "operators/backends.hpp"

namespace opdock::test {
namespace {

OPDOCK_BACKEND_SUITE(Cases, backends());

Tensor blocked(const Tensor& x) { return x.to_layout("nChw8c"); }

// (1, channels, 6, 6), where channel c holds first + c.
Tensor numbered_channels(int64_t channels, double first) {
  return broadcast_to(iota({1, channels, 1, 1}) + first, {1, channels, 6, 6});
}

TEST_P(Cases, ASliceAcrossChannelBlocksStaysBlocked) {
  const Tensor part = slice(blocked(numbered_channels(16, 0)), 1, {5, 11});
  EXPECT_TRUE(close(part, numbered_channels(6, 5)));
  EXPECT_EQ(part.layout(), "nChw8c");
  EXPECT_TRUE(padding_is_zero(part));
}

TEST_P(Cases, RepeatedSlicesOfBlocksCopyOnlyWhereTheyMust) {
  const Tensor x = blocked(numbered_channels(16, 0));
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_TRUE(close(slice_axis(x, 1, 5, 11), numbered_channels(6, 5)));
    EXPECT_TRUE(close(slice_axis(x, 1, 4, 10), numbered_channels(6, 4)));
    EXPECT_EQ(slice_axis(x, 1, 8, 16).storage_id(), x.storage_id());
  }
}

TEST_P(Cases, ASliceLeavesNoLiveDataInItsPadding) {
  Tensor x = blocked(numbered_channels(16, 0));
  assign(x, {{}, {5, 6}}, NAN);
  const Tensor part = slice(x, 1, {0, 5});
  EXPECT_TRUE(close(conv(part, ones({1, 5, 1, 1})), full({1, 1, 6, 6}, 10)));
  EXPECT_TRUE(padding_is_zero(part));
}

TEST_P(Cases, APointwiseOperatorLeavesPaddingOutOfASum) {
  const Tensor y = exp(blocked(zeros({1, 3, 2, 2})));
  EXPECT_EQ(sum(y).item<float>(), 12);
  EXPECT_TRUE(padding_is_zero(y));
}

TEST_P(Cases, AConcatOfPaddedOperandsKeepsThePaddingZero) {
  const Tensor joined = concat(
      {blocked(from_values({1}, {1, 1, 1, 1})), blocked(from_values({2, 3}, {1, 1, 2, 1}))}, 2);
  EXPECT_TRUE(close(joined, from_values({1, 2, 3}, {1, 1, 3, 1})));
  EXPECT_TRUE(padding_is_zero(joined));
}

TEST_P(Cases, AssigningATensorToItsReverseReversesIt) {
  Tensor x = iota(100);
  assign(x, {{.step = -1}}, x);
  EXPECT_TRUE(close(x, 99 - iota(100)));
}

TEST_P(Cases, AssigningToOneRowOfABroadcastChangesOnlyThatRow) {
  Tensor x = broadcast_to(zeros(2), {3, 2});
  assign(x, {{0, 1}}, 1);
  EXPECT_TRUE(close(x, from_values({1, 1, 0, 0, 0, 0}, {3, 2})));
}

TEST_P(Cases, AnOverlappingAssignmentReadsTheOldValues) {
  Tensor x = iota({3, 3});
  assign(x, {{}, {.begin = 1}}, slice(x, 1, {.end = -1}));
  EXPECT_TRUE(close(x, from_values({0, 0, 1, 3, 3, 4, 6, 6, 7}, {3, 3})));
}

TEST_P(Cases, ExpAndLogGiveTheSpecialValuesOfC) {
  EXPECT_TRUE(close(exp(from_values({200, NAN}, 2)), from_values({INFINITY, NAN}, 2)));
  EXPECT_TRUE(close(log(from_values({0, -1}, 2)), from_values({-INFINITY, NAN}, 2)));
}

TEST_P(Cases, ACastFromFloat64ToSixteenBitsRoundsOnce) {
  // By way of float32 these would be ties, and round down to 1.
  EXPECT_EQ(values(cast(array<double>({1 + 0x1p-11 + 0x1p-40}), DType::kFloat16))[0], 1 + 0x1p-10);
  EXPECT_EQ(values(cast(array<double>({1 + 0x1p-8 + 0x1p-40}), DType::kBFloat16))[0], 1 + 0x1p-7);
}

TEST_P(Cases, SlicesMayBeEmpty) {
  EXPECT_EQ(slice(iota(3), {{1, 1}}).shape(), Shape{0});
  EXPECT_EQ(slice(zeros({0, 3}), {{.step = -1}}).shape(), (Shape{0, 3}));
}

TEST_P(Cases, SliceClampsItsBoundsButSliceAxisDoesNot) {
  EXPECT_TRUE(close(slice(iota(10), {{.begin = -1025}}), iota(10)));
  EXPECT_TRUE(fails([] { slice_axis(iota(10), 0, -1025); }, OD_OUT_OF_RANGE,
                    {"slice_axis", "-1025", "10"}));
}

TEST_P(Cases, SplitGivesEachPartOfABlockedAxis) {
  const std::vector<Tensor> parts = split(blocked(numbered_channels(19, 0)), {8, 3, 0, 8}, 1);
  double first = 0;
  for (const Tensor& part : parts) {
    EXPECT_TRUE(close(part, numbered_channels(part.extent(1), first)));
    EXPECT_TRUE(padding_is_zero(part));
    first += static_cast<double>(part.extent(1));
  }
  EXPECT_EQ(first, 19);
}

TEST_P(Cases, AConcatSkipsAnEmptyOperand) {
  const Tensor row = from_values({1, 2, 3, 4}, {1, 4});
  EXPECT_TRUE(close(concat({zeros({0, 4}), row}), row));
}

TEST_P(Cases, ALongFloat32SumDoesNotStall) {
  constexpr int64_t kRows = int64_t{1} << 25;
  const Tensor x = array(std::vector<float>(3 * kRows, 1), {kRows, 3});
  EXPECT_TRUE(close(sum(x, 0), full(3, kRows)));
}

TEST_P(Cases, ARepeatedSumGivesTheSameBits) {
  const Tensor x = random({700, 300}, 1);
  for (const Shape& axes : {Shape{0}, Shape{1}, Shape{0, 1}}) {
    EXPECT_EQ(values(sum(x, axes)), values(sum(x, axes)));
  }
}

TEST_P(Cases, OffsetsReachPastTwoToThe31Elements) {
  constexpr int64_t kColumns = int64_t{1} << 31;
  // Pages that are only read cost no memory, and huge ones few faults.
  const std::shared_ptr<void> memory(mmap(nullptr, 2 * kColumns, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                                     [](void* pages) { munmap(pages, 2 * kColumns); });
  ASSERT_NE(memory.get(), MAP_FAILED);
  madvise(memory.get(), 2 * kColumns, MADV_HUGEPAGE);
  static_cast<uint8_t*>(memory.get())[2 * kColumns - 1] = 1;
  const Tensor x = wrap(Desc::plain(Desc(DType::kUInt8, Shape{2, kColumns})), memory.get());
  EXPECT_EQ(copy(slice(x, {{.begin = -1}, {.begin = -1}})).item<uint8_t>(), 1);
  EXPECT_EQ(values(gather(x, array<int64_t>({kColumns - 1}), 1)), (std::vector<double>{0, 1}));
  // oneDNN has no sum, so it would only repeat the slow run of `reference`.
  if (GetParam().name != "onednn") {
    EXPECT_EQ(sum(x).item<uint64_t>(), 1);
  }
}

TEST_P(Cases, AForkedChildRunsAPreparedConvolution) {
  const Tensor x = random({2, 32, 24, 24}, 1);
  const Tensor weight = random({32, 32, 3, 3}, 2);
  const Tensor square = random({200, 200}, 3);
  const auto work = [&] {
    return std::pair(values(conv(x, weight)), values(matmul(square, square)));
  };
  const auto expected = work();
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(30);  // turns a hang into a failure
    _exit(work() == expected ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(work(), expected);
}

}  // namespace
}  // namespace opdock::test
