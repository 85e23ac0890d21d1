#include <numbers>

#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

// Without fusion, so that the kernels are the operators that were called.
class Passes : public ::testing::Test {
 protected:
  void turn_off(std::string_view pass) const {
    session.runtime.configure_text(without(text("'fuse', '", pass, "'")));
  }

  // How far one planned call raises the counter.
  int64_t per_call(const Block& block, std::string_view counter) {
    block(x);
    session.mark();
    block(x);
    return session.counted(counter);
  }

  Session session{without("'fuse'")};
  Tensor x = random({1, 16, 8, 40}, 1);
  Tensor w = random({16, 16, 3, 3}, 2);
};

TEST_F(Passes, DropWhatNoResultNeeds) {
  const Block net = hybrid([](const Tensor& in) {
    exp(in);
    return relu(in);
  });
  EXPECT_EQ(kernels_of(net, x), "relu");
  turn_off("drop_dead");
  EXPECT_EQ(kernels_of(net, x), "exp relu");
}

TEST_F(Passes, FoldWhatFollowsFromParametersUntilOneIsSet) {
  const Block net = hybrid(
      [](const Block& self, const Value& in) { return in[0].tensor() + exp(self.parameter("p")); });
  net.set_parameter("p", ones(1));
  EXPECT_EQ(kernels_of(net, x), "add");
  net.set_parameter("p", zeros(1));
  EXPECT_TRUE(close(net(x).tensor(), x + 1));
  turn_off("fold_constants");
  EXPECT_EQ(kernels_of(net, x), "exp add");
}

TEST_F(Passes, FoldABatchNormIntoItsConvolution) {
  const Tensor mean = random({16, 1, 1}, 3);
  const Tensor spread = random({16, 1, 1}, 4) + 2;
  const auto forward = [&](const Tensor& in) {
    return 0.5 * ((conv(in, w) - mean) / spread) + mean;
  };
  const Block net = hybrid(forward);
  EXPECT_EQ(kernels_of(net, x), "conv");
  EXPECT_TRUE(close(net(x).tensor(), forward(x), 1e-5));
  turn_off("fold_scales");
  EXPECT_EQ(kernels_of(net, x), "conv subtract divide multiply add");
}

TEST_F(Passes, JoinAGeluInAnyOrderButNoOtherProduct) {
  const auto gate = [](const Tensor& in, double root = std::numbers::sqrt2) {
    return erf(in / root) + 1;
  };
  const auto is_joined = [&](const std::function<Tensor(const Tensor&)>& forward) {
    const Block net = hybrid(forward);
    EXPECT_TRUE(close(net(x).tensor(), forward(x), 1e-6));
    return kernels_of(net, x) == "gelu";
  };
  EXPECT_TRUE(is_joined([&](const Tensor& in) { return in * gate(in) * 0.5; }));
  EXPECT_TRUE(is_joined([&](const Tensor& in) { return gate(in) * (0.5 * in); }));
  EXPECT_FALSE(is_joined([&](const Tensor& in) { return in * gate(in) * 0.25; }));
  EXPECT_FALSE(is_joined([&](const Tensor& in) { return in * gate(in, 1.5) * 0.5; }));
  EXPECT_FALSE(is_joined([&](const Tensor& in) { return in * gate(in + 1) * 0.5; }));
}

TEST_F(Passes, ShuffleChannelsInOneCopy) {
  const Tensor taps = random({32, 1, 3, 3}, 2);
  const auto forward = [&](const Tensor& in) {
    const Tensor shuffled = transpose(reshape(in, {1, 4, 8, 14, 14}), {0, 2, 1, 3, 4});
    return conv(reshape(shuffled, {1, 32, 14, 14}), taps, {}, {.groups = 32});
  };
  const Tensor image = random({1, 32, 14, 14}, 1).to_layout("nhwc");
  const Block net = hybrid(forward);
  EXPECT_TRUE(close(net(image).tensor(), forward(image), 1e-5));
  const std::vector<Value> records = explain([&] { net(image); });
  ASSERT_EQ(records.size(), 2);
  EXPECT_EQ(records[1]["inputs"][0]["layout"].string(), "nhwc");
}

TEST_F(Passes, ComputeOnlyTheColumnsThatASliceKeeps) {
  const auto forward = [&](const Tensor& in) {
    return slice(conv(tanh(in), w, {}, {.padding = {1}}) + in, 3, {-2});
  };
  const Block net = hybrid(forward);
  const auto first_width = [&] {
    return explain([&] { net(x); })[0]["outputs"][0]["shape"].ints()[3];
  };
  EXPECT_EQ(first_width(), 3);
  EXPECT_TRUE(close(net(x).tensor(), forward(x), 1e-5));
  turn_off("push_slices");
  EXPECT_EQ(first_width(), 40);
}

TEST_F(Passes, WriteStraightIntoNestedConcats) {
  const auto forward = [&](const Tensor& in) {
    Tensor features = relu(in);
    for (int i = 0; i < 3; ++i) features = concat({features, tanh(slice(features, 1, {-16}))}, 1);
    return features;
  };
  const Block net = hybrid(forward);
  EXPECT_EQ(per_call(net, "bytes_copied"), 0);
  EXPECT_TRUE(close(net(x).tensor(), forward(x)));
  turn_off("place_concats");
  EXPECT_EQ(per_call(net, "bytes_copied"), (2 + 3 + 4) * x.desc().bytes());
}

TEST_F(Passes, CopyOnlyTheOperandsThatHaveNoProducer) {
  const auto forward = [](const Tensor& in) { return concat({exp(in), in, -in}, 3); };
  const Block net = hybrid(forward);
  EXPECT_EQ(per_call(net, "bytes_copied"), x.desc().bytes());
  EXPECT_TRUE(close(net(x).tensor(), forward(x)));
}

TEST_F(Passes, ReuseTheMemoryOfDeadTemporaries) {
  const Block net = hybrid([](Tensor in) {
    for (int i = 0; i < 20; ++i) in = softmax(in);
    return sum(in);
  });
  const auto arena = [&] {
    const Context fresh(session.runtime);
    session.mark();
    net(x);
    return session.counted("bytes_in_use") / x.desc().bytes();
  };
  const int64_t reused = arena();
  turn_off("reuse_memory");
  EXPECT_GE(arena() - reused, 18);
}

TEST_F(Passes, MakeAReorderOnceForAllWhoNeedIt) {
  x = x.to_layout("nChw8c");
  const Block net = hybrid([](const Tensor& in) {
    return exp(reshape(in, -1)) + reshape(in, {1, -1});
  });
  EXPECT_EQ(per_call(net, "reorders"), 1);
}

TEST_F(Passes, AnUnknownOneIsAMistakeInThePolicy) {
  EXPECT_TRUE(fails([&] { turn_off("fold_constant"); }, OD_BAD_FILE,
                    {"policy:2", "mean \"fold_constants\""}));
}

TEST(Folding, KeepsScaledWeightsOnlyInTheirPackedForm) {
  Session session;
  const Tensor weight = random({256, 256, 1, 1}, 1);
  const Tensor scale = random({256, 1, 1}, 2);
  const Block net = hybrid([&](const Tensor& in) { return conv(in, weight) * scale; });
  const Tensor x = random({1, 256, 4, 4}, 3).to_layout("nChw16c");
  session.mark();
  net(x);
  EXPECT_LT(session.counted("bytes_in_use"), weight.desc().bytes() * 3 / 2);
}

TEST(Folding, TakesSeveralScalesIntoOneConvolution) {
  const Session session;
  const Tensor weight = random({16, 16, 1, 1}, 1);
  const Tensor first = random({16, 1, 1}, 2);
  const Tensor second = random({16, 1, 1}, 3) + 3.0;
  const auto layer = [&](const Tensor& in) {
    return (conv(in, weight) * first + second) / second * first;
  };
  const Tensor x = random({1, 16, 4, 4}, 4);
  const Block net = hybrid(layer);
  EXPECT_TRUE(close(net(x).tensor(), layer(x), 1e-5));
  EXPECT_EQ(kernels_of(net, x).find(' '), std::string::npos);  // whichever conv it is, it is alone
}

TEST(Folding, IsSharedBySignaturesAndRedoneOnlyWhereAParameterChanges) {
  Session session(pinned("conv", "simd", "direct") + without("'fuse'"));
  const Block net = hybrid([](const Block& self, const Value& in) {
    Tensor x = in[0].tensor();
    for (const char* name : {"first", "second"}) {
      x = relu(conv(x, self.parameter(name)) * (self.parameter("scale") + 0.5));
    }
    return x;
  });
  net.set_parameter("first", ones({64, 64, 3}));
  net.set_parameter("second", ones({64, 64, 3}));
  net.set_parameter("scale", full({64, 1}, 0.5));
  const auto result_for = [&](int64_t batch) {
    return values(net(ones({batch, 64, 5}).to_layout("channels_last")).tensor())[0];
  };
  EXPECT_EQ(result_for(4), 192 * 192);
  session.mark();
  EXPECT_EQ(result_for(5), 192 * 192);
  EXPECT_EQ(session.counted("templates"), 1);
  EXPECT_EQ(session.counted("packs"), 0);

  net.set_parameter("second", full({64, 64, 3}, 2.0));
  EXPECT_EQ(result_for(4), 2 * 192 * 192);
  EXPECT_EQ(result_for(5), 2 * 192 * 192);
  EXPECT_EQ(session.counted("packs"), 1);
  net.set_parameter("scale", full({64, 1}, 1.5));
  EXPECT_EQ(result_for(5), 8 * 192 * 192);
  EXPECT_EQ(session.counted("templates"), 1);
}

TEST(Folding, LeavesScalesAloneWhereNoLayerFollows) {
  const Session session;
  const auto factor = [](double value) { return full({2, 1}, value); };
  const auto centred = [&](const Tensor& in) {
    return (in * factor(1) + factor(-1e6)) * factor(1000.1) + factor(0.5);
  };
  const Tensor x = full({1, 2, 3}, 1000000.25);
  EXPECT_TRUE(close(hybrid(centred)(x).tensor(), centred(x)));
}

}  // namespace
}  // namespace opdock::test
