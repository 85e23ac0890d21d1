#include <fstream>
#include <nlohmann/json.hpp>

#include "core/fixtures.hpp"
#include "plugins/late/probe.hpp"

namespace opdock::test {
namespace {

Value line_of(const Value& report, const std::string& op) {
  for (const Value& line : report["operators"].items()) {
    if (line["op"].string() == op) return line;
  }
  throw std::runtime_error(text("no ", op, " in\n", report["table"].string()));
}

class Profiler : public ::testing::Test {
 protected:
  Session session{kLoadLate};
  TempDir folder;
  Block net = around(scale(2));
  Tensor x = ones(2);
};

TEST_F(Profiler, CountsEachKernelOfEagerAndPlannedCalls) {
  for (const bool hybridized : {false, true}) {
    net.hybridize(hybridized);
    const Value report = profile([&] {
      for (int i = 0; i < 3; ++i) net(x);
      relu(x);
    });
    const Value line = line_of(report, "multiply");
    EXPECT_EQ(report["operators"].items().size(), 2);
    EXPECT_EQ(line["count"].integer(), 3);
    EXPECT_EQ(line["bytes"].integer(), 3 * 3 * 8);
    EXPECT_EQ(line["backend"].string(), explain([&] { net(x); })[0]["backend"].string());
    EXPECT_EQ(line["layout"].string(), x.layout());
    EXPECT_LE(line["min_ns"].integer(), line["mean_ns"].integer());
    EXPECT_LE(line["mean_ns"].integer(), line["max_ns"].integer());
    EXPECT_EQ(report["total_ns"].integer(),
              line["total_ns"].integer() + line_of(report, "relu")["total_ns"].integer());
    EXPECT_NE(report["table"].string().find("\nmultiply  "), std::string::npos);
  }
}

TEST_F(Profiler, TellsAReorderFromACopyThatWasAskedFor) {
  const Session blocked(pinned("relu", "reference") + "use_layout = 'nChw8c'\n");
  const Block block = Block::define("Flat", [](const Block&, const Value& arguments) {
    return reshape(relu(arguments[0].tensor()), -1);
  });
  const Tensor image = ones({1, 8, 2, 2});
  for (const bool hybridized : {false, true}) {
    block.hybridize(hybridized);
    const int64_t before = blocked.counted("reorders");
    const Value report = profile([&] { copy(block(image).tensor()); });
    int64_t reorders = 0;  // on a line for each layout
    for (const Value& line : report["operators"].items()) {
      if (line["op"].string() == "reorder") reorders += line["count"].integer();
    }
    EXPECT_EQ(reorders, 2);
    EXPECT_EQ(reorders, blocked.counted("reorders") - before);
    EXPECT_EQ(line_of(report, "copy")["count"].integer(), 1);
  }
}

TEST_F(Profiler, WaitsForADeviceAndShowsTransfers) {
  const Value report = profile([&] {
    const Tensor there = x.to_device("late");
    EXPECT_EQ(values(there + there), (Numbers{2, 2}));
  });
  EXPECT_EQ(line_of(report, "add")["backend"].string(), "late");
  EXPECT_EQ(line_of(report, "transfer")["count"].integer(), 2);
  EXPECT_EQ(line_of(report, "transfer")["bytes"].integer(), 16);
  const auto failing = [&] { values(sqrt(full(2, late::kPoison).to_device("late"))); };
  EXPECT_TRUE(fails([&] { profile(failing); }, OD_FAILED, {"sqrt failed on late:0"}));
}

TEST_F(Profiler, WritesAChromeTraceWithKernelsInsideTheirBlocks) {
  const Label label("a \"name\"\n\xff");
  profile([&] { net(x); }, folder / "trace.json");
  const auto events = nlohmann::json::parse(std::ifstream(folder / "trace.json"))["traceEvents"];
  const std::array names{"multiply", "Around.inner", "Around"};
  ASSERT_EQ(events.size(), names.size());
  const auto start = [&](size_t i) { return events[i].at("ts").get<double>(); };
  const auto end = [&](size_t i) { return start(i) + events[i].at("dur").get<double>(); };
  for (size_t i = 0; i < names.size(); ++i) {
    EXPECT_TRUE(events[i].at("name") == names[i] && events[i].at("ph") == "X") << events[i].dump();
    EXPECT_TRUE(events[i].at("pid").is_number() && events[i].at("tid").is_number());
    EXPECT_TRUE(i == 0 || (start(i) <= start(i - 1) && end(i - 1) <= end(i)));
  }
  EXPECT_EQ(events[0].at("args").value("block", ""), "Around.inner");
  EXPECT_EQ(events[0].at("args").value("label", ""), "a \"name\"\n\uFFFD");
}

TEST_F(Profiler, AnErrorEndsItAndAnotherCanStart) {
  EXPECT_TRUE(fails([] { profile([] { profile([] {}); }); }, OD_INVALID_ARGUMENT, {"already"}));
  EXPECT_TRUE(fails([&] { profile([] {}, folder / "no/file"); }, OD_FAILED, {"no/file"}));
  EXPECT_TRUE(profile([] {})["operators"].items().empty());
}

TEST_F(Profiler, AnErrorAfterItsEndIsTheOneThatIsThrown) {
  const auto end_and_fail = [] {
    const ContextScope& current = ContextScope::current();
    Value::made_by(current.api(), [&](od_value* report) {
      return od_context_finish_profile(current.get(), nullptr, report);
    });
    throw Error(OD_FAILED, "the host's own");
  };
  EXPECT_TRUE(fails([&] { profile(end_and_fail); }, OD_FAILED, {"the host's own"}));
}

}  // namespace
}  // namespace opdock::test
