#include <cmath>

#include "core/fixtures.hpp"
#include "opdock/train.hpp"

namespace opdock::test {
namespace {

class Trainers : public ::testing::Test {
 protected:
  Trainers() { net.set_parameter("weight", zeros(2)); }

  // Towards (1, 3): the gradient is the weight less that.
  void backward() const {
    const Record record;
    squared_error(net().tensor(), from_values({1, 3}, 2)).backward();
  }

  Session session;
  Block net = Block::define(
      "Point", [](const Block& self, const Value&) { return self.parameter("weight"); });
  TempDir folder;
};

TEST_F(Trainers, StepAndResume) {
  const Trainer trainer(net, "sgd", {{"lr", 0.5}, {"momentum", 0.5}});
  backward();
  trainer.step();
  EXPECT_TRUE(close(net.parameter("weight"), from_values({0.5, 1.5}, 2)));
  trainer.save(folder / "saved", Value::map({named("epoch", "4")}));
  trainer.configure({{"lr", 0.125}});
  backward();
  trainer.step();
  EXPECT_TRUE(close(net.parameter("weight"), from_values({0.625, 1.875}, 2)));

  const Trainer resumed(net, "sgd");
  EXPECT_EQ(resumed.load(folder / "saved")["epoch"].string(), "4");
  backward();
  resumed.step();
  EXPECT_TRUE(close(net.parameter("weight"), from_values({1, 3}, 2)));
  EXPECT_EQ(resumed.steps(), 2);
}

TEST_F(Trainers, ClipAndWarmUpAGroup) {
  const Trainer trainer(net, "sgd", {{"lr", 8}, {"warmup_steps", 4}, {"clip_value", 2}});
  trainer.configure_group("weight", {{"lr", 1}});
  EXPECT_EQ(trainer.report()["next_lr"].real(), 2);
  backward();
  trainer.step();
  EXPECT_TRUE(close(net.parameter("weight"), from_values({0.25, 0.5}, 2)));
}

TEST_F(Trainers, HaveLossesForClassesAndForTargets) {
  const Tensor labels = array<int64_t>({-100, 1});
  EXPECT_TRUE(
      close(cross_entropy(zeros({2, 4}), labels, {.ignore_index = -100, .label_smoothing = 0.5}),
            scalar(std::log(4.0)), 1e-6));
  EXPECT_TRUE(close(binary_cross_entropy(full(3, 0.25), ones(3)), scalar(std::log(4.0)), 1e-6));
  EXPECT_TRUE(close(binary_cross_entropy_with_logits(full(3, -200), ones(3)), scalar(200.0)));
  EXPECT_TRUE(close(absolute_error(iota(3), ones(3), "none"), from_values({1, 0, 1}, 3)));
}

TEST_F(Trainers, RefuseWhatIsMissingOrForeign) {
  EXPECT_TRUE(fails([] { Trainer().step(); }, OD_INVALID_ARGUMENT, {"null"}));
  EXPECT_TRUE(fails([] { Trainer(Block(), "sgd").step(); }, OD_INVALID_ARGUMENT, {"the block"}));
  const Trainer trainer(net, "adamw");
  EXPECT_TRUE(fails([&] { trainer.configure({{nullptr, 1}}); }, OD_INVALID_ARGUMENT, {"key"}));
  EXPECT_TRUE(fails([&] { trainer.save(folder / "saved", 1); }, OD_WRONG_TYPE, {"a map"}));
  const Session other;
  EXPECT_TRUE(fails([&] { trainer.step(); }, OD_INVALID_ARGUMENT, {"another runtime"}));
}

TEST_F(Trainers, AreAloneWithoutALauncher) {
  EXPECT_EQ(world().size, 1);
  EXPECT_TRUE(close(broadcast_from(all_reduce(iota(3), "mean")), iota(3)));
  EXPECT_TRUE(close(cross_entropy(zeros({2, 4}), zeros(2, DType::kInt32), "sum"),
                    scalar(2 * std::log(4.0)), 1e-6));
}

}  // namespace
}  // namespace opdock::test
