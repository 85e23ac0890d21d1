// What the layers of a model cost on the emulated device, and open sizes there.
#include "emulated.hpp"
#include "opdock/nn.hpp"

namespace opdock::test {
namespace {

using Formula = std::function<Tensor(const std::vector<Tensor>&)>;

class CudaLayers : public Cuda {
 protected:
  static Block hybridized(const Formula& formula) {
    Block block = Block::define("Layer", [formula](const Block&, const Value& in) {
      std::vector<Tensor> tensors;
      for (const Value& item : in.items()) tensors.push_back(item.tensor());
      return formula(tensors);
    });
    block.hybridize();
    return block;
  }

  // Compares with the CPU's eager result, and leaves the counts of one planned call.
  void run(const Block& block, const Formula& formula, const std::vector<Shape>& shapes,
           double tolerance = 1e-5) {
    std::vector<Tensor> inputs;
    std::vector<Value> arguments;
    for (const Shape& shape : shapes) {
      inputs.push_back(random(shape, inputs.size()));
      arguments.emplace_back(there(inputs.back()));
    }
    const Tensor expected = formula(inputs);
    block.call(arguments);
    mark();
    const Tensor got = block.call(arguments).tensor();
    EXPECT_EQ(session.counted("transfers") + session.counted("fallbacks"), 0);
    EXPECT_TRUE(close(got, expected, tolerance));
    EXPECT_EQ(session.warnings, std::vector<std::string>());
  }
  // Our launches, and the libraries' calls.
  std::array<int64_t, 2> cost(const Formula& formula, const std::vector<Shape>& shapes,
                              double tolerance = 1e-5) {
    run(hybridized(formula), formula, shapes, tolerance);
    return {launches(), library_calls()};
  }
  using Cost = std::array<int64_t, 2>;
};

TEST_F(CudaLayers, AChainIsOneLaunch) {
  const Formula gated = [](const std::vector<Tensor>& in) {
    const Tensor x = in[0] + in[1];
    return x * sigmoid(x) * in[2] + minimum(maximum(x + 3, 0), 6);
  };
  EXPECT_EQ(cost(gated, {{3, 5, 8}, {8}, {3, 1, 8}}), (Cost{1, 0}));
}

TEST_F(CudaLayers, NormsAreOneLaunch) {
  const Formula rms = [](const std::vector<Tensor>& in) {
    return in[1] * (in[0] * (1 / sqrt(mean(pow(in[0], 2), -1, true) + 1e-5)));
  };
  const Formula spelled = [](const std::vector<Tensor>& in) {
    const Tensor centered = in[0] - mean(in[0], -1, true);
    return centered / sqrt(mean(centered * centered, -1, true) + 1e-5) * in[1] + in[2];
  };
  const Formula whole = [](const std::vector<Tensor>& in) { return call("layer_norm", in); };
  for (const Formula& norm : {rms, spelled, whole})
    EXPECT_EQ(cost(norm, {{2, 5, 37}, {37}, {37}}), (Cost{1, 0}));
}

TEST_F(CudaLayers, TheLibrariesApplyTheirEpilogues) {
  const Formula residual = [](const std::vector<Tensor>& in) {
    return relu(conv(in[0], in[1], in[2], {.padding = {1}}) + in[0]);
  };
  EXPECT_EQ(cost(residual, {{2, 4, 5, 6}, {4, 4, 3, 3}, {4}}), (Cost{0, 1}));
  const Formula dense = [](const std::vector<Tensor>& in) {
    return matmul(in[0], in[1]) + in[2] + in[0];
  };
  EXPECT_EQ(cost(dense, {{2, 3, 8}, {8, 8}, {8}}), (Cost{0, 1}));
  const Formula spread = [](const std::vector<Tensor>& in) {
    return call("conv_transpose", in, {{"stride", 2}});
  };
  EXPECT_EQ(cost(spread, {{1, 4, 9}, {4, 3, 4}}), (Cost{0, 1}));
}

TEST_F(CudaLayers, AnOperandThatIsNotAlignedTakesOurEpilogue) {
  const Formula shifted = [](const std::vector<Tensor>& in) {
    return relu(matmul(in[0], in[1]) + slice_axis(in[2], 0, 1));
  };
  EXPECT_EQ(cost(shifted, {{3, 8}, {8, 8}, {9}}), (Cost{1, 1}));
}

TEST_F(CudaLayers, Tf32HasGeluInTheEpilogueToo) {
  const Formula dense = [](const std::vector<Tensor>& in) {
    return call("gelu", {matmul(in[0], in[1]) + in[2]}, {{"approximate", "tanh"}});
  };
  const std::vector<Shape> shapes{{3, 8}, {8, 8}, {8}};
  EXPECT_EQ(cost(dense, shapes), (Cost{1, 1}));
  session.runtime.configure_text(policy("[plugins.options.cuda]\ntf32 = true"));
  EXPECT_EQ(cost(dense, shapes, 1e-2), (Cost{0, 1}));
}

TEST_F(CudaLayers, ATokenAttendsInOneLaunchAndAPromptByProducts) {
  const Formula attend = [](const std::vector<Tensor>& in) {
    return call("attention", in, {{"causal", true}, {"zeroes", "none"}});
  };
  EXPECT_EQ(cost(attend, {{1, 6, 1, 16}, {1, 2, 300, 16}, {1, 2, 300, 16}}), (Cost{1, 0}));
  EXPECT_EQ(cost(attend, {{1, 2, 256, 32}, {1, 2, 512, 32}, {1, 2, 512, 32}}), (Cost{1, 2}));
}

TEST_F(CudaLayers, ThePolicyNarrowsWeightsOnTheDevice) {
  const Block dense = nn::sequential({nn::dense(256, {.bias = false}), nn::relu()});
  for (const auto& [weights, tolerance] : {std::pair("int8", 0.02), {"int4", 0.25}}) {
    for (const auto& [rows, kernel] : {std::pair(1, "direct"), {200, "cublas"}}) {
      const Tensor x = random({rows, 256}, 1);
      dense.hybridize(false);
      const Tensor exact = dense(x).tensor();
      session.runtime.configure_text(policy(text("[precision]\nweights = '", weights, '\'')));
      dense.hybridize();
      const std::vector<Value> records = explain([&] { dense(there(x)); });
      EXPECT_EQ(records.at(0)["op"].string(), "quantized_matmul");
      EXPECT_EQ(records.at(0)["kernel"].string(), kernel);
      EXPECT_TRUE(close(dense(there(x)).tensor(), exact, tolerance));
    }
  }
}

TEST_F(CudaLayers, WhatFollowsFromSizesIsComputedOnTheDevice) {
  const Formula positions = [](const std::vector<Tensor>& in) {
    const Tensor steps = cast(arange(in[0].size(0)) * 2, DType::kFloat32);
    return call("tril", {in[0]}) + reshape(steps.to_device(in[0].device()), {-1, 1});
  };
  const Block block = hybridized(positions);
  for (const int64_t rows : {3, 4}) run(block, positions, {{rows, 5}});
  const Value before = session.runtime.counters();
  for (const int64_t rows : {9, 2, 30}) run(block, positions, {{rows, rows + 1}});
  for (const char* counter : {"traces", "templates"})
    EXPECT_EQ(session.runtime.counter(counter), before[counter].integer()) << counter;
}

}  // namespace
}  // namespace opdock::test
