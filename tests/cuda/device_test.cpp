// Memory, streams and failures.
#include <fstream>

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
