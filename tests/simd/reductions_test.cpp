// Reductions: their accuracy, their order, and each way in which they walk.
#include <cmath>

#include "support/targets.hpp"

namespace opdock::test {
namespace {

using Reductions = OnEachTarget;
INSTANTIATE_TEST_SUITE_P(Simd, Reductions, Reductions::all_targets(), Reductions::name);

std::vector<Shape> axis_sets(int rank) {
  std::vector<Shape> sets(1);
  for (int axis = 0; axis < rank; ++axis) {
    for (Shape set : std::vector(sets)) {
      set.push_back(axis);
      sets.push_back(set);
    }
  }
  return sets;
}

Tensor reduce(const char* op, const Tensor& x, const Shape& axes) {
  return call(op, {x}, {{"axes", Ints(axes)}});
}

TEST_P(Reductions, AgreeOverEverySetOfAxesInEveryLayout) {
  for (const char* tag : {"nchw", "nhwc", "nChw8c"}) {
    for (const Shape& axes : axis_sets(4)) {
      for (const char* op : {"mean", "max", "softmax"}) {
        EXPECT_TRUE(agrees(
            [&] {
              return reduce(op, exp(random({2, 17, 5, 19}, 1)).to_layout(tag), axes);
            },
            2e-6))
            << op << ' ' << tag << ' ' << text(axes);
      }
      // Small integers tie often, and memory is not in the order of their indices.
      for (const char* op : {"argmin", "sum"}) {
        EXPECT_TRUE(agrees([&] {
          return reduce(op, random({2, 17, 5, 19}, 1, DType::kInt8).to_layout(tag), axes);
        })) << op
            << ' ' << tag << ' ' << text(axes);
      }
    }
  }
}

TEST_P(Reductions, AgreeWhenSharedAmongThreads) {
  for (const Shape& shape : {Shape{1500, 10, 10}, Shape{3, 35, 1300}}) {
    for (const Shape& axes : axis_sets(3)) {
      for (const char* op : {"sum", "argmax"}) {
        EXPECT_TRUE(agrees([&] {
          return reduce(op, cast(random(shape, 1, DType::kInt8), DType::kFloat32), axes);
        })) << op
            << ' ' << text(shape, ' ', axes);
      }
    }
  }
}

TEST_P(Reductions, AgreeAtEveryDepthAndWidth) {
  for (const int64_t depth : {2, 15, 16, 17, 31, 47, 200}) {
    for (const int64_t width : {3, 9, 16, 21, 64}) {
      for (const Shape& axes : {Shape{1}, Shape{2}, Shape{0, 1}, Shape{0, 2}}) {
        for (const char* op : {"sum", "min"}) {
          EXPECT_TRUE(agrees([&] {
            const Tensor x = random({5, depth, width}, 1, DType::kInt8);
            return reduce(op, cast(x, DType::kFloat32), axes);
          })) << op
              << ' ' << depth << ' ' << width << ' ' << text(axes);
        }
      }
    }
  }
}

TEST_P(Reductions, SoftmaxRoundsSixteenBitResultsOnce) {
  for (const Shape& axes : {Shape{0}, Shape{1}}) {
    const Tensor x = random({70, 90}, 1, DType::kBFloat16);
    EXPECT_TRUE(
        close(softmax(x, axes), cast(softmax(cast(x, DType::kFloat32), axes), DType::kBFloat16)));
  }
}

TEST_P(Reductions, LongSumsStayAccurate) {
  constexpr int64_t kLength = 1 << 21;
  const Tensor tenths = full({kLength, 3}, 0.1);
  const double column = static_cast<double>(0.1F) * kLength;
  EXPECT_TRUE(close(sum(tenths, 0), from_values({column, column, column}, 3), 3e-7));
  EXPECT_TRUE(close(sum(tenths), from_values({3 * column}, Shape{}), 3e-7));
  const Tensor ones = broadcast_to(scalar(1.0), {1 << 25, 3});
  EXPECT_EQ(values(sum(ones, 0)), std::vector<double>(3, 1 << 25));
}

TEST_P(Reductions, InfinitiesAndNansSurviveCompensation) {
  std::vector<double> data(3000, 1);
  data[30] = std::numeric_limits<double>::infinity();
  data[61] = data[2002] = std::nan("");
  for (const char* op : {"sum", "max", "min", "argmax", "argmin"}) {
    for (const Shape& axes : axis_sets(2)) {
      EXPECT_TRUE(agrees([&] {
        return reduce(op, from_values(data, {60, 50}), axes);
      })) << op
          << ' ' << text(axes);
    }
  }
}

TEST_P(Reductions, TheSameThreadCountGivesTheSameBits) {
  for (const int threads : {1, 3}) {
    const auto total = [&] {
      const Session session(only_simd(threads));
      return values(sum(random({40'000, 10}, 1), 0));
    };
    EXPECT_EQ(total(), total());
  }
}

TEST_P(Reductions, ScratchDoesNotGrowWithTheInput) {
  for (const Shape& axes : axis_sets(3)) {
    if (axes.empty()) continue;
    const auto scratch = [&](int64_t length) {
      const Tensor x = zeros({length, 10, 10});
      return explain([&] { sum(x, axes); }).back()["scratch_bytes"].integer();
    };
    EXPECT_EQ(scratch(5'000), scratch(20'000)) << text(axes);
  }
}

}  // namespace
}  // namespace opdock::test
