// `opdock bench`.
#include "cli/command.hpp"
#include "cli/npy.hpp"

namespace opdock::test {
namespace {

class Bench : public CommandTest {
 protected:
  Outcome bench(Names arguments) const {
    arguments.insert(arguments.begin(), {"bench", model_, "--seconds", "0"});
    return opdock(arguments);
  }

  std::string model_ = save(OnnxWriter()
                                .input("x", {OD_UNKNOWN, 64})
                                .initializer("w", random({64, 8}, 1))
                                .node("MatMul", {"x", "w"}, {"y"})
                                .output("y"));
};

TEST_F(Bench, TimesPlannedCallsAndThenProfilesMore) {
  policy = pinned("matmul", "reference");
  const Json report = bench({"--shape", "x=100x64", "--json", "--trace", out}).json();
  const Json& calls = report["calls"];
  const int profiled = report["profile"]["calls"];
  EXPECT_EQ(calls["count"], 5);
  EXPECT_EQ(calls["warm_up"], 1);
  EXPECT_TRUE(calls["min_ns"] <= calls["median_ns"] && calls["median_ns"] <= calls["max_ns"]);
  EXPECT_EQ(report["counters"]["traces"], 1);
  EXPECT_EQ(report["counters"]["calls.reference"], 1 + 1 + 5 + profiled);
  EXPECT_EQ(report["profile"]["operators"][0]["count"], profiled);
  EXPECT_GE(report["peak_memory"]["tensor_bytes"], 4 * (100 * 64 + 64 * 8 + 100 * 8));
  const Json events = Json::parse(contents_of(out))["traceEvents"];
  EXPECT_EQ(events.size(), 2 * profiled);
  EXPECT_EQ(events[0]["args"]["label"], "y_node");
  EXPECT_TRUE(bench({"--shape", "x=1x64"})
                  .is(0, {"x: float32 1x64", "load", "first call", "of 5 calls", "peak memory",
                          "\nmatmul    reference"}));
}

TEST_F(Bench, MakesUpTheSameFloatsOnEveryRun) {
  // Gather refuses an index that is out of range, and so shows the number that it follows from.
  save(OnnxWriter()
           .input("x", {1})
           .initializer("million", full(1, 1e6))
           .node("Mul", {"x", "million"}, {"a"})
           .node("Cast", {"a"}, {"index"}, int_attribute("to", element_type(DType::kInt64)))
           .node("Gather", {"million", "index"}, {"y"})
           .output("y"));
  EXPECT_TRUE(bench({}).is(1, {"97626"}));
  const std::string file = folder.write("x.npy", npy::encode(zeros(1)));
  EXPECT_TRUE(bench({"--input", "x=" + file}).is(0));
  EXPECT_TRUE(bench({"--input", "x=" + file, "--shape", "x=1"}).is(2, {"both"}));
}

TEST_F(Bench, RefusesWhatItCannotDo) {
  EXPECT_TRUE(bench({}).is(1, {"--shape"}));
  EXPECT_TRUE(bench({"--shape", "x=90000000000000000x64"}).is(1, {"overflows"}));
  EXPECT_TRUE(bench({"--shape", "x=1x64", "--trace", folder / "no/file"}).is(1, {"no/file"}));
  EXPECT_TRUE(bench({"--shape", "x=1x64", "--trace", ""}).is(2, {"empty"}));
  for (const char* seconds : {"--seconds=-1", "--seconds=nan", "--seconds=soon"}) {
    EXPECT_TRUE(opdock({"bench", model_, seconds}).is(2, {"--seconds"})) << seconds;
  }
}

}  // namespace
}  // namespace opdock::test
