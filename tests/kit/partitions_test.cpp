// The samples `panels`, `npu` and `xnnpack`, as they were built against the installed package.
#include <filesystem>

#include "../../samples/resnet18.hpp"
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

std::string policy_for(const std::string& sample, const std::string& more = "") {
  return text("[plugins]\npaths = ['" KIT_WORK "/", sample, "/build']\nrequire = ['", sample,
              "']\n[dispatch]\nprefer = ['", sample, "']\n", more);
}

// How many of the calls of `op` are in partitions, and how many are not.
std::pair<int, int> inside_and_outside(const Block& block, const Tensor& x, std::string_view op) {
  std::pair<int, int> counts;
  for (const Value& record : explain([&] { block(x); })) {
    counts.second += record["op"].string().ends_with(op) ? 1 : 0;
    if (record["partition"].is_none()) continue;
    for (const Value& call : record["partition"]["calls"].items())
      counts.first += call["op"].string() == op ? 1 : 0;
  }
  return counts;
}

class PartitionSample : public ::testing::TestWithParam<std::string> {};

TEST_P(PartitionSample, RunsAResNet) {
  const Session session(policy_for(GetParam()));
  const Block net = sample::resnet18();
  const Tensor x = random({1, 3, 32, 32}, 1);
  const Tensor expected = net(x).tensor();
  net.hybridize();
  EXPECT_TRUE(close(net(x).tensor(), expected, 1e-4));
  EXPECT_EQ(inside_and_outside(net, x, "conv"), std::pair(20, 0));
  EXPECT_TRUE(session.warnings.empty());
}

TEST_P(PartitionSample, RunsMnist) {
  const char* models = std::getenv("OPDOCK_MODELS");
  if (models == nullptr) GTEST_SKIP() << "OPDOCK_MODELS is not set";
  const Session session(policy_for(GetParam()));
  const Block net = load(text(models, "/mnist/model.onnx"));
  const Tensor x = random({1, 1, 28, 28}, 1);
  EXPECT_TRUE(close(net(x).tensor(), net.copy()(x).tensor(), 1e-4));
  EXPECT_EQ(inside_and_outside(net, x, "conv"), std::pair(2, 0));
  EXPECT_EQ(inside_and_outside(net, x, "matmul"), std::pair(1, 0));
}

INSTANTIATE_TEST_SUITE_P(Each, PartitionSample, ::testing::Values(KIT_PARTITIONERS),
                         [](const auto& sample) { return sample.param; });

TEST(NpuSample, CompilesOnceForAllSizesAndProcessesAndTransfersAtTheCuts) {
  const TempDir folder;
  for (const bool is_first : {true, false}) {
    Session session(
        policy_for("npu", text("[plugins.options.npu]\ncache = '", folder.path(), "'")));
    const Tensor weight = random({4, 4}, 2);
    const auto layers = [&](const Tensor& x) { return tanh(relu(matmul(x, weight) + x)); };
    const Block block = hybrid(layers);
    for (const int64_t rows : {2, 3, 7, 1}) {
      const Tensor x = random({rows, 4}, rows);
      EXPECT_TRUE(close(block(x).tensor(), layers(x), 1e-5));
    }
    EXPECT_EQ(session.counted("partitions_compiled"), is_first ? 1 : 0);
    EXPECT_EQ(session.counted("partitions_restored"), is_first ? 0 : 1);
    EXPECT_EQ(session.counted("transfers"), 8);
  }
}

TEST(NpuSample, StartsAnewWhenItsOptionsChange) {
  const TempDir folder;
  const Session session(policy_for("npu"));
  const Block block = hybrid([](const Tensor& x) { return relu(x); });
  block(ones(2));
  session.runtime.configure(
      folder.write("p.toml", policy_for("npu", "[plugins.options.npu]\ncache = 'c'")));
  block(ones(2));
  EXPECT_FALSE(std::filesystem::is_empty(folder / "c"));
}

TEST(PanelsSample, PacksAWeightOnceForBothOfItsKernels) {
  Session session(policy_for("panels"));
  const Tensor weight = random({19, 21}, 2);
  const Tensor x = random({3, 19}, 1);
  const Tensor expected = relu(matmul(x, weight));
  const Block block = hybrid([&](const Tensor& input) { return relu(matmul(input, weight)); });
  EXPECT_TRUE(close(block(x).tensor(), expected));
  EXPECT_EQ(kernels_of(block, x), "panels.matmul_relu");
  EXPECT_EQ(session.counted("packs"), 1);
}

}  // namespace
}  // namespace opdock::test
