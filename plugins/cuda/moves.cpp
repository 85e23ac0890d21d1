#include "cuda/moves.hpp"

#include <cstring>

namespace opdock::cuda {
namespace {

constexpr int64_t kItemsPerBlock = 4 * kThreads;
constexpr int64_t kMostBlocksPerPart = 1 << 16;
// Below this, too much of a square of the transposing kernel would be idle.
constexpr int64_t kLeastTransposedExtent = 8;

static_assert(std::has_unique_object_representations_v<Walk<2>>, "walks are compared as bytes");

// The loop along which the source is contiguous, if the target is along another; otherwise 0.
int transposed_loop(const Walk<2>& walk) {
  const auto joins = [&](int loop, int contiguous) {
    return walk.extent[loop] >= kLeastTransposedExtent &&
           walk.stride[loop][contiguous].is_even(1) && walk.stride[loop][1 - contiguous].is_even();
  };
  if (!joins(0, 0) || walk.stride[0][1].is_even(1)) return 0;
  for (int loop = 1; loop < walk.loops; ++loop) {
    if (joins(loop, 1)) return loop;
  }
  return 0;
}

}  // namespace

void Moves::add(int input, Nest& nest) {
  const Walk<2> walk = nest.walk<2>();
  if (walk.items(1) > 0) add_to_batch({input, nest.base(0), nest.base(1), {}}, walk);
}

void Moves::add_to_batch(Box box, Walk<2> walk) {
  const int64_t blocks = ceil_div(walk.items(kVectorBytes / size_), kItemsPerBlock);
  box.part.run = std::exchange(walk.extent[0], 0);
  const auto place_in = [&](const Batch& batch) {
    const auto is_same = [&](const Walk<2>& known) {
      return std::memcmp(&known, &walk, sizeof walk) == 0;
    };
    return std::ranges::find_if(batch.walks, is_same) - batch.walks.begin();
  };
  if (batches_.empty() || batches_.back().boxes.size() == LargeMoveJob::kMostParts ||
      place_in(batches_.back()) == LargeMoveJob::kMostWalks) {
    batches_.emplace_back();
  }
  Batch& batch = batches_.back();
  box.part.walk = place_in(batch);
  if (box.part.walk == batch.walks.size()) batch.walks.push_back(walk);
  box.part.end_block = (batch.boxes.empty() ? 0 : batch.boxes.back().part.end_block) +
                       std::min(blocks, kMostBlocksPerPart);
  batch.boxes.push_back(box);
}

template <class Job>
void Moves::enqueue(const Launch& launch, const Batch& batch) const {
  Job job{};
  job.size = size_;
  std::ranges::copy(batch.walks, job.walks);
  for (const Box& box : batch.boxes) {
    Part& part = job.parts[job.count++] = box.part;
    part.to = launch.output(box.to).data;
    if (box.input != kZeros) part.from = launch.input(box.input, box.from).data;
  }
  cuda::launch(launch.stream(), job);
}

void Moves::enqueue(const Launch& launch) const {
  for (const Batch& batch : batches_) {
    const bool is_small = batch.boxes.size() <= SmallMoveJob::kMostParts &&
                          batch.walks.size() <= SmallMoveJob::kMostWalks;
    is_small ? enqueue<SmallMoveJob>(launch, batch) : enqueue<LargeMoveJob>(launch, batch);
  }
}

Work plan_copy(DType dtype, int input, Nest nest) {
  Nest ordered = nest;
  const Walk<2> walk = ordered.walk<2>();
  const int across = transposed_loop(walk);
  if (across == 0) {
    Moves moves(dtype);
    moves.add(input, nest);
    return {[moves](const Launch& launch) { moves.enqueue(launch); }};
  }
  Nest planes;
  for (int loop = 1; loop < walk.loops; ++loop) {
    if (loop != across) planes.add(walk.extent[loop], {walk.stride[loop][0], walk.stride[loop][1]});
  }
  const TransposeJob planned{.size = static_cast<int>(size_of(dtype)),
                             .to = nullptr,
                             .from = nullptr,
                             .width = walk.extent[0],
                             .height = walk.extent[across],
                             .to_pitch = walk.stride[across][0].outer,
                             .from_pitch = walk.stride[0][1].outer,
                             .planes = planes.walk<2>()};
  const int64_t to = ordered.base(0) + planes.base(0);
  const int64_t from = ordered.base(1) + planes.base(1);
  return {[=](const Launch& launch) {
    TransposeJob job = planned;
    job.to = launch.output(to).data;
    job.from = launch.input(input, from).data;
    cuda::launch(launch.stream(), job);
  }};
}

}  // namespace opdock::cuda
