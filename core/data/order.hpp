// Which samples make up each batch of an epoch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace opdock::core {

// Positions in an epoch's order.
struct Stretch {
  int64_t begin;
  int64_t count;
};

// The shards take turns: together, their n-th batches are the n-th batch of one loader whose batch
// size is that many times theirs.
struct Batching {
  int64_t length;
  int64_t batch_size;
  int64_t shard;
  int64_t shard_count;
  bool drops_last;

  // The same for every shard.
  int64_t batches() const {
    const int64_t round = batch_size * shard_count;
    return length / round + (!drops_last && length % round != 0 ? 1 : 0);
  }

  // A last round that is not full is shared out evenly. A shard that would get nothing repeats
  // another's sample, since the others would wait for it in their next collective.
  Stretch stretch(int64_t batch) const {
    const int64_t begin = batch * batch_size * shard_count;
    const int64_t size = std::min(batch_size * shard_count, length - begin);
    if (size < shard_count) return {begin + shard % size, 1};
    const int64_t each = size / shard_count;
    const int64_t spare = size % shard_count;
    return {begin + shard * each + std::min(shard, spare), each + (shard < spare ? 1 : 0)};
  }
};

// A seed for the `part`-th of the things that `seed` stands for.
uint64_t derived_seed(uint64_t seed, uint64_t part);

// A uniform permutation of 0 to length - 1, which is the same on every platform.
std::vector<int64_t> shuffled(int64_t length, uint64_t seed);

}  // namespace opdock::core
