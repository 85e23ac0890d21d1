#include "core/fixtures.hpp"

namespace opdock::test {
namespace {

TEST(Gradients, ReadTheSameFromCpp) {
  const Session session;
  Tensor x = iota(3);
  x.attach_grad();
  const Record record;
  const Tensor y = sum(x * x * x.detach());
  EXPECT_EQ(values(grad({y}, {x}, {}, true)[0]), (Numbers{0, 2, 8}));
  EXPECT_FALSE(x.grad());
  y.backward(scalar(2.0));
  EXPECT_EQ(values(x.grad()), (Numbers{0, 4, 16}));
  const Pause pause;
  EXPECT_FALSE((x * x).is_tracked());
}

TEST(Gradients, ComeBackFromTheCallsDeviceToTheParameters) {
  const Session session{kLoadLate};
  for (const bool hybridized : {false, true}) {
    const Block net = around(scale(3));
    net.hybridize(hybridized);
    Tensor x = iota(2).attach_grad();
    const Record record;
    net(x.to_device("late")).tensor().backward();
    const Tensor gradient = net.parameter("inner.factor").grad();
    EXPECT_EQ(gradient.device(), "cpu");
    EXPECT_EQ(values(gradient), (Numbers{0, 1}));
    EXPECT_EQ(values(x.grad()), (Numbers{3, 3}));
  }
}

TEST(Gradients, AFailedUpdateLeavesItsTargets) {
  const Session session;
  Tensor a = iota(2);
  Tensor b = iota(2);
  EXPECT_THROW(update({&a, &b}, "add"), Error);  // it has one result
  EXPECT_EQ(values(a), (Numbers{0, 1}));
  EXPECT_EQ(values(b), (Numbers{0, 1}));
}

}  // namespace
}  // namespace opdock::test
