#include "core/fixtures.hpp"

namespace opdock::test {
namespace {

int first_of(const Value& value) { return static_cast<int>(values(value.tensor())[0]); }

Hook adding(double amount) {
  return {.after = [amount](const Block&, const Value&, Value& result) {
    result = result.tensor() + amount;
  }};
}

class Hooks : public ::testing::Test {
 protected:
  Hook logging(const std::string& name) {
    return {[this, name](const Block&, const Value& arguments) {
              log += text(name, " gets ", first_of(arguments[0]), "; ");
            },
            [this, name](const Block&, const Value&, Value& result) {
              log += text(name, " sees ", first_of(result), "; ");
            }};
  }
  int call() const { return first_of(net(x)); }

  Session session;
  Block inner = scale(2);
  Block net = around(inner);
  Tensor x = ones(2);
  std::string log;
};

TEST_F(Hooks, RunInTheOrderOfAddingAndMayReplaceTheResult) {
  net.add_hook(logging("a"));
  net.add_hook(adding(10));
  net.add_hook(logging("b"));
  inner.add_hook(logging("inner"));
  EXPECT_EQ(call(), 12);
  EXPECT_EQ(log, "a gets 1; b gets 1; inner gets 1; inner sees 2; a sees 2; b sees 12; ");
}

TEST_F(Hooks, AreDestroyedOnceRemovedEvenByThemselves) {
  const auto witness = std::make_shared<int>(0);
  int64_t id = 0;
  id = net.add_hook({[&id, witness](const Block& block, const Value&) {
    block.remove_hook(id);
    ++*witness;
  }});
  call();
  call();
  EXPECT_EQ(*witness, 1);
  EXPECT_EQ(witness.use_count(), 1);
  EXPECT_TRUE(fails([&] { net.remove_hook(id); }, OD_NOT_FOUND, {"no hook"}));
}

TEST_F(Hooks, OnAHybridizedBlockLeaveItPlanned) {
  net.hybridize();
  net.add_hook(adding(10));
  EXPECT_EQ(call(), 12);
  std::array<float, 2> memory{};
  net.call_into({wrap(Desc(DType::kFloat32, Shape{2}), memory.data())}, std::array{Value(x)});
  EXPECT_EQ(memory[1], 12);
  EXPECT_EQ(session.counted("traces"), 1);
  EXPECT_TRUE(session.warnings.empty());
}

TEST_F(Hooks, OnAChildMakeAHybridizedBlockEagerUntilRemoved) {
  net.hybridize();
  call();
  const int64_t id = inner.add_hook(logging("h"));
  EXPECT_EQ(call(), 2);
  EXPECT_EQ(call(), 2);
  EXPECT_EQ(log, "h gets 1; h sees 2; h gets 1; h sees 2; ");
  ASSERT_EQ(session.warnings.size(), 1);
  EXPECT_NE(session.warnings[0].find("has a hook"), std::string::npos);

  inner.remove_hook(id);
  session.mark();
  EXPECT_EQ(call(), 2);
  EXPECT_EQ(session.counted("traces"), 1);
}

TEST_F(Hooks, AnErrorInOneNamesTheBlockAndLeavesItUsable) {
  const auto refuse = [](const auto&...) { fail(OD_OUT_OF_RANGE, "too large"); };
  for (const bool hybridized : {false, true}) {
    net.hybridize(hybridized);
    for (const Hook& hook : {Hook{.before = refuse}, Hook{.after = refuse}}) {
      const int64_t id = inner.add_hook(hook);
      EXPECT_TRUE(fails([&] { call(); }, OD_OUT_OF_RANGE, {"Around.inner: too large"}));
      inner.remove_hook(id);
      EXPECT_EQ(call(), 2);
    }
  }
}

}  // namespace
}  // namespace opdock::test
