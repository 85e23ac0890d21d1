// Weights that a plugin packs into objects of its own, and shape rules that reuse a standard one.
#include "opdock/plugin.hpp"
#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

int made = 0;
int alive = 0;

struct Factor {
  static constexpr const char* kLayout = "packing.factor";

  Factor(const DescView& /*weight*/, const void* elements, std::string_view details)
      : value(*static_cast<const float*>(elements) * std::stof(std::string(details))) {
    ++made;
    ++alive;
  }
  Factor(const Factor&) = delete;
  Factor& operator=(const Factor&) = delete;
  ~Factor() { --alive; }

  float value;
};

struct Scale {
  static void query(Query& query) {
    query.offer({.inputs = {Desc::plain(query.input(0)),
                            packed_as<Factor>(query.input(1), text(query.integer("times")))}});
  }
  static void run(const Frame& frame) {
    for (int64_t i = 0; i < frame.output_desc().elements(); ++i)
      frame.output<float>()[i] = frame.input<float>(0)[i] * packed<Factor>(frame, 1).value;
  }
};

Shape seen_padding;

void add_packing(Registrar& registrar) {
  add_packer<Factor>(registrar);
  add_operator(registrar, {.name = "packing.scale",
                           .min_inputs = 2,
                           .attributes = {{"times", OD_INT, 1}},
                           .weights = 0b10,
                           .infer = [](Inference& call) {
                             call.reuse("multiply", {0, 1});
                           }});
  registrar.add_kernel<Scale>("packing.scale", "loop");
  add_operator(registrar,
               {.name = "packing.conv",
                .min_inputs = 3,
                .attributes = {{"padding", OD_INTS}, {"own", OD_FLAG, true}},
                .infer =
                    [](Inference& call) {
                      call.reuse("conv", {1, 2});
                    },
                .decompose =
                    [](const Signature& call, const std::vector<Tensor>& /*inputs*/) {
                      seen_padding.assign(call.ints("padding").begin(), call.ints("padding").end());
                      return std::vector{zeros(call.output().shape(), call.output().dtype())};
                    }});
}

class Packed : public ::testing::Test {
 protected:
  Packed() {
    made = 0;
    session.runtime.add_plugin(plugin_def<add_packing>("packing", ""));
  }
  ~Packed() override { EXPECT_EQ(alive, 0); }

  static Tensor scaled(const Tensor& x, const Tensor& factor, int times = 1) {
    return call("packing.scale", {x, factor}, {{"times", times}});
  }

  Session session;
};

TEST_F(Packed, AnObjectIsMadeOnceAndDiesWithItsWeight) {
  Tensor weight = from_values({2}, 1);
  for (const int64_t size : {3, 4, 3})
    EXPECT_TRUE(close(scaled(iota(size), weight), iota(size) * 2));
  EXPECT_EQ(made, 1);
  EXPECT_TRUE(close(scaled(iota(3), weight, 5), iota(3) * 10));
  EXPECT_EQ(alive, 2);
  weight = {};
  EXPECT_EQ(alive, 0);
}

TEST_F(Packed, APlanFollowsItsParameter) {
  const Block block = hybrid([](const Block& self, const Value& in) {
    return scaled(in[0].tensor(), self.parameter("w") + 1);
  });
  for (const double weight : {1, 2, 3}) {
    block.set_parameter("w", from_values({weight}, 1));
    for (const int64_t size : {3, 4, 5})
      EXPECT_TRUE(close(block(iota(size)).tensor(), iota(size) * (weight + 1)));
    EXPECT_EQ(alive, 1);
  }
  EXPECT_EQ(made, 3);
}

TEST_F(Packed, AnOperandThatChangesIsPackedOnEachCallAndNotKept) {
  const Block block = hybrid([](const Tensor& x) { return scaled(x, sum(x, 0, true)); });
  for (const double factor : {1, 2}) {
    const Tensor x = iota(3) * factor;
    EXPECT_TRUE(close(block(x).tensor(), x * 3 * factor));
    EXPECT_EQ(alive, 0);
  }
}

TEST_F(Packed, AReusedShapeRuleGivesResultsAttributesAndErrors) {
  const Tensor y =
      call("packing.conv", {ones(1), ones({1, 2, 5, 5}), ones({3, 2, 3, 3}, DType::kFloat64)},
           {{"padding", 2}});
  EXPECT_EQ(y.shape(), (Shape{1, 3, 7, 7}));
  EXPECT_EQ(y.dtype(), DType::kFloat64);
  EXPECT_EQ(seen_padding, (Shape{2, 2, 2, 2}));
  EXPECT_TRUE(fails(
      [] {
        call("packing.conv", {ones(1), ones({1, 2, 5, 5}), ones({3, 4, 3, 3})});
      },
      OD_INVALID_ARGUMENT, {"packing.conv: conv: ", "(3, 4, 3, 3)"}));
}

}  // namespace
}  // namespace opdock::test
