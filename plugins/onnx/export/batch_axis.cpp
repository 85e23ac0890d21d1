#include "onnx/export/batch_axis.hpp"

#include "opdock/cpp/movement.hpp"

namespace opdock::onnx::writer {
namespace {

// The same graph for several batch sizes. The first is the example's.
struct Family {
  Shape sizes;
  std::vector<Draft> drafts;
};

// A list of integers, as slope * batch + offset.
struct Line {
  Shape slope, offset;
};

template <class... Parts>
[[noreturn]] void give_up(const Parts&... why) {
  fail(OD_UNSUPPORTED, why...);
}

// The first `count` tensors that have a batch of `from` get one of `to`. They take no memory.
struct Rebatching {
  Value operator()(const Value& value) {
    if (value.is_tensor()) return named(value.key(), rebatched(value.tensor()));
    if (!value.is_container()) return value;
    Value copy = value.kind() == OD_LIST    ? Value::list()
                 : value.kind() == OD_TUPLE ? Value::tuple()
                                            : Value::map();
    for (const Value& item : value.items()) copy.push_back((*this)(item));
    return named(value.key(), std::move(copy));
  }

  Tensor rebatched(const Tensor& tensor) {
    Shape shape = tensor.shape();
    if (shape.empty() || shape[0] != from || count-- <= 0) return tensor;
    shape[0] = to;
    return broadcast_to(scalar(false, tensor), shape);
  }

  int64_t from, to, count;
};

void require_same_nodes(const Draft& a, const Draft& b, int64_t size) {
  const auto same_port = [](const DraftPort& x, const DraftPort& y) {
    return x.name == y.name && x.wire == y.wire && x.shape.size() == y.shape.size();
  };
  const auto same_constant = [](const DraftConstant& x, const DraftConstant& y) {
    return x.wire == y.wire && x.parameter == y.parameter && x.data.rank() == y.data.rank();
  };
  if (a.nodes != b.nodes || !std::ranges::equal(a.outputs, b.outputs, same_port) ||
      !std::ranges::equal(a.constants, b.constants, same_constant)) {
    give_up("the block computes something else for a batch of ", size);
  }
}

// Broadcasting makes 1 special, and a bound that is clamped shows only far from the example.
Family trace_family(const Draft& example, const Block& block, std::span<const Value> arguments,
                    int64_t batch, int64_t batched_inputs) {
  Family family{{batch}, {example}};
  for (const int64_t size : Shape{2, 1, 3, 2 * batch + 128}) {
    if (size == batch) continue;
    Rebatching rebatch{batch, size, batched_inputs};
    std::vector<Value> others;
    for (const Value& argument : arguments) others.push_back(rebatch(argument));
    try {
      family.drafts.push_back(translate(block, others));
    } catch (const Error& error) {
      if (error.code() == OD_OUT_OF_MEMORY) throw;
      give_up("a batch of ", size, " fails: ", error.what());
    }
    family.sizes.push_back(size);
    require_same_nodes(example, family.drafts.back(), size);
  }
  return family;
}

// Through the list that list_of(draft) gives for each size, if there is one.
template <class ListOf>
std::optional<Line> fit(const Family& family, const ListOf& list_of) {
  std::vector<Shape> lists;
  for (const Draft& draft : family.drafts) lists.push_back(list_of(draft));
  const size_t length = lists[0].size();
  if (std::ranges::any_of(lists, [&](const Shape& list) { return list.size() != length; }))
    return std::nullopt;
  Line line{Shape(length), Shape(length)};
  for (size_t i = 0; i < length; ++i) {
    int64_t rise = 0;
    if (__builtin_sub_overflow(lists[1][i], lists[0][i], &rise) || rise == INT64_MIN)
      return std::nullopt;
    line.slope[i] = rise / (family.sizes[1] - family.sizes[0]);
    for (size_t j = 0; j < lists.size(); ++j) {
      int64_t offset = 0;
      if (__builtin_mul_overflow(line.slope[i], family.sizes[j], &offset) ||
          __builtin_sub_overflow(lists[j][i], offset, &offset) ||
          (j > 0 && offset != line.offset[i])) {
        return std::nullopt;
      }
      line.offset[i] = offset;
    }
  }
  return line;
}

// Rewrites the example's graph, so that what differs within the family is computed from the batch.
class Opening {
 public:
  explicit Opening(const Family& family) : family_(family), draft_(family.drafts[0]) {
    std::vector<DraftNode> nodes = std::exchange(draft_.nodes, {});
    draft_.site = "batch";
    open_ports(&Draft::inputs);
    open_ports(&Draft::outputs);
    const std::vector<DraftConstant> constants = std::exchange(draft_.constants, {});
    for (size_t i = 0; i < constants.size(); ++i) {
      varies(i) ? replace(i, constants[i]) : draft_.constants.push_back(constants[i]);
    }
    std::ranges::move(nodes, std::back_inserter(draft_.nodes));
  }

  Draft take() { return std::move(draft_); }

 private:
  void open_ports(std::vector<DraftPort> Draft::*side) {
    for (size_t port = 0; port < (draft_.*side).size(); ++port) {
      Shape& shape = (draft_.*side)[port].shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        Shape extents;
        for (const Draft& draft : family_.drafts)
          extents.push_back((draft.*side)[port].shape[axis]);
        if (std::ranges::min(extents) == std::ranges::max(extents)) continue;
        shape[axis] = extents == family_.sizes ? DraftPort::kBatch : OD_UNKNOWN;
      }
    }
  }

  bool varies(size_t index) const {
    const DraftConstant& first = family_.drafts[0].constants[index];
    if (!first.parameter.empty()) return false;
    const std::string bytes = bytes_of(first.data);
    return std::ranges::any_of(std::span(family_.drafts).subspan(1), [&](const Draft& draft) {
      const Tensor& other = draft.constants[index].data;
      return other.shape() != first.data.shape() || bytes_of(other) != bytes;
    });
  }

  void replace(size_t index, const DraftConstant& constant) {
    const auto data = [index](const Draft& draft) { return draft.constants[index].data; };
    std::optional<Line> line;
    if (constant.wire.dtype == DType::kInt64 && constant.data.rank() == 1)
      line = fit(family_, [&](const Draft& draft) { return data(draft).to_vector<int64_t>(); });
    if (line && constant.may_leave_one &&
        std::ranges::count(line->slope, 0) + 1 == std::ssize(line->slope)) {
      for (size_t i = 0; i < line->slope.size(); ++i) {
        if (line->slope[i] != 0) line->offset[i] = -1;
      }
      return draft_.constants.push_back({constant.wire, array(line->offset)});
    }
    if (line) {
      compute(*line);
    } else {
      const std::optional<Line> shape =
          fit(family_, [&](const Draft& draft) { return data(draft).shape(); });
      const std::string element = only_element(index);
      if (!shape || element.empty()) {
        give_up("a constant, ", name_of(constant.wire.dtype), ' ', constant.data.shape(),
                " for the example, depends on it");
      }
      const Wire filling = draft_.constant(array(constant.wire.dtype, {}, element.data()));
      draft_.change("Expand", filling, {compute(*shape)});
    }
    draft_.nodes.back().outputs = {constant.wire};
  }

  // The bytes of the one value that fills that constant for every size; empty if there is none.
  std::string only_element(size_t index) const {
    std::string all;
    for (const Draft& draft : family_.drafts) all += bytes_of(draft.constants[index].data);
    const auto size = static_cast<size_t>(size_of(family_.drafts[0].constants[index].wire.dtype));
    const bool repeats =
        !all.empty() && all.compare(size, all.size(), all, 0, all.size() - size) == 0;
    return repeats ? all.substr(0, size) : "";
  }

  Wire compute(const Line& line) {
    if (batch_ == Wire()) {
      const auto input = std::ranges::find_if(draft_.inputs, [](const DraftPort& port) {
        return !port.shape.empty() && port.shape[0] == DraftPort::kBatch;
      });
      batch_ = draft_.apply("Shape", DType::kInt64, {input->wire}, {{"end", 1}});
    }
    const Wire product = draft_.apply("Mul", {batch_, draft_.list(line.slope)});
    return draft_.apply("Add", {product, draft_.list(line.offset)});
  }

  const Family& family_;
  Draft draft_;
  Wire batch_;
};

}  // namespace

void open_batch_axis(Draft& draft, const Block& block, std::span<const Value> arguments) {
  const auto first = std::ranges::find_if(
      draft.inputs, [](const DraftPort& input) { return !input.shape.empty(); });
  if (first == draft.inputs.end() || first->shape[0] == 0) return;
  const int64_t batch = first->shape[0];
  // Other inputs may start with the same extent by chance.
  Shape attempts{std::ranges::count_if(draft.inputs, [&](const DraftPort& input) {
    return !input.shape.empty() && input.shape[0] == batch;
  })};
  if (attempts[0] > 1) attempts.push_back(1);
  std::string note;
  for (const int64_t batched_inputs : attempts) {
    try {
      draft = Opening(trace_family(draft, block, arguments, batch, batched_inputs)).take();
      return;
    } catch (const Error& error) {
      if (error.code() != OD_UNSUPPORTED) throw;
      if (note.empty()) note = text("The batch size is fixed, because ", error.what());
    }
  }
  draft.note = note;
}

}  // namespace opdock::onnx::writer
