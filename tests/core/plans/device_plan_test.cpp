// Hybridized blocks on a device whose queue runs late.
#include "core/fixtures.hpp"
#include "plugins/late/probe.hpp"
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

const std::string kReplay = kLoadLate + "[planner]\nreplay = true\n";

const late::Probe& probe_of(const Session& session) {
  const void* table = nullptr;
  check(od_get_api(), od_runtime_extension(session.runtime.get(), late::kProbeName, 1, &table));
  return *static_cast<const late::Probe*>(table);
}

// 4x + bias, in three kernels.
Block quadruple() {
  Block net = hybrid([](const Block& self, const Value& in) {
    const Tensor twice = in[0].tensor() + in[0].tensor();
    return twice + twice + self.parameter("bias");
  });
  net.set_parameter("bias", ones(2));
  return net;
}

Tensor pair(double first) { return from_values({first, 0}, 2).to_device("late"); }

TEST(DevicePlan, AllocatesOnlyItsResultAndLooksNothingUp) {
  Session session(kLoadLate + "[memory]\ncache_megabytes = 0");
  Block net = quadruple();
  net(pair(0));
  Tensor x = pair(1);
  session.mark();
  const Tensor first = net(x).tensor();
  const Tensor second = net(first).tensor();
  EXPECT_EQ(session.counted("allocations"), 2);
  EXPECT_EQ(session.counted("dispatches") + session.counted("transfers"), 0);
  // The work is pending, and keeps what it needs.
  net = {};
  x = {};
  EXPECT_EQ(values(second), (Numbers{21, 5}));
  EXPECT_EQ(values(first), (Numbers{5, 1}));
}

TEST(DevicePlan, WritesIntoTheHostsBufferOnThatDevice) {
  const Session session(kLoadLate);
  const Block net = quadruple();
  const std::array arguments{Value(pair(2))};
  const Tensor out = pair(0);
  out.expose();
  net.call_into({out}, arguments);
  EXPECT_EQ(values(out), (Numbers{9, 1}));
  const Tensor on_host = zeros(2);
  on_host.expose();
  EXPECT_TRUE(fails([&] { net.call_into({on_host}, arguments); }, OD_INVALID_ARGUMENT, {"late:0"}));
}

TEST(DevicePlan, AppendsInPlaceFromCallToCall) {
  Session session(kReplay);
  const Block step = hybrid([](const Tensor& x) {
    const Tensor last = slice(x, 0, {-1});
    return slice(concat({x, last + 1}, 0), 0, {1});
  });
  Tensor x = iota(16).to_device("late");
  session.mark();
  for (int i = 0; i < 100; ++i) x = step(x).tensor();
  EXPECT_EQ(values(x), values(iota(16) + 100));
  EXPECT_GT(session.counted("appends"), 85);
  EXPECT_GT(session.counted("replays"), 0);
}

TEST(DevicePlan, ALateFailureNamesTheBlockAndIfObservedTheOperator) {
  const Session session(kLoadLate);
  const Block net = hybrid([](const Tensor& x) { return sqrt(x) + x; });
  const Tensor x = pair(late::kPoison);
  net(x);
  EXPECT_TRUE(
      fails([&] { session.context.wait(); }, OD_FAILED, {"Net failed on late:0", "poison"}));
  explain([&] { net(x); });
  EXPECT_TRUE(fails([&] { session.context.wait(); }, OD_FAILED, {"Net: sqrt failed", "poison"}));
}

// How many of ten calls are replayed. Each has other values, and the last five another bias.
int64_t replays_of_a_loop(Session& session) {
  const Block net = quadruple();
  session.mark();
  for (int i = 0; i < 10; ++i) {
    if (i == 5) net.set_parameter("bias", zeros(2));
    const double bias = i < 5 ? 1 : 0;
    EXPECT_EQ(values(net(pair(i)).tensor()), (Numbers{4 * i + bias, bias}));
  }
  return session.counted("replays");
}

TEST(Replay, RepeatsACallWhoseAddressesRepeat) {
  Session session(kReplay);
  EXPECT_GE(replays_of_a_loop(session), 4);
}

TEST(Replay, IsOneLaunch) {
  Session session(kReplay);
  const Block net = quadruple();
  const std::array arguments{Value(pair(1))};
  const Tensor out = pair(0);
  out.expose();
  net.call_into({out}, arguments);
  session.context.wait();
  net.call_into({out}, arguments);
  EXPECT_EQ(probe_of(session).pending_tasks, 1);
  EXPECT_EQ(values(out), (Numbers{5, 1}));
}

TEST(Replay, AQueueRemembersOnlySoManyCalls) {
  const auto replays_among = [](int count) {
    const Session session(kReplay);
    const Block net = quadruple();
    const std::array arguments{Value(pair(1))};
    std::vector<Tensor> outs(count);
    for (Tensor& out : outs) (out = pair(0)).expose();
    for (int i = 0; i < 2 * count; ++i) net.call_into({outs[i % count]}, arguments);
    return session.counted("replays");
  };
  EXPECT_EQ(replays_among(64), 64);
  EXPECT_EQ(replays_among(65), 0);
}

TEST(Replay, IsOffUnlessThePolicyAsks) {
  Session session(kLoadLate);
  EXPECT_EQ(replays_of_a_loop(session), 0);
  EXPECT_TRUE(fails([&] { session.runtime.configure_text("[planner]\nreplay = 'yes'"); },
                    OD_BAD_FILE, {":2", "true or false"}));
}

TEST(Replay, ADeviceThatRefusesToRecordStillRuns) {
  Session session(kReplay);
  probe_of(session).refuses_to_record = true;
  EXPECT_EQ(replays_of_a_loop(session), 0);
}

}  // namespace
}  // namespace opdock::test
