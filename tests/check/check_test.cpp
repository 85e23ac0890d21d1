#include <sstream>

#include "cli/command.hpp"

namespace opdock::test {
namespace {

std::string faulty(const std::string& fault) {
  return text(OPDOCK_FAULTY_FOLDER, "/faulty_", fault, ".so");
}

class Check : public CommandTest {
 protected:
  Json report_on(const std::string& plugin, int status, Names options = {}) const {
    options.insert(options.begin(), {"check", plugin, "--json"});
    const Outcome outcome = opdock(options);
    Json report = Json::parse(outcome.out);
    EXPECT_EQ(outcome.status, status) << report["failures"].dump(1).substr(0, 4000) << outcome.err;
    EXPECT_EQ(report["passed"], status == 0);
    return report;
  }

  // Empty for one that is not part of this build.
  std::string path_of(const std::string& plugin) const {
    if (plugin == "late") return OPDOCK_LATE;
    const Value plugins = session.runtime.report("plugins");
    const auto found = std::ranges::find_if(
        plugins.items(), [&](const Value& entry) { return entry["name"].string() == plugin; });
    return found != plugins.items().end() ? (*found)["path"].string() : "";
  }
};

Json row_of(const Json& report, const std::string& group) {
  for (const Json& row : report.at("coverage")) {
    if (row.at("group") == group) return row;
  }
  return {{"passed", 0}};
}

struct Fault {
  const char* name;
  const char* cases;  // enough of them to show it
  const char* message;
};

void PrintTo(const Fault& fault, std::ostream* stream) { *stream << fault.name; }

constexpr const char* kRagged = "kernel/relu/loop/float32/ragged";
constexpr const char* kScalar = "kernel/relu/loop/float32/scalar/plain/finite";

constexpr Fault kFaults[] = {
    {"crash", kScalar, "it crashed"},
    {"crash_on_load", kScalar, "it crashed"},
    {"exit", kScalar, "it ended the process"},
    {"wrong_value", kRagged, "but should be"},
    {"second_offer", kRagged, "[offer 2 of 2]"},
    {"nan", kRagged, "is 0, but should be nan"},
    {"long_sum", "kernel/sum/loop/float32/long_row", "but should be"},
    {"reversed_view", kRagged, "but should be"},
    {"overrun", kRagged, "it wrote past the end of output 0"},
    {"underrun", kRagged, "it wrote before the start of output 0"},
    {"gap", kRagged, "it wrote in a gap of output 0"},
    {"padding", kRagged, "a padding lane of output 0"},
    {"input", kRagged, "it changed input 0"},
    {"unwritten", kRagged, "element 569 of output 0 unwritten"},
    {"reads_output", kRagged, "it reads its output or scratch before writing"},
    {"scratch", kRagged, "it wrote past the end of its scratch"},
    {"race", "kernel/relu/loop/float32/ragged/plain", "from several threads"},
    {"in_place", kRagged, "OD_OFFER_IN_PLACE"},
    {"allocation", kRagged, "OD_OFFER_REAL_TIME, but its run allocates (malloc)"},
    {"lock", kRagged, "OD_OFFER_REAL_TIME, but its run locks (pthread_mutex_lock)"},
    {"prepare_leak", kRagged, "each prepare and destroy leaks"},
    {"own_operator", "kernel/faulty.decay/loop/float32/ragged", "but should be"},
    {"gradient_rule", "gradient/faulty.decay", "but finite differences give"},
    {"backward", "backward/cpu/subtract", "the gradient of input 1: element"},
    {"fusion", "fusions/cpu/float32/map-*", "hybridized: element"},
    {"block", "block", "but should be"},
    {"pool", "pool", "task 0 of 1 had run 0 times"},
    {"upload_offset", "space", "an upload at offset 20"},
    {"download_offset", "space", "a download at offset 20"},
    {"out_of_memory", "space/slow/0/out-of-memory", "gives no error"},
    {"buffer_leak", "space", "each allocate and deallocate leaks"},
    {"device_leak", "space", "fit no longer"},
    {"order", "space", "out of order"},
    {"queue_wait", "space", "queue_wait does not hold work back"},
    {"event", "space", "has not happened after event_wait"},
};

class CheckFinds : public Check, public ::testing::WithParamInterface<Fault> {};

TEST_P(CheckFinds, TheFaultAndItsCommandRepeatsIt) {
  const Fault& fault = GetParam();
  const Json failure =
      report_on(faulty(fault.name), 1, {"--only", fault.cases}).at("failures").at(0);
  const std::string message = failure.at("message");
  EXPECT_NE(message.find(fault.message), std::string::npos) << message;

  std::istringstream command(failure.at("repeat").get<std::string>());
  const Names words(std::istream_iterator<std::string>(command), {});
  ASSERT_EQ(Names(words.begin(), words.begin() + 3),
            (Names{"opdock", "check", faulty(fault.name)}));
  const Json again = report_on(words[2], 1, {words.begin() + 3, words.end()});
  ASSERT_EQ(again.at("failures").size(), 1);
  EXPECT_EQ(again["failures"][0]["case"], failure["case"]);
}

INSTANTIATE_TEST_SUITE_P(Each, CheckFinds, ::testing::ValuesIn(kFaults),
                         ::testing::PrintToStringParamName());

TEST_F(Check, PassesThePluginWithoutAFaultAndCoversAllItsParts) {
  const Json report = report_on(faulty("sound"), 0);
  for (const char* group :
       {"kernel/relu/loop", "kernel/faulty.decay/loop", "gradient/faulty.decay", "backward/cpu",
        "fusions/cpu", "block/faulty.Tanh", "pool/serial", "space/slow"}) {
    EXPECT_GT(row_of(report, group)["passed"], 0) << group;
  }
  const Json relu = row_of(report, "kernel/relu/loop");
  EXPECT_EQ(relu.at("dtypes"), Json({"float32"}));
  EXPECT_EQ(relu.at("properties"), Json({"concurrent", "in-place", "real-time"}));
  EXPECT_GT(relu.at("declined"), 0);
}

TEST_F(Check, FindsWeightsThatGoStaleOrLeakAndWrongPartitionsAndRebinds) {
  const std::string plugin = OPDOCK_FAULTY_FOLDER "/forgetful.so";
  const Json sound = report_on(plugin, 0, {"--only", "kernel/*/*/float32", "--only", "partitions"});
  EXPECT_EQ(row_of(sound, "kernel/matmul/loop").at("properties"), Json({"concurrent", "rebinds"}));
  EXPECT_EQ(row_of(sound, "partitions").at("properties"),
            Json({"cached", "concurrent", "fused", "sizes"}));
  for (const Fault& fault : std::initializer_list<Fault>{
           {"stale", "kernel/*/*/*/*/*/weights", "after a run on other elements"},
           {"hoard", "kernel/*/*/*/*/*/leaks", "each call with new weights leaks"},
           {"rebind", "kernel/*/*/*/*/*/sizes", "at the new size"},
           {"wrong", "partitions/*/matmul-relu/plain/fused", "hybridized: element"},
           {"shared", "partitions/*/matmul-relu/*/weights", "in a second model"},
           {"leak", "partitions/*/matmul-relu/*/leaks",
            "each model that is made, run and released leaks"},
           {"size", "partitions/*/matmul-relu/*/sizes", "unwritten"},
           {"cache", "partitions/*/matmul-relu/*/cached", "restored from what it saved"}}) {
    const Json report = report_on(
        plugin, 1, {"--set", text("forgetful:fault=", fault.name), "--only", fault.cases});
    const std::string message = report.at("failures").at(0).at("message");
    EXPECT_NE(message.find(fault.message), std::string::npos) << fault.name << ": " << message;
  }
}

TEST_F(Check, FindsASystemCallOrSaysThatItCannot) {
  const Json report =
      Json::parse(opdock({"check", faulty("system_call"), "--only", kScalar, "--json"}).out);
  const bool is_blind = report.at("notes").dump().find("system calls") != std::string::npos;
  EXPECT_TRUE(is_blind || !OPDOCK_IS_SANITIZED);
  EXPECT_EQ(report.at("failures").dump().find("makes system call") == std::string::npos, is_blind);
}

TEST_F(Check, GoesOnAfterCrashesAndHangs) {
  for (const std::string fault : {"crash", "hang"}) {
    const Json report = report_on(
        faulty(fault), 1,
        {"--only", "kernel/relu", "--only", "block", "--timeout", fault == "hang" ? "5" : "60"});
    EXPECT_EQ(report["failures"].size(), fault == "hang" ? 1 : 3);
    EXPECT_EQ(report["failures"][0]["case"], kScalar);
    EXPECT_EQ(report["failures"][0]["message"].get<std::string>().starts_with("it hung"),
              fault == "hang");
    EXPECT_EQ(row_of(report, "block/faulty.Tanh")["passed"], 3);
  }
}

TEST_F(Check, DecliningEverythingIsNotAPass) {
  const Json report = report_on(faulty("declines"), 1);
  EXPECT_EQ(report["verdict"], "its kernels declined every case");
  EXPECT_TRUE(report["failures"].empty());
}

TEST_F(Check, FiltersAndSeedsChooseTheCases) {
  EXPECT_EQ(report_on(faulty("sound"), 1, {"--only", "nothing"})["verdict"],
            "the filters leave no case that runs");
  report_on(faulty("nan"), 0, {"--only", "kernel/relu/*/float32", "--skip", "*/special"});
  const auto failure = [&](const char* seed) {
    return report_on(faulty("wrong_value"), 1, {"--only", kRagged, "--seed", seed})["failures"][0];
  };
  EXPECT_EQ(failure("7"), failure("7"));
  EXPECT_NE(failure("7")["message"], failure("8")["message"]);
  EXPECT_NE(failure("7")["repeat"].get<std::string>().find("--seed 7"), std::string::npos);
}

TEST_F(Check, SettingsReachBlockTypesAndOperators) {
  const std::string nn = path_of("nn");
  report_on(nn, 1, {"--only", "block/nn.MaxPool"});
  report_on(nn, 0, {"--only", "block/nn.MaxPool", "--set", "nn.MaxPool:kernel_size=2x3"});
  EXPECT_TRUE(opdock({"check", nn, "--set", "nn.Pool:size=2"}).is(1, {"nn.Pool", "block types"}));
  if (const std::string simd = path_of("simd"); !simd.empty()) {
    const char* chain = "kernel/simd.chain/map/float32/ragged";
    report_on(simd, 1, {"--only", chain});
    // abs(exp(x))
    report_on(simd, 0, {"--only", chain, "--set", "simd.chain:steps=18x0x0x0x12x1x0x0"});
  }
}

TEST_F(Check, PrintsATableAndTheFailures) {
  const Outcome outcome = opdock({"check", faulty("gap"), "--only", kRagged});
  EXPECT_EQ(outcome.status, 1);
  for (const std::string& part :
       {std::string("passed  declined  failed"), text("FAILED ", kRagged, "/stepped/into"),
        text("  opdock check ", faulty("gap"), " --only ", kRagged, "/stepped/into\n")}) {
    EXPECT_NE(outcome.out.find(part), std::string::npos) << outcome.out;
  }
}

TEST_F(Check, RefusesWhatItCannotUse) {
  EXPECT_TRUE(opdock({"check"}).is(2, {"PLUGIN"}));
  EXPECT_TRUE(opdock({"check", faulty("sound"), "--timeout", "0"}).is(2, {"--timeout"}));
  EXPECT_TRUE(opdock({"check", folder / "none.so"}).is(1, {"none.so", "cannot read"}));
  EXPECT_TRUE(opdock({"check", folder.write("text.so", "words")}).is(1, {"not a shared library"}));
  const std::string without = folder.write("p.toml", "[plugins]\ndisable = ['reference']\n");
  EXPECT_TRUE(
      opdock({"check", faulty("sound"), "--policy", without}).is(1, {"needs the reference"}));
}

TEST_F(Check, HasCasesForEveryStandardOperatorAndReferencePassesThem) {
  const Names only_views{"broadcast_to", "expand_dims", "reshape",
                         "squeeze",      "transpose",   "unfold"};
  const Json report = report_on(path_of("reference"), 0);
  const Value operators = session.runtime.report("operators");
  for (const Value& op : operators.items()) {
    const std::string& name = op["name"].string();
    if (name.find('.') != std::string::npos) continue;
    const bool needs_none = op["decomposes"].flag() || std::ranges::count(only_views, name) > 0;
    if (needs_none && std::ranges::count(op["backends"].items(), "reference", &Value::string) == 0)
      continue;
    EXPECT_GT(row_of(report, text("kernel/", name, "/loop"))["passed"], 0)
        << name << " needs cases in hosts/cli/check/cases.cpp, and a reference kernel";
  }
}

TEST_F(Check, ReportsADeclaredDepartureFromTheNumericRuleWithoutFailingIt) {
  const Json report = report_on(faulty("declared_nan"), 0, {"--only", kRagged});
  EXPECT_EQ(std::ranges::count(report["notes"],
                               "kernel/relu/loop: it departs from the rule for NaN and long sums, "
                               "as the plugin declares"),
            1);
}

class CheckPasses : public Check, public ::testing::WithParamInterface<const char*> {};

TEST_P(CheckPasses, OurPluginWithEveryKernelTried) {
  const std::string path = path_of(GetParam());
  if (path.empty()) GTEST_SKIP() << "this build has no " << GetParam();
  const Json report = report_on(path, 0);
  for (const Json& row : report.at("coverage")) {
    if (!row["group"].get<std::string>().starts_with("kernel/")) continue;
    EXPECT_GT(row["passed"], 0) << row["group"];
  }
}

INSTANTIATE_TEST_SUITE_P(Each, CheckPasses,
                         ::testing::Values("simd", "onednn", "pool", "openmp", "nn", "late"),
                         [](const auto& each) { return std::string(each.param); });

}  // namespace
}  // namespace opdock::test
