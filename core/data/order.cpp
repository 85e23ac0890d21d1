#include "core/data/order.hpp"

namespace opdock::core {
namespace {

// SplitMix64's finalizer.
uint64_t scrambled(uint64_t word) {
  word = (word ^ word >> 30U) * 0xbf58476d1ce4e5b9U;
  word = (word ^ word >> 27U) * 0x94d049bb133111ebU;
  return word ^ word >> 31U;
}

}  // namespace

uint64_t derived_seed(uint64_t seed, uint64_t part) {
  return scrambled(scrambled(seed) + (part + 1) * 0x9e3779b97f4a7c15U);
}

// Fisher and Yates, by hand because std::shuffle differs between standard libraries.
std::vector<int64_t> shuffled(int64_t length, uint64_t seed) {
  std::vector<int64_t> order(length);
  for (size_t i = 0; i < order.size(); ++i) {
    const auto other = static_cast<size_t>(__uint128_t{derived_seed(seed, i)} * (i + 1) >> 64U);
    order[i] = order[other];
    order[other] = static_cast<int64_t>(i);
  }
  return order;
}

}  // namespace opdock::core
