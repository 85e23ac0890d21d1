// What a plugin can do with operators of its own.
#include <thread>

#include "core/fixtures.hpp"
#include "opdock/plugin.hpp"

namespace opdock::test {
namespace {

void same_as_input(Inference& call) {
  call.add_output(call.input(0).dtype(), call.input(0).shape());
}

struct Plain {
  static void query(Query& query) { query.offer({.inputs = {Desc::plain(query.input(0))}}); }
};

struct Nonzero : Plain {
  void run(const Frame& frame) const {
    const std::span x(frame.input<float>(0), frame.input_desc(0).elements());
    frame.allocate_output(0, Shape{std::ssize(x) - std::ranges::count(x, 0)});
    auto* next = frame.output<int64_t>();
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      if (x[i] != 0) *next++ = i;
    }
  }
};

struct Draw : Plain {
  void run(const Frame& frame) const {
    *frame.output<float>() =
        static_cast<float>(frame.raw().random_seed + frame.raw().random_counter);
  }
};

// Each task writes its index.
struct Tasks : Plain {
  void run(const Frame& frame) const {
    frame.parallel_for(frame.threads(), [&](int task) {
      if (frame.input<float>(0)[task] < 0) fail(OD_FAILED, "task ", task, " broke");
      frame.output<float>()[task] = static_cast<float>(task);
    });
  }
};

// Stores a vector backwards, in a layout that only this plugin knows. As `copy` it converts.
struct Mirror {
  static void query(Query& query) {
    if (query.op() != "copy") {
      const DescView x = query.input(0);
      return query.offer({.inputs = {Desc::plain(x)},
                          .outputs = {Desc::opaque_like(x, "acme.mirror", x.bytes())}});
    }
    if (query.input(0).is_opaque() == query.output().is_opaque())
      return query.decline("not its layout");
    query.offer({});
  }
  void run(const Frame& frame) const {
    const auto* x = frame.input<float>(0);
    std::reverse_copy(x, x + frame.input_desc(0).elements(), frame.output<float>());
  }
};

void add_acme(Registrar& registrar) {
  add_operator(registrar,
               {.name = "acme.scale",
                .attributes = {{"by", OD_FLOAT, 2.0}},
                .infer = same_as_input,
                .decompose = [](const Signature& call, const std::vector<Tensor>& inputs) {
                  return std::vector{inputs[0] * call.real("by")};
                }});
  add_operator(registrar, {.name = "acme.forever",
                           .infer = same_as_input,
                           .decompose = [](const Signature&, const std::vector<Tensor>& inputs) {
                             return std::vector{call("acme.forever", inputs)};
                           }});
  add_operator(registrar, {.name = "acme.nonzero", .infer = [](Inference& call) {
                             call.add_output(DType::kInt64, Shape{OD_UNKNOWN});
                           }});
  add_operator(registrar, {.name = "acme.beyond",
                           .flags = OD_OP_VIEW,
                           .infer = [](Inference& call) { call.add_view(call.input(0), 1); }});
  add_operator(registrar, {.name = "acme.draw",
                           .attributes = {{.name = "later", .fallback = 7, .since = 2}},
                           .flags = OD_OP_RANDOM,
                           .version = 2,
                           .infer = same_as_input});
  add_operator(registrar, {.name = "acme.tasks", .infer = same_as_input});
  add_operator(registrar, {.name = "acme.hide", .infer = same_as_input});
  registrar.add_kernel<Nonzero>("acme.nonzero", "loop");
  registrar.add_kernel<Draw>("acme.draw", "loop");
  registrar.add_kernel<Tasks>("acme.tasks", "loop");
  registrar.add_kernel<Mirror>("acme.hide", "mirror");
  registrar.add_kernel<Mirror>("copy", "mirror");
}

constexpr od_plugin_def kAcme = plugin_def<add_acme>("acme", "");

class Operator : public ::testing::Test {
 protected:
  Operator() { session.runtime.add_plugin(kAcme); }
  Session session;
};

TEST_F(Operator, NeedsOnlyAShapeRuleAndADecomposition) {
  EXPECT_EQ(values(call("acme.scale", {iota(3)})), (Numbers{0, 2, 4}));
  EXPECT_EQ(values(call("acme.scale", {iota(3)}, {{"by", 3}})), (Numbers{0, 3, 6}));
}

TEST_F(Operator, HasItsCallsCheckedAgainstTheSchema) {
  const Tensor x = iota(3);
  EXPECT_TRUE(fails(
      [&] {
        call("acme.scale", {x, x});
      },
      OD_INVALID_ARGUMENT, {"2 operands, but takes 1"}));
  EXPECT_TRUE(fails(
      [&] {
        call("acme.scale", {x}, {{"bx", 1}});
      },
      OD_INVALID_ARGUMENT, {"mean \"by\""}));
  EXPECT_TRUE(fails(
      [&] {
        call("acme.scale", {x}, {{"by", "two"}});
      },
      OD_WRONG_TYPE, {"takes a float"}));
  EXPECT_TRUE(
      fails([&] { call_many("acme.scale", 2, {x}); }, OD_INVALID_ARGUMENT, {"1 results, not 2"}));
  EXPECT_TRUE(fails([&] { call("reshape", {x}); }, OD_INVALID_ARGUMENT, {"\"shape\" is required"}));
  EXPECT_TRUE(fails([&] { call("acme.scal", {x}); }, OD_NOT_FOUND, {"mean \"acme.scale\""}));
}

TEST_F(Operator, CannotRecurseForeverOrViewOutsideItsInput) {
  EXPECT_TRUE(fails([] { call("acme.forever", {iota(1)}); }, OD_INVALID_ARGUMENT, {"call itself"}));
  EXPECT_TRUE(fails([] { call("acme.beyond", {iota(3)}); }, OD_FAILED, {"within its input"}));
}

TEST_F(Operator, CanHaveAShapeThatDependsOnData) {
  EXPECT_EQ(values(call("acme.nonzero", {from_values({0, 5, 0, 7}, 4)})), (Numbers{1, 3}));
  EXPECT_EQ(call("acme.nonzero", {zeros(4)}).shape(), Shape{0});
  session.runtime.load_plugin(TEST_PLUGINS "/late.so");
  const Tensor away = call("acme.nonzero", {iota(3).to_device("late")});
  EXPECT_EQ(away.device(), "late:0");
  EXPECT_EQ(values(away), (Numbers{1, 2}));
}

TEST_F(Operator, GetsAFreshRandomCounterOnEachCall) {
  session.context.seed(100);
  EXPECT_EQ(call("acme.draw", {zeros(1)}).item<float>(), 100);
  EXPECT_EQ(call("acme.draw", {zeros(1)}).item<float>(), 101);
}

TEST_F(Operator, AKernelIsNotOfferedALaterAttribute) {
  EXPECT_TRUE(fails(
      [] {
        call("acme.draw", {zeros(1)}, {{"later", 1}});
      },
      OD_UNSUPPORTED, {"knows version 1", "needs 2"}));
  EXPECT_EQ(call("acme.draw", {zeros(1)}, {{"later", 7}}).shape(), Shape{1});
}

TEST_F(Operator, AnOpaqueResultIsConvertedForEveryoneElse) {
  const Tensor hidden = call("acme.hide", {iota(4)});
  EXPECT_EQ(hidden.layout(), "acme.mirror");
  EXPECT_EQ(values(hidden), (Numbers{0, 1, 2, 3}));
  EXPECT_EQ(values(hidden + 1), (Numbers{1, 2, 3, 4}));
  EXPECT_EQ(values(slice(hidden, 0, {1, 3})), (Numbers{1, 2}));
  EXPECT_TRUE(close(reshape(hidden, {2, 2}), iota({2, 2})));
}

TEST(HostPool, RunsTheTasksAndCarriesTheirErrors) {
  int loops = 0;
  const auto run = [](void* state, int32_t count, void (*task)(void*, int32_t), void* argument) {
    ++*static_cast<int*>(state);
    std::vector<std::jthread> threads(count);
    for (int32_t i = 0; i < count; ++i) threads[i] = std::jthread(task, argument, i);
  };
  const od_thread_pool pool{sizeof(od_thread_pool), 3, "mine", &loops, run};
  const Runtime runtime({.flags = OD_RUNTIME_NO_ENVIRONMENT, .pool = &pool});
  runtime.add_plugin(kAcme);
  const Context context(runtime);
  EXPECT_EQ(values(call("acme.tasks", {zeros(3)})), (Numbers{0, 1, 2}));
  EXPECT_EQ(loops, 1);
  EXPECT_TRUE(fails(
      [] {
        call("acme.tasks", {from_values({0, 0, -1}, 3)});
      },
      OD_FAILED, {"acme.tasks: acme/loop: task 2 broke"}));
}

}  // namespace
}  // namespace opdock::test
