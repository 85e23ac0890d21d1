#include "support/support.hpp"

namespace opdock::test {
namespace {

class Policy : public ::testing::Test {
 protected:
  ::testing::AssertionResult refused(std::string_view contents,
                                     const std::vector<std::string>& parts) {
    const std::string file = folder.write("policy.toml", contents);
    return fails([&] { session.runtime.configure(file); }, OD_BAD_FILE, parts);
  }
  int64_t threads() const { return session.runtime.report("machine")["threads"].integer(); }

  TempDir folder;
  Session session;
};

TEST_F(Policy, AnUnknownKeyGetsItsLineAndTheNearestValidOne) {
  EXPECT_TRUE(
      refused("\n[dispatch]\nprefered = []",
              {R"(policy.toml:3: unknown key "prefered" in [dispatch]; did you mean "prefer"?)"}));
  EXPECT_TRUE(refused("[dispach]", {":1:", R"(did you mean "dispatch"?)"}));
  EXPECT_TRUE(refused("[[rule]]\nbackend = 'a'\nzzz = 1", {":3:", "in [[rule]]", "use_layout"}));
}

TEST_F(Policy, AWrongValueSaysWhatWouldWork) {
  EXPECT_TRUE(refused("[dispatch]\nfallback = 'eror'", {":2:", R"(did you mean "error"?)"}));
  EXPECT_TRUE(refused("[dispatch]\nthreads = 0", {":2:", "from 1"}));
  EXPECT_TRUE(refused("[dispatch]\nthreads = '2'", {":2:", "integer"}));
  EXPECT_TRUE(refused("[dispatch]\nprefer = 'simd'", {":2:", "a list"}));
  EXPECT_TRUE(refused("[rule]\nbackend = 'a'", {":1:", "[[rule]]"}));
  EXPECT_TRUE(refused("[[rule]]\nop = 'conv'", {":1:", "needs a \"backend\""}));
  EXPECT_TRUE(refused("[[rule]]\nbackend = 'a'\nop = 'convv'", {":3:", R"(did you mean "conv"?)"}));
  EXPECT_TRUE(refused("[[rule]]\nbackend = 'a'\ndtype = 'float'", {":3:", "float"}));
  EXPECT_TRUE(refused("[[rule]]\nbackend = 'a'\nlayout = 'nChw8'", {":3:", "not a layout"}));
  EXPECT_TRUE(refused("[[rule]]\nbackend = 'a'\nshape = '1x3y'", {":3:", "32x512x*"}));
}

TEST_F(Policy, WhatIsNotTomlIsRefused) {
  EXPECT_TRUE(refused("[dispatch]\nthreads 2", {"policy.toml:2:"}));
  EXPECT_TRUE(refused(std::string_view("\xff\xfe[\0d\0", 6), {"UTF-16"}));
  EXPECT_TRUE(refused(std::string(2 << 20, '#'), {"at most"}));
  std::string deep;
  for (int i = 0; i < 100'000; ++i) deep += "a.";
  EXPECT_TRUE(refused(deep + "b = 1", {":1:", "dots"}));
  EXPECT_TRUE(
      fails([&] { session.runtime.configure(folder / "none.toml"); }, OD_NOT_FOUND, {"none.toml"}));
  EXPECT_TRUE(fails([&] { session.runtime.configure(folder.path()); }, OD_BAD_FILE, {"directory"}));
}

TEST_F(Policy, IsReadAsEditorsSaveIt) {
  session.runtime.configure(folder.write(
      "é p.toml",
      "\xef\xbb\xbf[dispatch]\r\nthreads = 3\r\nprefer = [' Reference ']\r\nreorder = 'Warn'\r\n"));
  EXPECT_EQ(threads(), 3);
  EXPECT_EQ(explain([] { relu(iota(4)); })[0]["backend"].string(), "reference");
}

TEST_F(Policy, ABadOneLeavesTheOldInForce) {
  session.runtime.configure_text("[dispatch]\nthreads = 3");
  EXPECT_TRUE(refused("[dispatch]\nthreads = 5\n[[rule]]\nop = 'nope'\nbackend = 'a'", {"nope"}));
  EXPECT_EQ(threads(), 3);
}

TEST_F(Policy, TheHostsThreadCountOverridesIt) {
  session.runtime.configure_text("[dispatch]\nthreads = 3");
  session.runtime.set_threads(1);
  EXPECT_EQ(threads(), 1);
  session.runtime.set_threads(0);
  EXPECT_EQ(threads(), 3);
}

TEST_F(Policy, ComesFromTheEnvironmentUnlessTheHostGivesOne) {
  setenv("OPDOCK_POLICY", folder.write("policy.toml", "[dispatch]\nthreads = 5").c_str(), 1);
  EXPECT_EQ(Runtime().report("machine")["threads"].integer(), 5);
  EXPECT_EQ(Runtime({.policy_text = "dispatch.threads = 7"}).report("machine")["threads"].integer(),
            7);
  unsetenv("OPDOCK_POLICY");
}

TEST_F(Policy, AnAbsentPluginWarnsIfPreferredButNotIfDisabled) {
  session.runtime.configure_text(
      "[plugins]\ndisable = ['cuda']\n[dispatch]\nprefer = ['referense']");
  ASSERT_EQ(session.warnings.size(), 1);
  EXPECT_EQ(
      session.warnings[0],
      R"(policy:4: the preferred backend "referense" was not found; did you mean "reference"?)");
}

}  // namespace
}  // namespace opdock::test
