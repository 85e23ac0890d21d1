// copy, slice, slice_update, concat, stack and pad: each is an assembly of copies between views.
#include "simd/loops/assembly.hpp"
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

Shape shape_of(DescView desc) { return {desc.shape().begin(), desc.shape().end()}; }

void offer_like(Query& query, DescView like, uint32_t flags = 0) {
  offer_pass(query, 2.0 * query.output().bytes(), 0, flags, [&] { return like.layout(); });
}

// The part of `desc` that the attributes of a slice select.
View sliced(const Signature& call, DescView desc) {
  View view = View::whole(desc);
  const Ints begin = call.ints("begin");
  const Ints step = call.ints("step");
  for (int axis = 0; axis < desc.rank(); ++axis) view.axes[axis] = {axis, begin[axis], step[axis]};
  return view;
}

// Fills the output, padding and all, from a view of input 0.
Assembly fill_output(const Signature& call, const View& from) {
  const DescView output = call.output();
  // Where the input ends in the same padding, copying that too keeps the rows whole.
  const bool same_padding = std::ranges::all_of(output.tiles(), [&](od_tile tile) {
    const View::Axis& map = from.axes[tile.axis];
    return map.step == 1 && map.begin == 0 &&
           from.desc.extent(tile.axis) == output.extent(tile.axis) &&
           padded_extent(from.desc, tile.axis) >= padded_extent(output, tile.axis);
  });
  Shape shape = shape_of(output);
  for (int axis = 0; same_padding && axis < output.rank(); ++axis) {
    shape[axis] = padded_extent(output, axis);
  }
  Assembly assembly(call);
  assembly.add(0, shape, View::whole(output), from, !same_padding);
  assembly.finish(call, 0);
  return assembly;
}

struct CopyKernel : Assembly {
  static void query(Query& query) {
    if (query.input(0).is_opaque() || query.output().is_opaque()) {
      return query.decline("it takes no opaque layout");
    }
    offer_like(query, query.input(0));
  }
  explicit CopyKernel(const Signature& call)
      : Assembly(fill_output(call, View::whole(call.input(0)))) {}
};

struct Slice : Assembly {
  static void query(Query& query) { offer_like(query, query.input(0)); }
  explicit Slice(const Signature& call)
      : Assembly(fill_output(call, sliced(call, call.input(0)))) {}
};

class SliceUpdate {
 public:
  static void query(Query& query) { offer_like(query, query.input(0), OD_OFFER_IN_PLACE); }

  explicit SliceUpdate(const Signature& call) : rest_(call), slice_(call) {
    const View target = sliced(call, call.output());
    const Ints end = call.ints("end");
    Shape shape(end.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const View::Axis& map = target.axes[axis];
      const int64_t span = map.step > 0 ? end[axis] - map.begin : map.begin - end[axis];
      shape[axis] = span <= 0 ? 0 : 1 + std::abs((span - 1) / map.step);
    }
    slice_.add(1, shape, target, View::broadcast(call.input(1), shape));
    slice_.finish(call, 0);
  }

  void run(const Frame& frame) const {
    if (frame.output() != frame.input(0)) rest_.run(frame);
    slice_.run(frame);
  }

 private:
  CopyKernel rest_;
  Assembly slice_;
};

// concat, or stack: a concat along an axis that the inputs lack.
struct Join : Assembly {
  static void query(Query& query, bool stacks) {
    offer_pass(query, 2.0 * query.output().bytes(), 0, 0, [&] {
      if (stacks) return with_axis(query.input(0).layout(), query.integer("axis"));
      const int axis = query.integer("axis");
      DescView largest = query.input(0);
      for (int i = 1; i < query.input_count(); ++i) {
        if (query.input(i).extent(axis) > largest.extent(axis)) largest = query.input(i);
      }
      return largest.layout();
    });
  }

  Join(const Signature& call, bool stacks) : Assembly(call) {
    const DescView output = call.output();
    const int axis = call.integer("axis");
    const int64_t block = output.block(axis);
    View to = View::whole(output);
    Shape shape = shape_of(output);
    bool shares_blocks = false;
    for (int i = 0; i < call.input_count(); ++i) {
      const DescView input = call.input(i);
      shape[axis] = stacks ? 1 : input.extent(axis);
      const bool aligned = to.axes[axis].begin % block == 0;
      const bool pads = i + 1 == call.input_count() && output.has_padding();
      if (i > 0 && aligned && !pads && shape[axis] % block == 0 &&
          is_alike(input, call.input(i - 1))) {
        repeat_last(i, shape[axis] / block * output.stride(axis));
      } else {
        View from = View::whole(input);
        if (stacks) from.axes.insert(from.axes.begin() + axis, View::Axis{});
        add_in_whole_blocks(i, shape, to, from, axis, pads);
      }
      shares_blocks = shares_blocks || !aligned;
      to.axes[axis].begin += shape[axis];
    }
    const int64_t stretch = output.outer_extent(axis) * std::abs(output.stride(axis));
    finish(call, shares_blocks ? 0 : stretch * size_of(output.dtype()) / call.input_count());
  }

  // Finishes a block that the last input began, so that the rest is spliced a block at a time.
  void add_in_whole_blocks(int input, Shape shape, View to, View from, int axis, bool pads) {
    const int64_t block = to.desc.block(axis);
    const int64_t head = (block - to.axes[axis].begin % block) % block;
    if (const int64_t rest = shape[axis] - head; head > 0 && rest >= block) {
      shape[axis] = head;
      add(input, shape, to, from);
      shape[axis] = rest;
      to.axes[axis].begin += head;
      from.axes[axis].begin += head;
    }
    add(input, shape, to, from, pads);
  }

  static bool is_alike(DescView a, DescView b) { return a.get() == b.get() || a == b; }
};

struct Pad : Assembly {
  static void query(Query& query) {
    if (query.string("mode") != "constant") return query.decline("it pads only with a constant");
    offer_like(query, query.input(0));
  }

  explicit Pad(const Signature& call) : Assembly(call) {
    const DescView input = call.input(0);
    const DescView output = call.output();
    const Ints before = call.ints("before");
    const View value = View::broadcast(call.input(1), output.shape());
    View to = View::whole(output);
    Shape shape = shape_of(output);
    // Peels the two borders off each axis in turn, which leaves the input's place.
    for (int axis = 0; axis < output.rank(); ++axis) {
      const auto add_border = [&](int64_t begin, int64_t end) {
        to.axes[axis].begin = begin;
        shape[axis] = end - begin;
        if (begin < end) add(1, shape, to, value);
      };
      add_border(0, before[axis]);
      add_border(before[axis] + input.extent(axis), output.extent(axis));
      to.axes[axis].begin = before[axis];
      shape[axis] = input.extent(axis);
    }
    add(0, shape, to, View::whole(input), true);
    finish(call, 0);
  }
};

}  // namespace

void add_movement_kernels(Registrar& registrar) {
  registrar.add_kernel<CopyKernel>("copy", "tiles");
  registrar.add_kernel<Slice>("slice", "tiles");
  registrar.add_kernel<SliceUpdate>("slice_update", "tiles");
  registrar.add_kernel<Join>("concat", "tiles", false);
  registrar.add_kernel<Join>("stack", "tiles", true);
  registrar.add_kernel<Pad>("pad", "tiles");
}

}  // namespace opdock::simd
