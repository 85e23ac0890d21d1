// Every driver of products and convolutions takes any elementwise epilogue.
#include <cmath>

#include "support/hybrid.hpp"
#include "support/targets.hpp"

namespace opdock::test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

// `per_column` has one value for each filter or column of y.
std::vector<std::pair<const char*, Function>> epilogues(const Tensor& per_column,
                                                        const Tensor& residual) {
  return {
      {"silu", [](const Tensor& y) { return y * sigmoid(y); }},
      {"hard swish", [](const Tensor& y) { return y * clip(y * (1.0 / 6) + 0.5, 0, 1); }},
      {"gelu", [](const Tensor& y) { return call("gelu", {y}); }},
      {"clip", [](const Tensor& y) { return clip(y, -0.25, 0.5); }},
      {"prelu",
       [=](const Tensor& y) {
         return call("prelu", {y, per_column});
       }},
      {"mish", [](const Tensor& y) { return y * tanh(log1p(exp(y))); }},
      {"residual", [=](const Tensor& y) { return relu(y + residual); }},
      {"late residual", [=](const Tensor& y) { return y * sigmoid(y) + residual; }},
      {"scale and shift", [=](const Tensor& y) { return tanh(y) * per_column + per_column; }},
  };
}

class Epilogues : public ::testing::TestWithParam<int64_t> {
 protected:
  // With each epilogue, `layer` must be that one kernel.
  void check(const char* kernel, const Tensor& x, const Function& layer) {
    const std::string policy = "[plugins]\ndisable = ['onednn']\n" +
                               pinned("simd.conv", "simd", kernel) +
                               pinned("simd.conv_add", "simd", kernel);
    session_.runtime.configure_text(only_reference());
    const Tensor y = layer(x);
    const Shape result = y.shape();
    const Tensor per_column = random(y.rank() == 4 ? Shape{result[1], 1, 1} : Shape{result[1]}, 3);
    session_.runtime.configure_text(policy);
    for (const auto& [name, epilogue] : epilogues(per_column, random(result, 4))) {
      const Function& ending = epilogue;
      const Function whole = [&](const Tensor& in) { return ending(layer(in)); };
      const Block net = hybrid(whole);
      const Tensor got = net(x).tensor();
      std::vector<std::string> kernels;
      for (const Value& record : explain([&] { net(x); })) {
        if (record["op"].string() != "copy") kernels.push_back(record["op"].string());
      }
      EXPECT_EQ(kernels.size(), 1) << name << ": " << text(kernels_of(net, x));
      EXPECT_TRUE(padding_is_zero(got)) << name;
      session_.runtime.configure_text(only_reference());
      EXPECT_TRUE(close(got, whole(x), 2e-5)) << name;
      session_.runtime.configure_text(policy);
    }
  }

  void check_conv(const char* kernel, const Shape& input, const Shape& weights,
                  const ConvOptions& options,
                  const std::vector<const char*>& layouts = {"nchw", "nhwc", "nChw16c"}) {
    const Tensor weight =
        random(weights, 2) * (2 / std::sqrt(element_count(Ints(weights).subspan(1))));
    const Tensor bias = random(weights[0], 5);
    for (const char* layout : layouts) {
      SCOPED_TRACE(layout);
      check(kernel, random(input, 1).to_layout(layout),
            [&](const Tensor& x) { return conv(x, weight, bias, options); });
    }
  }

 private:
  UsingTarget target_{GetParam()};
  Session session_;
};

TEST_P(Epilogues, FollowPanels) { check_conv("panels", {2, 24, 9, 11}, {70, 24, 1, 1}, {}); }
TEST_P(Epilogues, FollowWinograd) {
  check_conv("winograd", {1, 48, 23, 24}, {60, 48, 3, 3}, {.padding = {1}});
}
TEST_P(Epilogues, FollowThinLayers) {
  check_conv("thin", {1, 8, 1, 10}, {16, 8, 1, 3}, {}, {"nhwc"});
}
TEST_P(Epilogues, FollowDirectGroups) {
  check_conv("direct", {1, 12, 7, 19}, {9, 4, 3, 3}, {.groups = 3});  // too few for panels
}
TEST_P(Epilogues, FollowDepthwiseLayers) {
  check_conv("depthwise", {2, 40, 9, 17}, {40, 1, 3, 3}, {.padding = {1}, .groups = 40});
  check_conv("depthwise", {1, 24, 11, 33}, {24, 1, 5, 5},
             {.stride = {2}, .padding = {2}, .groups = 24});
  check_conv("depthwise", {1, 19, 8, 9}, {19, 1, 2, 4}, {.dilation = {2}, .groups = 19});
}
TEST_P(Epilogues, FollowDenseLayers) {
  const Tensor weight = random({50, 130}, 2) * 0.3;
  for (const int64_t rows : {1, 5, 300})
    check("", random({rows, 50}, 1), [&](const Tensor& x) { return matmul(x, weight); });
}

TEST_P(Epilogues, FollowEachLayerOfASeparableRow) {
  const std::string policy = "[dispatch]\nthreads = 3\n[plugins]\ndisable = ['onednn']";
  const Session session(policy);
  const auto pointwise = [](const Tensor& x, int64_t filters) {
    return conv(x, random({filters, x.extent(1), 1, 1}, 2) * 0.2, random(filters, 3));
  };
  for (const auto& [taps, stride] :
       std::vector<std::array<int64_t, 2>>{{3, 1}, {3, 2}, {5, 2}, {7, 1}}) {
    SCOPED_TRACE(text(taps, " taps, stride ", stride));
    const auto depthwise = [size = taps, step = stride](const Tensor& x) {
      const Tensor y = conv(x, random({x.extent(1), 1, size, size}, 4) * 0.3, {},
                            {.stride = {step}, .padding = {size / 2}, .groups = x.extent(1)});
      return y * sigmoid(y);
    };
    const auto runs = [&](const Shape& shape, const Function& layers) {
      return fused_kernels(session, policy, layers, random(shape, 1).to_layout("nhwc"));
    };
    const Function expand = [&](const Tensor& x) {
      return depthwise(clip(pointwise(x, 56), 0, 6));
    };
    EXPECT_EQ(runs({2, 5, 401, 29}, expand), "simd.separable");
    EXPECT_EQ(runs({1, 16, 401, 29},
                   [&](const Tensor& x) {
                     const Tensor y = pointwise(expand(x), 16);
                     return y.extent(2) == x.extent(2) ? y + x : tanh(y);
                   }),
              "simd.bottleneck");
    if (stride > 1) continue;
    EXPECT_EQ(
        runs({1, 32, 75, 240}, [&](const Tensor& x) { return relu(pointwise(depthwise(x), 21)); }),
        "simd.separable");
  }
}

TEST_P(Epilogues, SqueezeAndExciteScalesInTheNextLayer) {
  const Session session("[plugins]\ndisable = ['onednn']");
  const Tensor gate = random({96, 96, 1, 1}, 2) * 0.2;
  const Tensor project = random({48, 96, 1, 1}, 3) * 0.2;
  const auto block = [&](const Tensor& x) {
    return conv(x * sigmoid(conv(mean(x, {2, 3}, true), gate)), project);
  };
  const Tensor x = random({1, 96, 28, 28}, 1).to_layout("nChw16c");
  EXPECT_EQ(fused_kernels(session, "", block, x), "mean simd.conv simd.conv");
}

std::vector<int64_t> targets_with_vectors() {
  std::vector<int64_t> all = simd_targets();
  std::erase(all, HWY_SCALAR);
  return all;
}

INSTANTIATE_TEST_SUITE_P(, Epilogues, ::testing::ValuesIn(targets_with_vectors()),
                         OnEachTarget::name);

}  // namespace
}  // namespace opdock::test
