#include "core/fixtures.hpp"
#include "opdock/plugin.hpp"

namespace opdock::test {
namespace {

class Blocks : public ::testing::Test {
 protected:
  Session session;
  Block net = around(around(scale(2)));
  Tensor x = ones(2);
};

TEST_F(Blocks, ReadTheirParametersAndChildrenOnEachCall) {
  EXPECT_EQ(values(net(x).tensor()), (Numbers{2, 2}));
  net.set_parameter("inner.inner.factor", iota(2));
  EXPECT_EQ(values(net(x).tensor()), (Numbers{0, 1}));
  net.set_child("inner.inner", scale(5));
  EXPECT_EQ(values(net(x).tensor()), (Numbers{5, 5}));
}

TEST_F(Blocks, ListAllParametersByPathInTheOrderOfAdding) {
  net.set_parameter("z", x);
  net.set_parameter("gone", x);
  net.set_parameter("a", x);
  net.set_parameter("gone", {});
  const Value report = net.report();
  std::string paths;
  for (const Value& parameter : report["parameters"].items()) paths += parameter.key() + ' ';
  EXPECT_EQ(paths, "z a inner.inner.factor ");
  EXPECT_TRUE(
      fails([&] { net.parameter("inner.inner.facter"); }, OD_NOT_FOUND, {"mean \"factor\""}));
}

TEST_F(Blocks, TakeAndGiveAnyNestingOfValues) {
  const Block echo =
      Block::define("Echo", [](const Block&, const Value& arguments) { return arguments; });
  const Value result =
      echo(Value::list({x, nullptr}), Value::map({named("k", "text")}), 1.5, named("flag", true));
  EXPECT_EQ(result.kind(), OD_TUPLE);
  EXPECT_EQ(result[0][0].tensor().get(), x.get());
  EXPECT_TRUE(result[0][1].is_none());
  EXPECT_EQ(result[1]["k"].string(), "text");
  EXPECT_EQ(result[2].real(), 1.5);
  EXPECT_TRUE(result["flag"].flag());
}

TEST_F(Blocks, AnErrorNamesThePathOnceAndLeavesThemUsable) {
  try {
    net(ones(3));
    ADD_FAILURE() << "there was no error";
  } catch (const Error& error) {
    EXPECT_TRUE(
        std::string_view(error.what()).starts_with("Around.inner.inner: multiply: operand 1"))
        << error.what();
  }
  EXPECT_EQ(explain([&] { net(x); })[0]["block"].string(), "Around.inner.inner");
}

TEST_F(Blocks, AnyExceptionInForwardBecomesAnError) {
  const Block broken =
      Block::define("Broken", [](const Block&, const Value&) -> Value { throw 7; });
  EXPECT_TRUE(fails([&] { broken(); }, OD_FAILED, {"Broken: "}));
  const Block endless =
      Block::define("Endless", [](const Block& self, const Value&) { return self(); });
  EXPECT_TRUE(fails([&] { endless(); }, OD_INVALID_ARGUMENT, {"call itself"}));
}

TEST_F(Blocks, CannotContainThemselves) {
  EXPECT_TRUE(
      fails([&] { net.set_child("inner.loop", net); }, OD_INVALID_ARGUMENT, {"contain itself"}));
}

TEST_F(Blocks, PortsBindAndCheckTheInputs) {
  const Block minus = Block::define(
      "Minus", [](const Block&, const Value& in) { return in[0].tensor() - in[1].tensor(); },
      {{"left", DType::kFloat32, Shape{OD_UNKNOWN}}, {"right"}});
  EXPECT_EQ(values(minus(named("right", x), named("left", iota(2))).tensor()), (Numbers{-1, 0}));
  EXPECT_TRUE(fails([&] { minus(x); }, OD_INVALID_ARGUMENT, {"missing input \"right\""}));
  EXPECT_TRUE(fails([&] { minus(x, x, x); }, OD_INVALID_ARGUMENT, {"takes 2: left, right"}));
  EXPECT_TRUE(fails([&] { minus(x, named("left", x)); }, OD_INVALID_ARGUMENT, {"twice"}));
  EXPECT_TRUE(fails([&] { minus(x, named("rigth", x)); }, OD_NOT_FOUND, {"mean \"right\""}));
  EXPECT_TRUE(fails(
      [&] {
        minus(ones({1, 2}), x);
      },
      OD_INVALID_ARGUMENT, {"(1, 2)", "float32 (?)"}));
  EXPECT_TRUE(
      fails([&] { minus(zeros(2, DType::kInt8), x); }, OD_WRONG_TYPE, {"\"left\" is int8"}));
}

TEST_F(Blocks, SeeTheTrainingModeOfTheirContext) {
  const Block mode = Block::define(
      "Mode", [](const Block&, const Value&) { return ContextScope::current().training(); });
  EXPECT_FALSE(mode().flag());
  session.context.set_training(true);
  EXPECT_TRUE(mode().flag());
}

TEST_F(Blocks, ACopyStartsAlikeAndIsThenSetApart) {
  net.register_buffer("mask", x);
  net.defer_parameter({"later"});
  int hooked = 0;
  net.add_hook({.before = [&](const Block&, const Value&) { ++hooked; }});
  const Block twin = net.copy();
  EXPECT_EQ(values(twin(x).tensor()), (Numbers{2, 2}));
  EXPECT_EQ(hooked, 0);
  EXPECT_EQ(twin.child("inner").get(), net.child("inner").get());
  const Value report = twin.report();
  EXPECT_EQ(report["modes"]["mask"].integer(), OD_GRAD_NEVER);
  EXPECT_EQ(report["deferred"][0]["name"].string(), "later");

  twin.set_parameter("mask", iota(2));
  twin.set_child("inner", scale(5));
  EXPECT_EQ(values(twin(x).tensor()), (Numbers{5, 5}));
  EXPECT_EQ(values(net(x).tensor()), (Numbers{2, 2}));
  EXPECT_EQ(values(net.parameter("mask")), (Numbers{1, 1}));
}

TEST_F(Blocks, TheLastCopyDestroysTheState) {
  const auto state = std::make_shared<int>(7);
  Block original =
      Block::define("Stateful", [state](const Block&, const Value&) { return *state; });
  Block twin = original.copy();
  original = {};
  EXPECT_EQ(twin().integer(), 7);
  EXPECT_EQ(state.use_count(), 2);
  twin = {};
  EXPECT_EQ(state.use_count(), 1);
}

TEST_F(Blocks, ABufferStaysUntrackedWhenAllAreAttached) {
  net.register_buffer("inner.mask", x);
  net.attach_grad();
  net.set_parameter("inner.mask", iota(2));
  EXPECT_FALSE(net.parameter("inner.mask").is_tracked());
  EXPECT_TRUE(net.parameter("inner.inner.factor").is_tracked());
}

TEST_F(Blocks, AForwardThatAbandonsItsTraceRunsOnEachCall) {
  int calls = 0;
  const Block counter = Block::define("Counter", [&](const Block&, const Value& arguments) {
    const Tensor doubled = arguments[0].tensor() * 2;
    ContextScope::current().abandon_trace("it counts its calls");
    return doubled + ++calls;
  });
  const Block outer = around(counter);
  outer.hybridize();
  for (const double sum : {3, 4, 5}) EXPECT_EQ(values(outer(x).tensor()), (Numbers{sum, sum}));
  ASSERT_EQ(session.warnings.size(), 1U);
  EXPECT_TRUE(session.warnings[0].ends_with("runs eagerly, because it counts its calls"));
  EXPECT_TRUE(
      fails([&] { outer.trace(std::array{Value(x)}); }, OD_UNSUPPORTED, {"counts its calls"}));
}

void add_scale_type(Registrar& registrar) {
  add_block_type(registrar, "acme.Scale",
                 [](const Value& options) { return scale(options["by"].real()); });
}

TEST_F(Blocks, CanBeMadeByTheNameOfAPluginsType) {
  session.runtime.add_plugin(plugin_def<add_scale_type>("acme", ""));
  EXPECT_EQ(values(Block::make("acme.Scale", {named("by", 3)})(x).tensor()), (Numbers{3, 3}));
  EXPECT_TRUE(fails([] { Block::make("acme.scale"); }, OD_NOT_FOUND, {"mean \"acme.Scale\""}));
  EXPECT_TRUE(fails([] { load("model.txt"); }, OD_UNSUPPORTED, {"model.txt"}));
}

}  // namespace
}  // namespace opdock::test
