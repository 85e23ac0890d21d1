// The tuned products and windows are judged by `reference`, so it is judged here: by values worked
// out by hand, and by the same results composed from slices, products and sums.
#include "operators/draw.hpp"
#include "operators/model.hpp"

namespace opdock::test {
namespace {

class Reference : public ::testing::Test {
 protected:
  Session session{only_reference()};
};

Tensor signal(const std::vector<double>& samples) {
  return from_values(samples, {1, 1, std::ssize(samples)});
}

// A convolution as a sum of shifted slices, one for each tap.
Tensor conv_from_slices(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvOptions& options) {
  const int spatial = x.rank() - 2;
  Shape before(2);
  Shape after(2);
  before.insert(before.end(), options.padding.begin(), options.padding.begin() + spatial);
  after.insert(after.end(), options.padding.begin() + spatial, options.padding.end());
  const Tensor padded = pad(x, before, after);
  Shape per_filter(x.rank() - 1, 1);
  per_filter[0] = -1;
  Tensor total = reshape(bias, per_filter);

  const Shape weight_shape = weight.shape();
  for_each_index({weight_shape.begin() + 2, weight_shape.end()}, [&](const Index& tap) {
    std::vector<Range> shifted(2);
    std::vector<Range> chosen(2);
    for (int i = 0; i < spatial; ++i) {
      const int64_t later_taps = weight_shape[2 + i] - 1 - tap[i];
      shifted.push_back({tap[i] * options.dilation[i],
                         padded.extent(2 + i) - later_taps * options.dilation[i],
                         options.stride[i]});
      chosen.push_back({tap[i], tap[i] + 1});
    }
    const std::vector<Tensor> inputs =
        split(slice(padded, shifted), Shape(options.groups, weight_shape[1]), 1);
    const std::vector<Tensor> filters =
        split(slice(weight, chosen), Shape(options.groups, weight_shape[0] / options.groups));
    std::vector<Tensor> groups;
    for (size_t g = 0; g < inputs.size(); ++g) {
      groups.push_back(sum(expand_dims(inputs[g], 1) * filters[g], 2));
    }
    total = total + concat(groups, 1);
  });
  return total;
}

Tensor in_some_layout(Draw& draw, const Shape& shape, DType dtype) {
  return random(shape, draw.between(0, 1'000), dtype)
      .to_layout(draw.layout(std::ssize(shape)).tag());
}

TEST_F(Reference, MultipliesMatrices) {
  EXPECT_TRUE(close(matmul(iota({2, 3}), iota({3, 2})), from_values({10, 13, 28, 40}, {2, 2})));
  EXPECT_TRUE(close(matmul(iota({2, 3}), iota(3)), from_values({5, 14}, 2)));
  EXPECT_TRUE(close(matmul(iota(3), iota(3)), from_values({5}, {})));
  EXPECT_TRUE(close(matmul(zeros({2, 0}), zeros({0, 3})), zeros({2, 3})));
}

TEST_F(Reference, AccumulatesProductsInDouble) {
  const Tensor cancelling = from_values({0x1p30, 1, -0x1p30}, {1, 1, 3});
  EXPECT_EQ(matmul(cancelling, ones({3, 1})).item<float>(), 1);
  EXPECT_EQ(conv(cancelling, ones({1, 1, 3})).item<float>(), 1);
}

TEST_F(Reference, MultipliesIntegerMatricesExactly) {
  const Tensor a = array<int64_t>({(int64_t{1} << 53) + 1, -1}, {1, 2});
  EXPECT_EQ(matmul(a, array<int64_t>({3, 2}, {2, 1})).item<int64_t>(), 3 * (int64_t{1} << 53) + 1);
}

TEST_F(Reference, MatmulIsASumOfProducts) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Draw draw(seed);
    const auto dtype = draw.among<DType>({DType::kFloat32, DType::kFloat64, DType::kInt64});
    const int64_t inner = draw.between(0, 9);
    Shape left = draw.part_of({2, 3});
    Shape right = draw.part_of({2, 3});
    left.insert(left.end(), {draw.between(1, 9), inner});
    right.insert(right.end(), {inner, draw.between(1, 9)});
    const Tensor a = in_some_layout(draw, left, dtype);
    const Tensor b = in_some_layout(draw, right, dtype);
    const Tensor product = matmul(a, b);
    EXPECT_TRUE(close(product, sum(expand_dims(a, -1) * expand_dims(b, -3), -2), 1e-6))
        << "seed " << seed;
  }
}

TEST_F(Reference, MultipliesMatricesThatAreCutIntoStripsAndAmongThreads) {
  Draw draw(0);
  for (const auto& [rows, columns] : {std::pair{301, 131}, std::pair{131, 301}}) {
    const Tensor a = in_some_layout(draw, {rows, 14}, DType::kInt64);
    const Tensor b = in_some_layout(draw, {14, columns}, DType::kInt64);
    EXPECT_TRUE(close(matmul(a, b), sum(expand_dims(a, -1) * b, -2))) << rows << " rows";
  }
}

TEST_F(Reference, Convolves) {
  const Tensor x = signal({1, 2, 3, 4, 5});
  const Tensor weight = signal({1, 10});
  EXPECT_TRUE(close(conv(x, weight), signal({21, 32, 43, 54})));
  EXPECT_TRUE(close(conv(x, weight, full(1, 100), {.dilation = {3}}), signal({141, 152})));
  EXPECT_TRUE(
      close(conv(x, weight, {}, {.stride = {2}, .padding = {1, 2}}), signal({10, 32, 54, 0})));
  EXPECT_TRUE(close(conv(iota({1, 2, 2}), from_values({1, 10}, {2, 1, 1}), {}, {.groups = 2}),
                    from_values({0, 1, 20, 30}, {1, 2, 2})));
}

TEST_F(Reference, ConvolutionIsASumOfShiftedSlices) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Draw draw(seed);
    ConvOptions options{{}, {}, {}, draw.between(1, 3)};
    Shape weight_shape{options.groups * draw.between(1, 4), draw.between(1, 4)};
    Shape shape{draw.between(1, 2), options.groups * weight_shape[1]};
    for (int64_t spatial = draw.between(1, 3); spatial > 0; --spatial) {
      weight_shape.push_back(draw.between(1, 3));
      options.stride.push_back(draw.between(1, 3));
      options.dilation.push_back(draw.between(1, 2));
      options.padding.insert(options.padding.end(), {draw.between(0, 2), draw.between(0, 2)});
      shape.push_back((weight_shape.back() - 1) * options.dilation.back() + draw.between(1, 4));
    }
    const Tensor x = in_some_layout(draw, shape, DType::kFloat64);
    const Tensor weight = in_some_layout(draw, weight_shape, DType::kFloat64);
    const Tensor bias = in_some_layout(draw, {weight_shape[0]}, DType::kFloat64);
    const Tensor result = conv(x, weight, bias, options);
    EXPECT_TRUE(close(result, conv_from_slices(x, weight, bias, options), 1e-13))
        << "seed " << seed;
    EXPECT_TRUE(padding_is_zero(result)) << "seed " << seed;
  }
}

TEST_F(Reference, MaxPoolIgnoresPadding) {
  const Tensor x = signal({-3, -1, -4, -5, -2});
  EXPECT_TRUE(close(max_pool(x, 2), signal({-1, -4})));
  EXPECT_TRUE(close(max_pool(x, 2, {.ceil_mode = true}), signal({-1, -4, -2})));
  EXPECT_TRUE(close(max_pool(x, 2, {.padding = {1}}), signal({-3, -1, -2})));
  EXPECT_TRUE(close(max_pool(x, 2, {.stride = {1}, .dilation = {2}}), signal({-3, -1, -2})));
}

TEST_F(Reference, AvgPoolCountsPaddingButNotWhatCeilModeAdds) {
  const Tensor x = signal({3, 6, 9, 12});
  const PoolOptions options{.stride = {2}, .padding = {1}, .ceil_mode = true};
  EXPECT_TRUE(close(avg_pool(x, 3, options), signal({4.5, 9, 12})));
  EXPECT_TRUE(close(avg_pool(x, 3, options, true), signal({3, 9, 6})));
}

TEST_F(Reference, PoolingIsAReductionOverEachWindow) {
  const Tensor x = random({2, 11, 4, 9}, 1);
  const Tensor windows = reshape(x, {2, 11, 2, 2, 3, 3});
  for (const char* layout : {"nchw", "nhwc", "nChw8c"}) {
    EXPECT_TRUE(close(max_pool(x.to_layout(layout), {2, 3}), max(windows, {3, 5})));
    EXPECT_TRUE(close(avg_pool(x.to_layout(layout), {2, 3}), mean(windows, {3, 5}), 1e-7));
  }
}

TEST_F(Reference, KeepsTheDominantLayoutWithoutAReorder) {
  for (const char* layout : {"nhwc", "nChw8c"}) {
    const Tensor x = random({2, 3, 4, 4}, 1).to_layout(layout);
    for (const Tensor& result :
         {random({1, 3, 1, 1}, 2) + x, conv(x, random({40, 3, 2, 2}, 3)), max_pool(x, 2),
          concat({random({2, 3, 1, 4}, 4), x}, 2), softmax(x, 1)}) {
      EXPECT_EQ(result.layout(), layout);
    }
  }
  EXPECT_EQ(session.counted("reorders"), 0);
}

}  // namespace
}  // namespace opdock::test
