// A loaded model as a block: its ports, its parameters, and the work that a call does not do.
#include <filesystem>
#include <thread>

#include "onnx/fixture.hpp"

namespace opdock::test {
namespace {

namespace fs = std::filesystem;

class OnnxBlock : public OnnxTest {
 protected:
  // "label:op" for each operator of one call.
  static Names trace(const Block& model, const Tensor& x) {
    Names calls;
    for (const Value& record : explain([&] { model(x); })) {
      calls.push_back(text(record["label"].string(), ':', record["op"].string()));
    }
    return calls;
  }
};

TEST_F(OnnxBlock, HasPortsWithOpenExtents) {
  const Block model = load_model(OnnxWriter()
                                     .input("a", {OD_UNKNOWN, 2})
                                     .input("w", {2})
                                     .input("b", {}, DType::kInt32)
                                     .initializer("w", floats({1, 2}))
                                     .node("Mul", {"a", "w"}, {"y"})
                                     .output("y")
                                     .output("b"));
  const std::vector<Port> inputs = model.inputs();
  ASSERT_EQ(inputs.size(), 2);
  EXPECT_EQ(inputs[0].shape, (Shape{OD_UNKNOWN, 2}));
  EXPECT_EQ(inputs[1].dtype, DType::kInt32);
  EXPECT_EQ(model.outputs()[1].name, "b");
  const Tensor b = from_values({7}, {}, DType::kInt32);
  const Value results = model(named("b", b), named("a", iota({2, 2})));
  EXPECT_TRUE(close(results[0].tensor(), from_values({0, 2, 2, 6}, {2, 2})));
  EXPECT_TRUE(close(results[1].tensor(), b));
}

TEST_F(OnnxBlock, RefusesArgumentsIfItHasNoInputs) {
  const Block model = load_model(OnnxWriter().initializer("c", ints({1})).output("c"));
  EXPECT_TRUE(fails([&] { model(floats({1})); }, OD_INVALID_ARGUMENT, {"no inputs"}));
}

TEST_F(OnnxBlock, ReadsItsParametersOnEachCall) {
  const Block model = load_model(x_to_y()
                                     .initializer("layers.0.weight", floats({1, 2}))
                                     .node("Neg", {"layers.0.weight"}, {"w"})
                                     .node("Mul", {"x", "w"}, {"y"}));
  EXPECT_TRUE(close(model(floats({1, 1})).tensor(), floats({-1, -2})));
  EXPECT_TRUE(close(model.child("layers").child("0").parameter("weight"), floats({1, 2})));
  model.set_parameter("layers.0.weight", floats({3, 4}));
  EXPECT_TRUE(close(model(floats({1, 1})).tensor(), floats({-3, -4})));
}

TEST_F(OnnxBlock, KeepsParametersApartWhateverTheirNames) {
  const Names names{"a", "a.b", "a_b", "a_b_2.c", ".", "_", "d..e", "d.e", std::string(5000, '.')};
  OnnxWriter writer = x_to_y();
  for (size_t i = 0; i < names.size(); ++i) writer.initializer(names[i], scalar(1.0F * (1 << i)));
  const Block model = load_model(writer.node("Sum", names, {"y"}));
  EXPECT_EQ(model(floats({0, 0})).tensor().item<float>(), 511);
  EXPECT_EQ(model.report()["parameters"].items().size(), names.size());
  EXPECT_EQ(model.parameter("a_b").item<float>(), 4);
  EXPECT_EQ(model.parameter("d.e").item<float>(), 128);
  EXPECT_EQ(model.parameter("d__e").item<float>(), 64);
}

TEST_F(OnnxBlock, ReadsWeightsInEveryEncoding) {
  const Bytes packed = float_field(4, 1).substr(1) + float_field(4, 2).substr(1);
  folder.write("data", "skip" + packed);
  const auto stored = [&](DType dtype, const Bytes& data) {
    return load_model(OnnxWriter().initializer(tensor_header("w", {2}, dtype) + data).output("w"))()
        .tensor();
  };
  for (const Bytes& data : {bytes_field(4, packed), float_field(4, 1) + float_field(4, 2),
                            external_data({{"location", "data"}, {"offset", "4"}})}) {
    EXPECT_TRUE(close(stored(DType::kFloat32, data), floats({1, 2})));
  }
  EXPECT_EQ(values(stored(DType::kInt8, integer_field(5, -3) + integer_field(5, 4))),
            (std::vector<double>{-3, 4}));
  EXPECT_EQ(values(stored(DType::kFloat16, integer_field(5, 0x3c00) + integer_field(5, 0xc000))),
            (std::vector<double>{1, -2}));
}

TEST_F(OnnxBlock, FindsExternalDataInACacheOfLinks) {
  fs::create_directory(folder / "blobs");
  fs::create_directory(folder / "snapshot");
  const Bytes w = tensor_header("w", {1}) + external_data({{"location", "weights"}});
  fs::create_symlink(folder.write("blobs/1", OnnxWriter().initializer(w).output("w").file()),
                     folder / "snapshot/model.onnx");
  fs::create_symlink(folder.write("blobs/2", float_field(4, 5).substr(1)),
                     folder / "snapshot/weights");
  EXPECT_TRUE(close(load(folder / "snapshot/model.onnx")().tensor(), floats({5})));
}

TEST_F(OnnxBlock, RunsNodesThatAreOutOfOrder) {
  OnnxWriter writer = x_to_y().node("Neg", {"5000"}, {"y"});
  for (int i = 5000; i > 0; --i) writer.node("Identity", {text(i - 1)}, {text(i)});
  const Block model = load_model(writer.node("Abs", {"x"}, {"0"}));
  EXPECT_TRUE(close(model(floats({-1, 2})).tensor(), floats({-1, -2})));
}

TEST_F(OnnxBlock, FoldsConstantsAndDropsUnusedNodesAtLoad) {
  const Block model =
      load_model(x_to_y()
                     .node("Constant", {}, {"c"}, tensor_attribute("value", floats({4, 9})))
                     .node("Sqrt", {"c"}, {"root"})
                     .node("Exp", {"x"}, {"unused"})
                     .node("Mul", {"x", "root"}, {"y"}));
  EXPECT_EQ(trace(model, floats({1, 1})), Names{"y_node:multiply"});
  EXPECT_TRUE(close(model(floats({1, 1})).tensor(), floats({2, 3})));
}

TEST_F(OnnxBlock, MergesConstantStatisticsAtLoad) {
  const Block model =
      load_model(x_to_y()
                     .node("Constant", {}, {"c"}, tensor_attribute("value", floats({4})))
                     .node("BatchNormalization", {"x", "c", "c", "c", "c"}, {"y"},
                           float_attribute("epsilon", 0)));
  model.hybridize(false);  // the planner would fold them anyway
  EXPECT_EQ(trace(model, floats({1, 2})),
            (Names{"y_node:reshape", "y_node:multiply", "y_node:reshape", "y_node:add"}));
  EXPECT_TRUE(close(model(floats({1, 2})).tensor(), floats({-2, 0})));
}

TEST_F(OnnxBlock, DoesShapeArithmeticOnTheHost) {
  const Block model =
      load_model(OnnxWriter()
                     .input("x", {OD_UNKNOWN, OD_UNKNOWN})
                     .initializer("last", scalar(-1))
                     .initializer("two", scalar(2))
                     .initializer("zero", ints({0}))
                     .initializer("one", ints({1}))
                     .node("Shape", {"x"}, {"shape"})
                     .node("Gather", {"shape", "last"}, {"width"})
                     .node("Div", {"width", "two"}, {"half"})
                     .node("Unsqueeze", {"half", "zero"}, {"tail"})
                     .node("Slice", {"shape", "zero", "one"}, {"rows"})
                     .node("Mul", {"rows", "two"}, {"head"})
                     .node("Concat", {"head", "tail"}, {"to"}, int_attribute("axis", 0))
                     .node("Reshape", {"x", "to"}, {"y"})
                     .output("y"));
  model.hybridize(false);
  const Tensor x = iota({3, 4});
  session.mark();
  EXPECT_EQ(trace(model, x), Names{"y_node:reshape"});
  EXPECT_EQ(session.counted("allocations"), 0);
  EXPECT_TRUE(close(model(iota({5, 8})).tensor(), iota({10, 4})));
}

TEST_F(OnnxBlock, GathersOneConstantIndexAsAView) {
  const Block model =
      load_model(OnnxWriter()
                     .input("x", {2, 3})
                     .initializer("index", scalar(-1))
                     .node("Gather", {"x", "index"}, {"y"}, int_attribute("axis", 1))
                     .output("y"));
  const Tensor x = iota({2, 3});
  const Tensor y = model(x).tensor();
  EXPECT_TRUE(close(y, floats({2, 5})));
  EXPECT_EQ(y.storage_id(), x.storage_id());
}

TEST_F(OnnxBlock, WritesOverAValueThatDies) {
  const Block model = load_model(OnnxWriter()
                                     .input("x", {1024})
                                     .initializer("bias", floats({1}))
                                     .node("Neg", {"x"}, {"a"})
                                     .node("Add", {"bias", "a"}, {"b"})
                                     .node("Relu", {"b"}, {"y"})
                                     .output("y"));
  const Tensor x = iota({1024});
  model(x);  // the first call also allocates the context's scratch
  session.mark();
  const Tensor y = model(x).tensor();
  EXPECT_EQ(session.counted("allocations"), 1);
  EXPECT_TRUE(close(y, relu(1 - iota({1024}))));
  EXPECT_TRUE(close(x, iota({1024})));
}

TEST_F(OnnxBlock, NeverWritesOverAValueThatIsStillRead) {
  const Block model = load_model(x_to_y()
                                     .node("Neg", {"x"}, {"a"})
                                     .node("Identity", {"a"}, {"alias"})
                                     .node("Relu", {"alias"}, {"b"})
                                     .node("Mul", {"a", "a"}, {"c"})
                                     .node("Sum", {"b", "c", "b"}, {"y"})
                                     .output("c"));
  const Value results = model(floats({-1, 2}));
  EXPECT_TRUE(close(results[0].tensor(), floats({3, 4})));
  EXPECT_TRUE(close(results[1].tensor(), floats({1, 4})));
}

TEST_F(OnnxBlock, FreesEachValueAtItsLastUse) {
  constexpr int64_t kCount = 1 << 16;
  OnnxWriter writer = OnnxWriter().input("0", {kCount}).output("16");
  for (int i = 0; i < 16; ++i) {
    const int64_t to = element_type(i % 2 == 0 ? DType::kInt32 : DType::kFloat32);
    writer.node("Cast", {text(i)}, {text(i + 1)}, int_attribute("to", to));
  }
  const Block model = load_model(writer);
  model.hybridize(false);
  model(zeros({kCount}));
  EXPECT_LT(session.runtime.counter("peak_bytes"), 4 * kCount * 4);
}

TEST_F(OnnxBlock, ServesManyThreadsAtOnce) {
  const Block model = load_model(x_to_y()
                                     .initializer("w", floats({1, 2}))
                                     .node("Mul", {"x", "w"}, {"a"})
                                     .node("Neg", {"a"}, {"y"}));
  const auto work = [&](double x) {
    const Context context(session.runtime);
    for (int i = 0; i < 500; ++i) {
      ASSERT_TRUE(close(model(floats({x, x})).tensor(), floats({-x, -2 * x})));
    }
  };
  const std::jthread other(work, 3);
  work(5);
}

}  // namespace
}  // namespace opdock::test
