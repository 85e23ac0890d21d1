#include <thread>

#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

using Numbers = std::vector<double>;

class Hybridize : public ::testing::Test {
 protected:
  bool warned_once(std::string_view cause) const {
    return session.warnings.size() == 1 && session.warnings[0].find(cause) != std::string::npos;
  }

  Session session;
  Tensor a = iota(3);
  Tensor b = full(3, 10);
  int forwards = 0;
};

Block scale(double factor) {
  Block block = Block::define("Scale", [](const Block& self, const Value& in) {
    return in[0].tensor() * self.parameter("factor");
  });
  block.set_parameter("factor", full(3, factor));
  return block;
}

Block around(const Block& inner) {
  Block block =
      hybrid([](const Block& self, const Value& in) { return self.child("inner")(in[0]); });
  block.set_child("inner", inner);
  return block;
}

TEST_F(Hybridize, MixedArgumentsWorkInAnyOrderWithOneTraceEach) {
  const Block f = hybrid([&](const Block&, const Value& in) -> Value {
    ++forwards;
    if (in[1].is_none())
      return Value::map({named("sum", in[0][0].tensor() + in[0][1].tensor()), named("n", 2)});
    return in[1].is_tensor() ? in[0].tensor() + in[1].tensor() : in[0].tensor() + in[1].real();
  });
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(values(f(a, 1).tensor()), (Numbers{1, 2, 3}));
    EXPECT_EQ(values(f(a, b).tensor()), (Numbers{10, 11, 12}));
    const Value result = f(Value::list({b, a}), nullptr);
    EXPECT_EQ(values(result["sum"].tensor()), (Numbers{10, 11, 12}));
    EXPECT_EQ(result["n"].integer(), 2);
  }
  EXPECT_EQ(forwards, 3);
  EXPECT_EQ(session.counted("traces"), 3);
}

TEST_F(Hybridize, EveryPartOfTheSignatureTracesAgain) {
  const Block f = hybrid([&](const Block&, const Value& in) {
    ++forwards;
    return in;
  });
  const auto traces = [&](const auto&... arguments) {
    const int before = forwards;
    f(arguments...);
    f(arguments...);
    return forwards - before;
  };
  EXPECT_EQ(traces(a, b), 1);
  EXPECT_EQ(traces(b, slice(iota(9), 0, {4, 7})), 0);
  EXPECT_EQ(traces(a, a), 1);
  EXPECT_EQ(traces(a, named("k", b)), 1);
  EXPECT_EQ(traces(a, slice(b, 0, {.step = -1})) + traces(a, iota(5)), 0);
  EXPECT_EQ(traces(a, cast(b, DType::kInt32)), 1);
  EXPECT_EQ(traces("x") + traces("y") + traces(1) + traces(1.0) + traces(true) + traces(), 6);
  session.context.set_training(true);
  EXPECT_EQ(traces(a, b), 1);
  session.runtime.set_threads(1);
  EXPECT_EQ(traces(a, b), 1);
}

TEST_F(Hybridize, ABlockThatReturnsItsInputGivesThatVeryTensor) {
  const Block identity = hybrid([](const Tensor& x) { return x; });
  EXPECT_EQ(identity(a).tensor().get(), a.get());
  EXPECT_EQ(identity(b).tensor().get(), b.get());
}

TEST_F(Hybridize, SettingAParameterNeedsNoNewTrace) {
  const Block net = around(around(scale(2)));
  EXPECT_EQ(values(net(a).tensor()), (Numbers{0, 2, 4}));
  net.set_parameter("inner.inner.factor", b);
  EXPECT_EQ(values(net(a).tensor()), (Numbers{0, 10, 20}));
  EXPECT_EQ(session.counted("traces"), 1);
  net.set_parameter("inner.inner.factor", full(1, 3));
  EXPECT_EQ(values(net(a).tensor()), (Numbers{0, 3, 6}));
}

TEST_F(Hybridize, ReplacingAGrandchildRunsTheNewOne) {
  const Block net = around(around(scale(2)));
  net(a);
  net.child("inner").set_child("inner", hybrid([](const Tensor& x) { return -x; }));
  EXPECT_EQ(values(net(a).tensor()), (Numbers{0, -1, -2}));
}

TEST_F(Hybridize, PackedWeightsAreNeverStale) {
  const Block net = hybrid(
      [](const Block& self, const Value& in) { return conv(in[0].tensor(), self.parameter("w")); });
  const Tensor x = ones({1, 1, 1, 1});
  Tensor w = full({1, 1, 1, 1}, 2);
  net.set_parameter("w", w);
  EXPECT_EQ(net(x).tensor().item<float>(), 2);
  w += 1;
  net.set_parameter("w", w);
  EXPECT_EQ(net(x).tensor().item<float>(), 3);
  const od_operand memory = w.expose();
  net(x);
  *static_cast<float*>(memory.buffer) = 4;
  EXPECT_EQ(net(x).tensor().item<float>(), 4);
}

TEST_F(Hybridize, ALaterCallLeavesAnEarlierResultAlone) {
  const Block net = hybrid([](const Tensor& x) { return slice(exp(x) * 0 + x, 0, {1}); });
  const Tensor first = net(a).tensor();
  net(b);
  EXPECT_EQ(values(first), (Numbers{1, 2}));
}

TEST_F(Hybridize, APlannedCallAllocatesOnlyItsResultsAndNoneIntoTheHostsBuffers) {
  const Tensor weight = random({3, 3}, 1);
  const Block net = hybrid([&](const Block&, const Value& in) {
    const Tensor y = softmax(matmul(tanh(in[0].tensor()), weight));
    return Value::tuple({y, slice(exp(y), 0, {.step = -1})});
  });
  const Tensor first = zeros(3);
  const Tensor second = zeros(3);
  first.expose();
  second.expose();
  const std::array<Value, 1> arguments{a};
  net.call_into({first, second}, arguments);
  session.mark();
  const Value expected = net(a);
  EXPECT_EQ(session.counted("allocations"), 2);
  net.call_into({first, second}, arguments);
  EXPECT_EQ(session.counted("allocations"), 2);
  EXPECT_EQ(session.counted("dispatches"), 0);
  EXPECT_TRUE(close(first, expected[0].tensor()));
  EXPECT_TRUE(close(second, expected[1].tensor()));
  for (const bool active : {true, false}) {
    net.hybridize(active);
    EXPECT_TRUE(fails([&] { net.call_into({first}, arguments); }, OD_INVALID_ARGUMENT,
                      {"2 tensors, not 1"}));
  }
}

TEST_F(Hybridize, AppendsInPlaceAcrossCalls) {
  constexpr int64_t kHistory = 33;
  const Tensor weight = random({16, 16, 1, 3}, 2) * 0.2;
  const auto step = [&](const Tensor& x) {
    return slice(concat({x, conv(x, weight, {}, {.dilation = {1, 16}})}, 3), 3, {-kHistory});
  };
  const Block ring = hybrid(step);
  for (const char* layout : {"nChw8c", "nchw"}) {
    Tensor x = random({2, 16, 1, kHistory}, 1).to_layout(layout);
    Tensor expected = x;
    for (int i = 0; i < 200; ++i) expected = step(expected);
    session.mark();
    for (int i = 0; i < 200; ++i) {
      const Tensor other_future = i == 100 ? ring(x).tensor() : Tensor();
      x = ring(x).tensor();
    }
    EXPECT_TRUE(close(x, expected, 1e-5));
    EXPECT_EQ(x.layout(), layout);
    EXPECT_GE(session.counted("appends"), 190);
    EXPECT_LE(session.counted("traces"), 3);
    EXPECT_EQ(session.counted("reorders"), 0);
  }
}

TEST_F(Hybridize, AConcatThatCannotAppendAfterAllCopies) {
  const Tensor joined = concat({iota({2, 3}), iota({2, 3})}, 1);
  const Tensor halves = iota({2, 1}, DType::kFloat16);
  const auto of_a_copy = [](const Tensor& x) {
    return concat({reshape(transpose(x), {2, 6}), x}, 1);
  };
  const auto with_a_cast = [&](const Tensor& x) { return concat({x, halves}, 1); };
  EXPECT_TRUE(close(hybrid(of_a_copy)(joined).tensor(), of_a_copy(joined)));
  EXPECT_TRUE(close(hybrid(with_a_cast)(joined).tensor(), with_a_cast(joined)));
}

TEST_F(Hybridize, WritingToAConstantResultDoesNotReachLaterCalls) {
  const Block net = hybrid([](const Block& self, const Value&) { return self.parameter("w") * 2; });
  net.set_parameter("w", b);
  *static_cast<float*>(net().tensor().expose().buffer) = 0;
  EXPECT_EQ(values(net().tensor()), Numbers(3, 20));
}

TEST_F(Hybridize, MemoryThatForwardWrapsIsReadAtOnce) {
  const Block net = hybrid([&](const Tensor& x) {
    auto step = static_cast<float>(++forwards);
    return x + wrap(Desc(DType::kFloat32, Shape{1}), &step);
  });
  EXPECT_EQ(values(net(a).tensor()), (Numbers{1, 2, 3}));
  EXPECT_EQ(values(net(a).tensor()), (Numbers{2, 3, 4}));
}

TEST_F(Hybridize, AParameterThatAFailedCallSetHasItsValues) {
  const Block net = hybrid([](const Block& self, const Value& in) {
    self.set_parameter("last", in[0].tensor() + 1);
    return reshape(in[0].tensor(), 7);
  });
  EXPECT_TRUE(fails([&] { net(a); }, OD_INVALID_ARGUMENT, {"reshape"}));
  EXPECT_EQ(values(net.parameter("last")), (Numbers{1, 2, 3}));
}

TEST_F(Hybridize, TemporariesThatNoMemoryCouldHoldAreAnError) {
  const Block net = hybrid([](const Tensor& x) {
    std::vector<Tensor> huge(12);
    for (Tensor& tensor : huge) tensor = exp(broadcast_to(x, {1LL << 56, 3}));
    for (Tensor& tensor : huge) tensor = sum(tensor);
    return stack(huge);
  });
  EXPECT_TRUE(fails([&] { net(a); }, OD_OUT_OF_MEMORY));
}

TEST_F(Hybridize, ASmallIntegerThatIsReadJoinsTheGuard) {
  const Block net = hybrid([](const Block&, const Value& in) {
    return (in[1].tensor() + 1).item<int64_t>() > 1 ? in[0].tensor() * 2 : -in[0].tensor();
  });
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(values(net(a, scalar(1)).tensor()), (Numbers{0, 2, 4}));
    EXPECT_EQ(values(net(a, scalar(0)).tensor()), (Numbers{0, -1, -2}));
  }
  EXPECT_EQ(session.counted("traces"), 2);
  EXPECT_TRUE(session.warnings.empty());
}

TEST_F(Hybridize, ReadingDataMakesTheCallEagerWithOneWarning) {
  const Block net = hybrid([&](const Tensor& x) {
    ++forwards;
    Tensor y = x + 1;
    const Tensor same = y;
    const bool large = (sum(y) > 20).item<bool>();
    y += large ? 100 : 0;
    return y + same;
  });
  EXPECT_EQ(values(net(a).tensor()), (Numbers{2, 4, 6}));
  EXPECT_EQ(values(net(b).tensor()), Numbers(3, 122));
  EXPECT_EQ(forwards, 2);
  EXPECT_TRUE(warned_once("Net runs eagerly, because it reads the elements of bool ()"));
}

TEST_F(Hybridize, ATensorThatIsKeptGetsItsValues) {
  Tensor kept;
  const Block net = hybrid([&](const Tensor& x) { return (kept = x + 1) * 2; });
  EXPECT_EQ(values(net(a).tensor()), (Numbers{2, 4, 6}));
  EXPECT_EQ(values(around(scale(2))(kept).tensor()), (Numbers{2, 4, 6}));
  net(b);
  EXPECT_EQ(values(kept), Numbers(3, 11));
  EXPECT_TRUE(warned_once("keeps a tensor"));
}

TEST_F(Hybridize, AForwardThatSetsAParameterKeepsDoingSo) {
  const Block total = hybrid([](const Block& self, const Value& in) {
    self.set_parameter("sum", self.parameter("sum") + in[0].tensor());
    return self.parameter("sum");
  });
  total.set_parameter("sum", b);
  total(a);
  EXPECT_EQ(values(total(a).tensor()), (Numbers{10, 12, 14}));
}

TEST_F(Hybridize, SignaturesThatThrashRunEagerly) {
  const Block net =
      hybrid([](const Block&, const Value& in) { return in[0].tensor() * in[1].integer(); });
  for (int64_t factor = 1; factor <= 200; ++factor)
    EXPECT_EQ(net(ones(1), factor).tensor().item<float>(), factor);
  EXPECT_EQ(session.counted("traces"), 32);
  EXPECT_TRUE(warned_once("more than 32 signatures"));
  // A signature that stays is traced in the end, and then only once.
  for (int i = 0; i < 100'000 && session.counted("traces") == 32; ++i) net(a, 1000);
  for (int i = 0; i < 1000; ++i) net(a, 1000);
  EXPECT_EQ(session.counted("traces"), 33);
}

TEST_F(Hybridize, ErrorsNameThePathAndLeaveTheBlockUsable) {
  const Block net = around(hybrid([&](const Tensor& indices) { return gather(a, indices); }));
  EXPECT_TRUE(fails([&] { net(a); }, OD_WRONG_TYPE, {"Net.inner: gather: operand 1"}));
  EXPECT_TRUE(fails([&] { net(array<int64_t>({7})); }, OD_OUT_OF_RANGE, {"Net.inner: gather: "}));
  EXPECT_EQ(net(array<int64_t>({2})).tensor().item<float>(), 2);
}

TEST_F(Hybridize, TheFirstTensorSetsTheDeviceInBothModes) {
  session.runtime.load_plugin(TEST_PLUGINS "/late.so");
  const Block net = hybrid([](const Block& self, const Value& in) {
    return in[0].is_none() ? self.parameter("bias") + 1
                           : in[0][0].tensor() + self.parameter("bias");
  });
  const Tensor away = a.to_device("late");
  for (const bool active : {false, true}) {
    net.hybridize(active);
    net.set_parameter("bias", full(3, 10));
    session.mark();
    net(Value::list({away}));
    const Tensor result = net(Value::list({away})).tensor();
    EXPECT_EQ(session.counted("transfers"), 1);
    EXPECT_EQ(result.device(), "late:0");
    EXPECT_EQ(values(result), (Numbers{10, 11, 12}));
    EXPECT_EQ(net(Value::list({a.to_device("late_host"), b})).tensor().device(), "cpu");
    net.set_parameter("bias", away);
    EXPECT_EQ(net(nullptr).tensor().device(), "late:0");
    EXPECT_TRUE(fails([&] { net(Value::list({a}), named("k", away)); }, OD_INVALID_ARGUMENT,
                      {"argument \"k\" is on late:0, but argument 0[0] is on cpu"}));
  }
}

TEST_F(Hybridize, ManyThreadsCallOneBlockWhileItsParameterChanges) {
  const Block net = around(scale(2));
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const Context context(session.runtime);
      for (int i = 0; i < 500; ++i) {
        const Numbers got = values(net(a).tensor());
        EXPECT_TRUE(got == (Numbers{0, 2, 4}) || got == (Numbers{0, 3, 6}));
      }
    });
  }
  for (int i = 0; i < 200; ++i) net.set_parameter("inner.factor", full(3, 2 + i % 2));
}

}  // namespace
}  // namespace opdock::test
