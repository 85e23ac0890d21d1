// The loop engine, on shapes that are large enough to be tiled, banded and shared among threads.
#include "support/targets.hpp"

namespace opdock::test {
namespace {

using Layouts = OnEachTarget;
INSTANTIATE_TEST_SUITE_P(Simd, Layouts, Layouts::all_targets(), Layouts::name);

constexpr std::array kTags{"nchw", "nhwc", "nChw8c", "nChw16c"};

Tensor image(const Shape& shape, const char* tag, uint64_t seed = 1,
             DType dtype = DType::kFloat32) {
  return random(shape, seed, dtype).to_layout(tag);
}

TEST_P(Layouts, ReordersEveryElementSizeBetweenAllLayouts) {
  for (const DType dtype : {DType::kInt8, DType::kFloat16, DType::kFloat32, DType::kInt64}) {
    for (const char* from : kTags) {
      for (const char* to : kTags) {
        EXPECT_TRUE(agrees([&] {
          return image({2, 37, 9, 17}, from, 1, dtype).to_layout(to);
        })) << name_of(dtype)
            << ' ' << from << ' ' << to;
      }
    }
  }
}

TEST_P(Layouts, ReordersImagesWithFewChannels) {
  for (const int64_t channels : {2, 3, 4, 5}) {
    for (const char* tag : kTags) {
      EXPECT_TRUE(agrees([&] {
        return image({2, channels, 7, 23}, tag).to_layout("nchw");
      })) << tag;
    }
  }
}

TEST_P(Layouts, PadsLastBlocksOfEveryLength) {
  for (int64_t channels = 1; channels <= 17; ++channels) {
    for (const char* to : {"nChw8c", "nChw16c"}) {
      for (const int64_t width : {3, 23}) {
        for (const char* from : {"nchw", "nhwc"}) {
          EXPECT_TRUE(agrees([&] {
            return image({2, channels, 1, width}, from).to_layout(to);
          })) << from
              << ' ' << to << ' ' << channels << ' ' << width;
        }
      }
      for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kInt64}) {
        EXPECT_TRUE(agrees([&] {
          return slice(image({2, 25, 3, 7}, to, 1, dtype), 1, {6, 6 + channels});
        })) << to
            << ' ' << channels << ' ' << name_of(dtype);
      }
    }
  }
}

TEST_P(Layouts, PacksWeightsWithSeveralTiles) {
  for (const char* tag : {"ABcd8b8a", "Acdb16a", "ABcd4b16a4b", "cdBA3a5b"}) {
    EXPECT_TRUE(agrees([&] { return image({35, 21, 3, 3}, tag); })) << tag;
    EXPECT_TRUE(agrees([&] { return image({35, 21, 3, 3}, tag).to_layout("ABcd16a2b"); })) << tag;
  }
}

TEST_P(Layouts, SlicesAcrossBlocksAtEveryPhase) {
  for (const char* tag : {"nChw8c", "nChw16c"}) {
    for (int64_t begin = 0; begin <= 16; ++begin) {
      for (const int64_t step : {1, 3, -1}) {
        const Range range = step > 0 ? Range{begin, 43, step} : Range{43, begin, step};
        EXPECT_TRUE(agrees([&] {
          return slice(image({2, 45, 3, 7}, tag), 1, range);
        })) << tag
            << ' ' << begin << ' ' << step;
      }
    }
  }
}

TEST_P(Layouts, SharesLargeUnalignedCutsAmongThreads) {
  for (const char* tag : kTags) {
    EXPECT_TRUE(agrees([&] {
      const Tensor x = image({2, 29, 50, 41}, tag);
      return concat({slice(x, 1, {5, 24}), x, x}, 1);
    })) << tag;
  }
}

TEST_P(Layouts, JoinsBlocksAtEveryPhase) {
  for (const char* tag : {"nChw8c", "nChw16c"}) {
    for (int64_t first = 1; first <= 16; ++first) {
      EXPECT_TRUE(agrees([&] {
        const Tensor whole = image({2, 32, 3, 7}, tag, 2);
        return concat({image({2, first, 3, 7}, tag), whole, whole, image({2, 35, 3, 7}, tag)}, 1);
      })) << tag
          << ' ' << first;
    }
  }
}

TEST_P(Layouts, JoinsMixedLayoutsOnEveryAxis) {
  for (int axis = 0; axis < 4; ++axis) {
    const auto parts = [] {
      std::vector<Tensor> all;
      for (const char* tag : {"nChw8c", "nChw8c", "nhwc", "nChw16c", "nchw", "nchw"}) {
        all.push_back(image({2, 11, 5, 6}, tag, all.size()));
      }
      return all;
    };
    EXPECT_TRUE(agrees([&] { return concat(parts(), axis); })) << axis;
    EXPECT_TRUE(agrees([&] { return stack(parts(), axis); })) << axis;
  }
}

TEST_P(Layouts, StacksManySamplesAcrossThreads) {
  EXPECT_TRUE(agrees([] {
    std::vector<Tensor> samples(301);
    for (size_t i = 0; i < samples.size(); ++i) samples[i] = random({19, 23}, i);
    return stack(samples);
  }));
}

// A result of 33 MiB bypasses a last cache of up to twice that.
TEST_P(Layouts, StreamsLargeResults) {
  constexpr int64_t kRows = 33;
  constexpr int64_t kLength = (1 << 18) + 3;
  const Tensor row = iota({kLength});
  const Tensor rows = stack(std::vector<Tensor>(kRows, row));
  const std::vector<float> sums = (rows + iota({kRows, 1})).to_vector<float>();
  const std::vector<float> lengthwise = row.to_vector<float>();
  const std::vector<float> crosswise = iota({kRows}).to_vector<float>();
  int64_t wrong = 0;
  for (int64_t i = 0; i < kRows * kLength; ++i) {
    wrong += sums[i] != crosswise[i / kLength] + lengthwise[i % kLength] ? 1 : 0;
  }
  EXPECT_EQ(wrong, 0);
}

TEST_P(Layouts, ComputesOnMixedLayoutsAndKeepsTheFirst) {
  for (const char* first : kTags) {
    for (const char* second : kTags) {
      EXPECT_TRUE(agrees([&] {
        return image({2, 21, 13, 11}, first) - image({2, 21, 13, 11}, second, 2);
      })) << first
          << ' ' << second;
    }
    const Tensor biased = random({21, 1, 1}, 2) + image({2, 21, 13, 11}, first);
    EXPECT_EQ(biased.layout(), first);
  }
}

TEST_P(Layouts, BroadcastsAlongRowsOfEveryShortLength) {
  for (const int64_t length : {1, 2, 3, 4, 7, 8, 15, 16, 17, 63, 64, 65}) {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kInt64}) {
      for (const Shape& other : {Shape{length}, Shape{150, 1}, Shape{}}) {
        EXPECT_TRUE(agrees([&] {
          return random({150, length}, 1, dtype) * random(other, 2, dtype);
        })) << length
            << ' ' << name_of(dtype) << ' ' << text(other);
      }
    }
  }
}

TEST_P(Layouts, PadsGathersAndAssignsInEveryLayout) {
  for (const char* tag : kTags) {
    const auto x = [&] { return image({3, 19, 40, 30}, tag); };
    EXPECT_TRUE(agrees([&] {
      return pad(x(), {0, 3, 1, 2}, {1, 1, 0, 2}, "constant", scalar(7.0));
    })) << tag;
    for (int axis = 0; axis < 4; ++axis) {
      EXPECT_TRUE(agrees([&] {
        return gather(x(), array<int64_t>({2, -1, 0, 0, 1}), axis);
      })) << tag
          << axis;
    }
    EXPECT_TRUE(agrees([&] {
      Tensor target = x();
      assign(target, {{}, {17, 2, -2}, {3, 9}}, random({6, 1}, 2));
      return target;
    })) << tag;
  }
}

TEST_P(Layouts, NamesAnIndexThatIsOutOfRange) {
  EXPECT_TRUE(fails(
      [] {
        gather(iota({4, 2}), array<int32_t>({1, -5}));
      },
      OD_OUT_OF_RANGE, {"-5", "(4, 2)"}));
}

}  // namespace
}  // namespace opdock::test
