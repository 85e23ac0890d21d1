// Operators that find indices, and scatter.
#include "opdock/cpp/registrar.hpp"
#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

struct Nonzero {
  static void query(Query& query) {
    query.offer({.cost_ns = kNsPerElement * static_cast<double>(query.input(0).elements())});
  }

  static void run(const Frame& frame) {
    const Operand x(frame.raw().inputs[0]);
    Shape found;
    for_each_index(x.shape(), [&](Ints index) {
      if (x.get<bool>(index)) found.insert(found.end(), index.begin(), index.end());
    });
    frame.allocate_output(0, Shape{x.rank(), std::ssize(found) / x.rank()});
    const Operand out(frame.raw().outputs[0]);
    for_each_index(out.shape(), [&](Ints at) { out.set(at, found[at[1] * x.rank() + at[0]]); });
  }
};

Loop argsort(const Signature& call) {
  return [axis = call.integer("axis"), descending = call.flag("descending")](Inputs in,
                                                                             const Operand& out) {
    const Operand& x = in[0];
    with_wide_type(x.dtype(), [&]<class T>(T) {
      std::vector<std::pair<T, int64_t>> line(x.extent(axis));
      for_each_line(x.shape(), axis, [&](Ints first) {
        const int64_t from = x.offset(first);
        for (int64_t i = 0; i < x.extent(axis); ++i) {
          line[i] = {x.get<T>(from + x.offset(axis, i)), i};
        }
        std::stable_sort(line.begin(), line.end(), [&](const auto& a, const auto& b) {
          if (std::isnan(b.first)) return !std::isnan(a.first);
          return descending ? a.first > b.first : a.first < b.first;
        });
        const int64_t to = out.offset(first);
        for (int64_t i = 0; i < x.extent(axis); ++i) {
          out.set(to + out.offset(axis, i), line[i].second);
        }
      });
    });
  };
}

template <class T>
T reduced(std::string_view reduction, T a, T b) {
  if (reduction == "add") return static_cast<T>(wrapping(a) + wrapping(b));
  if (reduction == "multiply") return static_cast<T>(wrapping(a) * wrapping(b));
  return (reduction == "max" ? a > b : a < b) || std::isnan(a) ? a : b;
}

Loop scatter(const Signature& call) {
  return [axis = call.integer("axis"), reduction = std::string(call.string("reduction"))](
             Inputs in, const Operand& out) {
    const Operand& x = in[0];
    const Operand& indices = in[1];
    const Operand& updates = in[2];
    // All are checked first, since `x` may be the output.
    for_each_index(indices.shape(),
                   [&](Ints index) { position_of(indices.get<int64_t>(index), x, axis); });
    if (!out.starts_where(x)) {
      for_each_index(x.shape(), [&](Ints index) { out.set(index, x, index); });
    }
    Shape shape(x.shape().begin(), x.shape().end());
    shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
    Index target(x.rank());
    for_each_index(shape, [&](Ints index) {
      std::ranges::copy(index.first(axis), target.begin());
      target[axis] =
          position_of(indices.get<int64_t>(index.subspan(axis, indices.rank())), x, axis);
      std::ranges::copy(index.subspan(axis + indices.rank()), target.begin() + axis + 1);
      if (reduction == "none") return out.set(target, updates, index);
      with_wide_type(x.dtype(), [&]<class T>(T) {
        out.set(target, reduced(reduction, out.get<T>(target), updates.get<T>(index)));
      });
    });
  };
}

}  // namespace

void add_indexing(Registrar& registrar) {
  registrar.add_kernel<Nonzero>("nonzero", "loop");
  add_kernel(registrar, "argsort", {}, argsort);
  add_kernel(registrar, "scatter", {.in_place = true}, scatter);
}

}  // namespace opdock::reference
