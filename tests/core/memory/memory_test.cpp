#include <thread>

#include "support/support.hpp"

namespace opdock::test {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(Memory, AFreedBufferIsReused) {
  const Session session;
  const void* first = zeros(kMiB).expose().buffer;
  EXPECT_EQ(session.runtime.counter("bytes_cached"), 4 * kMiB);
  EXPECT_EQ(zeros(kMiB - 100).expose().buffer, first);
  session.runtime.trim();
  EXPECT_EQ(session.runtime.counter("bytes_cached"), 0);
}

TEST(Memory, LargeBuffersAreAlignedToHugePages) {
  const Session session;
  EXPECT_EQ(reinterpret_cast<uintptr_t>(zeros(kMiB).expose().buffer) % (2 * kMiB), 0);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(zeros(3).expose().buffer) % 64, 0);
}

TEST(Memory, TheCacheStaysWithinThePolicysBound) {
  const Session session("[memory]\ncache_megabytes = 8");
  for (int64_t size = kMiB / 8; size < 4 * kMiB; size += size / 4) {
    zeros(size);
    EXPECT_LE(session.runtime.counter("bytes_cached"), 8 * kMiB);
  }
  EXPECT_GT(session.runtime.counter("bytes_cached"), 0);
  EXPECT_EQ(session.runtime.counter("bytes_in_use"), 0);
}

TEST(Memory, ThePlanCacheForgetsTheLeastRecentlyUsed) {
  Session session;
  const auto plan_for = [&](int64_t size) {
    const Context without_recent_plans(session.runtime);
    session.mark();
    relu(zeros(size));
    return session.counted("dispatches");
  };
  EXPECT_EQ(plan_for(1), 1);
  EXPECT_EQ(plan_for(1), 0);
  for (int64_t size = 2; size < 5000; ++size) relu(zeros(size));
  EXPECT_EQ(plan_for(4999), 0);
  EXPECT_EQ(plan_for(1), 1);
}

TEST(Memory, HandlesOutliveTheirRuntimeAndContext) {
  Tensor tensor;
  Block block;
  {
    const Session session;
    tensor = relu(iota(kMiB));
    block = Block::define("Empty", [](const Block&, const Value&) { return Value(); });
  }
  block.set_parameter("weight", tensor);
  EXPECT_EQ(block.parameter("weight").shape(), Shape{kMiB});
}

TEST(Memory, TwoRuntimesShareNothing) {
  const Session first;
  const Tensor x = iota(4);
  const Session second;
  EXPECT_EQ(second.runtime.counter("allocations"), 0);
  EXPECT_TRUE(fails([&] { relu(x); }, OD_INVALID_ARGUMENT, {"another runtime"}));
  EXPECT_TRUE(fails([&] { transpose(x); }, OD_INVALID_ARGUMENT, {"another runtime"}));
}

TEST(Memory, ThreadsShareTensorsWhileThePolicyChanges) {
  const Session session;
  const Tensor x = random({16, 64}, 1);
  const Tensor weight = random({64, 32}, 2);
  const Tensor expected = relu(matmul(x, weight));
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const Context context(session.runtime);
      for (int i = 0; i < 200; ++i) EXPECT_TRUE(close(relu(matmul(x, weight)), expected, 1e-5));
    });
  }
  for (int i = 0; i < 40; ++i) session.runtime.configure_text(i % 2 == 0 ? only_reference() : "");
}

}  // namespace
}  // namespace opdock::test
