#include "core/streams/analysis/idioms.hpp"

#include "core/eager/host_data.hpp"
#include "core/graph/passes/passes.hpp"
#include "core/streams/push/stage_plan.hpp"

namespace opdock::core {

IdiomRewriting::IdiomRewriting(Context& context, KnownValues written, TimeAxes time)
    : context_(context),
      written_(std::move(written)),
      graph_(written_.graph()),
      time_(std::move(time)) {
  for (EdgeId edge = 0; edge < std::ssize(graph_.edges); ++edge) {
    is_from_length_.push_back(axis_of(edge) != kNone);
    if (graph_.edges[edge].source == Edge::Source::kArgument && is_signal(edge))
      signals_.push_back(edge);
  }
  for (const Node& node : graph_.nodes) {
    if (std::ranges::none_of(node.inputs, [&](EdgeId edge) { return bool{is_from_length_[edge]}; }))
      continue;
    for (const EdgeId output : node.outputs) is_from_length_[output] = true;
  }
}

Graph IdiomRewriting::run() {
  for (Node& node : std::exchange(graph_.nodes, {})) add(std::move(node));
  for (EdgeId& result : graph_.results) {
    if (merged_.contains(result))
      fail(OD_UNSUPPORTED, "an output has its batch and its time on one axis");
    result = as_signal(result);
  }
  drop_dead(graph_);
  return std::move(graph_);
}

void IdiomRewriting::add(Node node) {
  if (node.outputs.empty() || !is_signal(node.outputs[0]))
    return graph_.nodes.push_back(std::move(node));
  const Override at(site_, node.site);
  const EdgeId output = node.outputs[0];
  if (replace(node)) {
    graph_.nodes.back().outputs = node.outputs;
  } else {
    graph_.nodes.push_back(std::move(node));
  }
  if (!merged_.contains(output)) signals_.push_back(output);
}

// It may also just change the node.
bool IdiomRewriting::replace(Node& node) {
  if (merge_time_first(node) || attend_in_window(node) || keep_ends(node)) return true;
  if (node.is("gather")) return unfold_instead(node);
  if (node.is("scatter")) return overlap_and_add(node);
  if (node.is("resize")) return interpolate(node);
  if (node.is("avg_pool")) return divide_by_count(node);
  if (node.is("add") && interpolate_instead(node)) return true;
  if (node.is("concat") && integer_of(node, "axis") == axis_of(node.outputs[0])) {
    const auto signal =
        std::ranges::find_if(node.inputs, [&](EdgeId edge) { return is_signal(edge); });
    return signal != node.inputs.end() && pad_instead(node, signal - node.inputs.begin());
  }
  shorten_constants(node);
  return false;
}

const Node* IdiomRewriting::maker(EdgeId edge, std::string_view op) const {
  const Node* node = written_.maker(edge);
  return node != nullptr && node->is(op) ? node : nullptr;
}

int64_t IdiomRewriting::integer_of(const Node& node, std::string_view name) const {
  return canonical(NodeCall(graph_, node).infer(context_), name).as.integer;
}

void IdiomRewriting::note_new_edges() {
  time_.axes.resize(graph_.edges.size(), kNone);
  time_.from_signal.resize(graph_.edges.size());
}

EdgeId IdiomRewriting::emit(const char* op, EdgeIds inputs, std::vector<Value> attributes) {
  const EdgeId edge = graph_.emit(
      context_, {&context_.runtime().op(op), std::move(inputs), std::move(attributes), site_});
  note_new_edges();
  return edge;
}

EdgeId IdiomRewriting::literal(DType dtype, Ints shape, const void* data) {
  const TensorRef& tensor = graph_.literals.emplace_back(create(context_, raw(dtype), shape, data));
  const EdgeId edge = graph_.add_edge({&tensor->desc(), Edge::Source::kLiteral,
                                       static_cast<int>(graph_.literals.size() - 1), true});
  note_new_edges();
  return edge;
}

EdgeId IdiomRewriting::number(double value, DType dtype) {
  return emit("cast", {literal(DType::kFloat64, {}, &value)},
              {named("dtype", int64_t{raw(dtype)})});
}

EdgeId IdiomRewriting::moved(EdgeId x, int from, int to) {
  Shape order(graph_.desc(x).rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return emit("transpose", {x}, {named("axes", order)});
}

EdgeId IdiomRewriting::sliced(EdgeId x, int axis, int64_t begin, int64_t end) {
  return emit("slice", {x},
              {named("begin", Shape{begin}), named("end", Shape{end}), named("axes", Shape{axis})});
}

EdgeId IdiomRewriting::padded(EdgeId x, int axis, int64_t before, int64_t after, double value,
                              const char* mode) {
  std::array widths{Shape(graph_.desc(x).rank()), Shape(graph_.desc(x).rank())};
  widths[0][axis] = before;
  widths[1][axis] = after;
  return emit("pad", {x, number(value, graph_.desc(x).dtype())},
              {named("before", widths[0]), named("after", widths[1]), named("mode", mode)});
}

EdgeId IdiomRewriting::unfolded(EdgeId x, int axis, int64_t size, int64_t step) {
  return emit("unfold", {x}, {named("axis", axis), named("size", size), named("step", step)});
}

// A signal between constants, each of a single value.
bool IdiomRewriting::pad_instead(const Node& concat, int64_t place) {
  const int axis = axis_of(concat.outputs[0]);
  const Descriptor& desc = graph_.desc(concat.outputs[0]);
  std::vector<int64_t> order;  // from the signal outwards
  for (int64_t i = place - 1; i >= 0; --i) order.push_back(i);
  for (int64_t i = place + 1; i < std::ssize(concat.inputs); ++i) order.push_back(i);
  if (graph_.desc(concat.inputs[place]).dtype() != desc.dtype()) return false;

  EdgeId longer = concat.inputs[place];
  for (const int64_t i : order) {
    const EdgeId edge = concat.inputs[i];
    const Descriptor& part = graph_.desc(edge);
    if (!graph_.edges[edge].is_constant || part.dtype() != desc.dtype()) return false;
    if (part.is_empty()) continue;
    const auto value = repeated(edge, 1, part.elements());
    if (!value) return false;
    Shape before(desc.rank());
    Shape after(desc.rank());
    (i < place ? before : after)[axis] = part.extent(axis);
    longer = emit("pad", {longer, literal(desc.dtype(), {}, value->data())},
                  {named("before", before), named("after", after)});
  }
  if (longer == concat.inputs[place]) emit("copy", {longer});
  return true;
}

// A signal between the first and the last frames of another, as pre-emphasis is written.
bool IdiomRewriting::keep_ends(const Node& node) {
  const int axis = axis_of(node.outputs[0]);
  // Which frames of its input a slice keeps, if it keeps all else.
  const auto range_of = [&](const Node& slice) -> std::optional<std::pair<int64_t, int64_t>> {
    const Node view{slice.is("slice_axis") ? slice.op : context_.runtime().ops().slice,
                    {slice.inputs[0]},
                    slice.attributes};
    NodeCall call(graph_, view);
    const DescriptorRef whole =
        Descriptor::make(Desc::plain(graph_.desc(slice.inputs[0])), &context_.runtime().cpu());
    call.set_input(0, *whole);
    const registry::Inference inference = call.infer(context_);
    const auto& [part, offset] = inference.results()[0];
    if (axis_of(slice.inputs[0]) != axis || !inference.gives_views() || part->is_empty() ||
        (part->extent(axis) > 1 && part->stride(axis) != whole->stride(axis)) ||
        part->elements() * whole->extent(axis) != whole->elements() * part->extent(axis)) {
      return std::nullopt;
    }
    const int64_t first = offset / size_of(whole->dtype()) / whole->stride(axis);
    return {{first, whole->extent(axis) - first - part->extent(axis)}};
  };
  EdgeId outer = kNone;
  EdgeId inner = kNone;
  std::array<int64_t, 2> ends{};
  if (node.is("slice_update") && is_signal(node.inputs[0]) && is_signal(node.inputs[1])) {
    const auto range = range_of(node);
    if (!range || range->first + range->second == 0) return false;
    outer = node.inputs[0];
    inner = node.inputs[1];
    ends = {range->first, range->second};
  }
  for (const EdgeId input :
       node.is("concat") && integer_of(node, "axis") == axis ? node.inputs : EdgeIds()) {
    if (is_signal(input) && std::exchange(inner, input) == kNone) continue;
    const Node* slice =
        maker(input, "slice") != nullptr ? maker(input, "slice") : maker(input, "slice_axis");
    const auto range = slice != nullptr && !is_signal(input) && is_signal(slice->inputs[0])
                           ? range_of(*slice)
                           : std::nullopt;
    const int side = inner == kNone ? 0 : 1;
    if (!range || (side == 0 ? range->first : range->second) != 0 || ends[side] != 0 ||
        (outer != kNone && outer != slice->inputs[0]))
      return false;
    outer = slice->inputs[0];
    ends[side] = graph_.desc(input).extent(axis);
  }
  if (outer == kNone || inner == kNone || graph_.desc(outer).dtype() != graph_.desc(inner).dtype())
    return false;
  if (outer == inner && node.is("concat") && std::ranges::max(ends) == 1) {
    padded(inner, axis, ends[0], ends[1], 0, "edge");
    return true;
  }
  Shape inner_shape = shape_of(node.outputs[0]);
  inner_shape[axis] -= ends[0] + ends[1];
  if (shape_of(outer) != shape_of(node.outputs[0]) || shape_of(inner) != inner_shape) return false;
  const EdgeId is_end =
      padded(for_each_frame(number(0, DType::kBool), inner), axis, ends[0], ends[1], 1);
  emit("where", {is_end, outer, padded(inner, axis, ends[0], ends[1])});
  return true;
}

// A reshape that merges a batch with time has one sample's frames after another's. Where each row
// is treated alike until they are taken apart again, time may as well come first.
bool IdiomRewriting::merge_time_first(const Node& node) {
  const EdgeId output = node.outputs[0];
  const auto known =
      std::ranges::find_if(node.inputs, [&](EdgeId edge) { return merged_.contains(edge); });
  const int64_t rows = known != node.inputs.end() ? merged_[*known] : 1;
  const auto outside = [&](EdgeId edge) {
    return element_count(graph_.desc(edge).shape().first(axis_of(edge)));
  };
  if (const EdgeId x = node.inputs[0];
      node.is("reshape") && outside(x) != outside(output) &&
      outside(x) * frames_of(x) == outside(output) * frames_of(output)) {
    const bool merges =
        rows == 1 && outside(x) > outside(output) && outside(x) % outside(output) == 0;
    if (!merges && outside(output) != rows * outside(x)) return false;
    if (merges) merged_[output] = outside(x) / outside(output);
    const Shape apart = merges ? Shape{outside(output), merged_[output], frames_of(x), -1}
                               : Shape{outside(x), frames_of(output), rows, -1};
    reshaped(moved(reshaped(x, apart), 1, 2), shape_of(output));
    return true;
  }
  if (rows == 1) return false;
  const bool joins_others = std::ranges::any_of(node.inputs, [&](EdgeId edge) {
    return is_signal(edge) && (!merged_.contains(edge) || merged_[edge] != rows);
  });
  if (joins_others || time_node(context_, graph_, node, time_, std::cref(written_)).timing.kind !=
                          Timing::Kind::kPerFrame)
    refuse_node(*node.site, node.op->name,
                "it works along an axis that has the batch and time merged");
  for (const EdgeId edge : node.outputs) merged_[edge] = rows;
  return false;
}

// A divisor that leaves out the padding is the average of ones that counts it.
bool IdiomRewriting::divide_by_count(const Node& pool) {
  const int axis = axis_of(pool.outputs[0]);
  const NodeCall call(graph_, pool);
  const registry::Inference inference = call.infer(context_);
  const Ints padding = canonical_ints(inference, "padding");
  if (axis < 2 || canonical(inference, "count_padding").as.integer != 0 ||
      padding[axis - 2] + padding[axis - 2 + padding.size() / 2] == 0) {
    return false;
  }
  std::vector<Value> attributes = pool.attributes;
  std::erase_if(attributes, [](const Value& old) { return old.key() == "count_padding"; });
  attributes.push_back(named("count_padding", true));

  const EdgeId means = emit("avg_pool", pool.inputs, attributes);
  const EdgeId line =
      emit("slice", pool.inputs, {named("begin", Shape{0, 0}), named("end", Shape{1, 1})});
  const uint8_t one = 1;
  const EdgeId ones = emit("cast", {for_each_frame(literal(DType::kUInt8, {}, &one), line)},
                           {named("dtype", int64_t{raw(graph_.desc(means).dtype())})});
  emit("divide", {means, emit("avg_pool", {ones}, attributes)});
  return true;
}

}  // namespace opdock::core
