// `opdock plugins` and `opdock explain`.
#include <filesystem>

#include "cli/command.hpp"

namespace opdock::test {
namespace {

namespace fs = std::filesystem;

Json find_by(const Json& list, const char* key, const std::string& value) {
  for (const Json& item : list) {
    if (item.at(key) == value) return item;
  }
  throw std::runtime_error(text("no ", value, " in ", list.dump()));
}

class Reports : public CommandTest {
 protected:
  Outcome explain_model(Names arguments = {"--shape", "x=1x16x8x8"}) const {
    arguments.insert(arguments.begin(), {"explain", model_, "--all"});
    return opdock(arguments);
  }
  Json explain_json() const { return explain_model({"--shape", "x=1x16x8x8", "--json"}).json(); }
  Json record_of(const std::string& op) const {
    return find_by(explain_json()["operators"], "op", op);
  }

 private:
  std::string model_ = save(OnnxWriter()
                                .input("x", {OD_UNKNOWN, 16, 8, 8})
                                .initializer("w", random({16, 16, 3, 3}, 1))
                                .node("Conv", {"x", "w"}, {"a"})
                                .node("Relu", {"a"}, {"b"})
                                .node("Flatten", {"b"}, {"y"})
                                .output("y"));
};

TEST_F(Reports, PluginsListsWhatIsLoadedAndDisabled) {
  policy = "[plugins]\ndisable = ['onnx']\n";
  const Json plugins = opdock({"plugins", "--json"}).json()["plugins"];
  EXPECT_EQ(find_by(plugins, "name", "reference")["status"], "loaded");
  EXPECT_EQ(find_by(plugins, "name", "onnx")["status"], "disabled");
  EXPECT_TRUE(opdock({"plugins"}).is(0, {"reference.so", "as a fallback", "disabled"}));
}

TEST_F(Reports, ABadPluginIsShownWithItsReasonAndFailsARuleThatNeedsIt) {
  fs::create_directory(folder / "extra");
  fs::copy(OPDOCK_FOREIGN_LIBRARY, folder / "extra/foreign.so");
  folder.write("extra/junk.so", "not a library");
  const std::string paths = "[plugins]\npaths = ['extra', 'missing.so']\n";
  for (const std::string name : {"foreign", "junk", "missing"}) {
    policy = paths;
    const Json plugin = find_by(opdock({"plugins", "--json"}).json()["plugins"], "name", name);
    const std::string reason = plugin["reason"];
    EXPECT_EQ(plugin["status"], "skipped");
    EXPECT_NE(reason, "");
    EXPECT_TRUE(opdock({"plugins"}).is(0, {"skipped", reason}));
    EXPECT_TRUE(explain_model().is(0));
    policy = paths + pinned("relu", name);
    EXPECT_TRUE(explain_model().is(1, {name, reason}));
  }
}

TEST_F(Reports, EditingThePolicyMovesAnOperator) {
  for (const std::string backend : {"reference", "simd", "onednn"}) {
    if (!is_loaded(backend)) continue;
    policy = pinned("conv", backend);
    const Json conv = find_by(explain_json()["operators"], "label", "a_node");
    EXPECT_TRUE(conv["op"] == "conv" || conv["op"] == backend + ".conv") << conv["op"];  // if fused
    EXPECT_EQ(conv["backend"], backend);
    EXPECT_TRUE(
        explain_model().is(0, {text("runs on   ", backend, '/', conv.value("kernel", ""))}));
  }
}

TEST_F(Reports, ExplainSaysWhyTheOthersLost) {
  if (!is_loaded("simd")) GTEST_SKIP() << "the simd plugin is not built";
  policy = "[planner]\ndisable = ['fuse']\n";
  const Json relu = record_of("relu");
  const std::string why = find_by(relu["candidates"], "backend", "reference")["why"];
  EXPECT_TRUE(explain_model().is(0, {"b_node", relu["reason"], "not       reference", why}));
}

TEST_F(Reports, ExplainShowsEveryReorderWithItsBytes) {
  policy = pinned("relu", "reference") + "use_layout = 'nChw8c'\n";
  const Json report = explain_json();
  const Json& reorders = report["totals"]["conversions"]["reorder"];
  EXPECT_GT(reorders["count"], 0);
  EXPECT_EQ(reorders["count"], report["counters"]["reorders"]);
  EXPECT_EQ(reorders["bytes"], report["counters"]["reorder_bytes"]);
  EXPECT_TRUE(
      explain_model().is(0, {"REORDER   input 0 from nChw8c to nchw, 2.2 KiB", "\nreorders"}));
}

TEST_F(Reports, ExplainNeedsAShapeForAnOpenExtent) {
  EXPECT_TRUE(explain_model({"--shape", "x=3x16x8x8"}).is(0, {"y: float32 3x576"}));
  EXPECT_TRUE(explain_model({}).is(1, {"\"x\" (float32 ?x16x8x8)", "--shape"}));
  EXPECT_TRUE(explain_model({"--shape", "x=1x3x8x8"}).is(1, {"?x16x8x8", "1x3x8x8"}));
  EXPECT_TRUE(explain_model({"--shape", "z=1"}).is(1, {"no input \"z\""}));
  EXPECT_TRUE(explain_model({"--shape", "x=9000000000000000000x16x8x8"}).is(1, {"overflows"}));
  for (const char* shape : {"x=", "x=1x", "x=1,2", "x=-1x16x8x8"}) {
    EXPECT_TRUE(explain_model({"--shape", shape}).is(2, {"1x3x224x224"})) << shape;
  }
}

}  // namespace
}  // namespace opdock::test
