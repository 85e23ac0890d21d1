// One block, called at ever new sizes.
#include <random>
#include <thread>

#include "opdock/plugin.hpp"
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

// What it draws depends on the seed alone. Every tensor is (batch, 16, length), where either may be
// 0 or 1. With `reads`, some steps take plain extents, and branch on them.
class SizedProgram {
 public:
  SizedProgram(uint64_t seed, bool reads) : engine_(seed), reads_(reads) {}

  Value run(const Block& self, const Value& arguments) {
    weight_ = self.parameter("weight");
    row_ = arguments[1].tensor();
    Tensor x = arguments[0].tensor();
    Tensor earlier = x;
    for (uint64_t steps = 3 + engine_() % 8; steps > 0; --steps) {
      if (engine_() % 3 == 0) earlier = x;
      x = step(x, earlier);
    }
    return x;
  }

 private:
  Size length(const Tensor& x) const { return reads_ ? Size(x.extent(2)) : x.size(2); }

  Tensor step(const Tensor& x, const Tensor& earlier) {
    const auto steps_last = [](const Tensor& y) { return transpose(y, {0, 2, 1}); };
    switch (engine_() % 13) {
      case 0:
        return length(x) == 0 ? x : conv(x, weight_, {}, {.padding = {1}});
      case 1:
        return steps_last(matmul(steps_last(x), sum(weight_, 2)));
      case 2:
        return tanh(x);
      case 3:
        return x * row_;  // which broadcasts, or does not
      case 4:
        return concat({x, earlier}, 2);
      case 5:
        return slice_between(x, 2, length(x) / 2);
      case 6:
        return reshape(relu(reshape(x, Sizes{x.size(0), 4, 4 * length(x)})), x.sizes());
      case 7:
        return length(x) % 3 == 1 ? -x : x + 0.5;
      case 8:
        return x + sum(earlier, 2, true) / 20;
      case 9:
        return steps_last(layer_norm(steps_last(x)));
      case 10:
        return x + cast(arange(length(x)), DType::kFloat32) / 30;
      case 11:
        return steps_last(attention(steps_last(x), steps_last(earlier), steps_last(earlier), {},
                                    {.causal = true}));
      default:
        return x.to_layout(engine_() % 2 == 0 ? "acb" : "aBc8b");
    }
  }

  std::mt19937_64 engine_;
  bool reads_;
  Tensor weight_;
  Tensor row_;
};

Block random_block(uint64_t seed, bool is_hybridized) {
  Block net = Block::define("Net", [seed](const Block& self, const Value& arguments) {
    return SizedProgram(seed, seed % 3 == 0).run(self, arguments);
  });
  net.set_parameter("weight", random({16, 16, 3}, seed) / 4);
  net.hybridize(is_hybridized);
  return net;
}

std::array<Value, 2> random_arguments(std::mt19937_64& engine) {
  const int64_t batch = std::array{1, 1, 2, 3, 3, 0}[engine() % 6];
  const int64_t length = std::array{0, 1, 2, 7, 7, 8, 13, 33, 34}[engine() % 9];
  return {random({batch, 16, length}, engine()),
          random({engine() % 2 == 0 ? batch : 1, 16, 1}, engine())};
}

TEST(OpenSizes, RandomProgramsGiveWhatEagerCallsGive) {
  const Session session;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    const Block eager = random_block(seed, false);
    const Block planned = random_block(seed, true);
    std::mt19937_64 engine(seed);
    for (int call = 0; call < 14; ++call) {
      const auto arguments = random_arguments(engine);
      ASSERT_TRUE(
          close(planned.call(arguments).tensor() + 1, eager.call(arguments).tensor() + 1, 1e-4))
          << "seed " << seed << ", call " << call;
    }
  }
  EXPECT_EQ(session.warnings, std::vector<std::string>());
}

TEST(OpenSizes, RandomProgramsHaveTheGradientsOfEagerCalls) {
  const Session session;
  const auto gradients_of = [](const Block& net, std::array<Value, 2> arguments) {
    Tensor x = arguments[0].tensor() + 0;
    arguments[0] = x.attach_grad();
    const Record record;
    const Tensor loss = sum(sin(net.call(arguments).tensor()));
    return grad({loss + sum(net.parameter("weight")) + sum(x)}, {x, net.parameter("weight")});
  };
  for (uint64_t seed = 0; seed < 45; ++seed) {
    const Block eager = random_block(seed, false);
    const Block planned = random_block(seed, true);
    std::mt19937_64 engine(seed);
    for (int call = 0; call < 8; ++call) {
      const auto arguments = random_arguments(engine);
      const auto got = gradients_of(planned, arguments);
      const auto expected = gradients_of(eager, arguments);
      for (size_t i = 0; i < 2; ++i)
        ASSERT_TRUE(close(got[i], expected[i], 1e-3)) << "seed " << seed << ", call " << call;
    }
  }
  EXPECT_EQ(session.warnings, std::vector<std::string>());
}

TEST(OpenSizes, ThreadsCallOneBlockAtDifferentSizes) {
  const Session session;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const Block eager = random_block(seed, false);
    const Block planned = random_block(seed, true);
    std::vector<std::jthread> threads;
    for (uint64_t thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        const Context context(session.runtime);
        std::mt19937_64 engine(thread);
        for (int call = 0; call < 40; ++call) {
          const auto arguments = random_arguments(engine);
          EXPECT_TRUE(close(planned.call(arguments).tensor() + 1,
                            eager.call(arguments).tensor() + 1, 1e-4));
        }
      });
    }
  }
}

TEST(OpenSizes, AComparisonGuardsTheTraceAndArithmeticDoesNot) {
  const Session session;
  const Block net = hybrid([](const Tensor& x) {
    const Tensor half = slice_between(x, 0, 0, x.size(0) / 2);
    return x.size(0) > 100 ? -half : half + 1;
  });
  for (const int64_t size : {10, 11, 50, 101, 300, 100, 12}) {
    EXPECT_TRUE(
        close(net(iota({size})).tensor(), size > 100 ? -iota({size / 2}) : iota({size / 2}) + 1));
  }
  EXPECT_EQ(session.counted("traces"), 2);
}

TEST(OpenSizes, ASizeThatDoesNotFitNamesThePortAndLeavesTheBlockUsable) {
  const Session session;
  const std::vector ports{Port{"left", DType::kFloat32, Shape{OD_UNKNOWN}, {"length"}},
                          Port{"right", DType::kFloat32, Shape{OD_UNKNOWN}, {"width"}}};
  const Block net = Block::define(
      "Net", [](const Block&, const Value& in) { return in[0].tensor() + in[1].tensor(); }, ports);
  net.hybridize();
  net(iota({3}), iota({3}));
  EXPECT_TRUE(fails([&] { net(iota({4}), iota({5})); }, OD_INVALID_ARGUMENT,
                    {"add", "\"left\"", "\"length\") is 4", "\"width\") is 5"}));
  EXPECT_TRUE(close(net(iota({6}), iota({1})).tensor(), iota({6})));
}

int prepared = 0;
int rebound = 0;

struct Negation {
  static void query(Query& query) { query.offer({.inputs = {Desc::plain(query.input(0))}}); }
  explicit Negation(const Signature& call) : count(call.input(0).elements()) { ++prepared; }
  void run(const Frame& frame) const {
    for (int64_t i = 0; i < count; ++i) frame.output<float>()[i] = -frame.input<float>(0)[i];
  }
  int64_t count;
};

struct RebindingNegation : Negation {
  using Negation::Negation;
  RebindingNegation(const RebindingNegation& earlier, const Signature& call) : Negation(earlier) {
    count = call.input(0).elements();
    ++rebound;
  }
};

template <class Kernel>
void add_negation(Registrar& registrar) {
  registrar.add_kernel<Kernel>("negative", "loop");
}

template <class Kernel>
void negate_at_ten_sizes(uint32_t abi_version) {
  const Session session;
  od_plugin_def plugin = plugin_def<add_negation<Kernel>>("mine", "");
  plugin.abi_version = abi_version;
  session.runtime.add_plugin(plugin);
  session.runtime.configure_text(pinned("negative", "mine") + without("'fuse'"));
  const Block net = hybrid([](const Tensor& x) { return -x; });
  prepared = rebound = 0;
  for (int64_t size = 2; size < 12; ++size)
    EXPECT_TRUE(close(net(iota({size}) + 1).tensor(), -1 - iota({size})));
  EXPECT_EQ(session.counted("templates"), 2);
}

TEST(OpenSizes, AKernelIsReboundIfItCanBe) {
  negate_at_ten_sizes<RebindingNegation>(OD_ABI_VERSION);
  EXPECT_EQ(std::pair(prepared, rebound), std::pair(2, 8));
}

TEST(OpenSizes, AKernelOfTheFirstVersionIsPreparedAgain) {
  negate_at_ten_sizes<Negation>(1);
  EXPECT_EQ(std::pair(prepared, rebound), std::pair(10, 0));
}

}  // namespace
}  // namespace opdock::test
