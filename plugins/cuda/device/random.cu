// random_like: the bits of Philox4x32-10 that docs/operators.md defines.
#include "cuda/device/elements.cuh"

namespace opdock::cuda {
namespace {

constexpr int kLanes = 4;

// The generator's endless sequence of words. It keeps the last block of four.
class Words {
 public:
  __device__ explicit Words(const RandomJob& job) : job_(job) {}

  __device__ uint64_t operator[](uint64_t index) {
    if (index / 4 != block_) generate(index / 4);
    return index % 4 < 2 ? (index % 2 == 0 ? a_ : b_) : (index % 2 == 0 ? c_ : d_);
  }

 private:
  __device__ static uint32_t low(uint64_t both) { return static_cast<uint32_t>(both); }
  __device__ static uint32_t high(uint64_t both) { return static_cast<uint32_t>(both >> 32U); }

  __device__ void generate(uint64_t block) {
    block_ = block;
    a_ = low(block), b_ = high(block), c_ = low(job_.counter), d_ = high(job_.counter);
    for (uint32_t round = 0; round < 10; ++round) {
      const uint64_t from_a = uint64_t{0xD2511F53} * a_;
      const uint64_t from_c = uint64_t{0xCD9E8D57} * c_;
      a_ = high(from_c) ^ b_ ^ (low(job_.seed) + round * 0x9E3779B9U);
      c_ = high(from_a) ^ d_ ^ (high(job_.seed) + round * 0xBB67AE85U);
      b_ = low(from_c);
      d_ = low(from_a);
    }
  }

  const RandomJob& job_;
  uint64_t block_ = ~uint64_t{0};
  uint32_t a_ = 0, b_ = 0, c_ = 0, d_ = 0;
};

__global__ void __launch_bounds__(kThreads) uniform(OD_ARGUMENT(RandomJob) job) {
  const int bits = job.out.dtype == OD_FLOAT32 ? 24 : job.out.dtype == OD_FLOAT16 ? 11 : 8;
  const float unit = 1.0F / static_cast<float>(1 << bits);
  Words words(job);
  for (int64_t item = first_item(); item < job.walk.items(kLanes); item += item_step()) {
    const Spot<2> spot = job.walk.spot(item, kLanes);
    if (job.out.dtype == OD_FLOAT64) {
      for (int i = 0; i < spot.count; ++i) {
        const uint64_t index = job.walk.offset(spot, 1, i);
        const uint64_t both = words[2 * index + 1] << 32U | words[2 * index];
        element<double>(job.out, job.walk.offset(spot, 0, i)) = (both >> 11U) * 0x1p-53;
      }
      continue;
    }
    float values[kLanes] = {};
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (i < spot.count) values[i] = (words[job.walk.offset(spot, 1, i)] >> (32 - bits)) * unit;
    }
    Run{job.out, job.walk.stride[0][0], spot.row[0], spot.first, spot.count}.store(values);
  }
}

}  // namespace

void launch(Stream stream, const RandomJob& job) {
  start(uniform, grid_for_items(job.walk.items(kLanes)), stream, job);
}

}  // namespace opdock::cuda
