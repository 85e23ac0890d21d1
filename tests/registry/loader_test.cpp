#include <filesystem>

#include "opdock/plugin.hpp"
#include "support/support.hpp"

namespace opdock::test {
namespace {

namespace fs = std::filesystem;

std::vector<Value> listings(const Runtime& runtime, std::string_view name) {
  std::vector<Value> all = runtime.report("plugins").items();
  std::erase_if(all, [&](const Value& plugin) { return plugin["name"].string() != name; });
  return all;
}

class Loader : public ::testing::Test {
 protected:
  Loader() { fs::create_directory(folder / "mine"); }

  void install(std::string_view plugin, std::string_view as) const {
    fs::copy_file(text(TEST_PLUGINS "/", plugin), folder / text("mine/", as));
  }
  void configure(std::string_view more = "") {
    session.runtime.configure(
        folder.write("policy.toml", text("[plugins]\npaths = ['mine']\n", more)));
  }
  ::testing::AssertionResult skipped(std::string_view name, std::string_view reason) const {
    const Value plugin = listings(session.runtime, name).back();
    return ::testing::AssertionResult(plugin["status"].string() == "skipped" &&
                                      plugin["reason"].string().find(reason) != std::string::npos)
           << plugin["status"].string() << ": " << plugin["reason"].string();
  }

  TempDir folder;
  Session session;
};

std::string needs_later_abi() { return text("needs ABI version ", OD_ABI_VERSION + 1); }

TEST_F(Loader, FindsPluginsRelativeToThePolicyFile) {
  install("late.so", "late.so");
  configure();
  EXPECT_EQ(iota(2).to_device("late").device(), "late:0");
}

TEST_F(Loader, SkipsWhatIsNotAUsablePluginWithTheReason) {
  install("foreign.so", "foreign.so");
  install("future.so", "future.so");
  install("late.so", "cut.so");
  fs::resize_file(folder / "mine/cut.so", 5000);
  folder.write("mine/words.so", "not a library");
  fs::create_symlink(folder / "gone", folder / "mine/dangling.so");
  configure();
  EXPECT_TRUE(skipped("foreign", "does not export opdock_plugin"));
  EXPECT_TRUE(skipped("future", needs_later_abi()));
  EXPECT_TRUE(skipped("cut", "truncated"));
  EXPECT_TRUE(skipped("words", "not a shared library"));
  EXPECT_TRUE(skipped("dangling", "No such file"));
  EXPECT_EQ(relu(iota(1)).item<float>(), 0);
}

TEST_F(Loader, ARuleThatNeedsASkippedPluginFailsWithItsReason) {
  install("future.so", "future.so");
  configure(pinned("relu", "future"));
  EXPECT_TRUE(fails([] { relu(iota(2)); }, OD_NOT_FOUND, {"policy.toml:3", needs_later_abi()}));
}

TEST_F(Loader, OneFileByTwoPathsIsOnePluginAndASecondFileIsSkipped) {
  install("late.so", "a.so");
  fs::create_symlink(folder / "mine/a.so", folder / "mine/b.so");
  configure();
  EXPECT_EQ(listings(session.runtime, "late").size(), 1);
  install("late.so", "c.so");
  configure();
  EXPECT_TRUE(skipped("late", "already loaded"));
}

TEST_F(Loader, DoesNotOpenADisabledPlugin) {
  folder.write("mine/cuda.so", "not even a library");
  configure("disable = ['cuda']");
  EXPECT_EQ(listings(session.runtime, "cuda")[0]["status"].string(), "disabled");
}

TEST_F(Loader, WhatASkippedPluginMightHaveGivenSaysWhyItWasSkipped) {
  const std::string path = folder.write("npu.so", "not even a library");
  const Session bare(text("plugins.paths = ['", path, "']"), OD_RUNTIME_NO_BUNDLED_PLUGINS);
  const std::vector<std::string> cause{"\"npu\" was skipped", "not a shared library"};
  EXPECT_TRUE(fails([] { negative(iota(3)); }, OD_UNSUPPORTED, cause));
  EXPECT_TRUE(fails([] { iota(3).to_device("npu:0"); }, OD_NOT_FOUND, cause));
  EXPECT_TRUE(fails([] { call("npu.gelu", {iota(3)}); }, OD_NOT_FOUND, cause));
  EXPECT_TRUE(fails([] { Block::make("npu.Net"); }, OD_NOT_FOUND, cause));
  EXPECT_TRUE(fails([] { load("net.npu"); }, OD_UNSUPPORTED, cause));
}

void add_no_device(Registrar& registrar) { registrar.add_note("no device: there is no driver"); }

TEST_F(Loader, AMissingDeviceIsExplainedByItsPluginsNotes) {
  session.runtime.add_plugin(plugin_def<add_no_device>("npu", ""));
  EXPECT_TRUE(fails([] { iota(3).to_device("npu"); }, OD_NOT_FOUND, {"there is no driver"}));
}

TEST_F(Loader, SearchesThePluginPathButNeverTheWorkingDirectory) {
  install("late.so", "late.so");
  const fs::path before = fs::current_path();
  fs::current_path(folder / "mine");
  setenv("OPDOCK_PLUGIN_PATH", ":", 1);
  EXPECT_TRUE(listings(Runtime(), "late").empty());
  fs::current_path(before);
  setenv("OPDOCK_PLUGIN_PATH", text("/nowhere:", folder / "mine").c_str(), 1);
  EXPECT_EQ(listings(Runtime(), "late")[0]["status"].string(), "loaded");
  unsetenv("OPDOCK_PLUGIN_PATH");
}

TEST_F(Loader, AHostThatAsksForAPluginGetsTheError) {
  EXPECT_TRUE(fails([&] { session.runtime.load_plugin(TEST_PLUGINS "/foreign.so"); }, OD_BAD_FILE,
                    {"foreign.so", "not an Opdock plugin"}));
  session.runtime.load_plugin(TEST_PLUGINS "/late.so");
  session.runtime.configure_text("");
  EXPECT_EQ(iota(2).to_device("late").device(), "late:0");
}

void add_good_then_bad(Registrar& registrar) {
  const auto infer = [](Inference& call) { call.add_output(call.input(0)); };
  add_operator(registrar, {.name = "half.good", .infer = infer});
  add_operator(registrar, {.name = "bad", .infer = infer});
}

TEST_F(Loader, APluginRegistersWhollyOrNotAtAll) {
  EXPECT_TRUE(fails([&] { session.runtime.add_plugin(plugin_def<add_good_then_bad>("half", "")); },
                    OD_BAD_FILE, {"\"bad\" needs a namespace"}));
  EXPECT_TRUE(fails([] { call("half.good", {iota(1)}); }, OD_NOT_FOUND, {"unknown operator"}));
}

void add_plain_type(Registrar& registrar) {
  add_block_type(registrar, "Dense", [](const Value&) { return Block(); });
}
void add_plain_extension(Registrar& registrar) {
  registrar.api()->register_extension(registrar.get(), "timers", 1, "");
}
void add_cpu_space(Registrar& registrar) {
  auto space = sized<od_space_def>();
  space.name = "cpu_huge";
  registrar.api()->register_space(registrar.get(), &space);
}

TEST_F(Loader, NamesThatMayBecomeStandardAreRefused) {
  const auto is_refused = [&](const od_plugin_def& plugin, const char* reason) {
    return fails([&] { session.runtime.add_plugin(plugin); }, OD_BAD_FILE, {reason});
  };
  EXPECT_TRUE(is_refused(plugin_def<add_plain_type>("mine", ""), "as in \"mine.Dense\""));
  EXPECT_TRUE(is_refused(plugin_def<add_plain_extension>("mine", ""), "as in \"mine.timers\""));
  EXPECT_TRUE(is_refused(plugin_def<add_cpu_space>("mine", ""), "cannot be named \"cpu_huge\""));
}

TEST_F(Loader, WithoutPluginsViewsStillWorkAndTheRestSaysWhy) {
  const Session bare("", OD_RUNTIME_NO_BUNDLED_PLUGINS);
  EXPECT_EQ(slice(iota(4), 0, {3}).item<float>(), 3);
  EXPECT_TRUE(fails([] { relu(iota(1)); }, OD_UNSUPPORTED, {"no loaded plugin has one"}));
}

}  // namespace
}  // namespace opdock::test
