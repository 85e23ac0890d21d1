// simd's layers, on every instruction set that has vectors, against the float64 model.
#include "simd/gemm/draw.hpp"
#include "support/hybrid.hpp"
#include "support/targets.hpp"

namespace opdock::test {
namespace {

// The attribute `steps` for a relu, which is done in registers, and for an abs, which is not.
const Shape kRelu{6, 0, 0, 0};
const Shape kAbs{12, 0, 0, 0};

std::vector<int64_t> vector_targets() {
  std::vector<int64_t> all = simd_targets();
  std::erase(all, HWY_SCALAR);
  return all;
}

// Sets each element to change(element, its channel, its index).
void transform(Array& array, const std::function<double(double, int64_t, size_t)>& change) {
  const int64_t plane = element_count(Ints(array.shape).subspan(2));
  for (size_t i = 0; i < array.values.size(); ++i) {
    array.values[i] = change(array.values[i], static_cast<int64_t>(i) / plane % array.shape[1], i);
  }
}

Window draw_window(Draw& draw, Shape& shape, bool is_winograd) {
  const int64_t rank = is_winograd ? 2 : draw.among({1, 2, 2});
  Window window{.taps = {}, .stride = {}, .dilation = {}, .padding = Shape(2 * rank)};
  for (int64_t i = 0; i < rank; ++i) {
    window.taps.push_back(is_winograd ? 3 : draw.between(1, 3));
    window.stride.push_back(is_winograd ? 1 : draw.among({1, 1, 2}));
    window.dilation.push_back(is_winograd ? 1 : draw.among({1, 1, 3}));
    window.padding[i] = draw.between(0, 3);
    window.padding[rank + i] = draw.between(0, 3);
    const int64_t reach = (window.taps[i] - 1) * window.dilation[i] + 1;
    shape.push_back(std::max<int64_t>(reach - window.padding[i] - window.padding[rank + i], 1) +
                    (is_winograd ? 8 : 0) +
                    draw.between(0, shape[1] > 60 ? 4 : draw.among({3, 22})));
  }
  return window;
}

// One window in each image, with some of the input left over.
Window draw_sole_window(Draw& draw, Shape& shape) {
  const int64_t rank = draw.between(1, 2);
  Window window{.taps = {}, .stride = {}, .dilation = {}, .padding = Shape(2 * rank)};
  for (int64_t i = 0; i < rank; ++i) {
    window.taps.push_back(i + 1 < rank ? draw.between(1, 2) : 3);
    window.stride.push_back(2);
    window.dilation.push_back(draw.between(1, 2));
    shape.push_back((window.taps[i] - 1) * window.dilation[i] + draw.between(1, 2));
  }
  return window;
}

// The operands' products are exact in float32, so all but Winograd must be too.
void check_a_layer(Draw& draw, std::string_view kernel) {
  const bool is_winograd = kernel == "winograd";
  const bool is_slabs = kernel == "slabs";
  const int64_t groups = kernel == "panels" ? draw.among({1, 1, 3}) : 1;
  const int64_t channels =
      groups * (is_slabs ? draw.among({192, 203}) : draw.among({16, 19, 32, 45, 150}));
  const int64_t filters =
      groups * (is_slabs ? draw.among({229, 240}) : draw.among({16, 21, 32, 40, 70}));
  Shape shape{is_slabs ? draw.between(8, 27) : draw.between(1, 2), channels};
  Window window = is_slabs ? draw_sole_window(draw, shape) : draw_window(draw, shape, is_winograd);
  window.groups = kernel == "direct" && draw.one_in(2) ? std::gcd(channels, filters) : groups;
  Shape weight_shape{filters, channels / window.groups};
  weight_shape.insert(weight_shape.end(), window.taps.begin(), window.taps.end());
  std::vector<Tensor> inputs;
  const auto add_input = [&](const Shape& extents) {
    Array array = draw.array(extents);
    const int blocked_axis = extents.size() > 1 ? 1 : 0;
    inputs.push_back(
        Placed(draw.desc(DType::kFloat32, extents, blocked_axis), array.values).tensor());
    return array;
  };

  Array x = add_input(shape);
  const Array weight = add_input(weight_shape);
  const std::optional<Array> bias =
      draw.one_in(2) ? std::optional(add_input({filters})) : std::nullopt;
  const bool has_prologue = kernel == "panels" && groups == 1 && draw.one_in(2);
  if (has_prologue) {
    const Array scale = add_input({channels});
    const Array shift = add_input({channels});
    transform(x, [&](double value, int64_t channel, size_t /*index*/) {
      return std::max(value * scale.values[channel] + shift.values[channel], 0.0);
    });
  }
  Array expected = model_conv(x, weight, bias ? &*bias : nullptr, window);
  const bool adds = draw.one_in(2);
  const Ints steps = std::array{Ints(), Ints(kRelu), Ints(kAbs)}[draw.between(0, 2)];
  const Array residual = adds ? add_input(expected.shape) : Array();
  if (adds) std::rotate(inputs.begin(), inputs.end() - 1, inputs.end());
  transform(expected, [&](double value, int64_t /*channel*/, size_t index) {
    value += adds ? residual.values[index] : 0;
    return steps.empty() ? value : steps[0] == kRelu[0] ? std::max(value, 0.0) : std::abs(value);
  });

  const char* op = adds ? "simd.conv_add" : "simd.conv";
  const Attributes attributes{
      {"stride", window.stride}, {"padding", window.padding},  {"dilation", window.dilation},
      {"groups", window.groups}, {"bias", bias.has_value()},   {"scale", has_prologue},
      {"shift", has_prologue},   {"relu_input", has_prologue}, {"steps", steps}};
  const double tolerance = is_winograd ? 1e-5 : 0;
  const Tensor result = call(op, inputs, attributes);
  EXPECT_TRUE(close(result, from_values(expected.values, expected.shape), tolerance));
  EXPECT_TRUE(padding_is_zero(result));
  const Placed target(draw.desc(DType::kFloat32, expected.shape, 1));
  call_into({target.tensor()}, op, inputs, attributes);
  const auto [least, most] = std::ranges::minmax(expected.values);
  EXPECT_TRUE(target.holds(expected, tolerance * std::max(-least, most)));
}

class Layers : public ::testing::TestWithParam<int64_t> {
 protected:
  UsingTarget target_{GetParam()};

  static void check_kernel(const char* kernel, int seeds = 60) {
    const Session session(pinned("simd.conv", "simd", kernel) +
                          pinned("simd.conv_add", "simd", kernel));
    for (int seed = 0; seed < seeds && !HasFailure(); ++seed) {
      SCOPED_TRACE(text("seed ", seed));
      Draw draw(seed);
      session.runtime.set_threads(static_cast<int>(draw.among({1, 2, 2, 3})));
      check_a_layer(draw, kernel);
    }
  }
};

TEST_P(Layers, DirectMatchesTheModel) { check_kernel("direct"); }
TEST_P(Layers, PanelsMatchTheModel) { check_kernel("panels", 90); }
TEST_P(Layers, SlabsMatchTheModel) { check_kernel("slabs", 24); }
TEST_P(Layers, WinogradMatchesTheModel) { check_kernel("winograd"); }

TEST_P(Layers, PanelsKeepNaNWhereItBelongsAndOutOfThePadding) {
  const Session session(pinned("simd.conv", "simd", "panels"));
  std::vector<double> x(20 * 2, 1);
  x[0] = NAN;
  const Tensor y =
      call("simd.conv", {from_values(x, {1, 20, 2}), ones({19, 20, 1})},
           {{"stride", 1}, {"padding", Shape{0, 0}}, {"dilation", 1}, {"steps", kRelu}});
  EXPECT_TRUE(close(y, broadcast_to(from_values({NAN, 20}, 2), {1, 19, 2})));
  EXPECT_TRUE(padding_is_zero(y));
}

TEST_P(Layers, TakeADenseBlockWithoutCopyingItsFeatures) {
  Session session("[plugins]\ndisable = ['onednn']");
  const auto weights = [](const Shape& shape) { return random(shape, shape[1]) * 0.1; };
  const auto dense_block = [&](Tensor x) {
    for (int layer = 0; layer < 2; ++layer) {
      const int64_t channels = x.extent(1);
      const auto factor = [&](int seed) { return random({channels, 1, 1}, seed); };
      const Tensor scaled = relu((x * factor(1) + factor(2)) * factor(3) + factor(4));
      const Tensor narrow = relu(conv(scaled, weights({64, channels, 1, 1}), random(64, 5)));
      x = concat({x, conv(narrow, weights({32, 64, 3, 3}), {}, {.padding = {1}})}, 1);
    }
    return x;
  };
  const auto check = [&](const std::string& first, const Tensor& x, const auto& forward) {
    const Block net = hybrid(forward);
    EXPECT_TRUE(close(net(x).tensor(), forward(x), 1e-5)) << first;
    session.mark();
    EXPECT_EQ(kernels_of(net, x), first + " simd.conv simd.conv concat simd.conv simd.conv concat");
    EXPECT_EQ(session.counted("bytes_copied"), 0) << first;
  };
  check("conv", random({1, 32, 24, 24}, 1).to_layout("nChw16c"), [&](const Tensor& image) {
    return dense_block(conv(image, weights({32, 32, 1, 1})));
  });
  // Channels-last features would be copied, so the pool must leave that layout.
  check("max_pool", random({1, 32, 48, 48}, 1).to_layout("nhwc"),
        [&](const Tensor& image) { return dense_block(max_pool(image, 2)); });
}

INSTANTIATE_TEST_SUITE_P(, Layers, ::testing::ValuesIn(vector_targets()), [](const auto& target) {
  return std::string(hwy::TargetName(target.param));
});

TEST(LayerRule, RefusesOperandsThatDoNotAgree) {
  const Session session;
  const Tensor x = ones({1, 16, 4});
  const Tensor weight = ones({16, 16, 3});
  const Shape no_padding{0, 0};
  const auto refuses = [&](const char* op, const std::vector<Tensor>& inputs, bool bias = false) {
    const Attributes attributes{
        {"stride", 1}, {"padding", no_padding}, {"dilation", 1}, {"bias", bias}};
    return fails([&] { call(op, inputs, attributes); }, OD_INVALID_ARGUMENT, {op});
  };
  EXPECT_TRUE(refuses("simd.conv", {x, ones({16, 17, 3})}));
  EXPECT_TRUE(refuses("simd.conv", {x, ones({16, 16, 5})}));
  EXPECT_TRUE(refuses("simd.conv", {x, weight}, true));
  EXPECT_TRUE(refuses("simd.conv", {x, weight, ones(15)}, true));
  EXPECT_TRUE(refuses("simd.conv", {x, weight, ones(16), ones(15)}, true));
  EXPECT_TRUE(refuses("simd.conv_add", {x, x, weight}));
}

}  // namespace
}  // namespace opdock::test
