// Narrow weights and products of integers, on each instruction set.
#include <random>

#include "support/targets.hpp"

namespace opdock::test {
namespace {

using Narrow = OnEachTarget;

Tensor bytes(const Shape& shape, DType dtype, int seed) {
  return cast(random(shape, seed) * 400, dtype);  // many saturate
}

Tensor exact_product(const Tensor& x, const Tensor& weight) {
  const Tensor scales = ones({weight.extent(0), 1});
  const Tensor one = ones({});
  return call("quantized_matmul",
              {x, weight, scales, cast(scales, weight.dtype()), one, cast(one, x.dtype())},
              {{"scaled", false}, {"dtype", DType::kInt32}});
}

TEST_P(Narrow, EachWeightFormatMatchesTheReference) {
  for (const auto& [rows, terms, columns] : std::vector<std::array<int64_t, 3>>{
           {1, 32, 1}, {1, 1088, 70}, {2, 96, 33}, {4, 64, 130}, {5, 1600, 37}, {301, 32, 67}}) {
    for (const int format : {0, 1, 2, 3, 4}) {
      const auto product = [&, shape = Shape{rows, terms}, weights = Shape{columns, terms}] {
        const Tensor weight = random(weights, 2);
        return quantized_matmul(
            random(shape, 1),
            format < 2 ? Quantized{cast(weight, format == 0 ? DType::kBFloat16 : DType::kFloat16)}
                       : quantize_rows(weight, format == 4 ? 4 : 8, format == 2 ? 0 : 16));
      };
      EXPECT_TRUE(agrees(product, 1e-4)) << rows << " by " << terms << ", format " << format;
    }
  }
}

TEST_P(Narrow, SumsOfExtremeBytesAreExact) {
  for (const DType left : {DType::kUInt8, DType::kInt8}) {
    for (const DType right : {DType::kUInt8, DType::kInt8}) {
      for (const Shape& x : {Shape{1, 3}, Shape{7, 2049}, Shape{203, 130}}) {
        EXPECT_TRUE(agrees([&] {
          return exact_product(bytes(x, left, 1), bytes({45, x[1]}, right, 2));
        }));
      }
    }
  }
  const Tensor sums = exact_product(cast(ones({2, 30000}) * 255, DType::kUInt8),
                                    cast(ones({3, 30000}) * -128, DType::kInt8));
  EXPECT_TRUE(close(cast(sums, DType::kFloat64),
                    cast(ones({2, 3}), DType::kFloat64) * (30000.0 * 254 * -129), 0));
}

TEST_P(Narrow, WindowsOfAnyGeometryAreSummedExactly) {
  std::mt19937 generator(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same cases on each run
  const auto one_of = [&](const Shape& choices) { return choices[generator() % choices.size()]; };
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t rank = one_of({1, 2, 2, 3});
    Shape x{one_of({1, 3}), one_of({1, 3, 4, 18})};
    Shape weight{one_of({1, 17, 33}), x[1]};
    ConvOptions options{.stride = {}, .padding = Shape(2 * rank), .dilation = {}};
    for (int64_t axis = 0; axis < rank; ++axis) {
      weight.push_back(one_of({1, 2, 3}));
      options.stride.push_back(one_of({1, 1, 2, 5}));
      options.dilation.push_back(one_of({1, 1, 2, rank == 1 ? 300 : 3}));
      options.padding[axis] = one_of({0, 1, 4});
      options.padding[rank + axis] = one_of({0, 2});
      x.push_back((weight.back() - 1) * options.dilation.back() + one_of({1, 2, 20 / rank}));
    }
    const DType left = trial % 2 == 0 ? DType::kUInt8 : DType::kInt8;
    const DType right = trial % 3 == 0 ? DType::kUInt8 : DType::kInt8;
    const auto of_bytes = [&] {
      const Tensor scales = ones({weight[0], 1});
      return quantized_conv({bytes(x, left, 1), ones({}), cast(ones({}) * trial, left)},
                            {bytes(weight, right, 2), scales, cast(scales * (trial % 4), right)},
                            options);
    };
    const auto of_bfloat16 = [&] {
      return quantized_conv(cast(bytes(x, left, 1), DType::kFloat32),
                            {cast(bytes(weight, right, 2) / 4, DType::kBFloat16)}, options,
                            "bfloat16");
    };
    EXPECT_TRUE(agrees(of_bytes)) << text(x, " by ", weight);
    EXPECT_TRUE(agrees(of_bfloat16)) << text(x, " by ", weight);
  }
}

TEST_P(Narrow, RoundedRowsStayNearTheProduct) {
  for (const int64_t bits : {8, 4}) {
    for (const Shape& shape : {Shape{1, 96}, Shape{50, 224}}) {
      const Tensor x = random(shape, 1);
      const Quantized weight =
          quantize_rows(random({37, shape[1]}, 2) * 0.1, bits, bits == 4 ? 32 : 0);
      EXPECT_TRUE(close(quantized_matmul(x, weight, "int8"), quantized_matmul(x, weight), 0.01));
    }
  }
}

TEST_P(Narrow, QuantizingRoundsHalvesToEvenAndSaturates) {
  const Tensor x = from_values({-1e9, -2.5, -0.5, 0.5, 1.5, 126.5, 1e9}, 7);
  const Tensor q = quantize(x, ones({}), zeros({}), DType::kInt8);
  EXPECT_TRUE(close(dequantize({q, ones({}), zeros({})}),
                    from_values({-128, -2, 0, 0, 2, 126, 127}, 7), 0));
}

INSTANTIATE_TEST_SUITE_P(, Narrow, OnEachTarget::all_targets(), OnEachTarget::name);

}  // namespace
}  // namespace opdock::test
