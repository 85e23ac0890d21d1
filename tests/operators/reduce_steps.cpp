#include <cmath>

#include "operators/program.hpp"

namespace opdock::test {
namespace {

using Group = std::vector<double>;

// The elements of a tensor, grouped as a reduction over some of its axes sees them.
struct Groups {
  Groups(Draw& draw, const Array& x) : kept(x.shape) {
    for (const int64_t axis : draw.permutation(x.rank())) {
      if (draw.one_in(2)) continue;
      axes.push_back(draw.spelling(axis, x.rank()));
      size *= std::exchange(kept[axis], -1);
    }
    std::ranges::copy_if(kept, std::back_inserter(dropped), [](int64_t n) { return n >= 0; });
    std::ranges::replace(kept, -1, 1);
    members.resize(element_count(kept));
    numbers = {DType::kInt64, kept, Group(members.size())};
    std::iota(numbers.values.begin(), numbers.values.end(), 0);
    for_each_index(x.shape, [&](const Index& i) { members[number(i)].push_back(x[i]); });
  }

  size_t number(const Index& index) const { return static_cast<size_t>(numbers[index]); }

  Shape axes;
  Shape kept;     // the result's shape with keepdims
  Shape dropped;  // and without
  int64_t size = 1;
  std::vector<Group> members;
  Array numbers{};
};

Answer sum_of(const Group& group, DType dtype) {
  long double total = 0;
  double magnitudes = 0;
  for (const double value : group) {
    total += value;
    magnitudes += std::isfinite(value) ? std::abs(value) : 0;
  }
  const Precision precision = precision_of(dtype);
  if (magnitudes > precision.largest) return kAnything;  // overflow depends on the order
  return {static_cast<double>(total), is_float(dtype) ? 8 * precision.epsilon * magnitudes : 0};
}

Answer mean_of(const Group& group, DType dtype) {
  const Answer total = sum_of(group, dtype);
  const auto count = static_cast<double>(group.size());
  if (group.empty()) return {NAN};
  return {total.value / count, total.slack / count + precision_of(dtype).smallest};
}

Answer product_of(const Group& group, DType dtype) {
  double product = 1;
  double growth = 1;
  double decay = 1;
  for (const double value : group) {
    product *= value;
    if (value != 0 && std::isfinite(value))
      (std::abs(value) > 1 ? growth : decay) *= std::abs(value);
  }
  if (!is_float(dtype)) return {std::ranges::count(group, 0) > 0 ? 0 : product};
  const Precision precision = precision_of(dtype);
  if (growth > precision.largest || decay < precision.smallest) return kAnything;
  const auto count = static_cast<double>(group.size());
  return {product, std::isfinite(product) ? count * precision.epsilon * std::abs(product) : 0};
}

int64_t extreme_of(const Group& group, bool largest) {
  auto found = std::ranges::find_if(group, [](double value) { return std::isnan(value); });
  if (found == group.end()) {
    found = largest ? std::ranges::max_element(group) : std::ranges::min_element(group);
  }
  return found - group.begin();
}

Answer reduced(std::string_view op, const Group& group, DType dtype) {
  if (op == "sum") return sum_of(group, dtype);
  if (op == "mean") return mean_of(group, dtype);
  if (op == "prod") return product_of(group, dtype);
  const int64_t position = extreme_of(group, op.ends_with("max"));
  return {op.starts_with("arg") ? static_cast<double>(position) : group[position]};
}

DType result_dtype(std::string_view op, DType dtype) {
  if (op.starts_with("arg")) return DType::kInt64;
  if (is_float(dtype) || op == "max" || op == "min") return dtype;
  if (op == "mean" || op == "softmax") return DType::kFloat32;
  return is_unsigned_integer(dtype) ? DType::kUInt64 : DType::kInt64;
}

}  // namespace

void add_reduction(Program& program) {
  Draw& draw = program.draw;
  const Variable& x = program.pick();
  const Groups groups(draw, x.array);
  std::vector<std::string> ops{"sum", "sum", "sum", "mean", "prod"};
  if (groups.size > 0) ops.insert(ops.end(), {"max", "min", "argmax", "argmin"});
  const std::string op = draw.among(ops);
  const DType dtype = result_dtype(op, x.array.dtype);
  Array expected = tabulate(dtype, groups.kept, [&](const Index& index) {
    return reduced(op, groups.members[groups.number(index)], dtype);
  });
  if (op == "sum" && is_float(dtype) && draw.one_in(4)) {
    program.view({"sum_to_shape", {&x}, {named("shape", groups.kept)}, expected});
    return;
  }
  const bool keepdims = draw.one_in(2);
  if (!keepdims) expected.shape = groups.dropped;
  program.compute({op, {&x}, {named("axes", groups.axes), named("keepdims", keepdims)}, expected});
}

void add_softmax(Program& program) {
  const Variable& x = program.pick();
  const Groups groups(program.draw, x.array);
  const DType dtype = result_dtype("softmax", x.array.dtype);
  Group largest;
  Group totals;
  for (Group group : groups.members) {
    largest.push_back(group.empty() ? 0 : group[extreme_of(group, true)]);
    for (double& value : group) value = std::exp(value - largest.back());
    totals.push_back(sum_of(group, DType::kFloat64).value);
  }
  const Precision precision = precision_of(dtype);
  const Array expected = tabulate(dtype, x.array.shape, [&](const Index& index) {
    const double exponent = x.array[index] - largest[groups.number(index)];
    const double value = std::exp(exponent) / totals[groups.number(index)];
    // Rounding the exponent costs a relative error in proportion to it.
    const double error = value > 0 ? (16 - exponent) * precision.epsilon * value : 0;
    return Answer{value, error + precision.smallest};
  });
  program.compute({"softmax", {&x}, {named("axes", groups.axes)}, expected});
}

}  // namespace opdock::test
