// The loops of the operators in which each channel slides a window of its own.
#pragma once

#include <span>

#include "simd/grid.hpp"

namespace opdock::simd {

enum class Pooling { kWeightedSum, kMax, kMean };

// What the lanes of a vector hold.
enum class Along {
  kChannels,
  kWidth,    // the channel is then an axis of the positions, and the width is not
  kNothing,  // one lane; the channel is an axis of the positions
};

inline constexpr int64_t kSweepBlock = 128;

struct Sweep {
  // At most a vector of channels that lie side by side in every operand.
  struct Channels {
    Offsets origin;
    int64_t count;
  };

  struct Tap {
    int64_t x;
    int64_t w;
  };

  struct Width {
    int64_t input = 0;
    int64_t output = 0;
    int64_t stride = 1;  // 1 or 2

    int64_t before = 0;
    // Each output's factor of a mean's divisor, padded to whole vectors.
    std::vector<int32_t> divisors{};
  };

  Pooling pooling = Pooling::kMax;
  Along along = Along::kNothing;
  std::vector<Region> regions;
  std::array<Offsets, 3> tap_step{};
  std::vector<Channels> channels;
  Width width;
  // How many positions are done for all channels before the next ones are.
  int64_t block = kSweepBlock;
  // By the number of taps along depth and height. The width is the slowest index within a table, so
  // regions that differ only along it share one.
  std::vector<std::vector<std::vector<Tap>>> tap_tables;

  std::span<const Tap> taps_of(const Region& region) const {
    return std::span(tap_tables[region.taps[0]][region.taps[1]]).first(region.tap_count());
  }
};

// Does some positions of a region.
template <class T>
using SweepLoop = void (*)(const Sweep& sweep, const Region& region, const Operands<T>& data,
                           const Offsets* rows, int64_t count);

// For the best instruction set that this CPU has.
template <class T>
SweepLoop<T> sweep_loop();

}  // namespace opdock::simd
