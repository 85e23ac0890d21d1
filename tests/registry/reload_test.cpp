// Changing the policy and the plugins of a runtime that is in use.
#include <atomic>
#include <future>
#include <thread>

#include "core/fixtures.hpp"
#include "opdock/plugin.hpp"

namespace opdock::test {
namespace {

// Called in the middle of each run of a Marker, if set.
thread_local std::function<void()> during_run;

// In the place of `negative`, it appends a digit: so a result shows which kernels made it.
class Marker {
 public:
  static void query(Query& query, int digit) { query.offer({.cost_ns = 1e-3 / digit}); }
  Marker(const Signature& /*call*/, int digit) : digit_(digit) {}
  ~Marker() { digit_ = 0; }

  void run(const Frame& frame) const {
    if (during_run) std::exchange(during_run, nullptr)();
    *frame.output<float>() = *frame.input<float>(0) * 10 + digit_;
  }

 private:
  std::atomic<int> digit_;
};

template <int kDigit>
void add_marker(Registrar& registrar) {
  registrar.add_kernel<Marker>("negative", "marker", kDigit);
}

class Reload : public ::testing::TestWithParam<bool> {
 protected:
  Reload() {
    session.runtime.add_plugin(plugin_def<add_marker<1>>("one", ""));
    inner.hybridize(GetParam());
    outer.hybridize(GetParam());
  }

  void add_two() const { session.runtime.add_plugin(plugin_def<add_marker<2>>("two", "")); }
  float marks() const { return outer(zeros(1)).tensor().item<float>(); }

  // The marks of a call on another thread, which is inside its first kernel during `change`.
  float marks_across(const std::function<void()>& change) const {
    std::promise<void> entered;
    std::promise<void> changed;
    auto call = std::async(std::launch::async, [&] {
      const Context context(session.runtime);
      during_run = [&] {
        entered.set_value();
        changed.get_future().wait();
      };
      return marks();
    });
    entered.get_future().wait();
    change();
    changed.set_value();
    return call.get();
  }

  Session session{only_reference()};
  Block inner = Block::define(
      "Inner", [](const Block&, const Value& arguments) { return -arguments[0].tensor(); });
  Block outer = [this] {
    Block block = Block::define("Outer", [](const Block& self, const Value& arguments) {
      return -self.child("inner")(-arguments[0].tensor()).tensor();
    });
    block.set_child("inner", inner);
    return block;
  }();
};

TEST_P(Reload, ACallInFlightFinishesWithoutTheNewPlugin) {
  EXPECT_EQ(marks_across([&] {
              add_two();
              EXPECT_EQ(marks(), 222);
            }),
            111);
  EXPECT_EQ(marks(), 222);
}

TEST_P(Reload, ACallInFlightFinishesOnAPluginThatTheNewPolicyDisables) {
  add_two();
  EXPECT_EQ(marks(), 222);
  EXPECT_EQ(marks_across([&] {
              session.runtime.configure_text("[plugins]\ndisable = ['two']");
              EXPECT_EQ(marks(), 111);  // which drops the old trace
              session.runtime.trim();
            }),
            222);
  EXPECT_EQ(marks(), 111);
}

TEST_P(Reload, AKernelMayChangeThePolicyUnderItsOwnCall) {
  add_two();
  during_run = [&] { session.runtime.configure_text(pinned("negative", "one")); };
  EXPECT_EQ(marks(), 222);
  EXPECT_EQ(marks(), 111);
}

TEST_P(Reload, ABadPolicyOrPluginChangesNothing) {
  add_two();
  session.runtime.configure_text(pinned("negative", "one"));
  EXPECT_EQ(marks(), 111);
  session.mark();
  // The second is refused only after its plugin has been opened.
  for (const std::string& bad : {std::string("[dispatch"), kLoadLate + pinned("nope", "two")}) {
    EXPECT_TRUE(fails([&] { session.runtime.configure_text(bad); }, OD_BAD_FILE));
  }
  EXPECT_TRUE(fails([&] { session.runtime.load_plugin(TEST_PLUGINS "/future.so"); }, OD_BAD_FILE));
  EXPECT_EQ(marks(), 111);
  EXPECT_EQ(session.counted("traces"), 0);
  EXPECT_EQ(session.counted("dispatches"), 0);
  EXPECT_TRUE(fails([] { iota(1).to_device("late"); }, OD_NOT_FOUND, {"late"}));
}

TEST_P(Reload, NoCallMixesTwoPolicies) {
  add_two();
  std::atomic<int> calls = 0;
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&](const std::stop_token& stop) {
      const Context context(session.runtime);
      for (; !stop.stop_requested(); ++calls) {
        const float got = marks();
        EXPECT_TRUE(got == 111 || got == 222) << got;
      }
    });
  }
  for (int i = 0; i < 40; ++i) {
    session.runtime.configure_text(pinned("negative", i % 2 == 0 ? "one" : "two"));
    if (i == 20) session.runtime.load_plugin(TEST_PLUGINS "/late.so");
    EXPECT_EQ(marks(), i % 2 == 0 ? 111 : 222);
    for (const int seen = calls; calls < seen + 3;) std::this_thread::yield();
  }
}

INSTANTIATE_TEST_SUITE_P(, Reload, ::testing::Bool(), [](const auto& hybridized) {
  return hybridized.param ? "Hybridized" : "Eager";
});

}  // namespace
}  // namespace opdock::test
