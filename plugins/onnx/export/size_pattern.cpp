#include "onnx/export/size_pattern.hpp"

namespace opdock::onnx::writer {
namespace {

[[noreturn]] void fail_on_constant(const DraftConstant& constant) {
  fail(OD_UNSUPPORTED, "a constant, ", name_of(constant.wire.dtype), ' ', constant.data.shape(),
       " for the example, depends on it");
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.get() == b.get() || (a.shape() == b.shape() && bytes_of(a) == bytes_of(b));
}

bool is_filled_with(const Tensor& data, std::string_view element) {
  const std::string bytes = bytes_of(data);
  const std::string_view all = bytes;
  return all.empty() || (all.starts_with(element) && all.starts_with(all.substr(element.size())));
}

bool is_counting(const Tensor& data) {
  if (data.dtype() != DType::kInt64) return false;
  int64_t next = 0;
  return std::ranges::all_of(data.to_vector<int64_t>(), [&](int64_t n) { return n == next++; });
}

// Names the extents that are those of the axis in both drafts.
void name_extents(std::vector<DraftPort>& ports, const OpenAxis& open,
                  const std::vector<DraftPort>& others, int64_t size) {
  for (size_t port = 0; port < ports.size(); ++port) {
    for (size_t axis = 0; axis < ports[port].shape.size(); ++axis) {
      if (ports[port].shape[axis] != open.example || others[port].shape[axis] != size) continue;
      ports[port].shape[axis] = OD_UNKNOWN;
      ports[port].axes[axis] = open.name;
    }
  }
}

void forget_other_extents(std::vector<DraftPort>& ports, const std::vector<DraftPort>& seen,
                          std::span<const OpenAxis> axes, Ints sizes) {
  for (size_t port = 0; port < ports.size(); ++port) {
    for (size_t axis = 0; axis < ports[port].shape.size(); ++axis) {
      int64_t& extent = ports[port].shape[axis];
      const auto open = std::ranges::find(axes, ports[port].axes[axis], &OpenAxis::name);
      if (seen[port].shape[axis] == (open != axes.end() ? sizes[open - axes.begin()] : extent))
        continue;
      extent = OD_UNKNOWN;
      ports[port].axes[axis].clear();
    }
  }
}

}  // namespace

std::optional<SizePattern::Formula> SizePattern::Formula::through(int64_t example, Ints examples,
                                                                  Ints others, Ints sizes) {
  Formula sum{example, Shape(examples.size())};
  Formula product = sum;
  int proportional = 0;
  for (size_t i = 0; i < examples.size(); ++i) {
    int64_t rise = 0;
    if (__builtin_sub_overflow(others[i], example, &rise) || rise == INT64_MIN) return std::nullopt;
    if (rise == 0) continue;
    sum.slopes[i] = rise / (sizes[i] - examples[i]);
    if (__builtin_mul_overflow(sum.slopes[i], examples[i], &rise) ||
        __builtin_sub_overflow(sum.base, rise, &sum.base)) {
      return std::nullopt;
    }
    if (rise != example || example == 0) continue;
    ++proportional;
    product.base /= examples[i];
    product.slopes[i] = 1;
  }
  product.is_product = true;
  return proportional > 1 ? product : sum;
}

std::optional<int64_t> SizePattern::Formula::at(Ints sizes) const {
  int64_t value = base;
  for (size_t i = 0; i < slopes.size(); ++i) {
    int64_t term = 0;
    if (slopes[i] == 0) continue;
    if (is_product ? __builtin_mul_overflow(value, sizes[i], &value)
                   : __builtin_mul_overflow(slopes[i], sizes[i], &term) ||
                         __builtin_add_overflow(value, term, &value)) {
      return std::nullopt;
    }
  }
  return value;
}

SizePattern::SizePattern(const Draft& example)
    : example_(&example),
      rules_(example.constants.size()),
      inputs_(example.inputs),
      outputs_(example.outputs) {}

void SizePattern::add(const OpenAxis& axis, const Draft& other, int64_t size) {
  Shape sizes = examples_;
  sizes.push_back(size);
  axes_.push_back(axis);
  examples_.push_back(axis.example);
  require_same_nodes(other, sizes);
  other_sizes_.push_back(size);
  others_.push_back(other.constants);
  for (size_t i = 0; i < rules_.size(); ++i) rules_[i] = rule_for(i);
  name_extents(inputs_, axis, other.inputs, size);
  name_extents(outputs_, axis, other.outputs, size);
  confirm(*example_, examples_);
  confirm(other, sizes);
}

void SizePattern::confirm(const Draft& draft, Ints sizes) {
  require_same_nodes(draft, sizes);
  for (size_t i = 0; i < rules_.size(); ++i) {
    const DraftConstant& constant = example_->constants[i];
    if (!constant.parameter.empty()) continue;
    if (!follows(rules_[i], constant.data, draft.constants[i].data, sizes))
      fail_on_constant(constant);
  }
  forget_other_extents(inputs_, draft.inputs, axes_, sizes);
  forget_other_extents(outputs_, draft.outputs, axes_, sizes);
}

std::string SizePattern::words_for(Ints sizes) const {
  std::string words;
  for (size_t i = 0; i < axes_.size(); ++i) {
    if (sizes[i] != examples_[i])
      words += text(words.empty() ? "" : " and ", axes_[i].words(), " of ", sizes[i]);
  }
  return words;
}

void SizePattern::require_same_nodes(const Draft& draft, Ints sizes) const {
  const auto same_port = [](const DraftPort& x, const DraftPort& y) {
    return x.name == y.name && x.wire == y.wire && x.shape.size() == y.shape.size();
  };
  const auto same_constant = [](const DraftConstant& x, const DraftConstant& y) {
    return x.wire == y.wire && x.parameter == y.parameter && x.data.rank() == y.data.rank();
  };
  if (example_->nodes != draft.nodes ||
      !std::ranges::equal(example_->outputs, draft.outputs, same_port) ||
      !std::ranges::equal(example_->constants, draft.constants, same_constant)) {
    fail(OD_UNSUPPORTED, "the block computes something else for ", words_for(sizes));
  }
}

std::optional<SizePattern::Formulas> SizePattern::fit(const Shape& example,
                                                      const std::vector<Shape>& others) const {
  Formulas formulas;
  for (size_t i = 0; i < example.size(); ++i) {
    Shape seen;
    for (const Shape& other : others) seen.push_back(other[i]);
    std::optional<Formula> formula = Formula::through(example[i], examples_, seen, other_sizes_);
    if (!formula) return std::nullopt;
    formulas.push_back(std::move(*formula));
  }
  return formulas;
}

SizePattern::Rule SizePattern::rule_for(size_t constant) const {
  const DraftConstant& own = example_->constants[constant];
  if (!own.parameter.empty()) return {};
  const Tensor& data = own.data;
  std::vector<Tensor> others;
  std::vector<Shape> lists;
  Tensor largest = data;
  for (const std::vector<DraftConstant>& constants : others_) {
    lists.push_back(others.emplace_back(constants[constant].data).shape());
    if (others.back().elements() > largest.elements()) largest = others.back();
  }
  if (std::ranges::all_of(others, [&](const Tensor& other) { return are_equal(data, other); }))
    return {};

  Rule rule;
  std::optional<Formulas> formulas;
  if (data.dtype() == DType::kInt64 && data.rank() == 1 &&
      std::ranges::count(lists, data.shape()) == std::ssize(lists)) {
    std::ranges::transform(others, lists.begin(), &Tensor::to_vector<int64_t>);
    rule.kind = Rule::Kind::kValues;
    formulas = fit(data.to_vector<int64_t>(), lists);
  } else if (largest.elements() > 0) {
    rule.filling = bytes_of(largest).substr(0, size_of(data.dtype()));
    rule.kind = is_filled_with(largest, rule.filling) ? Rule::Kind::kFilled : Rule::Kind::kCounting;
    formulas = fit(data.shape(), lists);
  }
  if (!formulas) fail_on_constant(own);
  rule.formulas = std::move(*formulas);
  return rule;
}

bool SizePattern::follows(const Rule& rule, const Tensor& example, const Tensor& data, Ints sizes) {
  const auto gives = [&](const Shape& list) {
    return std::ranges::equal(rule.formulas, list, {},
                              [&](const Formula& formula) { return formula.at(sizes); });
  };
  if (rule.kind == Rule::Kind::kSame) return are_equal(example, data);
  if (rule.kind == Rule::Kind::kValues) return gives(data.to_vector<int64_t>());
  return gives(data.shape()) &&
         (rule.kind == Rule::Kind::kFilled ? is_filled_with(data, rule.filling)
                                           : is_counting(data));
}

// `extents` has the wires of the axes that have been needed so far.
Wire SizePattern::compute(Draft& draft, const Formulas& formulas, Wires& extents) const {
  Wires parts;
  for (const Formula& formula : formulas) {
    Wire value = draft.list({formula.base});
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (formula.slopes[i] == 0) continue;
      const auto [input, axis] = axes_[i].places[0];
      if (extents[i] == Wire())
        extents[i] = draft.extent(inputs_[input].wire, static_cast<int64_t>(axis));
      const Wire factor = formula.is_product ? value : draft.list({formula.slopes[i]});
      const Wire product = draft.apply("Mul", {extents[i], factor});
      value = formula.is_product ? product : draft.apply("Add", {value, product});
    }
    parts.push_back(value);
  }
  return draft.join(parts);
}

Draft SizePattern::opened() const {
  Draft draft = *example_;
  draft.inputs = inputs_;
  draft.outputs = outputs_;
  draft.nodes.clear();
  draft.constants.clear();
  draft.site = "sizes";
  Wires extents(axes_.size());
  for (size_t i = 0; i < rules_.size(); ++i) {
    const Rule& rule = rules_[i];
    const DraftConstant& constant = example_->constants[i];
    if (std::ranges::none_of(rule.formulas, &Formula::varies)) {
      draft.constants.push_back(constant);
      continue;
    }
    if (rule.kind == Rule::Kind::kValues && constant.may_leave_one &&
        std::ranges::count_if(rule.formulas, &Formula::varies) == 1) {
      Shape target;
      for (const Formula& formula : rule.formulas)
        target.push_back(formula.varies() ? -1 : formula.base);
      draft.constants.push_back({constant.wire, array(target)});
      continue;
    }
    const Wire list = compute(draft, rule.formulas, extents);
    if (rule.kind == Rule::Kind::kFilled) {
      draft.change("Expand", draft.constant(array(constant.wire.dtype, {}, rule.filling.data())),
                   {list});
    } else if (rule.kind == Rule::Kind::kCounting) {
      const Wire counting = draft.counting(draft.apply("ReduceProd", {list}));
      draft.change("Reshape", counting, {list}, {{"allowzero", 1}});
    }
    draft.nodes.back().outputs = {constant.wire};
  }
  draft.nodes.insert(draft.nodes.end(), example_->nodes.begin(), example_->nodes.end());
  return draft;
}

}  // namespace opdock::onnx::writer
