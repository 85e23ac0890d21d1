// Reductions, cumsum and softmax. An accumulator takes the values of one group through add().
#include "reference/kernel.hpp"

namespace opdock::reference {
namespace {

template <class T>
struct Sum {
  uint64_t total = 0;

  void add(T value) { total += wrapping(value); }
  T result() const { return static_cast<T>(total); }
};

// Neumaier's compensated sum, so that float64's error does not grow with the length either.
template <>
struct Sum<double> {
  double total = 0;
  double lost = 0;

  void add(double value) {
    const double next = total + value;
    lost += std::abs(total) >= std::abs(value) ? (total - next) + value : (value - next) + total;
    total = next;
  }
  double result() const { return std::isfinite(total) ? total + lost : total; }
};

template <class T>
struct Mean {
  Sum<double> sum;
  double count = 0;

  void add(T value) {
    sum.add(static_cast<double>(value));
    ++count;
  }
  double result() const { return sum.result() / count; }
};

template <class T>
struct Product {
  T product = 1;

  void add(T value) { product = static_cast<T>(wrapping(product) * wrapping(value)); }
  T result() const { return product; }
};

// Gives the first extreme or the first NaN, or else its position.
template <class T, class Beats, bool kGivesPosition>
struct Extreme {
  T best = 0;
  int64_t position = 0;
  int64_t count = 0;

  void add(T value) {
    if (count == 0 || Beats()(value, best) || (std::isnan(value) && !std::isnan(best))) {
      best = value;
      position = count;
    }
    ++count;
  }
  auto result() const { return std::get < kGivesPosition ? 1 : 0 > (std::pair(best, position)); }
};

template <class T>
using Max = Extreme<T, std::greater<>, false>;
template <class T>
using Min = Extreme<T, std::less<>, false>;
template <class T>
using ArgMax = Extreme<T, std::greater<>, true>;
template <class T>
using ArgMin = Extreme<T, std::less<>, true>;

struct Axes {
  explicit Axes(const Signature& call) : reduced(list(call, "axes")) {
    for (const int64_t axis : first_axes(call.input(0).rank())) {
      if (std::ranges::count(reduced, axis) == 0) kept.push_back(axis);
    }
  }

  Shape reduced;
  Shape kept;
};

// Reduces the group of `x` that starts at `index`.
template <template <class> class Accumulator, class T>
auto accumulate(const Operand& x, Ints axes, Index& index) {
  Accumulator<T> accumulator;
  if (axes.empty()) {
    accumulator.add(x.get<T>(index));
    return accumulator.result();
  }
  const int64_t last = axes.back();
  for_each_along(axes.first(axes.size() - 1), x.shape(), index, [&] {
    const int64_t row = x.offset(index);
    for (int64_t i = 0; i < x.extent(last); ++i) accumulator.add(x.get<T>(row + x.offset(last, i)));
  });
  return accumulator.result();
}

template <template <class> class Accumulator>
Loop reduce(const Signature& call) {
  return [axes = Axes(call)](Inputs in, const Operand& out) {
    const Operand& x = in[0];
    Index index(x.rank());
    Index kept(axes.kept.size());
    for_each_along(axes.kept, x.shape(), index, [&] {
      std::ranges::transform(axes.kept, kept.begin(), [&](int64_t axis) { return index[axis]; });
      with_wide_type(x.dtype(), [&]<class T>(T) {
        const auto result = accumulate<Accumulator, T>(x, axes.reduced, index);
        out.set(out.rank() == x.rank() ? index : kept, result);
      });
    });
  };
}

Loop softmax(const Signature& call) {
  return [axes = Axes(call)](Inputs in, const Operand& out) {
    const Operand& x = in[0];
    Index index(x.rank());
    for_each_along(axes.kept, x.shape(), index, [&] {
      const double largest = accumulate<Max, double>(x, axes.reduced, index);
      const auto weight = [&] { return std::exp(x.get<double>(index) - largest); };
      Sum<double> total;
      for_each_along(axes.reduced, x.shape(), index, [&] { total.add(weight()); });
      for_each_along(axes.reduced, x.shape(), index,
                     [&] { out.set(index, weight() / total.result()); });
    });
  };
}

Loop cumsum(const Signature& call) {
  return [axis = call.integer("axis")](Inputs in, const Operand& out) {
    const Operand& x = in[0];
    with_wide_type(x.dtype(), [&]<class T>(T) {
      for_each_line(x.shape(), axis, [&](Ints first) {
        const int64_t from = x.offset(first);
        const int64_t to = out.offset(first);
        Sum<T> total;
        for (int64_t i = 0; i < x.extent(axis); ++i) {
          total.add(x.get<T>(from + x.offset(axis, i)));
          out.set(to + out.offset(axis, i), total.result());
        }
      });
    });
  };
}

}  // namespace

void add_reductions(Registrar& registrar) {
  add_kernel(registrar, "sum", {}, reduce<Sum>);
  add_kernel(registrar, "mean", {}, reduce<Mean>);
  add_kernel(registrar, "prod", {}, reduce<Product>);
  add_kernel(registrar, "max", {}, reduce<Max>);
  add_kernel(registrar, "min", {}, reduce<Min>);
  add_kernel(registrar, "argmax", {}, reduce<ArgMax>);
  add_kernel(registrar, "argmin", {}, reduce<ArgMin>);
  add_kernel(registrar, "cumsum", {}, cumsum);
  add_kernel(registrar, "softmax", {}, softmax);
}

}  // namespace opdock::reference
