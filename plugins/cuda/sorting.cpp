// argsort, scatter and nonzero, by CUB.
#include <bit>

#include "cuda/libraries/cub.hpp"
#include "cuda/moves.hpp"

namespace opdock::cuda {
namespace {

constexpr int kKeyBits = 64;

// Two arrays of pairs in a kernel's scratch, and sorting from one to the other.
class Sorter {
 public:
  Sorter(const Call& call, int64_t count) : count_(count) {
    for (int64_t& offset : arrays_) offset = layout_.add(count * int64_t{sizeof(int64_t)});
    const DeviceScope scope(call.device());
    workspace_bytes_ = sorting_bytes(count);
    workspace_ = layout_.add(workspace_bytes_);
  }

  int64_t scratch_bytes() const { return layout_.bytes(); }
  Pairs pairs(const Launch& launch, size_t side) const {
    return {launch.scratch<uint64_t>(arrays_[2 * side]),
            launch.scratch<int64_t>(arrays_[2 * side + 1])};
  }
  // Gives the other side.
  Pairs sort(const Launch& launch, size_t side, int first_bit, int end_bit) const {
    const Pairs sorted = pairs(launch, 1 - side);
    sort_pairs(launch.stream(), pairs(launch, side), sorted, count_, first_bit, end_bit,
               {launch.scratch(workspace_), workspace_bytes_});
    return sorted;
  }
  void fill(const Launch& launch, KeysJob job, int input) const {
    job.x = launch.input(input);
    job.keys = pairs(launch, 0).keys;
    job.positions = pairs(launch, 0).values;
    cuda::launch(launch.stream(), job);
  }

 private:
  int64_t count_;
  ScratchLayout layout_;
  std::array<int64_t, 4> arrays_{};
  int64_t workspace_ = 0;
  int64_t workspace_bytes_ = 0;
};

int bits_for(int64_t largest) {
  return std::max(1, static_cast<int>(std::bit_width<uint64_t>(largest)));
}

// All the elements are sorted by value, and then by their line: that suits one long line as well as
// many short ones.
Work argsort(const Call& call) {
  const DescView x = call.inputs[0];
  const auto along = static_cast<int>(call.signature.integer("axis"));
  const int64_t length = x.extent(along);
  const int64_t count = x.elements();
  Nest sources;
  Nest targets;
  for (int64_t axis = x.rank() - 1, pitch = length; axis >= 0; --axis) {
    const int own = static_cast<int>(axis);
    const Stride position{.outer = own == along ? 1 : std::exchange(pitch, pitch * x.extent(own))};
    sources.add(x.extent(own), {position, stride_of(x, own)});
    targets.add(x.extent(own), {stride_of(call.output, own), position});
  }
  KeysJob keys{};
  keys.order =
      call.signature.flag("descending") ? KeysJob::Order::kDescending : KeysJob::Order::kAscending;
  keys.walk = sources.walk<2>();
  // As a double, a narrower float ends in so many zeros.
  const int first_bit = is_float(x.dtype()) && x.dtype() != DType::kFloat64 ? 29 : 0;
  const Sorter sorter(call, count);
  const auto enqueue = [=, ranks = targets.walk<2>()](const Launch& launch) {
    sorter.fill(launch, keys, 0);
    Pairs sorted = sorter.sort(launch, 0, first_bit, kKeyBits);
    if (count > length) {
      cuda::launch(launch.stream(), LinesJob{sorted.keys, sorted.values, count, length});
      sorted = sorter.sort(launch, 1, 0, bits_for(count / length - 1));
    }
    cuda::launch(launch.stream(), RanksJob{launch.output(), ranks, sorted.values, length});
  };
  return {enqueue, sorter.scratch_bytes()};
}

ScatterOp scatter_op(std::string_view reduction) {
  if (reduction == "none") return ScatterOp::kReplace;
  if (reduction == "add") return ScatterOp::kAdd;
  if (reduction == "multiply") return ScatterOp::kMultiply;
  return reduction == "max" ? ScatterOp::kMax : ScatterOp::kMin;
}

Work scatter(const Call& call) {
  const DescView out = call.output;
  const DescView indices = call.inputs[1];
  const DescView updates = call.inputs[2];
  const auto along = static_cast<int>(call.signature.integer("axis"));
  const int rank = out.rank() + indices.rank() - 1;
  const Desc positions = Desc::plain(indices);
  Nest others;
  Nest picks;
  Nest sources;
  for (int axis = 0; axis < rank; ++axis) {
    const Stride update = broadcast_stride(updates, axis, rank);
    if (const int own = axis - along; own >= 0 && own < indices.rank()) {
      picks.add(indices.extent(own), {stride_of(positions, own), update});
      sources.add(indices.extent(own), {stride_of(positions, own), stride_of(indices, own)});
    } else {
      const int target = axis < along ? axis : axis + 1 - indices.rank();
      others.add(out.extent(target), {stride_of(out, target), update});
    }
  }
  ScatterJob planned{};
  planned.op = scatter_op(call.signature.string("reduction"));
  planned.others = others.walk<2>();
  planned.picks = picks.walk<2>();
  planned.axis = stride_of(out, along);
  planned.extent = out.extent(along);
  planned.count = indices.elements();
  const Sorter sorter(call, planned.count);
  const auto enqueue = [=, whole = copy_of_first(call),
                        walk = sources.walk<2>()](const Launch& launch) {
    if (launch.output().data != launch.input(0).data) whole.enqueue(launch);
    if (planned.count == 0) return;
    sorter.fill(launch,
                {KeysJob::Order::kAsIndices,
                 {},
                 walk,
                 nullptr,
                 nullptr,
                 planned.extent,
                 launch.queue.watch(planned.extent)},
                1);
    const Pairs sorted = sorter.sort(launch, 0, 0, bits_for(planned.extent));
    ScatterJob job = planned;
    job.out = launch.output();
    job.updates = launch.input(2);
    job.indices = sorted.keys;
    job.positions = sorted.values;
    cuda::launch(launch.stream(), job);
  };
  return {enqueue, sorter.scratch_bytes()};
}

Work nonzero(const Call& call) {
  const DescView x = call.inputs[0];
  UnravelJob planned{};
  if (x.rank() > std::ssize(planned.extents)) decline("it has too many axes");
  planned.rank = x.rank();
  std::ranges::copy(x.shape(), planned.extents);
  const int64_t elements = x.elements();
  const DeviceScope scope(call.device());
  const int64_t workspace_bytes = selecting_bytes(elements);
  ScratchLayout layout;
  const int64_t workspace = layout.add(workspace_bytes);
  const int64_t positions = layout.add(elements * int64_t{sizeof(int64_t)});
  const int64_t found = layout.add(sizeof(int64_t));
  const auto enqueue = [=](const Launch& launch) {
    UnravelJob job = planned;
    job.positions = launch.scratch<int64_t>(positions);
    if (elements > 0) {
      select_positions(launch.stream(), reinterpret_cast<const uint8_t*>(launch.input(0).data),
                       elements, launch.scratch<int64_t>(positions), launch.scratch<int64_t>(found),
                       {launch.scratch(workspace), workspace_bytes});
      job.count = launch.queue.fetch(launch.scratch<int64_t>(found));
    }
    launch.typed_frame.allocate_output(0, Shape{job.rank, job.count});
    job.out = reinterpret_cast<int64_t*>(launch.output().data);
    cuda::launch(launch.stream(), job);
  };
  return {enqueue, layout.bytes()};
}

}  // namespace

void add_sorting(Registrar& registrar) {
  add_kernel(registrar, "argsort", "cub", {like_first_input, argsort});
  add_kernel(registrar, "scatter", "cub", {updating, scatter});
  add_kernel(registrar, "nonzero", "cub", {all_plain, nonzero});
}

}  // namespace opdock::cuda
