// The keys that let one policy serve many models and machines.
#include <filesystem>

#include "opdock/plugin.hpp"
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

struct Seen {
  int level = 0;
  double ratio = 0;
  std::string cache;
} options_seen;

// As good as relu or abs, for operands that are not negative.
struct Copying {
  static void query(Query& query, double cost_ns) {
    if (query.input(0).rank() != 1) return query.decline("it takes only vectors");
    query.offer({.cost_ns = cost_ns, .inputs = {Desc::plain(query.input(0))}});
  }
  static void run(const Frame& frame) {
    std::memcpy(frame.output(), frame.input(0), frame.output_desc().bytes());
  }
};

void add_acme(Registrar& registrar) {
  options_seen = {registrar.option("level", "", 1), registrar.option("ratio", "", 0.5),
                  registrar.path_option("cache", "")};
  for (const char* op : {"relu", "abs"}) {
    registrar.add_kernel<Copying>(op, "quick", 1e6);
    registrar.add_kernel<Copying>(op, "steady", 2e6);
  }
}

const std::string kReference = "[[rule]]\nbackend = 'reference'\n";

class Fleet : public ::testing::Test {
 protected:
  Fleet() { session.runtime.add_plugin(plugin_def<add_acme>("acme", "")); }

  void configure(const std::string& policy) {
    session.warnings.clear();
    session.runtime.configure_text("plugins.disable = ['simd', 'onednn']\n" + policy);
  }
  static std::string kernels(const std::function<void()>& work) {
    std::string names;
    for (const Value& record : explain(work))
      names += record["backend"].string() == "acme" ? record["kernel"].string()[0] : '-';
    return names;
  }
  // Each child calls relu, and then abs under a label.
  static Block network(const std::string& type) {
    const auto layer = [](const Block& /*self*/, const Value& in) {
      const Tensor y = relu(in[0].tensor());
      const Label label("/head/abs [0]");
      return abs(y);
    };
    Block block = Block::define(type, [](const Block& self, const Value& in) {
      return self.child("decoder")(self.child("encoder")(in[0]));
    });
    for (const char* name : {"encoder", "decoder"})
      block.set_child(name, Block::define("Layer", layer));
    return block;
  }

  Session session;
  Tensor x = ones(4);
};

TEST_F(Fleet, RulesGoByModelBlockAndLabelEagerlyAndInPlans) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"op = ['relu', 'a*s']", "qqqq"},
      {"model = 'N*t'", "qqqq"},
      {"model = 'Other'", "----"},
      {"block = 'encoder'", "qq--"},
      {"block = ['Net.dec*']\nop = 'relu'", "--q-"},
      {"block = 'coder'", "----"},
      {"label = 'head*'", "-q-q"},
      {"label = '/head/abs [0]'\nblock = 'decoder'", "---q"}};
  for (const auto& [matchers, expected] : cases) {
    configure(text("[[rule]]\nbackend = 'acme'\n", matchers, '\n', kReference));
    const Block block = network("Net");
    for (const bool hybridized : {false, true}) {
      block.hybridize(hybridized);
      for (const Tensor& input : {x, x, ones(5), ones(6)})
        EXPECT_EQ(kernels([&] { block(input); }), expected) << matchers;
    }
  }
}

TEST_F(Fleet, AScopedChoiceDoesNotLeakToTheSameCallElsewhere) {
  configure("[[rule]]\nbackend = 'acme'\nlabel = 'mine'\n" + kReference);
  session.mark();
  for (int i = 0; i < 3; ++i) {
    relu(x);
    const Label label("mine");
    relu(x);
  }
  EXPECT_EQ(session.counted("calls.acme"), 3);
  EXPECT_EQ(session.counted("calls.reference"), 3);
}

TEST_F(Fleet, AnOptionalRuleGivesWayToTheNext) {
  const std::string rest = "[[rule]]\nbackend = 'acme'\nkernel = 'steady'\noptional = true\n";
  configure("[[rule]]\nbackend = 'absent'\noptional = true\n" + rest);
  EXPECT_EQ(kernels([&] { relu(x); }), "s");
  const Value record = explain([] { relu(ones({2, 2})); }).back();
  EXPECT_EQ(record["backend"].string(), "reference");
  EXPECT_NE(record["reason"].string().find("optional rule at policy:5"), std::string::npos);
  EXPECT_EQ(kernels([&] { exp(x); }), "-");
  configure("[[rule]]\nbackend = 'acme'\nuse_layout = 'nhwc'\noptional = true\n" + rest);
  EXPECT_EQ(kernels([&] { relu(x); }), "s");
}

TEST_F(Fleet, AnAvoidedKernelRunsOnlyIfARuleNamesIt) {
  configure("dispatch.avoid = ['Acme/qu*']");
  const Value record = explain([&] { relu(x); }).back();
  EXPECT_EQ(record["kernel"].string(), "steady");
  EXPECT_EQ(record["candidates"][0]["why"].string(), "the policy avoids it, at policy:2");
  configure("dispatch.avoid = ['acme']\n" + pinned("abs", "acme", "quick"));
  EXPECT_EQ(kernels([&] { abs(relu(x)); }), "-q");
}

TEST_F(Fleet, WhatIsNotThereIsReportedWithTheNearestName) {
  const TempDir folder;
  std::filesystem::create_directory(folder / "plugins");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"plugins.paths = ['" + folder / "plugnis/a.so']",
       R"(does not exist; did you mean "plugins"?)"},
      {"[[rule]]\nbackend = 'acne'", R"("acne" was not found; did you mean "acme"?)"},
      {"[[rule]]\nbackend = 'acme'\nkernel = 'quack'", R"("quack"; did you mean "quick"?)"},
      {"[[rule]]\nbackend = 'acme'\nop = 'exp'", R"("acme" has no kernel for exp)"},
      {"[[rule]]\nbackend = 'acme'\ndevice = 'cpo'", R"("cpo" in [[rule]]; did you mean "cpu"?)"},
      {"dispatch.avoid = ['acme/stedy']", R"(did you mean "acme/steady"?)"},
      {"plugins.options.acmi.level = 2", R"(did you mean "acme"?)"}};
  for (const auto& [policy, message] : cases) {
    configure(policy);
    ASSERT_EQ(session.warnings.size(), 1) << policy;
    EXPECT_TRUE(session.warnings[0].starts_with("policy:2: ") &&
                session.warnings[0].ends_with(message))
        << session.warnings[0];
    const Value problem = session.runtime.report("policy")["problems"][0];
    EXPECT_EQ(problem["message"].string(), session.warnings[0]);
    EXPECT_FALSE(problem["foreseen"].flag());
    session.runtime.set_threads(1);
    EXPECT_EQ(session.warnings.size(), 1);
  }
  EXPECT_TRUE(fails([&] { configure("[[rule]]\nbackend = 'acme'\nop = ['relu', 'cnov*']"); },
                    OD_BAD_FILE, {"policy:4", "cnov*"}));
  EXPECT_TRUE(
      fails([&] { configure("[[rule]]\nbackend = 'acme'\nop = []"); }, OD_BAD_FILE, {"empty"}));
}

TEST_F(Fleet, ARequiredPluginMustLoad) {
  configure("plugins.require = ['ACME']");
  EXPECT_TRUE(fails([&] { configure("plugins.require = ['acne']"); }, OD_NOT_FOUND,
                    {"policy:2", "required", "did you mean \"acme\""}));
  EXPECT_TRUE(fails([&] { configure("plugins.require = ['simd']"); }, OD_NOT_FOUND, {"required"}));
}

TEST(PluginOptions, ReachThePluginOrAreRefusedWithTheirLine) {
  const TempDir folder;
  const auto start = [&](const std::string& options) {
    const Runtime runtime(
        {.policy_file = folder.write("p.toml", "[plugins.options.acme]\n" + options),
         .warn = [](void* /*state*/, const char* /*message*/) {}});
    runtime.add_plugin(plugin_def<add_acme>("acme", ""));
  };
  start("level = 3\nratio = 2\ncache = 'a/../b'");
  EXPECT_EQ(options_seen.level, 3);
  EXPECT_EQ(options_seen.ratio, 2);
  EXPECT_EQ(options_seen.cache, folder / "b");
  start("");
  EXPECT_EQ(options_seen.level, 1);
  EXPECT_EQ(options_seen.cache, "");
  EXPECT_TRUE(
      fails([&] { start("levle = 3"); }, OD_BAD_FILE, {"p.toml:2", "did you mean \"level\""}));
  EXPECT_TRUE(fails([&] { start("\nlevel = 'high'"); }, OD_BAD_FILE,
                    {"p.toml:3", "an integer, not a string"}));
  EXPECT_TRUE(fails([&] { start("level = {a = 1}"); }, OD_BAD_FILE, {"p.toml:2"}));
}

TEST_F(Fleet, TheSamePolicyAgainKeepsEveryPlan) {
  const Block block = network("Net");
  block.hybridize();
  for (const char* policy :
       {"dispatch.threads = 1", "dispatch.threads = 1", "dispatch.threads = 1"}) {
    configure(policy);
    session.runtime.set_threads(1);
    block(x);
  }
  EXPECT_EQ(session.counted("templates"), 1);
  configure(kReference);
  EXPECT_EQ(kernels([&] { block(x); }), "----");
}

TEST_F(Fleet, ABlocksOwnPolicyAmendsTheRuntimes) {
  configure("dispatch.avoid = ['acme/quick']\n" + pinned("abs", "reference"));
  const Block block = network("Net");
  block.child("decoder").configure_text("dispatch.avoid = []\n" + pinned("abs", "acme"));
  for (const bool hybridized : {false, true}) {
    block.hybridize(hybridized);
    for (const Tensor& input : {x, x, ones(5)}) EXPECT_EQ(kernels([&] { block(input); }), "s-qq");
  }
  EXPECT_EQ(kernels([&] { abs(x); }), "-");
  EXPECT_TRUE(session.warnings.empty());

  configure(pinned("relu", "reference"));
  EXPECT_EQ(kernels([&] { block(x); }), "-q-q");
  EXPECT_TRUE(fails([&] { block.configure_text("memory.limit_megabytes = 1"); }, OD_BAD_FILE,
                    {"[memory]"}));
  block.configure_text(kReference);
  block.child("decoder").configure_text("");
  EXPECT_EQ(kernels([&] { block(x); }), "----");
  session.mark();
  block.configure_text(kReference);
  block(x);
  EXPECT_EQ(session.counted("traces"), 0);
}

}  // namespace
}  // namespace opdock::test
