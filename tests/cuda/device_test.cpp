// Memory, streams and failures.
#include <fstream>
#include <thread>

#include "emulated.hpp"

namespace opdock::test {
namespace {

using emulation::kProbe;
using Numbers = std::vector<double>;

TEST_F(Cuda, UploadsAndKernelsDoNotWait) {
  const Tensor y = exp(there(zeros(3))) + there(ones(3));
  EXPECT_EQ(kProbe.counts().pending, 4);
  EXPECT_EQ(values(y), (Numbers{2, 2, 2}));
}

TEST_F(Cuda, AnUploadMayBeLargerThanAllItsStages) {
  const Tensor x = iota(2'500'001);
  const Tensor before = there(iota(5));
  EXPECT_TRUE(close(there(x), x));
  EXPECT_TRUE(close(before, iota(5)));
}

TEST_F(Cuda, TheHostSurvivesRunningOutOfMemory) {
  const Tensor x = there(iota(4));
  EXPECT_TRUE(fails([&] { exp(broadcast_to(x, {1 << 24, 4})); }, OD_OUT_OF_MEMORY, {"cuda:0"}));
  EXPECT_EQ(values(x + x), (Numbers{0, 2, 4, 6}));
}

TEST_F(Cuda, ABadIndexSurfacesAtTheNextWait) {
  const Tensor x = there(iota(4));
  gather(x, there(from_values({1, 7}, 2, DType::kInt32)));
  EXPECT_TRUE(fails([&] { session.context.wait(); }, OD_OUT_OF_RANGE, {"gather", "index 7", "4"}));
  EXPECT_EQ(values(gather(x, there(from_values({-1}, 1, DType::kInt32)))), Numbers{3});
}

TEST_F(Cuda, ABadIndexSurfacesWithReplayToo) {
  session.runtime.configure_text(policy("[planner]\nreplay = true"));
  const Block lookup = Block::define("Lookup", [](const Block&, const Value& arguments) {
    return gather(arguments[0].tensor(), arguments[1].tensor());
  });
  lookup.hybridize();
  const Tensor x = there(iota(4));
  const auto look_up = [&](double index) {
    return values(lookup(x, there(from_values({index}, 1, DType::kInt32))).tensor())[0];
  };
  for (int i = 0; i < 8; ++i) EXPECT_EQ(look_up(i % 4), i % 4);
  EXPECT_TRUE(fails([&] { look_up(4); }, OD_OUT_OF_RANGE, {"index 4"}));
}

TEST_F(Cuda, AKernelThatFailsIsNamedAtTheNextWait) {
  const Tensor x = there(iota(4));
  const Tensor y = tanh(x);
  kProbe.set_broken(true);
  EXPECT_TRUE(fails([&] { session.context.wait(); }, OD_FAILED, {"tanh", "cuda:0", "launch fail"}));
  kProbe.set_broken(false);
  EXPECT_EQ(values(iota(2) * 2), (Numbers{0, 2}));
}

TEST_F(Cuda, WorkGoesToTheHostsOwnStream) {
  CUstream_st* stream = kProbe.make_stream(1);
  {
    const Context context(session.runtime);
    EXPECT_TRUE(fails([&] { context.set_queue("cuda:0", stream); }, OD_INVALID_ARGUMENT,
                      {"belongs to cuda:1"}));
    context.set_queue("cuda:1", stream);
    const Tensor y = negative(iota(2).to_device("cuda:1"));
    EXPECT_EQ(kProbe.enqueued_on(stream), 2);
    EXPECT_EQ(values(y.to_device("cuda:0")), (Numbers{0, -1}));
  }
  kProbe.destroy_stream(stream);  // a second time would be a use after free
}

TEST_F(Cuda, UsingOneDeviceStartsNoOther) {
  kProbe.take_context(0);
  std::thread([] {
    const Session own(policy("[planner]\nreplay = true"), OD_RUNTIME_NO_BUNDLED_PLUGINS);
    const Block product = Block::define("Product", [](const Block&, const Value& in) {
      return max_pool(matmul(in[0].tensor(), in[0].tensor()), {2});
    });
    product.hybridize();
    const Tensor x = ones({1, 1, 4, 4}).to_device("cpu_pinned").to_device("cuda:1");
    for (int i = 0; i < 4; ++i) EXPECT_EQ(values(product(x).tensor())[0], 4);
    own.runtime.trim();
  }).join();
  EXPECT_TRUE(kProbe.take_context(1));
  EXPECT_FALSE(kProbe.take_context(0));
}

TEST_F(Cuda, PinnedMemoryIsFetchedWhereItLies) {
  const int64_t registered = kProbe.counts().registered;
  mark();
  {
    const Tensor x = iota(1000).to_device("cpu_pinned");
    for (const char* device : {"cuda:0", "cuda:1"}) EXPECT_TRUE(close(x.to_device(device), x));
    EXPECT_EQ(kProbe.counts().bytes_from_registered - marked.bytes_from_registered, 2 * 4000);
    EXPECT_EQ(kProbe.counts().registered, registered + 1);
  }
  session.context.wait();
  session.runtime.trim();
  EXPECT_EQ(kProbe.counts().registered, registered);
}

TEST_F(Cuda, AnEagerLoopReusesItsBuffersWithoutWaiting) {
  Tensor x = there(zeros(300));
  const Tensor one = there(ones(300));
  mark();
  for (int i = 0; i < 1000; ++i) x = x + one;
  EXPECT_GE(kProbe.counts().pending, 1000);
  EXPECT_LE(kProbe.counts().mallocs - marked.mallocs, 2);
  EXPECT_EQ(values(x), Numbers(300, 1000));
  EXPECT_EQ(kProbe.counts().frees, marked.frees);
}

TEST_F(Cuda, ABufferIsReusedOnlyAfterOtherQueuesHaveReadIt) {
  const Context other(session.runtime);
  const Tensor two = there(full(8, 2));
  Tensor read;
  {
    const Context own(session.runtime);
    Tensor first = two + two;
    std::thread([&] {
      const ContextScope scope(other.api(), other.get());
      read = negative(first);
    }).join();
    first = {};
    mark();
    EXPECT_EQ(values(two - two), Numbers(8, 0));
    EXPECT_EQ(kProbe.counts().mallocs, marked.mallocs);
  }
  EXPECT_EQ(values(read), Numbers(8, -4));
}

TEST_F(Cuda, TheHostsFreedBuffersDoNotPushOutTheDevices) {
  session.runtime.configure_text(policy("[memory]\ncache_megabytes = 1"));
  there(zeros(100'000));
  session.context.wait();
  mark();
  for (int64_t size = 100'000; size < 250'000; size += 30'000) zeros(size);
  EXPECT_EQ(kProbe.counts().frees, marked.frees);
}

TEST_F(Cuda, ABadIndexIsRememberedBehindThousandsOfGoodOnes) {
  const Block lookups = Block::define("Lookups", [](const Block&, const Value& in) {
    Tensor y = in[0].tensor();
    for (int i = 0; i < 50; ++i) y = gather(y, in[1].tensor());
    return y;
  });
  lookups.hybridize();
  const Tensor x = there(iota(1));
  const Tensor good = there(zeros(1, DType::kInt32));
  lookups(x, there(from_values({7}, 1, DType::kInt32)));
  for (int i = 0; i < 100; ++i) lookups(x, good);
  EXPECT_TRUE(fails([&] { session.context.wait(); }, OD_OUT_OF_RANGE, {"index 7"}));
}

TEST_F(Cuda, WrappedMemoryIsReadAfterTheHostsWorkOnTheQueue) {
  const Tensor target = there(zeros(2));
  auto* memory = static_cast<float*>(target.expose().buffer);
  kProbe.enqueue(static_cast<CUstream_st*>(session.context.queue("cuda:0")),
                 [&] { memory[1] = 5; });
  const Tensor wrapped =
      wrap(Desc(DType::kFloat32, Shape{2}, Shape{1}, {}, target.desc().device()), memory);
  const Context other(session.runtime);
  EXPECT_EQ(values(wrapped + wrapped), (Numbers{0, 10}));
  EXPECT_TRUE(fails([&] { other.queue("cpu"); }, OD_UNSUPPORTED, {"no queues"}));
}

TEST_F(Cuda, TheLegacyStreamReplays) {
  session.runtime.configure_text(policy("[planner]\nreplay = true"));
  session.context.set_queue("cuda:0", std::bit_cast<void*>(uintptr_t{1}));
  const Block twice = Block::define(
      "Twice", [](const Block&, const Value& in) { return in[0].tensor() + in[0].tensor(); });
  twice.hybridize();
  const Tensor x = there(iota(2));
  mark();
  for (int i = 0; i < 6; ++i) EXPECT_EQ(values(twice(x).tensor()), (Numbers{0, 2}));
  EXPECT_GT(graph_launches(), 0);
}

TEST_F(Cuda, AThreadCanConvolveWhileAnotherCaptures) {
  session.runtime.configure_text(policy("[planner]\nreplay = true"));
  const Tensor x = there(ones({1, 1, 4, 4}));
  const Block square = Block::define(
      "Square", [](const Block&, const Value& in) { return conv(in[0].tensor(), in[0].tensor()); });
  square.hybridize();
  double meanwhile = 0;
  kProbe.interrupt_capture([&] {
    std::thread([&] {
      const Context own(session.runtime);
      EXPECT_NO_THROW(meanwhile = values(conv(x, x))[0]);
    }).join();
  });
  for (int i = 0; i < 6; ++i) EXPECT_EQ(values(square(x).tensor())[0], 16);
  kProbe.interrupt_capture({});
  EXPECT_EQ(meanwhile, 16);
}

TEST_F(Cuda, APoolingThatCudnnRefusesRunsDirectly) {
  const Tensor x = random({1 << 16, 1, 2, 2}, 1);
  const Tensor expected = max_pool(x, {2});
  session.runtime.configure_text(policy(pinned("max_pool", "cuda", "cudnn")));
  mark();
  EXPECT_TRUE(close(max_pool(there(x), {2}), expected));
  EXPECT_EQ(library_calls(), 0);
}

TEST_F(Cuda, AStaticRuntimeOutlivesTheLibraries) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto use_and_exit = [] {
    static const Runtime kRuntime(
        {.policy_text = policy(), .flags = OD_RUNTIME_NO_BUNDLED_PLUGINS});
    {
      const Context context(kRuntime);
      const Tensor x = there(ones({1, 1, 4, 4}));
      values(conv(matmul(x, x), x));
    }
    std::exit(0);
  };
  EXPECT_EXIT(use_and_exit(), ::testing::ExitedWithCode(0), "");
}

#ifdef OPDOCK_HAS_CUDA
// The real plugin, with or without a GPU.
TEST(CudaPlugin, LoadsWithoutItsLibrariesAndSaysWhatItFound) {
  const Session session;
  const std::vector<Value> plugins = session.runtime.report("plugins").items();
  const auto cuda = std::ranges::find_if(
      plugins, [](const Value& plugin) { return plugin["name"].string() == "cuda"; });
  ASSERT_NE(cuda, plugins.end());
  EXPECT_EQ((*cuda)["status"].string(), "loaded");
  const bool has_device = !(*cuda)["spaces"].items().empty();
  EXPECT_TRUE(
      (*cuda)["notes"][size_t{0}].string().starts_with(has_device ? "cuda:0 is " : "no device: "));
  EXPECT_EQ(values(iota(2) * 2), (Numbers{0, 2}));
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    EXPECT_EQ(line.find("libcublas"), std::string::npos);
    EXPECT_EQ(line.find("libcudnn"), std::string::npos);
  }
}
#endif

}  // namespace
}  // namespace opdock::test
