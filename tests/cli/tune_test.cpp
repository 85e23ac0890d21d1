// `opdock tune`.
#include <filesystem>
#include <random>

#include "cli/command.hpp"
#include "cli/tune/race.hpp"

namespace opdock::test {
namespace {

using cli::tune::race;

TEST(Race, SeesAGainThroughDriftAndBursts) {
  int turn = 0;
  const auto machine = [&] {
    ++turn;
    return (1 + 0.01 * turn) * (turn % 11 == 0 ? 5 : 1);
  };
  EXPECT_TRUE(race([&] { return 100 * machine(); }, [&] { return 90 * machine(); }).is_faster);
  EXPECT_FALSE(race([&] { return 90 * machine(); }, [&] { return 100 * machine(); }).is_faster);
}

TEST(Race, IsSeldomFooledByNoiseAndNeverByGoingSecond) {
  std::mt19937 bits(1);
  const auto noisy = [&] { return 1000.0 + bits() % 1000; };
  int fooled = 0;
  for (int i = 0; i < 2000; ++i) fooled += race(noisy, noisy).is_faster ? 1 : 0;
  EXPECT_LE(fooled, 40);
  int turn = 0;
  const auto second_is_quick = [&] { return ++turn % 2 == 0 ? 50.0 : 100.0; };
  EXPECT_FALSE(race(second_is_quick, second_is_quick).is_faster);
  EXPECT_FALSE(race([] { return 100.0; }, [] { return 99.5; }).is_faster);
}

class Tune : public CommandTest {
 protected:
  Tune() { std::filesystem::copy_file(OPDOCK_LIAR, folder / "liar.so"); }

  // From a policy file with a comment and a relative path.
  Outcome tune(const std::string& output, const std::string& first = "",
               const std::string& seconds = "600") const {
    const std::string base = folder.write(
        "base.toml",
        first + "\n[plugins]\npaths = ['liar.so'] # mine\ndisable = ['simd', 'onednn']");
    return opdock({"tune", model_, "--shape", "x=2x64", "--policy", base, "--output", output,
                   "--seconds", seconds, "--json"});
  }
  std::string kernel_under(const std::string& file, const std::string& shape = "x=2x64") const {
    return opdock({"explain", model_, "--shape", shape, "--policy", file, "--json"})
        .json()["operators"][0]["kernel"];
  }

  std::string model_ =
      save(OnnxWriter().input("x", {OD_UNKNOWN, 64}).node("Relu", {"x"}, {"y"}).output("y"));
};

TEST_F(Tune, KeepsTheKernelThatIsFasterAndRight) {
  const Outcome outcome = tune(out);
  const Json report = outcome.json();
  EXPECT_EQ(outcome.err, "");  // no progress bar without a terminal
  std::map<std::string, std::string> outcomes;
  for (const Json& trial : report["trials"]) outcomes[trial["choice"]] = trial["outcome"];
  EXPECT_EQ(outcomes["relu of 2x64 on liar/careless"], "different results");
  EXPECT_EQ(outcomes["relu of 2x64 on liar/lazy"], "not faster");
  EXPECT_EQ(outcomes["relu of 2x64 on liar/modest"], "kept");
  EXPECT_EQ(report["rules"].size(), 1);
  EXPECT_EQ(report["untried"], 0);
  EXPECT_EQ(kernel_under(out), "modest");
  EXPECT_EQ(kernel_under(out, "x=3x64"), "modest");
  std::filesystem::copy_file(model_, folder / "another.onnx");
  EXPECT_EQ(
      opdock({"explain", folder / "another.onnx", "--shape", "x=2x64", "--policy", out, "--json"})
          .json()["operators"][0]["kernel"],
      "boastful");
  const std::string written = contents_of(out);
  EXPECT_TRUE(written.starts_with(contents_of(folder / "base.toml")));
  EXPECT_NE(written.find("# relu of 2x64 on liar/modest: the model took"), std::string::npos);
}

TEST_F(Tune, TheResultWorksInAnotherFolderAndAfterInlineRules) {
  EXPECT_TRUE(tune(folder / "other/p.toml").is(0));
  EXPECT_EQ(kernel_under(folder / "other/p.toml"), "modest");
  EXPECT_TRUE(tune(out, "rule = [{shape = [3, 64], backend = 'liar', kernel = 'lazy'}]").is(0));
  EXPECT_EQ(kernel_under(out), "modest");
  EXPECT_EQ(kernel_under(out, "x=3x64"), "lazy");
}

TEST_F(Tune, LeavesAloneWhatThePolicyDecides) {
  for (const std::string& first :
       {pinned("relu", "liar"), std::string("dispatch.prefer = ['liar']")}) {
    EXPECT_EQ(tune(out, first).json()["trials"].size(), 0);
    EXPECT_EQ(kernel_under(out), "boastful");
  }
}

TEST_F(Tune, WithoutTimeItWritesThePolicyThatItStartedFrom) {
  EXPECT_EQ(tune(out, "", "0").json()["untried"], 3);
  EXPECT_EQ(kernel_under(out), "boastful");
  EXPECT_TRUE(opdock({"tune", model_, "--shape", "x=1x64", "--output", out, "--seconds", "0"})
                  .is(0, {"tried   0 choices", "No rule"}));
}

TEST_F(Tune, AFailureLeavesTheOldFile) {
  folder.write("out", "# old");
  const Names before = files_in(folder.path());
  EXPECT_TRUE(opdock({"tune", model_, "--output", out}).is(1, {"--shape"}));
  EXPECT_TRUE(opdock({"tune", model_}).is(2, {"--output"}));
  EXPECT_TRUE(opdock({"tune", model_, "--output", out, "--seconds=nan"}).is(2, {"--seconds"}));
  EXPECT_TRUE(opdock({"tune", model_, "--output", folder.path()}).is(1, {"a folder"}));
  EXPECT_TRUE(opdock({"tune", model_, "--output", out + "/p.toml"}).is(1, {"cannot write"}));
  EXPECT_EQ(contents_of(out), "# old");
  EXPECT_EQ(files_in(folder.path()), before);
}

}  // namespace
}  // namespace opdock::test
