#include "core/fixtures.hpp"
#include "plugins/late/probe.hpp"

namespace opdock::test {
namespace {

class Device : public ::testing::Test {
 protected:
  const late::Probe& probe() const {
    const void* table = nullptr;
    check(od_get_api(), od_runtime_extension(session.runtime.get(), late::kProbeName, 1, &table));
    return *static_cast<const late::Probe*>(table);
  }

  // With no cache, a buffer that is released too early is really gone.
  Session session{kLoadLate + "[memory]\ncache_megabytes = 0"};
  Tensor x = iota(4).to_device("late");
};

TEST_F(Device, RunOnlyEnqueuesAndReadingWaits) {
  const Tensor y = x + x;
  EXPECT_EQ(y.device(), "late:0");
  EXPECT_EQ(probe().pending_tasks, 2);
  EXPECT_EQ(values(y), (Numbers{0, 2, 4, 6}));
  EXPECT_EQ(probe().pending_tasks, 0);
}

TEST_F(Device, BuffersLiveUntilTheirWorkIsDone) {
  Tensor y = (x + x) + (x + 1);
  x = {};
  EXPECT_EQ(values(y), (Numbers{1, 4, 7, 10}));
  y = {};
  EXPECT_EQ(probe().live_bytes, 0);
}

TEST_F(Device, TheHostRunsOnlySoFarAhead) {
  for (int i = 0; i < 2000; ++i) x + x;
  EXPECT_EQ(probe().pending_tasks, 1024);
}

TEST_F(Device, AWriteOnTheHostDoesNotReachAPendingUpload) {
  Tensor host = iota(4);
  const Tensor uploaded = host.to_device("late");
  host += 10;
  std::array<float, 2> memory{1, 2};
  const Tensor from_memory = wrap(Desc(DType::kFloat32, Shape{2}), memory.data()).to_device("late");
  memory[0] = 9;
  EXPECT_EQ(values(uploaded), (Numbers{0, 1, 2, 3}));
  EXPECT_EQ(values(from_memory), (Numbers{1, 2}));
}

TEST_F(Device, AnotherQueueWaitsForTheWriter) {
  const Tensor y = x + x;
  const Context other(session.runtime);
  EXPECT_EQ(values(y + 1), (Numbers{1, 3, 5, 7}));
}

TEST_F(Device, AWriteInPlaceWaitsForReadersOnOtherQueues) {
  const Tensor read_earlier = x + 100;
  const uint64_t storage = x.storage_id();
  const Context other(session.runtime);
  x += 1;
  EXPECT_EQ(x.storage_id(), storage);
  EXPECT_EQ(values(x), (Numbers{1, 2, 3, 4}));
  EXPECT_EQ(values(read_earlier), (Numbers{100, 101, 102, 103}));
}

TEST_F(Device, ViewsAndAppendsWorkAsOnTheCpu) {
  const Tensor step = slice(x, 0, {1, 2});
  for (int i = 0; i < 20; ++i) x = slice(concat({x, slice(x, 0, {-1}) + step}), 0, {-4});
  EXPECT_EQ(values(slice(x, 0, {.step = -1})), (Numbers{23, 22, 21, 20}));
  EXPECT_GE(session.counted("appends"), 15);
  EXPECT_EQ(session.counted("fallbacks"), 0);
}

TEST_F(Device, AnOperatorWithoutAKernelFallsBackAndReturns) {
  session.mark();
  const Tensor y = slice(x, 0, {.step = -2}) * 4;
  EXPECT_EQ(y.device(), "late:0");
  EXPECT_EQ(session.counted("fallbacks"), 1);
  EXPECT_EQ(values(y), (Numbers{12, 4}));
  session.runtime.configure_text(kLoadLate + "[dispatch]\nfallback = 'error'");
  EXPECT_TRUE(fails([&] { relu(x); }, OD_UNSUPPORTED, {"relu", "on late:0", "off the device"}));
}

TEST_F(Device, ADecompositionKeepsTheWorkOnTheDevice) {
  session.mark();
  const Tensor y = stack({x, x}, 1);
  EXPECT_EQ(session.counted("transfers"), 0);
  EXPECT_EQ(values(y), (Numbers{0, 0, 1, 1, 2, 2, 3, 3}));
}

TEST_F(Device, BlockedTensorsTravelAndConvert) {
  const Tensor plain = random({2, 3, 2, 2}, 1);
  const Tensor there = plain.to_device("late").to_layout("nChw8c").to_device("late:1");
  EXPECT_EQ(there.layout(), "nChw8c");
  EXPECT_TRUE(close(there, plain));
  EXPECT_TRUE(close(reshape(transpose(there), -1), reshape(transpose(plain), -1)));
}

TEST_F(Device, OperandsOnTwoDevicesAreAnError) {
  EXPECT_TRUE(fails([&] { x + iota(4); }, OD_INVALID_ARGUMENT, {"operand 1 is on cpu", "late:0"}));
  EXPECT_TRUE(fails([&] { x + x.to_device("late:1"); }, OD_INVALID_ARGUMENT, {"late:1", "late:0"}));
  EXPECT_TRUE(fails([&] { x.to_device("late:2"); }, OD_NOT_FOUND, {"late:2", "late:1"}));
}

TEST_F(Device, HostSpacesMixAndGivePlainCpuResults) {
  const Tensor pinned = iota(4).to_device("late_host");
  EXPECT_EQ(pinned.device(), "late_host");
  EXPECT_EQ((pinned + iota(4)).device(), "cpu");
  EXPECT_EQ(values(pinned + pinned), (Numbers{0, 2, 4, 6}));
}

TEST_F(Device, ALateFailureSurfacesAtTheNextWaitAndNamesTheOperator) {
  const Tensor bad = sqrt(x + late::kPoison);
  EXPECT_TRUE(
      fails([&] { session.context.wait(); }, OD_FAILED, {"sqrt failed on late:0", "poison"}));
  EXPECT_EQ(values(x), (Numbers{0, 1, 2, 3}));
  EXPECT_TRUE(fails([&] { values(bad); }, OD_FAILED, {"sqrt"}));
}

TEST_F(Device, RunningOutOfMemoryIsSurvived) {
  EXPECT_TRUE(
      fails([] { zeros(late::kDeviceBytes).to_device("late"); }, OD_OUT_OF_MEMORY, {"late:0"}));
  // Each of these is garbage that only its pending upload holds.
  for (int i = 0; i < 4; ++i) zeros(late::kDeviceBytes / 8).to_device("late");
  EXPECT_EQ(values(x + x), (Numbers{0, 2, 4, 6}));
}

TEST_F(Device, AHostCanSupplyItsOwnQueue) {
  int native = 0;
  session.context.set_queue("late", &native);
  EXPECT_EQ(probe().last_native_queue, &native);
  EXPECT_EQ(values(x + x), (Numbers{0, 2, 4, 6}));
  EXPECT_TRUE(
      fails([&] { session.context.set_queue("cpu", &native); }, OD_INVALID_ARGUMENT, {"queues"}));
}

}  // namespace
}  // namespace opdock::test
