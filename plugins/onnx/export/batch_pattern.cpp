#include "onnx/export/batch_pattern.hpp"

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

// Marks the extents that are the batch in both drafts.
std::vector<DraftPort> opened_ports(std::vector<DraftPort> ports, int64_t batch,
                                    const std::vector<DraftPort>& others, int64_t size) {
  for (size_t port = 0; port < ports.size(); ++port) {
    for (size_t axis = 0; int64_t & extent : ports[port].shape) {
      if (others[port].shape[axis++] == size && extent == batch) extent = DraftPort::kBatch;
    }
  }
  return ports;
}

void forget_other_extents(std::vector<DraftPort>& ports, const std::vector<DraftPort>& seen,
                          int64_t size) {
  for (size_t port = 0; port < ports.size(); ++port) {
    for (size_t axis = 0; int64_t & extent : ports[port].shape) {
      if (seen[port].shape[axis++] != (extent == DraftPort::kBatch ? size : extent))
        extent = OD_UNKNOWN;
    }
  }
}

}  // namespace

std::optional<BatchPattern::Line> BatchPattern::Line::through(Ints first, int64_t batch,
                                                              Ints second, int64_t size) {
  if (first.size() != second.size()) return std::nullopt;
  Line line{Shape(first.size()), Shape(first.size())};
  for (size_t i = 0; i < first.size(); ++i) {
    int64_t rise = 0;
    if (__builtin_sub_overflow(second[i], first[i], &rise) || rise == INT64_MIN)
      return std::nullopt;
    line.slope[i] = rise / (size - batch);
    if (__builtin_mul_overflow(line.slope[i], batch, &rise) ||
        __builtin_sub_overflow(first[i], rise, &line.offset[i])) {
      return std::nullopt;
    }
  }
  return line;
}

bool BatchPattern::Line::gives(Ints list, int64_t size) const {
  if (list.size() != slope.size()) return false;
  for (size_t i = 0; i < list.size(); ++i) {
    int64_t value = 0;
    if (__builtin_mul_overflow(slope[i], size, &value) ||
        __builtin_add_overflow(value, offset[i], &value) || value != list[i]) {
      return false;
    }
  }
  return true;
}

BatchPattern::BatchPattern(const Draft& example, int64_t batch, const Draft& other, int64_t size)
    : example_(example) {
  require_same_nodes(other, size);
  for (size_t i = 0; i < example.constants.size(); ++i)
    rules_.push_back(rule_for(example.constants[i], batch, other.constants[i].data, size));
  inputs_ = opened_ports(example.inputs, batch, other.inputs, size);
  outputs_ = opened_ports(example.outputs, batch, other.outputs, size);
  confirm(example, batch);
  confirm(other, size);
}

void BatchPattern::confirm(const Draft& draft, int64_t size) {
  require_same_nodes(draft, size);
  for (size_t i = 0; i < rules_.size(); ++i) {
    const DraftConstant& constant = example_.constants[i];
    if (!constant.parameter.empty()) continue;
    if (!follows(rules_[i], constant.data, draft.constants[i].data, size))
      fail_on_constant(constant);
  }
  forget_other_extents(inputs_, draft.inputs, size);
  forget_other_extents(outputs_, draft.outputs, size);
}

void BatchPattern::require_same_nodes(const Draft& draft, int64_t size) const {
  const auto same_port = [](const DraftPort& x, const DraftPort& y) {
    return x.name == y.name && x.wire == y.wire && x.shape.size() == y.shape.size();
  };
  const auto same_constant = [](const DraftConstant& x, const DraftConstant& y) {
    return x.wire == y.wire && x.parameter == y.parameter && x.data.rank() == y.data.rank();
  };
  if (example_.nodes != draft.nodes ||
      !std::ranges::equal(example_.outputs, draft.outputs, same_port) ||
      !std::ranges::equal(example_.constants, draft.constants, same_constant)) {
    fail(OD_UNSUPPORTED, "the block computes something else for a batch of ", size);
  }
}

BatchPattern::Rule BatchPattern::rule_for(const DraftConstant& constant, int64_t batch,
                                          const Tensor& other, int64_t size) {
  const Tensor& data = constant.data;
  if (!constant.parameter.empty() || are_equal(data, other)) return {};
  Rule rule;
  if (data.dtype() == DType::kInt64 && data.rank() == 1)
    rule.values = Line::through(data.to_vector<int64_t>(), batch, other.to_vector<int64_t>(), size);
  if (rule.values) return rule;
  rule.shape = Line::through(data.shape(), batch, other.shape(), size);
  rule.filling = bytes_of(data.elements() > 0 ? data : other).substr(0, size_of(data.dtype()));
  if (!rule.shape || rule.filling.empty()) fail_on_constant(constant);
  return rule;
}

bool BatchPattern::follows(const Rule& rule, const Tensor& example, const Tensor& data,
                           int64_t size) {
  if (rule.values) return rule.values->gives(data.to_vector<int64_t>(), size);
  if (rule.shape)
    return rule.shape->gives(data.shape(), size) && is_filled_with(data, rule.filling);
  return are_equal(example, data);
}

Draft BatchPattern::opened() const {
  Draft draft = example_;
  draft.inputs = inputs_;
  draft.outputs = outputs_;
  draft.nodes.clear();
  draft.constants.clear();
  draft.site = "batch";
  Wire batch;
  const auto compute = [&](const Line& line) {
    if (batch == Wire()) {
      const auto input = std::ranges::find_if(inputs_, [](const DraftPort& port) {
        return !port.shape.empty() && port.shape[0] == DraftPort::kBatch;
      });
      batch = draft.apply("Shape", DType::kInt64, {input->wire}, {{"end", 1}});
    }
    const Wire product = draft.apply("Mul", {batch, draft.list(line.slope)});
    return draft.apply("Add", {product, draft.list(line.offset)});
  };
  for (size_t i = 0; i < rules_.size(); ++i) {
    const Rule& rule = rules_[i];
    const DraftConstant& constant = example_.constants[i];
    if (rule.values && constant.may_leave_one &&
        std::ranges::count(rule.values->slope, 0) + 1 == std::ssize(rule.values->slope)) {
      Shape target = rule.values->offset;
      for (size_t axis = 0; axis < target.size(); ++axis) {
        if (rule.values->slope[axis] != 0) target[axis] = -1;
      }
      draft.constants.push_back({constant.wire, array(target)});
    } else if (rule.values) {
      compute(*rule.values);
      draft.nodes.back().outputs = {constant.wire};
    } else if (rule.shape) {
      const Wire filling = draft.constant(array(constant.wire.dtype, {}, rule.filling.data()));
      draft.change("Expand", filling, {compute(*rule.shape)});
      draft.nodes.back().outputs = {constant.wire};
    } else {
      draft.constants.push_back(constant);
    }
  }
  draft.nodes.insert(draft.nodes.end(), example_.nodes.begin(), example_.nodes.end());
  return draft;
}

}  // namespace opdock::onnx::writer
