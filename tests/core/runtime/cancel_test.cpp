// A host cancels a call from outside.
#include "core/fixtures.hpp"
#include "opdock/train.hpp"

namespace opdock::test {
namespace {

class Cancelling : public ::testing::Test {
 protected:
  // Lets so many kernels start, and no more.
  void allow(int kernels) {
    left_ = kernels;
    od_context_cancel_when(
        session.context.get(),
        [](void* left) -> int32_t { return (*static_cast<int*>(left))-- <= 0 ? 1 : 0; }, &left_);
  }

  Session session{only_reference()};

 private:
  int left_ = 0;
};

TEST_F(Cancelling, ACallStopsAfterTheKernelInHandAndWorksAgainLater) {
  for (const bool hybridized : {false, true}) {
    const Block block = Block::define("Long", [](const Block& /*self*/, const Value& arguments) {
      Tensor x = arguments[0].tensor();
      for (int i = 0; i < 9; ++i) x = -x;
      return x;
    });
    block.hybridize(hybridized);
    const Tensor x = iota(3);
    block(x);
    session.mark();
    allow(4);
    EXPECT_TRUE(fails([&] { block(x); }, OD_CANCELLED, {"cancelled"}));
    EXPECT_EQ(session.counted("calls.reference"), 4);
    session.context.cancel_when(nullptr);
    EXPECT_EQ(values(block(x).tensor()), (Numbers{0, -1, -2}));
  }
}

TEST_F(Cancelling, AFlagDoesItWhileItIsSet) {
  std::atomic<bool> flag{true};
  session.context.cancel_when(&flag);
  EXPECT_TRUE(fails([] { negative(iota(3)); }, OD_CANCELLED));
  flag = false;
  EXPECT_EQ(values(negative(iota(2))), (Numbers{0, -1}));
}

TEST_F(Cancelling, AStepOfATrainerIsTakenWholeOrNotAtAll) {
  const Block net = scale(1);
  net.set_child("other", scale(1));
  const Trainer trainer(net, "sgd", {{"lr", 1.0}});
  for (const char* name : {"factor", "other.factor"}) net.parameter(name).set_grad(full(2, 1.0));
  allow(0);
  EXPECT_TRUE(fails([&] { trainer.step(); }, OD_CANCELLED));
  allow(1);
  trainer.step();
  session.context.cancel_when(nullptr);
  for (const char* name : {"factor", "other.factor"})
    EXPECT_EQ(values(net.parameter(name)), (Numbers{0, 0}));
}

}  // namespace
}  // namespace opdock::test
