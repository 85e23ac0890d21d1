// Deferred parameters, saving and loading, and summaries.
#include <latch>
#include <thread>

#include "core/fixtures.hpp"

namespace opdock::test {
namespace {

// Scales by a vector as long as its argument, which `make` fills at the first call.
Block lazy(const std::function<Tensor(int64_t)>& make = [](int64_t n) { return iota(n); }) {
  Block block = Block::define("Lazy", [make](const Block& self, const Value& arguments) {
    const Tensor& x = arguments[0].tensor();
    return x * self.parameter("factor", [&] { return make(x.extent(0)); });
  });
  block.defer_parameter({"factor", DType::kFloat32, Shape{OD_UNKNOWN}});
  return block;
}

class Parameters : public ::testing::Test {
 protected:
  void save(const std::vector<Value>& items) const { save_tensors(path, Value::map(items)); }

  Session session{kLoadLate};
  TempDir folder;
  std::string path = folder / "w.safetensors";
  Tensor x = ones(2);
};

TEST_F(Parameters, ADeferredOneGetsItsShapeAtTheFirstCallAndCostsNoSecondTrace) {
  const Block net = around(lazy());
  net.hybridize();
  EXPECT_EQ(net.report()["deferred"][0]["name"].string(), "inner.factor");
  EXPECT_TRUE(fails([&] { net.parameter("inner.factor"); }, OD_NOT_FOUND, {"first call"}));
  for (int i = 0; i < 3; ++i) EXPECT_EQ(values(net(ones(3)).tensor()), (Numbers{0, 1, 2}));
  net.set_parameter("inner.factor", full(3, 4.0));
  EXPECT_EQ(values(net(ones(3)).tensor()), (Numbers{4, 4, 4}));
  EXPECT_EQ(session.counted("traces"), 1);
  EXPECT_TRUE(session.warnings.empty());
  EXPECT_TRUE(net.report()["deferred"].items().empty());
}

TEST_F(Parameters, RacingFirstCallsAllUseOneValue) {
  constexpr int kThreads = 4;
  for (const bool hybridized : {false, true}) {
    std::latch all_making(kThreads);
    std::atomic<int> made = 0;
    const Block net = lazy([&](int64_t n) {
      all_making.arrive_and_wait();
      return full(n, 1.0 + made++);
    });
    net.hybridize(hybridized);
    std::array<Numbers, kThreads> results;
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (Numbers& result : results) {
      threads.emplace_back([&] {
        const Context context(session.runtime);
        result = values(net(x).tensor());
      });
    }
    threads.clear();
    for (const Numbers& result : results) EXPECT_EQ(result, values(net.parameter("factor")));
    EXPECT_EQ(values(net(x).tensor()), results[0]);
  }
}

TEST_F(Parameters, ADeferredOneMustFitItsDeclaration) {
  const Block net = lazy([](int64_t n) { return ones({n, n}); });
  EXPECT_TRUE(fails([&] { net(x); }, OD_INVALID_ARGUMENT, {"\"factor\"", "(2, 2)", "(?)"}));
  EXPECT_TRUE(fails([&] { net.defer_parameter({"factor"}); }, OD_INVALID_ARGUMENT, {"already"}));
  EXPECT_TRUE(fails([&] { net.save_parameters(path); }, OD_INVALID_ARGUMENT, {"called", "factor"}));
}

TEST_F(Parameters, LoadingFillsADeferredOne) {
  around(scale(7)).save_parameters(path);
  const Block net = around(lazy());
  net.load_parameters(path);
  EXPECT_EQ(values(net(x).tensor()), (Numbers{7, 7}));
}

TEST_F(Parameters, AHybridizedBlockSeesLoadedValuesWithoutANewTrace) {
  const Block net = around(scale(2));
  net.hybridize();
  EXPECT_EQ(values(net(x).tensor()), (Numbers{2, 2}));
  save({named("inner.factor", iota(2, DType::kFloat16)), named("format", "pt")});
  net.load_parameters(path);
  EXPECT_EQ(net.parameter("inner.factor").dtype(), DType::kFloat32);
  EXPECT_EQ(values(net(x).tensor()), (Numbers{0, 1}));
  EXPECT_EQ(session.counted("traces"), 1);
}

TEST_F(Parameters, LoadingKeepsEachOnItsDevice) {
  const Block net = scale(2);
  net.set_parameter("factor", x.to_device("late"));
  scale(3).save_parameters(path);
  net.load_parameters(path);
  EXPECT_EQ(net.parameter("factor").device(), "late:0");
  EXPECT_EQ(values(net.parameter("factor")), (Numbers{3, 3}));
}

TEST_F(Parameters, OneErrorListsAllThatDoesNotFitAndNothingChanges) {
  const Block net = around(scale(2));
  for (const char* name : {"absent", "long", "counts"}) net.set_parameter(name, x);
  save({named("inner.factor", iota(2)), named("long", iota(3)), named("stray", x),
        named("counts", iota(2, DType::kInt32))});
  EXPECT_TRUE(fails([&] { net.load_parameters(path); }, OD_INVALID_ARGUMENT,
                    {path, "missing: absent", "extra: stray", "counts is int32",
                     "long is float32 (3) but must be float32 (2)"}));
  EXPECT_EQ(values(net(x).tensor()), (Numbers{2, 2}));

  save({named("inner.factor", iota(2)), named("stray", x)});
  const auto load_with = [&](LoadOptions options) { net.load_parameters(path, options); };
  EXPECT_TRUE(fails([&] { load_with({.allow_missing = true}); }, OD_INVALID_ARGUMENT, {"stray"}));
  EXPECT_TRUE(fails([&] { load_with({.allow_extra = true}); }, OD_INVALID_ARGUMENT, {"absent"}));
  load_with({.allow_missing = true, .allow_extra = true});
  EXPECT_EQ(values(net(x).tensor()), (Numbers{0, 1}));
}

TEST_F(Parameters, ABlockUnderTwoNamesLoadsFromEither) {
  const Block net = around(scale(2));
  net.set_child("twin", net.child("inner"));
  save({named("twin.factor", iota(2))});
  net.load_parameters(path);
  EXPECT_EQ(values(net(x).tensor()), (Numbers{0, 1}));
  EXPECT_TRUE(net.summary().ends_with("\n2 parameters in 8 bytes\n")) << net.summary();
}

TEST_F(Parameters, ASummaryShowsEachBlockAndWhatItGave) {
  const Block net = around(lazy());
  net.set_parameter("bias", zeros(1000));
  net.hybridize();
  EXPECT_EQ(net.summary(),
            "Name     Type    Parameters\n"
            "Around   Around   1,000 + ?\n"
            "  inner  Lazy             ?\n"
            "1,000 parameters in 4,000 bytes, and more once the first call shows their shapes\n");
  EXPECT_EQ(net.summary(ones(3)),
            "Name     Type    Result       Parameters\n"
            "Around   Around  float32 (3)       1,003\n"
            "  inner  Lazy    float32 (3)           3\n"
            "1,003 parameters in 4,012 bytes\n");
  EXPECT_TRUE(fails([&] { net.summary(x); }, OD_INVALID_ARGUMENT, {"Around.inner: multiply"}));
  EXPECT_EQ(session.counted("traces"), 0);
  net(ones(3));
  EXPECT_EQ(session.counted("traces"), 1);
}

}  // namespace
}  // namespace opdock::test
