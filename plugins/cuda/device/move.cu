// Copies of every kind. They know an element's size, but not its dtype.
#include "cuda/device/grid.cuh"

namespace opdock::cuda {
namespace {

struct alignas(kVectorBytes) Chunk {
  uint32_t words[kVectorBytes / 4];
};

// Calls visit(word) with an unsigned integer of that many bytes.
template <class Visit>
void with_word(int size, const Visit& visit) {
  if (size == 1) return visit(uint8_t());
  if (size == 2) return visit(uint16_t());
  size == 4 ? visit(uint32_t()) : visit(uint64_t());
}

// Operand 0 of the walk is the target and operand 1 the source, which is null for zeros.
template <class Word, int kOperands>
__device__ __forceinline__ void copy_spot(const Walk<kOperands>& walk, const Spot<kOperands>& spot,
                                          Word* to, const Word* from) {
  if (from != nullptr && spot.count * sizeof(Word) == sizeof(Chunk) &&
      walk.stride[0][0].is_even(1) && walk.stride[0][1].is_even(1)) {
    Word* target = to + spot.row[0] + spot.first;
    const Word* source = from + spot.row[1] + spot.first;
    if (is_aligned(target, sizeof(Chunk)) && is_aligned(source, sizeof(Chunk))) {
      *reinterpret_cast<Chunk*>(target) = *reinterpret_cast<const Chunk*>(source);
      return;
    }
  }
#pragma unroll 2
  for (int i = 0; i < spot.count; ++i) {
    to[walk.offset(spot, 0, i)] = from != nullptr ? from[walk.offset(spot, 1, i)] : 0;
  }
}

template <class Word, class Job>
__global__ void __launch_bounds__(kThreads) move(OD_ARGUMENT(Job) job) {
  constexpr int kLanes = kVectorBytes / sizeof(Word);
  int index = 0;
  for (int last = job.count - 1; index < last;) {
    const int middle = (index + last) / 2;
    if (job.parts[middle].end_block <= blockIdx.x) {
      index = middle + 1;
    } else {
      last = middle;
    }
  }
  const Part& part = job.parts[index];
  const Walk<2>& walk = job.walks[part.walk];
  const int64_t first_block = index == 0 ? 0 : job.parts[index - 1].end_block;
  const int64_t step = (part.end_block - first_block) * kThreads;
  const int64_t items = walk.rows * groups_of(part.run, kLanes);
  for (int64_t item = first_item() - first_block * kThreads; item < items; item += step) {
    copy_spot(walk, walk.spot(item, kLanes, part.run), reinterpret_cast<Word*>(part.to),
              reinterpret_cast<const Word*>(part.from));
  }
}

template <class Job>
void launch_move(Stream stream, const Job& job) {
  with_word(job.size, [&](auto word) {
    start(move<decltype(word), Job>, dim3(job.parts[job.count - 1].end_block), stream, job);
  });
}

OD_SHARED_CODE int64_t tiles_of(const TransposeJob& job) {
  return job.planes.items(1) * groups_of(job.width, kWarp) * groups_of(job.height, kWarp);
}

// Through a square of shared memory, so that both the reads and the writes are coalesced.
template <class Word>
__global__ void __launch_bounds__(kThreads) transpose(OD_ARGUMENT(TransposeJob) job) {
  __shared__ Word square[kWarp][kWarp + 1];
  const int lane = threadIdx.x % kWarp;
  for (int64_t tile = blockIdx.x; tile < tiles_of(job); tile += gridDim.x) {
    int64_t plane = tile;
    const int64_t left = peel(plane, groups_of(job.width, kWarp)) * kWarp;
    const int64_t top = peel(plane, groups_of(job.height, kWarp)) * kWarp;
    const Spot<2> spot = job.planes.spot(plane, 1);
    Word* to = reinterpret_cast<Word*>(job.to) + job.planes.offset(spot, 0);
    const Word* from = reinterpret_cast<const Word*>(job.from) + job.planes.offset(spot, 1);
    for (int i = threadIdx.x / kWarp; i < kWarp; i += kThreads / kWarp) {
      if (left + i < job.width && top + lane < job.height) {
        square[i][lane] = from[(left + i) * job.from_pitch + top + lane];
      }
    }
    __syncthreads();
    for (int i = threadIdx.x / kWarp; i < kWarp; i += kThreads / kWarp) {
      if (left + lane < job.width && top + i < job.height) {
        to[(top + i) * job.to_pitch + left + lane] = square[lane][i];
      }
    }
    __syncthreads();
  }
}

template <class Word>
__global__ void __launch_bounds__(kThreads) gather(OD_ARGUMENT(GatherJob) job) {
  const int64_t items = job.walk.items(job.lanes);
  for (int64_t item = first_item(); item < items; item += item_step()) {
    const Spot<3> spot = job.walk.spot(item, job.lanes);
    const int64_t at = job.walk.offset(spot, 2);
    const int64_t index = job.indices.dtype == OD_INT32
                              ? reinterpret_cast<const int32_t*>(job.indices.data)[at]
                              : reinterpret_cast<const int64_t*>(job.indices.data)[at];
    const Word* from = nullptr;
    if (index < -job.extent || index >= job.extent) {
      *job.fault = {1, index};
    } else {
      from = reinterpret_cast<const Word*>(job.x.data) +
             job.axis.at(index < 0 ? index + job.extent : index);
    }
    copy_spot(job.walk, spot, reinterpret_cast<Word*>(job.out.data), from);
  }
}

}  // namespace

void launch(Stream stream, const SmallMoveJob& job) { launch_move(stream, job); }
void launch(Stream stream, const LargeMoveJob& job) { launch_move(stream, job); }

void launch(Stream stream, const TransposeJob& job) {
  with_word(job.size, [&](auto word) {
    start(transpose<decltype(word)>, grid_of(tiles_of(job)), stream, job);
  });
}

void launch(Stream stream, const GatherJob& job) {
  with_word(job.out.size(), [&](auto word) {
    start(gather<decltype(word)>, grid_for_items(job.walk.items(job.lanes)), stream, job);
  });
}

}  // namespace opdock::cuda
