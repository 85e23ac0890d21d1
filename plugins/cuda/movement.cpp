// Operators that only move elements.
#include "cuda/moves.hpp"

namespace opdock::cuda {
namespace {

Work work_of(const Moves& moves) {
  return {[moves](const Launch& launch) { moves.enqueue(launch); }};
}

Work slice(const Call& call) {
  const DescView out = call.output;
  const Ints begin = call.signature.ints("begin");
  const Ints step = call.signature.ints("step");
  Nest nest;
  for (int axis = 0; axis < out.rank(); ++axis) {
    nest.add(out.extent(axis),
             {stride_of(out, axis), stride_of(call.inputs[0], axis, begin[axis], step[axis])});
  }
  return plan_copy(out.dtype(), 0, nest);
}

Work slice_update(const Call& call) {
  const DescView out = call.output;
  const Ints begin = call.signature.ints("begin");
  const Ints end = call.signature.ints("end");
  const Ints step = call.signature.ints("step");
  Nest nest;
  for (int axis = 0; axis < out.rank(); ++axis) {
    nest.add((end[axis] - begin[axis]) / step[axis],
             {stride_of(out, axis, begin[axis], step[axis]),
              broadcast_stride(call.inputs[1], axis, out.rank())});
  }
  return {
      [whole = copy_of_first(call), part = plan_copy(out.dtype(), 1, nest)](const Launch& launch) {
        if (launch.output().data != launch.input(0).data) whole.enqueue(launch);
        part.enqueue(launch);
      }};
}

// The input, and around it two slabs of the value for each axis: each element is written once.
Work pad(const Call& call) {
  if (call.signature.string("mode") != "constant") decline("it pads only with a constant");
  const DescView out = call.output;
  const DescView x = call.inputs[0];
  const Ints before = call.signature.ints("before");
  Moves moves(out.dtype());
  const auto add_slab = [&](int side, int64_t first, int64_t extent) {
    Nest nest;
    for (int axis = 0; axis < out.rank(); ++axis) {
      if (axis < side) nest.add(x.extent(axis), {stride_of(out, axis, before[axis])});
      if (axis == side) nest.add(extent, {stride_of(out, axis, first)});
      if (axis > side) nest.add(out.extent(axis), {stride_of(out, axis)});
    }
    moves.add(1, nest);
  };
  Nest inside;
  for (int axis = 0; axis < out.rank(); ++axis) {
    const int64_t end = before[axis] + x.extent(axis);
    add_slab(axis, 0, before[axis]);
    add_slab(axis, end, out.extent(axis) - end);
    inside.add(x.extent(axis), {stride_of(out, axis, before[axis]), stride_of(x, axis)});
  }
  moves.add(0, inside);
  return work_of(moves);
}

Work join(const Call& call) {
  const DescView out = call.output;
  const int64_t along = call.signature.integer("axis");
  const bool stacks = call.signature.op() == "stack";
  Moves moves(out.dtype());
  int64_t first = 0;
  for (int i = 0; i < std::ssize(call.inputs); ++i) {
    const DescView part = call.inputs[i];
    Nest nest;
    if (stacks) nest.add(1, {stride_of(out, along, i)});
    for (int axis = 0; axis < part.rank(); ++axis) {
      const Stride target = stacks ? stride_of(out, axis < along ? axis : axis + 1)
                                   : stride_of(out, axis, axis == along ? first : 0);
      nest.add(part.extent(axis), {target, stride_of(part, axis)});
    }
    moves.add(i, nest);
    if (!stacks) first += part.extent(along);
  }
  return work_of(moves);
}

Work gather(const Call& call) {
  const DescView out = call.output;
  const DescView x = call.inputs[0];
  const DescView indices = call.inputs[1];
  const int along = static_cast<int>(call.signature.integer("axis"));
  Nest nest;
  for (int axis = 0; axis < out.rank(); ++axis) {
    Nest::Strides strides{stride_of(out, axis)};
    if (axis >= along && axis < along + indices.rank()) {
      strides[2] = stride_of(indices, axis - along);
    } else {
      strides[1] = stride_of(x, axis < along ? axis : axis + 1 - indices.rank());
    }
    nest.add(out.extent(axis), strides);
  }
  GatherJob planned{};
  planned.walk = nest.walk<3>();
  planned.axis = stride_of(x, along);
  planned.extent = x.extent(along);
  // A thread reads one index.
  planned.lanes = planned.walk.stride[0][2].is_even(0) ? kVectorBytes / size_of(x.dtype()) : 1;
  return {[planned](const Launch& launch) {
    GatherJob job = planned;
    job.out = launch.output();
    job.x = launch.input(0);
    job.indices = launch.input(1);
    job.fault = launch.queue.watch(job.extent);
    cuda::launch(launch.stream(), job);
  }};
}

}  // namespace

Work copy_of_first(const Call& call) {
  const DescView out = call.output;
  Nest nest;
  for (int axis = 0; axis < out.rank(); ++axis) {
    nest.add(out.extent(axis), {stride_of(out, axis), stride_of(call.inputs[0], axis)});
  }
  return plan_copy(out.dtype(), 0, nest);
}

void add_movement(Registrar& registrar) {
  add_kernel(registrar, "copy", "move", {like_first_input, copy_of_first});
  add_kernel(registrar, "slice", "move", {like_first_input, slice});
  add_kernel(registrar, "slice_update", "move", {updating, slice_update});
  add_kernel(registrar, "pad", "move", {like_first_input, pad});
  add_kernel(registrar, "concat", "move", {like_largest_input, join});
  add_kernel(registrar, "stack", "move", {like_first_input, join});
  add_kernel(registrar, "gather", "move", {like_first_input, gather});
}

}  // namespace opdock::cuda
