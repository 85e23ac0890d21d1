// Partitions, with a compiler for a few elementwise operators that counts what it is asked.
#include <filesystem>
#include <fstream>
#include <latch>
#include <random>
#include <thread>

#include "opdock/plugin.hpp"
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

struct Vendor {
  uint32_t flags = 0;
  std::string device{};
  std::string version = "1";
  double cost_ns = 1e6;
  od_code refusal = 0;
  bool refuses_cached = false;
  std::atomic<int> compiled{0};
  std::atomic<int> restored{0};
  std::atomic<int> alive{0};
};
Vendor* vendor = nullptr;

// The second operand of a binary operator may repeat along the first's leading axes.
class Elementwise {
 public:
  static void claim(Claiming& graph) {
    for (int32_t index = 0; index < graph.node_count(); ++index) {
      const GraphNode node = graph.node(index);
      const bool knows = node.op() == "add" || node.op() == "multiply" || node.op() == "relu";
      const bool leads = knows && std::ranges::equal(node.input(0).shape(), node.output().shape());
      leads ? graph.take(index, vendor->cost_ns) : graph.decline(index, "it has never heard of it");
    }
  }

  explicit Elementwise(const Partition& partition)
      : inputs_(partition.inputs().begin(), partition.inputs().end()),
        outputs_(partition.outputs().begin(), partition.outputs().end()),
        constants_(partition.edge_count()) {
    if (vendor->refusal != 0) fail(vendor->refusal, "the compiler gave up");
    if (partition.cached() && (vendor->refuses_cached || partition.cached() != "a program"))
      fail(OD_BAD_FILE, "that is no program");
    for (int32_t index = 0; index < partition.node_count(); ++index) {
      const GraphNode node = partition.node(index);
      steps_.push_back({node.op()[0], node.input_edges().front(), node.input_edges().back(),
                        node.output_edge()});
      for (const int32_t edge : node.input_edges()) {
        if (!partition.is_constant(edge)) continue;
        const auto elements = partition.constant<float>(edge);
        constants_[edge].assign(elements.begin(), elements.end());
      }
    }
    ++(partition.cached() ? vendor->restored : vendor->compiled);
    ++vendor->alive;
  }
  Elementwise(const Elementwise&) = delete;
  Elementwise& operator=(const Elementwise&) = delete;
  ~Elementwise() { --vendor->alive; }

  static std::string save() { return "a program"; }

  void run(const Frame& frame) const {
    std::vector<std::vector<float>> edges = constants_;
    for (int i = 0; i < frame.input_count(); ++i) {
      EXPECT_EQ(frame.input_desc(i).device()->name,
                vendor->device.empty() ? "cpu" : vendor->device);
      edges[inputs_[i]].assign(frame.input<float>(i),
                               frame.input<float>(i) + frame.input_desc(i).elements());
    }
    for (const auto& [op, a, b, result] : steps_) {
      for (size_t i = 0; i < edges[a].size(); ++i) {
        const float x = edges[a][i];
        const float y = edges[b][i % edges[b].size()];
        edges[result].push_back(op == 'a' ? x + y : (op == 'm' ? x * y : std::max(x, 0.0F)));
      }
    }
    for (int i = 0; i < std::ssize(outputs_); ++i)
      std::ranges::copy(edges[outputs_[i]], frame.output<float>(i));
  }

 private:
  struct Step {
    char op;
    int32_t a;
    int32_t b;
    int32_t result;
  };

  std::vector<int32_t> inputs_;
  std::vector<int32_t> outputs_;
  std::vector<std::vector<float>> constants_;
  std::vector<Step> steps_;
};

void add_vendor(Registrar& registrar) {
  registrar.option("level", "How hard it tries", 1);
  add_partitioner<Elementwise>(registrar, {.version = vendor->version,
                                           .flags = vendor->flags,
                                           .device = vendor->device,
                                           .cache = registrar.path_option("cache", "A folder")});
}

const std::string kPrefer = "[dispatch]\nprefer = ['vendor']\n";

Block network(uint64_t seed = 1) {
  Block block = hybrid([](const Block& self, const Value& in) {
    const Tensor first = [&] {
      const Label label("/encoder/0");
      return relu(in[0].tensor() * self.parameter("gain"));
    }();
    const Label label("/decoder/0");
    return relu(first + tanh(first) + self.parameter("bias"));
  });
  block.set_parameter("gain", random({5}, seed));
  block.set_parameter("bias", random({5}, seed + 100));
  return block;
}

::testing::AssertionResult gives_the_eager_result(const Block& block, const Tensor& x) {
  return close(block(x).tensor(), block.copy()(x).tensor(), 1e-6);
}

class Partitions : public ::testing::Test {
 protected:
  Partitions() { vendor = &own; }
  void TearDown() override {
    session.reset();
    EXPECT_EQ(own.alive, 0);
  }

  void start(const std::string& policy) {
    session.reset();
    session.emplace(policy);
    session->runtime.add_plugin(plugin_def<add_vendor>("vendor", ""));
    session->warnings.clear();
  }
  std::string cached(const std::string& more = "") const {
    return text(kPrefer, "[plugins.options.vendor]\ncache = '", folder / "cache", "'\n", more);
  }
  static std::vector<Value> records_of(const Block& block) {
    return explain([&] { block(random({3, 5}, 7)); });
  }
  static std::string partitions_of(const Block& block) {
    std::string words;
    for (const Value& record : records_of(block)) {
      if (record["partition"].is_none()) continue;
      words += '[';
      for (const Value& call : record["partition"]["calls"].items())
        words += call["op"].string()[0];
      words += ']';
    }
    return words;
  }
  // What the first record that has a lost claim says of it.
  static std::string first_loss(const Block& block) {
    for (const Value& record : records_of(block)) {
      for (const Value& loser : record["candidates"].items()) {
        if (loser["backend"].string() == "vendor") return loser["why"].string();
      }
    }
    return "";
  }

  Vendor own;
  TempDir folder;
  std::optional<Session> session;
};

TEST_F(Partitions, APathThroughAnotherBackendSplitsThem) {
  start(kPrefer);
  const Block block = network();
  EXPECT_EQ(kernels_of(block, random({3, 5}, 7)), "vendor.partition tanh vendor.partition");
  EXPECT_EQ(partitions_of(block), "[mr][aar]");
  EXPECT_EQ(records_of(block)[0]["how"].string(), "partition");
  EXPECT_EQ(records_of(block)[0]["reason"].string(), "the policy prefers it");
  EXPECT_EQ(first_loss(block), "it declined: it has never heard of it");
  EXPECT_TRUE(gives_the_eager_result(block, random({3, 5}, 8)));
  EXPECT_EQ(own.compiled, 2);
  EXPECT_EQ(session->counted("partitions_compiled"), 2);
  EXPECT_TRUE(session->warnings.empty());
}

TEST_F(Partitions, RandomGraphsGiveTheEagerResultsAndRandomNumbers) {
  own.flags = OD_PARTITIONER_ANY_SIZE;
  start(kPrefer);
  for (uint32_t seed = 0; seed < 60; ++seed) {
    const Block block = hybrid([seed](const Block& /*self*/, const Value& in) {
      std::mt19937 bits(seed);
      std::vector<Tensor> all{in[0].tensor()};
      for (int i = 0; i < 14; ++i) {
        const Tensor a = all[bits() % all.size()];
        const Tensor b = all[bits() % all.size()];
        const std::array ops{"add", "multiply", "relu", "tanh", "random_like", "subtract"};
        const size_t op = bits() % ops.size();
        all.push_back(op < 2 || op == 5 ? call(ops[op], {a, b}) : call(ops[op], {a}));
      }
      return Value::tuple({all.back(), all[bits() % all.size()], all[bits() % all.size()]});
    });
    for (const int64_t rows : {3, 4, 9, 1, 0}) {
      const Tensor x = random({rows, 5}, seed);
      session->context.seed(seed);
      const Value got = block(x);
      session->context.seed(seed);
      const Value expected = block.copy()(x);
      for (size_t i = 0; i < 3; ++i)
        ASSERT_TRUE(close(got[i].tensor(), expected[i].tensor(), 1e-5)) << seed;
    }
  }
  EXPECT_GT(own.compiled, 60);
}

TEST_F(Partitions, WithoutThePolicyTheEstimatesDecide) {
  start("");
  EXPECT_EQ(partitions_of(network()), "");
  EXPECT_NE(first_loss(network()).find("its partition of 2 calls costs more"), std::string::npos);
  own.cost_ns = 0;
  EXPECT_EQ(partitions_of(network()), "[mr][aar]");
}

TEST_F(Partitions, ThePolicyDecidesNodeByNode) {
  const auto under = [&](const std::string& policy) {
    start(policy);
    return partitions_of(network());
  };
  const std::string rule = "[[rule]]\nbackend = 'vendor'\n";
  EXPECT_EQ(under(rule + "label = 'encoder*'"), "[mr]");
  EXPECT_EQ(under(rule + "op = ['add', 'tanh']\noptional = true\n" + pinned("relu", "reference") +
                  pinned("multiply", "reference")),
            "[aa]");
  EXPECT_EQ(under(kPrefer + pinned("multiply", "reference")), "[r][aar]");
  EXPECT_NE(first_loss(network()).find("names another"), std::string::npos);
  EXPECT_EQ(under("dispatch.prefer = ['reference', 'vendor']"), "");
  EXPECT_EQ(first_loss(network()), "the policy prefers reference");
  EXPECT_EQ(under(kPrefer + "avoid = ['vendor']"), "");
  EXPECT_EQ(under(kPrefer + without("'partition'")), "");
  EXPECT_TRUE(fails([&] { under(rule); }, OD_UNSUPPORTED,
                    {"/decoder/0", "tanh", "never heard", "policy:1"}));
  EXPECT_EQ(values(tanh(zeros(1))), std::vector{0.0});  // an eager call is in no partition
}

TEST_F(Partitions, ARefusalLeavesTheNodesToKernelsAndAFailureIsTheCalls) {
  start(kPrefer);
  own.refusal = OD_UNSUPPORTED;
  EXPECT_TRUE(gives_the_eager_result(network(), random({3, 5}, 2)));
  EXPECT_NE(first_loss(network()).find("the compiler gave up"), std::string::npos);
  own.refusal = OD_FAILED;
  const Block block = network();
  EXPECT_TRUE(fails([&] { records_of(block); }, OD_FAILED, {"vendor", "the compiler gave up"}));
  own.refusal = 0;
  EXPECT_EQ(partitions_of(block), "[mr][aar]");
}

TEST_F(Partitions, ManyFirstCallsCompileOnce) {
  start(kPrefer);
  const Block block = network();
  const Tensor x = random({3, 5}, 2);
  const Tensor expected = block.copy()(x).tensor();
  constexpr int kThreads = 8;
  std::latch together(kThreads);
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      const Context context(session->runtime);
      together.arrive_and_wait();
      EXPECT_TRUE(close(block(x).tensor(), expected, 1e-6));
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(own.compiled, 2);
}

TEST_F(Partitions, OneServesEverySizeOnlyIfItSaysSo) {
  for (const uint32_t flags : {0U, OD_PARTITIONER_ANY_SIZE}) {
    own.flags = flags;
    own.compiled = 0;
    start(kPrefer);
    const Block block = network();
    for (const int64_t rows : {2, 3, 4, 5, 6, 3})
      EXPECT_TRUE(gives_the_eager_result(block, random({rows, 5}, rows)));
    EXPECT_EQ(own.compiled, flags != 0 ? 2 : 10);
    EXPECT_EQ(session->counted("templates"), flags != 0 ? 2 : 5);
    EXPECT_EQ(session->counted("calls.vendor"), 12);
  }
}

TEST_F(Partitions, TheyFollowTheWeightsAndDieWithThem) {
  start(kPrefer);
  const Tensor x = random({3, 5}, 2);
  std::optional<Block> first = network(1);
  const Block second = network(2);
  EXPECT_TRUE(gives_the_eager_result(*first, x));
  EXPECT_TRUE(gives_the_eager_result(second, x));
  EXPECT_EQ(own.alive, 4);
  first.reset();
  EXPECT_EQ(own.alive, 2);
  for (uint64_t seed = 0; seed < 5; ++seed) {
    second.set_parameter("gain", random({5}, seed + 10));
    EXPECT_TRUE(gives_the_eager_result(second, x));
    EXPECT_EQ(own.alive, 2);
  }
  const od_operand exposed = second.parameter("bias").expose();
  for (const float bias : {3.0F, 4.0F}) {
    *static_cast<float*>(exposed.buffer) = bias;
    EXPECT_TRUE(gives_the_eager_result(second, x));
  }
}

TEST_F(Partitions, TrainingStaysWithTheKernels) {
  start(kPrefer);
  session->context.set_training(true);
  EXPECT_EQ(partitions_of(network()), "");
}

TEST_F(Partitions, OperandsGoToTheDeviceThatItNames) {
  own.device = "absent";
  start(kPrefer);
  EXPECT_NE(first_loss(network()).find("unknown device"), std::string::npos);
  own.device = "cpu_shared";
  start(kPrefer);
  EXPECT_TRUE(gives_the_eager_result(network(), random({3, 5}, 2)));
  EXPECT_EQ(session->counted("calls.vendor"), 2);
}

TEST_F(Partitions, TheCacheIsKeyedByAllThatMatters) {
  const auto compiles = [&](const std::string& policy, uint64_t seed = 1, int64_t rows = 3) {
    start(policy);
    own.compiled = 0;
    EXPECT_TRUE(gives_the_eager_result(network(seed), random({rows, 5}, 2)));
    return own.compiled.load();
  };
  EXPECT_EQ(compiles(cached()), 2);
  EXPECT_EQ(compiles(cached()), 0);
  EXPECT_EQ(session->counted("partitions_restored"), 2);
  EXPECT_TRUE(records_of(network())[0]["partition"]["from_cache"].flag());
  EXPECT_EQ(compiles(cached(), 2), 2);
  EXPECT_EQ(compiles(cached(), 1, 4), 2);
  EXPECT_EQ(compiles(cached("level = 2")), 2);
  own.version = "2";
  EXPECT_EQ(compiles(cached()), 2);
  own.refuses_cached = true;
  EXPECT_EQ(compiles(cached()), 2);
  own.refuses_cached = false;

  for (const int damage : {0, 1, 2}) {
    for (const auto& entry : std::filesystem::directory_iterator(folder / "cache")) {
      if (damage < 2) std::filesystem::resize_file(entry, damage * entry.file_size() / 2);
      if (damage == 2) std::fstream(entry.path()).seekp(-1, std::ios::end) << '!';
    }
    own.restored = 0;
    EXPECT_EQ(compiles(cached()), 2);
    EXPECT_EQ(own.restored, 0);
    EXPECT_EQ(compiles(cached()), 0);
  }
}

TEST_F(Partitions, ACacheThatCannotBeWrittenOnlyWarns) {
  folder.write("cache", "a file");
  start(cached());
  EXPECT_TRUE(gives_the_eager_result(network(), random({3, 5}, 2)));
  ASSERT_EQ(session->warnings.size(), 1);
  EXPECT_NE(session->warnings[0].find("is not cached"), std::string::npos);
}

}  // namespace
}  // namespace opdock::test
