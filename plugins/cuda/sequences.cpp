// Lists, ranges and running sums.
#include <bit>

#include "cuda/kernel.hpp"

namespace opdock::cuda {
namespace {

Offer plain_vector(const Signature& call) {
  return {.cost_ns = cost_ns(call), .outputs = {Desc::plain(call.output())}};
}

// The values travel as the kernel's arguments, so a new size needs no transfer.
Work integers(const Call& call) {
  const Ints values = call.signature.ints("values");
  return {[all = Shape(values.begin(), values.end())](const Launch& launch) {
    for (int64_t first = 0; first < std::ssize(all); first += IntegersJob::kMostValues) {
      IntegersJob job{};
      job.out = reinterpret_cast<int64_t*>(launch.output(first).data);
      job.count =
          static_cast<int>(std::min<int64_t>(std::ssize(all) - first, IntegersJob::kMostValues));
      std::copy_n(all.begin() + first, job.count, job.values);
      cuda::launch(launch.stream(), job);
    }
  }};
}

Work arange(const Call& call) {
  return {[count = call.output.extent(0)](const Launch& launch) {
    cuda::launch(launch.stream(),
                 ArangeJob{launch.output(), launch.input(0), launch.input(1), count});
  }};
}

Work cumsum(const Call& call) {
  constexpr int64_t kEnoughThreads = 1 << 15;
  constexpr int64_t kLeastPiece = 16;
  const DescView out = call.output;
  const DescView x = call.inputs[0];
  const auto along = static_cast<int>(call.signature.integer("axis"));
  Nest lines;
  for (int axis = 0; axis < out.rank(); ++axis) {
    if (axis != along) lines.add(out.extent(axis), {stride_of(out, axis), stride_of(x, axis)});
  }
  CumsumJob planned{};
  planned.lines = lines.walk<2>();
  planned.out_step = stride_of(out, along);
  planned.x_step = stride_of(x, along);
  planned.length = out.extent(along);
  const int64_t useful =
      std::min(planned.length / kLeastPiece, kEnoughThreads / planned.lines.items(1));
  planned.along =
      static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(useful, 1, kThreads)));
  return {[planned](const Launch& launch) {
    CumsumJob job = planned;
    job.out = launch.output();
    job.x = launch.input(0);
    cuda::launch(launch.stream(), job);
  }};
}

}  // namespace

void add_sequences(Registrar& registrar) {
  add_kernel(registrar, "integers", "list", {plain_vector, integers});
  add_kernel(registrar, "arange", "list", {plain_vector, arange});
  add_kernel(registrar, "cumsum", "scan", {like_first_input, cumsum});
}

}  // namespace opdock::cuda
