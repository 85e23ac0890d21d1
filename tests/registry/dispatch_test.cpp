// The dispatcher, against made-up backends for `negative` whose costs and layouts are known.
#include "opdock/plugin.hpp"
#include "support/support.hpp"

namespace opdock::test {
namespace {

struct Terms {
  double cost_ns;
  const char* layout;  // the one that it takes and gives
};

// Only for float32 without padding.
class Negate {
 public:
  static void query(Query& query, const Terms& terms) {
    const DescView x = query.input(0);
    if (x.dtype() == DType::kInt8) fail(OD_FAILED, "the query broke");
    if (x.dtype() != DType::kFloat32 || x.rank() != 4) return query.decline("not its kind");
    const Desc desc = Desc::dense(x, Layout::parse(terms.layout, 4));
    query.offer({.cost_ns = terms.cost_ns, .inputs = {desc}, .outputs = {desc}});
  }

  void run(const Frame& frame) const {
    for (int64_t i = 0; i < frame.input_desc(0).elements(); ++i) {
      frame.output<float>()[i] = -frame.input<float>(0)[i];
    }
  }
};

void add_flat(Registrar& registrar) {
  registrar.add_kernel<Negate>("negative", "quick", Terms{1000, "nchw"});
  registrar.add_kernel<Negate>("negative", "slow", Terms{50'000, "nchw"});
}
void add_tiled(Registrar& registrar) {
  registrar.add_kernel<Negate>("negative", "only", Terms{900, "nChw8c"});
}

class Dispatch : public ::testing::Test {
 protected:
  Dispatch() {
    session.runtime.add_plugin(plugin_def<add_tiled>("tiled", ""));
    session.runtime.add_plugin(plugin_def<add_flat>("flat", ""));
  }

  void configure(const std::string& policy) const {
    session.runtime.configure_text(only_reference() + policy);
  }
  // Copies have only the reference here, which is no fallback once a rule names it.
  void forbid(std::string_view key, std::string_view how) const {
    configure(text("[dispatch]\n", key, " = '", how, "'\n", pinned("copy", "reference")));
  }

  static Value record(const Tensor& x) {
    Tensor y;
    Value result = explain([&] { y = negative(x); })[0];
    EXPECT_EQ(values(y).back(), -values(x).back());
    return result;
  }
  static std::string winner(const Tensor& x) {
    const Value result = record(x);
    return text(result["backend"].string(), '/', result["kernel"].string());
  }
  static std::string backend(const Tensor& x) { return record(x)["backend"].string(); }

  Session session{only_reference()};
  Tensor plain = iota({2, 16, 4, 4});
  Tensor blocked = plain.to_layout("nChw8c");
  Tensor last = plain.to_layout("nhwc");
};

TEST_F(Dispatch, TheLayoutDecidesOnceReordersAreCounted) {
  EXPECT_EQ(winner(plain), "flat/quick");
  EXPECT_EQ(winner(blocked), "tiled/only");
  EXPECT_EQ(session.counted("reorders"), 0);
  EXPECT_EQ(winner(last), "tiled/only");
  EXPECT_EQ(session.counted("reorders"), 1);
  EXPECT_EQ(session.counted("reorder_bytes"), 2 * 16 * 4 * 4 * 4);
}

TEST_F(Dispatch, ExplainsReordersAndLosers) {
  const Value result = record(last);
  const Value& reorder = result["conversions"][0];
  EXPECT_EQ(reorder["kind"].string() + reorder["from"].string() + reorder["to"].string(),
            "reordernhwcnChw8c");
  EXPECT_EQ(reorder["bytes"].integer(), 2048);
  ASSERT_EQ(result["candidates"].items().size(), 3);
  EXPECT_TRUE(result["candidates"][0]["why"].string().starts_with("it costs more, with a reorder"));
  EXPECT_EQ(result["candidates"][2]["why"].string(), "it is only a fallback");
}

TEST_F(Dispatch, TiesGoByPluginName) {
  session.runtime.add_plugin(plugin_def<add_flat>("earlier", ""));
  EXPECT_EQ(backend(plain), "earlier");
}

TEST_F(Dispatch, AMovingWindowHitsTheCache) {
  negative(slice(plain, 3, {0, 2}));
  session.mark();
  negative(slice(plain, 3, {1, 3}));
  EXPECT_EQ(session.counted("dispatches"), 0);
}

TEST_F(Dispatch, PreferenceIsAStrictOrder) {
  configure("[dispatch]\nprefer = ['tiled', 'flat']");
  EXPECT_EQ(backend(plain), "tiled");
  configure("[dispatch]\nprefer = ['reference']\nfallback = 'error'");
  EXPECT_EQ(backend(plain), "reference");
}

TEST_F(Dispatch, OnlyDecliningLeadsToTheNextCandidate) {
  session.mark();
  EXPECT_EQ(backend(iota(3)), "reference");
  EXPECT_EQ(session.counted("fallbacks"), 1);
  EXPECT_TRUE(
      fails([] { negative(iota(3, DType::kInt8)); }, OD_FAILED, {"tiled/only", "the query broke"}));
}

TEST_F(Dispatch, FallbackCanWarnOnceOrFail) {
  forbid("fallback", "warn");
  negative(iota(3));
  negative(iota(4));
  ASSERT_EQ(session.warnings.size(), 1);
  EXPECT_TRUE(session.warnings[0].starts_with("negative of float32 (3) a falls back to reference"));
  forbid("fallback", "error");
  EXPECT_TRUE(fails([] { negative(iota(3)); }, OD_UNSUPPORTED,
                    {"flat/quick: it declined: not its kind", "fallback = \"error\""}));
}

TEST_F(Dispatch, ReordersCanWarnOrBeRuledOut) {
  forbid("reorder", "warn");
  negative(last);
  ASSERT_EQ(session.warnings.size(), 1);
  EXPECT_TRUE(session.warnings[0].ends_with("nhwc to nChw8c"));
  forbid("reorder", "error");
  EXPECT_EQ(backend(last), "reference");
}

TEST_F(Dispatch, TheFirstMatchingRuleWins) {
  configure(pinned("negative", "flat", "slow") + "layout = 'nChw8c'\n" +
            pinned("negative", "reference"));
  EXPECT_EQ(winner(blocked), "flat/slow");
  EXPECT_EQ(backend(plain), "reference");
}

TEST_F(Dispatch, EveryMatcherTestsTheFirstOperand) {
  const auto matches = [&](const std::string& matcher) {
    configure(pinned("negative", "reference") + matcher);
    return backend(plain) == "reference";
  };
  for (const char* matcher :
       {"dtype = 'float32'", "layout = 'plain'", "device = 'cpu'", "min_elements = 512",
        "shape = [2, -1, 4, 4]", "shape = '2x16x*x4'"}) {
    EXPECT_TRUE(matches(matcher)) << matcher;
  }
  for (const char* matcher : {"dtype = 'int8'", "layout = 'nhwc'", "device = 'cuda'",
                              "min_elements = 513", "shape = [2, -1, 4]", "shape = '1x*x*x*'"}) {
    EXPECT_FALSE(matches(matcher)) << matcher;
  }
}

TEST_F(Dispatch, ARulesBackendMustAccept) {
  configure(pinned("negative", "flat"));
  EXPECT_TRUE(fails([] { negative(iota(3)); }, OD_UNSUPPORTED, {"policy:3", "not its kind"}));
  configure(pinned("negative", "simd"));
  EXPECT_TRUE(fails([&] { negative(plain); }, OD_NOT_FOUND, {"policy:3", "\"simd\""}));
}

TEST_F(Dispatch, ARuleCanChooseTheLayout) {
  configure(pinned("negative", "reference") + "use_layout = 'nChw8c'");
  EXPECT_EQ(record(plain)["outputs"][0]["layout"].string(), "nChw8c");
  EXPECT_EQ(session.counted("reorders"), 1);
  configure(pinned("negative", "flat") + "use_layout = 'nChw8c'");
  EXPECT_TRUE(fails([&] { negative(plain); }, OD_UNSUPPORTED, {"it takes nchw, not nChw8c"}));
}

TEST_F(Dispatch, ARequiredLayoutIsReachedThroughAReorder) {
  const Tensor out = zeros({2, 16, 4, 4}).to_layout("nhwc");
  out.expose();
  call_into({out}, "negative", {plain});
  EXPECT_EQ(session.counted("reorders"), 1);
  EXPECT_TRUE(close(out, negative(plain)));
}

TEST_F(Dispatch, ACallInFlightFinishesUnderItsPolicy) {
  const Block block = Block::define("Switch", [&](const Block&, const Value&) {
    configure(pinned("negative", "reference"));
    return backend(plain);
  });
  EXPECT_EQ(block().string(), "flat");
  EXPECT_EQ(backend(plain), "reference");
}

}  // namespace
}  // namespace opdock::test
