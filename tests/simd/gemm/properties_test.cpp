// Every kernel of both backends, on every instruction set, against the float64 model.
#include "simd/gemm/draw.hpp"
#include "support/targets.hpp"

namespace opdock::test {
namespace {

struct Backend {
  std::string name;
  int64_t target = 0;  // Highway's; 0 for the best
};

std::ostream& operator<<(std::ostream& out, const Backend& backend) {
  return out << backend.name << (backend.target == 0 ? "" : hwy::TargetName(backend.target));
}

std::vector<Backend> simd_backends() {
  std::vector<Backend> all;
  for (const int64_t target : simd_targets()) all.push_back({"simd", target});
  return all;
}

std::vector<Backend> backends() {
  std::vector<Backend> all = simd_backends();
#ifdef OPDOCK_HAS_ONEDNN
  all.push_back({"onednn"});
#endif
  return all;
}

class Linear : public ::testing::TestWithParam<Backend> {
 protected:
  bool is_simd() const { return GetParam().name == "simd"; }

  // Runs `trial` on many seeds. Only oneDNN may decline, and only now and then.
  void for_seeds(const char* op, const char* kernel, const std::function<void(Draw&)>& trial) {
    constexpr int kSeeds = 150;
    const Session session(pinned(op, GetParam().name, is_simd() ? kernel : ""));
    int declined = 0;
    for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
      SCOPED_TRACE(text("seed ", seed));
      Draw draw(seed + GetParam().target % 1009 * kSeeds);
      session.runtime.set_threads(static_cast<int>(draw.among({1, 2, 2, 3, 4})));
      dtype_ = is_simd() && draw.one_in(4) ? DType::kFloat64 : DType::kFloat32;
      try {
        trial(draw);
      } catch (const Error& error) {
        ASSERT_TRUE(!is_simd() && error.code() == OD_UNSUPPORTED) << error.what();
        ++declined;
      }
    }
    EXPECT_LT(declined, kSeeds / 2);
  }

  // Host memory in any layout, or a tensor of the runtime's, whose packing is cached.
  Tensor place(Draw& draw, const Array& array, int blocked_axis) const {
    if (draw.one_in(4)) return from_values(array.values, array.shape, dtype_);
    return Placed(draw.desc(dtype_, array.shape, blocked_axis), array.values).tensor();
  }

  // Checks the call with the layout of its result left open, and then required.
  void check(Draw& draw, const char* op, const std::vector<Tensor>& inputs,
             const Attributes& attributes, const Array& expected, double tolerance = 0) const {
    const Desc required = draw.desc(dtype_, expected.shape, 1);
    std::string operands = "into " + describe(required);
    for (const Tensor& input : inputs) operands += describe(input.desc());
    SCOPED_TRACE(operands);

    const Tensor result = call(op, inputs, attributes);
    EXPECT_TRUE(close(result, from_values(expected.values, expected.shape, dtype_), tolerance));
    EXPECT_TRUE(padding_is_zero(result));
    const Placed target(required);
    call_into({target.tensor()}, op, inputs, attributes);
    EXPECT_TRUE(target.holds(expected, tolerance));
  }

  // Appends the input's spatial extents to `shape`. A pooling window always meets the input.
  static Window draw_window(Draw& draw, Shape& shape, bool pooling) {
    const int64_t rank = draw.among({1, 1, 2, 2, 2, 3});
    Window window{.taps = {}, .stride = {}, .dilation = {}, .padding = Shape(2 * rank)};
    for (int64_t i = 0; i < rank; ++i) {
      window.taps.push_back(draw.between(1, rank == 1 ? 7 : 3));
      window.stride.push_back(draw.among({1, 1, 1, 2, 2, 3}));
      window.dilation.push_back(draw.one_in(pooling ? 8 : 3) ? draw.between(2, 4) : 1);
      const int64_t reach = (window.taps[i] - 1) * window.dilation[i] + 1;
      for (const int64_t side : {i, rank + i}) {
        window.padding[side] = draw.one_in(2) ? draw.between(0, reach - (pooling ? 1 : 0)) : 0;
      }
      const int64_t least = std::max(reach - window.padding[i] - window.padding[rank + i],
                                     pooling ? window.dilation[i] : 1);
      const bool wide = i == rank - 1 && rank < 3 && draw.one_in(2);
      shape.push_back(least + draw.between(0, wide ? 90 / rank : 4));
    }
    return window;
  }

  static std::string describe_window(const Window& window) {
    return text("taps ", window.taps, ", stride ", window.stride, ", dilation ", window.dilation,
                ", padding ", window.padding, ", groups ", window.groups);
  }

  void check_conv(Draw& draw, const Shape& x_shape, int64_t filters, const Window& window) const {
    SCOPED_TRACE(describe_window(window));
    Shape w_shape{filters, x_shape[1] / window.groups};
    w_shape.insert(w_shape.end(), window.taps.begin(), window.taps.end());
    const Array x = draw.array(x_shape);
    const Array w = draw.array(w_shape);
    const Array bias = draw.array({filters});
    std::vector<Tensor> inputs{place(draw, x, draw.one_in(20) ? 2 : 1), place(draw, w, 0)};
    if (!draw.one_in(3)) inputs.push_back(place(draw, bias, 0));
    check(draw, "conv", inputs,
          {{"stride", window.stride},
           {"padding", window.padding},
           {"dilation", window.dilation},
           {"groups", window.groups}},
          model_conv(x, w, inputs.size() > 2 ? &bias : nullptr, window));
  }

  void check_pool(Draw& draw, bool average) const {
    Shape shape{draw.between(1, 2), draw.among({1, 3, 8, 16, 21, 40})};
    Window window = draw_window(draw, shape, true);
    window.ceil_mode = draw.one_in(3);
    window.count_padding = average && draw.one_in(2);
    SCOPED_TRACE(describe_window(window));
    std::vector<Attribute> attributes{{"window", window.taps},
                                      {"stride", window.stride},
                                      {"padding", window.padding},
                                      {"dilation", window.dilation},
                                      {"ceil_mode", window.ceil_mode}};
    if (average) attributes.emplace_back("count_padding", window.count_padding);
    const Array x = draw.array(shape);
    check(draw, average ? "avg_pool" : "max_pool", {place(draw, x, 1)}, attributes,
          model_pool(x, window, average), average ? 1e-6 : 0);
  }

  UsingTarget target_{GetParam().target};
  DType dtype_ = DType::kFloat32;
};

class SimdLinear : public Linear {};

TEST_P(Linear, MatmulMatchesTheModel) {
  for_seeds("matmul", "tiles", [&](Draw& draw) {
    const int64_t depth = draw.among({1, 3, 16, 33, 64, 150});
    Shape a_shape{draw.among({1, 1, 2, 5, 16, 31, 100}), depth};
    Shape b_shape{depth, draw.among({1, 2, 7, 16, 17, 48, 70, 150})};
    for (int64_t axes = draw.among({0, 0, 1, 2}); axes > 0; --axes) {
      const int64_t extent = draw.between(1, 3);
      for (Shape* shape : {&a_shape, &b_shape}) {
        if (axes > 1 || !draw.one_in(3))
          shape->insert(shape->begin(), draw.among({1, extent, extent}));
      }
    }
    const Array a = draw.array(a_shape);
    const Array b = draw.array(b_shape);
    const auto any_axis = [&](const Shape& shape) {
      return draw.between(0, std::ssize(shape) - 1);
    };
    check(draw, "matmul", {place(draw, a, any_axis(a_shape)), place(draw, b, any_axis(b_shape))},
          {}, model_matmul(a, b));
  });
}

TEST_P(Linear, PanelMatmulMatchesTheModel) {
  for_seeds("matmul", "panels", [&](Draw& draw) {
    dtype_ = DType::kFloat32;
    const Array a = draw.array({draw.between(12, 60), draw.among({1, 3, 33, 64, 300})});
    const Array b = draw.array({a.shape[1], draw.between(16, 90)});
    check(draw, "matmul", {place(draw, a, 1), place(draw, b, 1)}, {}, model_matmul(a, b));
  });
}

TEST_P(Linear, SumsTooLongForTheCacheMatchTheModel) {
  const Session session(pinned("matmul", GetParam().name));
  Draw draw(1);
  // oneDNN declines sums of more than 16,384 terms.
  const int64_t terms = GetParam().name == std::string_view("onednn") ? 16'384 : 20'000;
  const Array a = draw.array({11, terms});
  const Array b = draw.array({terms, 50});
  check(draw, "matmul", {from_values(a.values, a.shape), from_values(b.values, b.shape)}, {},
        model_matmul(a, b));
}

TEST_P(Linear, ResultsTooLargeForTheCacheMatchTheModel) {
  const Session session(pinned("conv", GetParam().name));
  Draw draw(2);
  const Array x = draw.array({1, 2, 16'000});
  const Array w = draw.array({18, 2, 3});
  const Window window{.taps = {3}, .stride = {1}, .dilation = {1}, .padding = {1, 1}};
  check(draw, "conv", {from_values(x.values, x.shape), from_values(w.values, w.shape)},
        {{"padding", 1}}, model_conv(x, w, nullptr, window));
}

TEST_P(Linear, ConvMatchesTheModel) {
  for_seeds("conv", "direct", [&](Draw& draw) {
    const int64_t groups = draw.among({1, 1, 1, 2, 3});
    Shape shape{draw.between(1, 2), groups * draw.among({1, 2, 5, 8, 16, 19, 32})};
    Window window = draw_window(draw, shape, false);
    window.groups = groups;
    check_conv(draw, shape, groups * draw.among({1, 2, 7, 8, 16, 20, groups == 1 ? 70 : 4}),
               window);
  });
}

TEST_P(Linear, ConvOfFewFarApartTapsMatchesTheModel) {
  for_seeds("conv", "direct", [&](Draw& draw) {
    const int64_t dilation = draw.between(5, 12);
    const Window window{.taps = {draw.between(1, 2), 3},
                        .stride = {1, 1},
                        .dilation = {1, dilation},
                        .padding = {draw.between(0, 1), 0, 0, 0}};
    const Shape shape{draw.among({1, 3, 9, 26}), draw.between(9, 24), 2, 2 * dilation + 1};
    check_conv(draw, shape, draw.between(65, 90), window);
  });
}

TEST_P(Linear, DepthwiseConvMatchesTheModel) {
  for_seeds("conv", "depthwise", [&](Draw& draw) {
    Shape shape{draw.between(1, 2), draw.among({1, 3, 8, 16, 21, 40})};
    Window window = draw_window(draw, shape, false);
    window.groups = shape[1];
    check_conv(draw, shape, shape[1], window);
  });
}

// oneDNN's would lose NaN, so simd has the only tuned one.
TEST_P(SimdLinear, MaxPoolMatchesTheModel) {
  for_seeds("max_pool", "direct", [&](Draw& draw) { check_pool(draw, false); });
}

TEST_P(Linear, AvgPoolMatchesTheModel) {
  for_seeds("avg_pool", "direct", [&](Draw& draw) { check_pool(draw, true); });
}

INSTANTIATE_TEST_SUITE_P(, SimdLinear, ::testing::ValuesIn(simd_backends()),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Linear, ::testing::ValuesIn(backends()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace opdock::test
