// The planner against a made-up backend, whose costs are known.
#include "opdock/plugin.hpp"
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

// -|x|, or just one of the two, on dense float32.
class Kernel {
 public:
  static void query(Query& query, double plain_ns, double blocked_ns) {
    const DescView x = query.input(0);
    for (const auto& [tag, cost_ns] :
         {std::pair("plain", plain_ns), std::pair("nChw8c", blocked_ns)}) {
      const Desc desc = Desc::dense(x, Layout::parse(tag, x.rank()));
      query.offer({.cost_ns = cost_ns, .inputs = {desc}, .outputs = {desc}});
    }
  }

  Kernel(const Signature& call, double /*plain_ns*/, double /*blocked_ns*/) : op_(call.op()) {}

  void run(const Frame& frame) const {
    for (int64_t i = 0; i < frame.input_desc(0).elements(); ++i) {
      const float x = frame.input<float>(0)[i];
      const float magnitude = op_ == "negative" ? x : std::abs(x);
      frame.output<float>()[i] = op_ == "abs" ? magnitude : -magnitude;
    }
  }

 private:
  std::string op_;
};

template <bool kChecksUses>
void claim_pairs(Fusion& fusion) {
  for (int32_t second = 0; second < fusion.node_count(); ++second) {
    const od_edge& between = fusion.edge(fusion.node(second).input_edges()[0]);
    if (fusion.node(second).op() == "negative" && between.producer >= 0 &&
        fusion.node(between.producer).op() == "abs" && (between.uses == 1 || !kChecksUses)) {
      fusion.add({{between.producer, second},
                  "acme.pair",
                  {fusion.node(between.producer).input_edges()[0]}});
    }
  }
}

template <int kFusedNs, bool kChecksUses = true>
void add_acme(Registrar& registrar) {
  // Blocked saves 150 ns a call, and a reorder is estimated at about 300.
  registrar.add_kernel<Kernel>("abs", "loop", 1000.0, 850.0);
  registrar.add_kernel<Kernel>("negative", "loop", 1000.0, 850.0);
  registrar.add_kernel<Kernel>("acme.pair", "loop", double{kFusedNs}, double{kFusedNs});
  add_operator(registrar, {.name = "acme.pair", .infer = [](Inference& call) {
                             call.add_output(call.input(0).dtype(), call.input(0).shape());
                           }});
  add_fuser(registrar, "pairs", claim_pairs<kChecksUses>);
}

class Fusing : public ::testing::Test {
 protected:
  Session session{only_reference()};
  Tensor x = random({2, 16, 4, 4}, 1);
  Block pair = hybrid([](const Tensor& in) { return -abs(in); });
  Block shared = hybrid([](const Tensor& in) {
    const Tensor magnitude = abs(in);
    return -magnitude + magnitude;
  });
};

TEST_F(Fusing, APluginsOperatorStandsInForWhatItClaims) {
  session.runtime.add_plugin(plugin_def<add_acme<1000>>("acme", ""));
  EXPECT_EQ(kernels_of(pair, x), "acme.pair");
  EXPECT_TRUE(close(pair(x).tensor(), -abs(x)));
  EXPECT_EQ(kernels_of(shared, x), "abs negative add");
}

TEST_F(Fusing, AClaimThatSavesNothingIsPassedOver) {
  session.runtime.add_plugin(plugin_def<add_acme<5000>>("acme", ""));
  EXPECT_EQ(kernels_of(pair, x), "abs negative");
}

TEST_F(Fusing, ThePolicyHasTheLastWord) {
  session.runtime.add_plugin(plugin_def<add_acme<1000>>("acme", ""));
  for (const std::string& policy : {pinned("abs", "reference"), without("'fuse'"),
                                    std::string("[dispatch]\nprefer = ['reference']")}) {
    session.runtime.configure_text(only_reference() + policy);
    EXPECT_EQ(kernels_of(pair, x), "abs negative") << policy;
  }
}

TEST_F(Fusing, ARuleThatMissesTheCallOrNamesOnlyTheFuserLetsItFuse) {
  session.runtime.add_plugin(plugin_def<add_acme<1000>>("acme", ""));
  const auto under = [&](const std::string& policy) {
    session.runtime.configure_text(only_reference() + policy);
    return kernels_of(pair, x);
  };
  const std::string fuser = pinned("abs", "acme");
  const std::string other = pinned("abs", "reference");
  EXPECT_EQ(under(other + "shape = [3, 16, 4, 4]"), "acme.pair");
  EXPECT_EQ(under(fuser + other), "acme.pair");
  EXPECT_EQ(
      under("[dispatch]\nprefer = ['reference', 'acme']\n" + fuser + pinned("negative", "acme")),
      "acme.pair");
  EXPECT_EQ(under(fuser + "use_layout = 'nChw8c'"), "abs negative");
  EXPECT_EQ(under(fuser + "layout = 'nhwc'\n" + other), "abs negative");
}

TEST_F(Fusing, AClaimThatWouldLoseAResultIsAnError) {
  session.runtime.add_plugin(plugin_def<add_acme<1000, false>>("acme", ""));
  EXPECT_TRUE(fails([&] { shared(x); }, OD_FAILED, {"acme/pairs", "abs is used outside"}));
}

TEST_F(Fusing, AReorderHappensOnlyWhereItPaysOverTheWholeGraph) {
  session.runtime.add_plugin(plugin_def<add_acme<1000>>("acme", ""));
  const auto layout_after = [&](int calls) {
    const Block chain = hybrid([=](Tensor in) {
      for (int i = 0; i < calls; ++i) in = abs(in);
      return in;
    });
    return chain(x).tensor().layout();
  };
  EXPECT_EQ(layout_after(1), "nchw");
  EXPECT_EQ(layout_after(6), "nChw8c");
  session.runtime.configure_text(only_reference() + without("'choose_layouts'"));
  EXPECT_EQ(layout_after(6), "nchw");
}

}  // namespace
}  // namespace opdock::test
