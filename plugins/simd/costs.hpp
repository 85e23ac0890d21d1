// Every constant of simd's cost model. Estimates are in the cycles of one core, which starts two
// vector multiply-adds and two vector loads in each.
//
// To measure one, pin the kernel with a policy rule, profile it on one thread with `opdock bench`
// on the work that is named beside it, and compare with the `cost_ns` that `explain` gives.
#pragma once

#include "common/cost.hpp"

namespace opdock::simd {

inline double cycles_ns(const od_machine& machine, double cycles) {
  return cycles * static_cast<double>(machine.vector_bytes) / machine.flops_per_ns;
}

namespace cost {

// From the processors' manuals.
inline constexpr double kMultiplyLatency = 4;

// Products: pointwise convolutions with 16 and with 512 channels.
inline constexpr double kEfficiency = 0.95;
inline constexpr double kTileCycles = 25;
inline constexpr double kRegionCycles = 150;
inline constexpr double kStoreCycles = 1;  // of a vector, from its register
// Weights that are not in panels: the same, pinned to `direct`.
inline constexpr double kInPlaceSlowdown = 1.08;
// The same where they come from memory: a language model, one token at a time.
inline constexpr double kStripedSlowdown = 1.6;
inline constexpr double kSpillCycles = 4;  // to finish one segment from a buffer
inline constexpr double kSumOfLanesCycles = 5;
// Inputs that a tile cannot stream: the newest column of a long dilated window, and a pointwise
// convolution of a plain image.
inline constexpr double kScatteredLineCycles = 12;
inline constexpr double kStridedChannelsSlowdown = 1.3;
// A transposed convolution makes one pass over its result for each phase of its stride: results
// that overflow the cache.
inline constexpr double kPhasesSlowdown = 1.5;
// Copies to scratch: a pointwise convolution with and without a prologue, and a weight's gradient.
inline constexpr double kStagingCycles = 2;    // for a vector
inline constexpr double kUnpackingCycles = 4;  // for one element

// A vector of narrow weights, into floats: a language model, one token at a time.
inline constexpr double kWideningCycles = 1.2;

// Winograd's transforms, for a vector of channels or filters: 3x3 layers of 64 channels on 56x56,
// and of 512 on 7x7.
inline constexpr double kPatchInCycles = 200;
inline constexpr double kPatchOutCycles = 200;
inline constexpr double kTapsToPointsCycles = 45;

// Windows of one channel, for a vector of results: 3x3 and 7x7 depthwise layers.
inline constexpr double kSlidingTapCycles = 0.6;
inline constexpr double kSweptTapCycles = 1.2;
inline constexpr double kWindowCycles = 10;
inline constexpr double kGradientTapCycles = 4;  // of max_pool

// For each sample and each doubling of the length: frames of 512.
inline constexpr double kFourierCycles = 1;

// The vector instructions of one element, as counted in the row functions.
inline constexpr double kCheap = 1;
inline constexpr double kPolynomial = 24;
inline constexpr double kScalar = 200;
inline constexpr double kSoftmax = 32;
inline constexpr double kNorm = 2;
inline constexpr double kQuantizing = 8;
inline constexpr double kRandomWord = 40;
inline constexpr double kNearestResize = 2;
inline constexpr double kWeightedResize = 6;

// In nanoseconds: calls whose operands are a few elements, or one long line.
inline constexpr double kCallNs = 10;
inline constexpr double kLayerCallNs = 200;
inline constexpr double kIndexNs = 2;
inline constexpr double kRankedNs = 200;  // for each result of topk
inline constexpr double kScoreNs = 1;     // of non_max_suppression, where a quarter of them pass
inline constexpr double kRecurrentStepNs = 40;
inline constexpr double kLossSampleNs = 20;
inline constexpr double kResizeEntryNs = 8;     // one that is computed on each call
inline constexpr double kWinogradWeightNs = 2;  // to pack one
inline constexpr double kWordWeightNs = 2;      // likewise

// Not measured: it only breaks a tie in favour of the layout that an operand has.
inline constexpr double kReluctance = 1.01;

}  // namespace cost

// One core's time for so many vector instructions on each of some elements.
inline double instructions_ns(const od_machine& machine, double instructions, int64_t elements) {
  return common::compute_ns(machine, 2 * instructions * static_cast<double>(elements), 1);
}

}  // namespace opdock::simd
