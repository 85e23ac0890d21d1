// Operators that only move elements.
#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

// Positions begin + i * step along each axis.
struct Lattice {
  Shape begin;
  Shape step;

  static Lattice shifted(Shape begin) {
    const Shape ones(begin.size(), 1);
    return {std::move(begin), ones};
  }

  // Calls visit(i, position) for each index i of `shape`.
  template <class Visit>
  void for_each(Ints shape, const Visit& visit) const {
    Index position(shape.size());
    for_each_index(shape, [&](Ints index) {
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        position[axis] = begin[axis] + index[axis] * step[axis];
      }
      visit(index, position);
    });
  }
};

// Writes `source`, broadcast to `shape`, at the points of `lattice`.
void place(const Operand& source, Ints shape, const Lattice& lattice, const Operand& out) {
  lattice.for_each(shape, [&](Ints index, Ints position) { out.set(position, source, index); });
}

void fill(const Operand& source, const Operand& out) {
  for_each_index(out.shape(), [&](Ints index) { out.set(index, source, index); });
}

Loop slice(const Signature& call) {
  const Lattice lattice{list(call, "begin"), list(call, "step")};
  return [lattice](Inputs in, const Operand& out) {
    lattice.for_each(out.shape(),
                     [&](Ints index, Ints position) { out.set(index, in[0], position); });
  };
}

Loop slice_update(const Signature& call) {
  const Lattice lattice{list(call, "begin"), list(call, "step")};
  Shape shape = list(call, "end");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t step = lattice.step[axis];
    const int64_t span = (shape[axis] - lattice.begin[axis]) * (step < 0 ? -1 : 1);
    shape[axis] = span <= 0 ? 0 : 1 + std::abs((span - 1) / step);
  }
  return [lattice, shape](Inputs in, const Operand& out) {
    if (!out.starts_where(in[0])) fill(in[0], out);
    place(in[1], shape, lattice, out);
  };
}

Loop pad(const Signature& call) {
  return [lattice = Lattice::shifted(list(call, "before"))](Inputs in, const Operand& out) {
    fill(in[1], out);
    place(in[0], in[0].shape(), lattice, out);
  };
}

const char* unless_constant(const Signature& call) {
  return call.string("mode") == "constant" ? nullptr : "it pads only with a constant";
}

Loop concat(const Signature& call) {
  return [axis = call.integer("axis")](Inputs in, const Operand& out) {
    Lattice lattice = Lattice::shifted(Shape(out.rank()));
    for (const Operand& part : in) {
      place(part, part.shape(), lattice, out);
      lattice.begin[axis] += part.extent(axis);
    }
  };
}

Loop stack(const Signature& call) {
  return [axis = call.integer("axis")](Inputs in, const Operand& out) {
    Index within;
    for_each_index(out.shape(), [&](const Index& index) {
      within = index;
      within.erase(within.begin() + axis);
      out.set(index, in[index[axis]], within);
    });
  };
}

Loop gather(const Signature& call) {
  return [axis = call.integer("axis")](Inputs in, const Operand& out) {
    const Operand& x = in[0];
    const Operand& indices = in[1];
    Index source(x.rank());
    for_each_index(out.shape(), [&](Ints index) {
      const auto chosen = indices.get<int64_t>(index.subspan(axis, indices.rank()));
      std::ranges::copy(index.first(axis), source.begin());
      source[axis] = position_of(chosen, x, axis);
      std::ranges::copy(index.subspan(axis + indices.rank()), source.begin() + axis + 1);
      out.set(index, x, source);
    });
  };
}

}  // namespace

namespace {

Loop integers(const Signature& call) {
  return [values = list(call, "values")](Inputs /*in*/, const Operand& out) {
    for_each_index(out.shape(), [&](Ints index) { out.set(index, values[index[0]]); });
  };
}

void arange(Inputs in, const Operand& out) {
  with_wide_type(out.dtype(), [&]<class T>(T) {
    const auto start = wrapping(in[0].get<T>(Ints()));
    const auto step = wrapping(in[1].get<T>(Ints()));
    for_each_index(out.shape(), [&](Ints index) {
      out.set(index, static_cast<T>(wrapping(static_cast<T>(index[0])) * step + start));
    });
  });
}

}  // namespace

void add_movement(Registrar& registrar) {
  add_kernel(registrar, "integers", {.follow = Follow::kNone}, integers);
  add_loop(registrar, "arange", {.follow = Follow::kNone}, arange);
  add_loop(registrar, "copy", {}, [](Inputs in, const Operand& out) { fill(in[0], out); });
  add_kernel(registrar, "slice", {}, slice);
  add_kernel(registrar, "slice_update", {.in_place = true}, slice_update);
  add_kernel(registrar, "pad", {.objection = unless_constant}, pad);
  add_kernel(registrar, "concat", {.follow = Follow::kLargestInput}, concat);
  add_kernel(registrar, "stack", {.follow = Follow::kNone}, stack);
  add_kernel(registrar, "gather", {}, gather);
}

}  // namespace opdock::reference
