// What preparing a kernel costs and holds, against made-up backends for `negative`.
#include "opdock/plugin.hpp"
#include "support/support.hpp"

namespace opdock::test {
namespace {

struct Preparation {
  double cost_ns = 0;
  double prepare_ns = 0;
  int64_t bytes = 0;
  bool declines_one_run = false;
  bool fails = false;
};

// It counts the prepared objects that are alive.
const auto kAlive = std::make_shared<int>();

class SlowToPrepare {
 public:
  static void query(Query& query, const Preparation& terms) {
    if (terms.declines_one_run && query.expected_runs() == 1) return query.decline("too brief");
    query.offer({.cost_ns = terms.cost_ns,
                 .inputs = {Desc::plain(query.input(0))},
                 .prepare_ns = terms.prepare_ns});
  }

  SlowToPrepare(const Signature& /*call*/, const Preparation& terms) : bytes_(terms.bytes) {
    if (terms.fails) fail(OD_UNSUPPORTED, "the compiler is missing");
  }

  int64_t prepared_bytes() const { return bytes_; }

  static void run(const Frame& frame) {
    for (int64_t i = 0; i < frame.input_desc(0).elements(); ++i) {
      frame.output<float>()[i] = -frame.input<float>(0)[i];
    }
  }

 private:
  int64_t bytes_;
  std::shared_ptr<int> alive_ = kAlive;
};

Preparation next_terms;
void add_negate(Registrar& registrar) {
  registrar.add_kernel<SlowToPrepare>("negative", "loop", next_terms);
}

class Preparing : public ::testing::Test {
 protected:
  void add(const char* name, const Preparation& terms, uint32_t flags = 0) const {
    next_terms = terms;
    session.runtime.add_plugin(plugin_def<add_negate>(name, "", flags));
  }

  static Block negator(const Shape& shape) {
    return Block::define(
        "Negator",
        [](const Block& /*self*/, const Value& arguments) { return -arguments[0].tensor(); },
        {{"x", {}, shape}});
  }
  static std::string backend_of(const Block& block) {
    return explain([&] { block(iota({2, 3})); })[0]["backend"].string();
  }
  static int64_t alive() { return kAlive.use_count() - 1; }

  Session session{only_reference()};
};

TEST_F(Preparing, ItsCostIsSharedByManyRunsOfFixedSizes) {
  add("light", {.cost_ns = 2000});
  add("heavy", {.cost_ns = 1000, .prepare_ns = 200'000});
  EXPECT_EQ(backend_of(negator({2, 3})), "light");
  add("middling", {.cost_ns = 1000, .prepare_ns = 50'000});
  EXPECT_EQ(backend_of(negator({2, 3})), "middling");
}

TEST_F(Preparing, AnOpenLengthPaysInFullButAnOpenBatchDoesNot) {
  add("light", {.cost_ns = 2000});
  add("middling", {.cost_ns = 1000, .prepare_ns = 50'000});
  for (const bool hybridized : {false, true}) {
    const Block any_length = negator({2, OD_UNKNOWN});
    const Block any_batch = negator({OD_UNKNOWN, 3});
    any_length.hybridize(hybridized);
    any_batch.hybridize(hybridized);
    EXPECT_EQ(backend_of(any_length), "light");
    EXPECT_EQ(backend_of(any_batch), "middling");
  }
}

TEST_F(Preparing, AKernelThatDeclinesOneRunStillComesBeforeTheFallback) {
  add("choosy", {.cost_ns = 1, .declines_one_run = true});
  EXPECT_EQ(backend_of(negator({2, OD_UNKNOWN})), "choosy");
  add("light", {.cost_ns = 2000});
  EXPECT_EQ(backend_of(negator({2, OD_UNKNOWN})), "light");
  session.runtime.configure_text(only_reference() + "[dispatch]\nprefer = ['choosy']");
  EXPECT_EQ(backend_of(negator({2, OD_UNKNOWN})), "choosy");
}

TEST_F(Preparing, TheCacheIsBoundedByBytesAndTrimEmptiesIt) {
  add("heavy", {.bytes = 16 << 20});
  for (int64_t length = 1; length <= 40; ++length) negative(iota(length));
  EXPECT_EQ(alive(), 8);
  session.mark();
  for (int64_t length = 33; length <= 40; ++length) negative(iota(length));
  EXPECT_EQ(session.counted("dispatches"), 0);
  session.runtime.trim();
  EXPECT_EQ(alive(), 1);  // the context's latest
}

TEST_F(Preparing, AFailureFailsTheCall) {
  add("broken", {.fails = true});
  for (const bool hybridized : {false, true}) {
    const Block block = negator({2, 3});
    block.hybridize(hybridized);
    EXPECT_TRUE(fails(
        [&] {
          block(iota({2, 3}));
        },
        OD_FAILED, {"preparing broken/loop", "the compiler is missing"}));
  }
}

TEST_F(Preparing, LooseNumericsRunOnlyWhereThePolicyNamesThem) {
  add("loose", {}, OD_PLUGIN_LOOSE_NUMERICS);
  const Value record = explain([] { negative(iota(3)); })[0];
  EXPECT_EQ(record["backend"].string(), "reference");
  EXPECT_TRUE(record["candidates"][0]["why"].string().starts_with("its numerics are loose"));
  session.runtime.configure_text(only_reference() + "[dispatch]\nprefer = ['loose']");
  EXPECT_EQ(backend_of(negator({2, 3})), "loose");
}

}  // namespace
}  // namespace opdock::test
