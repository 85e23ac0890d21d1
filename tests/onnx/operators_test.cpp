// Where ONNX differs from the standard operators, or from one opset to the next.
#include <cmath>

#include "onnx/fixture.hpp"

namespace opdock::test {
namespace {

using Numbers = std::vector<double>;

class OnnxOperator : public OnnxTest {
 protected:
  // Runs one node. A null input is left out. Unless `constant`, the inputs come with the call.
  Value run_many(const std::string& type, const std::vector<Tensor>& inputs, const Names& outputs,
                 const Bytes& attributes, int64_t opset = 18, bool constant = false) const {
    OnnxWriter writer(opset);
    Names names;
    std::vector<Value> arguments;
    for (const Tensor& input : inputs) {
      names.push_back(input ? text('x', names.size()) : "");
      if (input && constant) writer.initializer(names.back(), input);
      if (!input || constant) continue;
      writer.input(names.back(), input.shape(), input.dtype());
      arguments.emplace_back(input);
    }
    for (const std::string& name : outputs) writer.output(name);
    return load_model(writer.node(type, names, outputs, attributes)).call(arguments);
  }

  // Small integer constants take the host's path, which must agree with the kernels'.
  Tensor run(const std::string& type, const std::vector<Tensor>& inputs,
             const Bytes& attributes = "", int64_t opset = 18) const {
    Tensor y = run_many(type, inputs, {"y"}, attributes, opset).tensor();
    EXPECT_TRUE(close(run_many(type, inputs, {"y"}, attributes, opset, true).tensor(), y, 1e-6))
        << type;
    return y;
  }
};

Bytes axis(int64_t value) { return int_attribute("axis", value); }
Tensor row(const Numbers& list) { return from_values(list, {1, 1, std::ssize(list)}); }

TEST_F(OnnxOperator, MapsEachElementwiseOperatorToItsNamesake) {
  const Tensor a = floats({-1.5, 0.25, 2.5});
  const Tensor b = floats({2, 0.25, 1});
  for (const std::string type : {"Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "IsNaN", "Log",
                                 "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh"}) {
    std::string op = type;
    std::ranges::transform(op, op.begin(), detail::lower);
    EXPECT_TRUE(close(run(type, {a}), call(op.c_str(), {a}))) << type;
  }
  for (const auto& [type, op] :
       std::vector<std::pair<const char*, const char*>>{{"Add", "add"},
                                                        {"Sub", "subtract"},
                                                        {"Mul", "multiply"},
                                                        {"Max", "maximum"},
                                                        {"Min", "minimum"},
                                                        {"Equal", "equal"},
                                                        {"Less", "less"},
                                                        {"Greater", "greater"},
                                                        {"LessOrEqual", "less_equal"},
                                                        {"GreaterOrEqual", "greater_equal"}}) {
    EXPECT_TRUE(close(run(type, {a, b}), call(op, {a, b}))) << type;
    const Tensor list = ints({-3, 4, INT64_MAX});
    EXPECT_TRUE(close(run(type, {list, scalar(4)}), call(op, {list, scalar(4)}))) << type;
  }
  EXPECT_TRUE(close(run("Div", {a, b}), a / b));
  EXPECT_TRUE(close(run("PRelu", {a, b}), prelu(a, b)));
  EXPECT_TRUE(close(run("Reciprocal", {b}), floats({0.5, 4, 1})));
  EXPECT_TRUE(close(run("Mean", {a, b}), floats({0.25, 0.25, 1.75})));
  EXPECT_EQ(values(run("LeakyRelu", {a}, float_attribute("alpha", 2))), (Numbers{-3, 0.25, 2.5}));
}

TEST_F(OnnxOperator, CombinesConditions) {
  const Tensor p = array<bool>({true, true, false});
  const Tensor q = array<bool>({true, false, false});
  EXPECT_TRUE(close(run("And", {p, q}), q));
  EXPECT_TRUE(close(run("Or", {p, q}), p));
  EXPECT_EQ(values(run("Xor", {p, q})), (Numbers{0, 1, 0}));
  EXPECT_EQ(values(run("Not", {p})), (Numbers{0, 0, 1}));
  EXPECT_TRUE(close(run("Where", {q, scalar(7), ints({1, 2, 3})}), ints({7, 2, 3})));
}

TEST_F(OnnxOperator, DividesIntegersTowardZero) {
  const Tensor a = ints({7, -7, -6, -1});
  EXPECT_TRUE(close(run("Div", {a, scalar(2)}), ints({3, -3, -3, 0})));
  EXPECT_TRUE(close(run("Div", {a, scalar(-2)}), ints({-3, 3, 3, 0})));
  EXPECT_TRUE(close(run("Div", {ints({INT64_MIN, 1}), ints({-1, 0})}), ints({INT64_MIN, 0})));
  EXPECT_TRUE(close(run("Mod", {a, scalar(3)}), ints({1, 2, 0, 2})));
  const Bytes fmod = int_attribute("fmod", 1);
  EXPECT_TRUE(close(run("Mod", {a, scalar(3)}, fmod), ints({1, -1, 0, -1})));
  EXPECT_TRUE(close(run("Mod", {floats({-7.5, 7.5}), floats({2, -2})}, fmod), floats({-1.5, 1.5})));
}

TEST_F(OnnxOperator, KeepsTheInputsDtype) {
  const Tensor x = from_values({2, 4097}, {2}, DType::kInt32);
  const auto int32s = [](const Numbers& list) {
    return from_values(list, std::ssize(list), DType::kInt32);
  };
  EXPECT_TRUE(close(run("Pow", {x, scalar(2.0)}), int32s({4, 4097 * 4097})));
  EXPECT_TRUE(close(run("ReduceSum", {x}), int32s({4099})));
  EXPECT_TRUE(close(run("ReduceProd", {x}), int32s({8194})));
  EXPECT_TRUE(close(run("ReduceMean", {int32s({16777217, 16777217})}), int32s({16777217})));
  EXPECT_TRUE(close(run("Cast", {ints({(1LL << 32) + 5})}, int_attribute("to", 6)), int32s({5})));
  EXPECT_TRUE(close(run("CastLike", {floats({2.5}), x}), int32s({2})));
  EXPECT_TRUE(fails([&] { run("Add", {x, floats({1})}); }, OD_WRONG_TYPE, {"y_node", "int32"}));
}

TEST_F(OnnxOperator, TakesAttributesInOldOpsetsAndInputsInNewOnes) {
  const Tensor x = iota({1, 4});
  const auto agree = [&](const char* type, int64_t old_opset, const Bytes& attributes,
                         const std::vector<Tensor>& inputs, const Tensor& expected) {
    EXPECT_TRUE(close(run(type, {x}, attributes, old_opset), expected)) << type;
    EXPECT_TRUE(close(run(type, inputs, "", old_opset + 1), expected)) << type;
  };
  const Bytes axes = ints_attribute("axes", {0});
  agree("Squeeze", 12, axes, {x, ints({0})}, iota({4}));
  agree("Unsqueeze", 12, axes, {x, ints({0})}, iota({1, 1, 4}));
  agree("ReduceSum", 12, axes, {x, ints({0})}, x);
  agree("ReduceMax", 17, axes, {x, ints({0})}, x);
  agree("Clip", 10, float_attribute("max", 2), {x, {}, scalar(2.0)}, minimum(x, 2));
  agree("Slice", 9, ints_attribute("starts", {0, 1}) + ints_attribute("ends", {1, -1}),
        {x, ints({0, 1}), ints({1, -1})}, from_values({1, 2}, {1, 2}));
  agree("Pad", 10, ints_attribute("pads", {0, 1, 0, 0}) + float_attribute("value", 9),
        {x, ints({0, 1, 0, 0}), scalar(9.0)}, from_values({9, 0, 1, 2, 3}, {1, 5}));
}

TEST_F(OnnxOperator, SoftmaxCoversTheTrailingAxesBeforeOpset13) {
  const Tensor x = random({2, 3, 4}, 1);
  EXPECT_TRUE(close(run("Softmax", {x}, "", 12), softmax(x, {1, 2})));
  EXPECT_TRUE(close(run("Softmax", {x}, axis(1), 13), softmax(x, 1)));
  EXPECT_TRUE(close(run("LogSoftmax", {x}, "", 13), log(softmax(x)), 1e-6));
}

TEST_F(OnnxOperator, ReducesAllAxesOrNoneWhenGivenNone) {
  const Tensor x = floats({3, -4});
  EXPECT_TRUE(close(run("ReduceL2", {x, ints({})}, int_attribute("keepdims", 0)), scalar(5.0)));
  EXPECT_TRUE(close(run("ReduceL1", {x}, int_attribute("noop_with_empty_axes", 1)), abs(x)));
  EXPECT_TRUE(close(run("ReduceSumSquare", {x}), floats({25})));
  EXPECT_TRUE(close(run("ReduceMin", {x}), floats({-4})));
}

TEST_F(OnnxOperator, FindsTheFirstOrTheLastExtreme) {
  const Tensor x = floats({1, 5, 5, 1, 2});
  EXPECT_TRUE(close(run("ArgMax", {x}), ints({1})));
  EXPECT_TRUE(close(run("ArgMin", {x}, int_attribute("select_last_index", 1)), ints({3})));
}

TEST_F(OnnxOperator, SlicesWithTheSpecificationsBounds) {
  const auto cut = [&](int64_t start, int64_t end, int64_t step) {
    return values(run("Slice", {ints({0, 1, 2}), ints({start}), ints({end}), {}, ints({step})}));
  };
  EXPECT_EQ(cut(-2, INT64_MAX, 1), (Numbers{1, 2}));
  EXPECT_EQ(cut(2, 1, 1), Numbers{});
  EXPECT_EQ(cut(INT64_MAX, INT64_MIN, -1), (Numbers{2, 1, 0}));
  EXPECT_EQ(cut(-1, INT64_MAX, -1), Numbers{});
  EXPECT_EQ(cut(-9, INT64_MIN, -1), Numbers{0});
  EXPECT_EQ(cut(0, 3, 2), (Numbers{0, 2}));
}

TEST_F(OnnxOperator, SplitsAndGathers) {
  const Tensor x = ints({5, 6, 7});
  EXPECT_TRUE(close(run_many("Split", {x}, {"a", "b"}, int_attribute("num_outputs", 2))[1].tensor(),
                    ints({7})));
  EXPECT_TRUE(
      close(run_many("Split", {x}, {"a", "b"}, ints_attribute("split", {1, 2}), 11)[1].tensor(),
            ints({6, 7})));
  EXPECT_TRUE(fails(
      [&] {
        run_many("Split", {x}, {"a", "b"}, "", 13);
      },
      OD_INVALID_ARGUMENT, {"a_node", "2 parts"}));
  EXPECT_TRUE(close(run("Gather", {x, ints({-1, 0})}), ints({7, 5})));
  EXPECT_TRUE(close(run("Concat", {x, ints({8})}, axis(-1)), ints({5, 6, 7, 8})));
  EXPECT_TRUE(fails(
      [&] {
        run_many("Gather", {x, scalar(3)}, {"y"}, "", 18, true);
      },
      OD_OUT_OF_RANGE, {"y_node", "index 3"}));
}

TEST_F(OnnxOperator, PadsAndCrops) {
  const Tensor x = row({1, 2, 3});
  EXPECT_TRUE(close(run("Pad", {x, ints({-1, 2}), {}, ints({-1})}), row({2, 3, 0, 0})));
  EXPECT_TRUE(
      close(run("Pad", {x, ints({2, 0}), {}, ints({2})}, string_attribute("mode", "reflect")),
            row({3, 2, 1, 2, 3})));
}

TEST_F(OnnxOperator, ChangesShapes) {
  const Tensor x = iota({2, 1, 3});
  EXPECT_TRUE(close(run("Reshape", {x, ints({0, -1})}), iota({2, 3})));
  EXPECT_EQ(run("Reshape", {zeros({3, 0}), ints({0, 5})}, int_attribute("allowzero", 1)).shape(),
            (Shape{0, 5}));
  EXPECT_TRUE(close(run("Reshape", {scalar(4), ints({-1})}), ints({4})));
  EXPECT_TRUE(close(run("Squeeze", {ints({4})}), scalar(4)));
  EXPECT_TRUE(close(run("Flatten", {x}, axis(3)), iota({6, 1})));
  EXPECT_TRUE(close(run("Transpose", {x}), transpose(x)));
  EXPECT_TRUE(close(run("Expand", {x, ints({4, 1})}), broadcast_to(x, {2, 4, 3})));
  EXPECT_TRUE(close(run("Shape", {x}, int_attribute("start", -2)), ints({1, 3})));
  EXPECT_TRUE(close(run("Size", {x}), scalar(6)));
  EXPECT_TRUE(close(run("ConstantOfShape", {ints({2, 2})}), zeros({2, 2})));
  EXPECT_TRUE(close(run("ConstantOfShape", {ints({2})}, tensor_attribute("value", ints({3}))),
                    ints({3, 3})));
}

TEST_F(OnnxOperator, PadsWindowsAutomatically) {
  const Tensor x = row({1, 2, 3, 4});
  const auto mode = [](const char* name) { return string_attribute("auto_pad", name); };
  EXPECT_TRUE(close(run("Conv", {x, row({1, 1})}, mode("SAME_UPPER")), row({3, 5, 7, 4})));
  EXPECT_TRUE(close(run("Conv", {x, row({1, 1})}, mode("SAME_LOWER")), row({1, 3, 5, 7})));
  const Bytes window = ints_attribute("kernel_shape", {3}) + ints_attribute("strides", {2});
  const Bytes ceil_mode = int_attribute("ceil_mode", 1);
  EXPECT_TRUE(close(run("MaxPool", {x}, window + mode("SAME_LOWER")), row({2, 4})));
  EXPECT_TRUE(close(run("MaxPool", {x}, window + ceil_mode), row({3, 4})));
  EXPECT_TRUE(close(run("MaxPool", {x}, window + ceil_mode + mode("VALID")), row({3})));
  EXPECT_TRUE(
      close(run("AveragePool", {x},
                window + ints_attribute("pads", {1, 0}) + int_attribute("count_include_pad", 1)),
            row({1, 3}), 1e-6));
  EXPECT_TRUE(close(run("GlobalAveragePool", {x}), row({2.5})));
  EXPECT_TRUE(fails(
      [&] {
        run("Conv", {x, row({1, 1})}, window);
      },
      OD_INVALID_ARGUMENT, {"y_node", "kernel_shape"}));
}

TEST_F(OnnxOperator, CutsATransposedConvolutionToSize) {
  const auto spread = [&](const Bytes& attributes) {
    return run("ConvTranspose", {row({1, 2}), row({1, 10, 100})},
               ints_attribute("strides", {2}) + attributes);
  };
  EXPECT_TRUE(close(spread({}), row({1, 10, 102, 20, 200})));
  EXPECT_TRUE(close(spread(ints_attribute("pads", {2, 0}) + ints_attribute("output_padding", {1})),
                    row({102, 20, 200, 0})));
  EXPECT_TRUE(close(spread(string_attribute("auto_pad", "SAME_UPPER")), row({1, 10, 102, 20})));
  EXPECT_TRUE(close(spread(string_attribute("auto_pad", "SAME_LOWER")), row({10, 102, 20, 200})));
  EXPECT_TRUE(close(spread(ints_attribute("output_shape", {4})), row({10, 102, 20, 200})));
  EXPECT_TRUE(close(spread(ints_attribute("output_shape", {6})), row({1, 10, 102, 20, 200, 0})));
  EXPECT_TRUE(fails(
      [&] {
        spread(ints_attribute("output_shape", {4, 4}));
      },
      OD_INVALID_ARGUMENT, {"output_shape (4, 4)"}));
}

TEST_F(OnnxOperator, ScalesAndTransposesInGemm) {
  const Tensor a = random({3, 2}, 1);
  const Tensor b = random({4, 3}, 2);
  const Tensor c = random({4}, 3);
  EXPECT_TRUE(close(run("Gemm", {a, b, c},
                        int_attribute("transA", 1) + int_attribute("transB", 1) +
                            float_attribute("alpha", 2) + float_attribute("beta", 0.5F)),
                    2 * transpose(matmul(b, a)) + c / 2, 1e-6));
}

TEST_F(OnnxOperator, Normalizes) {
  const Tensor x = from_values({1, 3, 2, 4}, {1, 2, 2});
  EXPECT_TRUE(close(run("BatchNormalization",
                        {x, floats({2, 3}), floats({10, 20}), floats({1, 1}), floats({3, 8})},
                        float_attribute("epsilon", 1)),
                    from_values({10, 12, 21, 23}, {1, 2, 2}), 1e-6));
  EXPECT_TRUE(close(
      run("LRN", {x},
          int_attribute("size", 2) + float_attribute("alpha", 2) + float_attribute("beta", 1)),
      from_values({1. / 6, 3. / 26, 2. / 5, 4. / 17}, {1, 2, 2}), 1e-6));
}

TEST_F(OnnxOperator, DropoutKeepsEverythingAndRefusesToTrain) {
  const Tensor x = floats({1, 2});
  const Value results = run_many("Dropout", {x, scalar(0.5)}, {"y", "mask"}, "");
  EXPECT_TRUE(close(results[0].tensor(), x));
  EXPECT_TRUE(close(results[1].tensor(), ones({2}, DType::kBool)));
  EXPECT_TRUE(fails([&] { run("Dropout", {x, {}, scalar(true)}); }, OD_UNSUPPORTED, {"training"}));
}

}  // namespace
}  // namespace opdock::test
