// Constants that are as long as the signal: the same for each frame, or following from its number.
#include "core/eager/host_data.hpp"
#include "core/streams/analysis/idioms.hpp"
#include "core/streams/push/stage_plan.hpp"

namespace opdock::core {

void IdiomRewriting::shorten_constants(Node& node) {
  const EdgeId output = node.outputs[0];
  const int from_end = axis_of(output) - graph_.desc(output).rank();
  const auto signal =
      std::ranges::find_if(node.inputs, [&](EdgeId edge) { return is_signal(edge); });
  const EdgeId like = signal != node.inputs.end() ? *signal : kNone;
  const int64_t along = node.is("concat") ? integer_of(node, "axis") : 0;
  for (EdgeId& input : node.inputs) {
    if (input >= std::ssize(is_from_length_) || time_.from_signal[input] || !is_from_length_[input])
      continue;
    if (axis_of(input) == kNone && is_constant(input)) {
      // Whether it really depends on the length shows in its value.
      const Descriptor& desc = graph_.literals.emplace_back(written_(input))->desc();
      input = graph_.add_edge(
          {&desc, Edge::Source::kLiteral, static_cast<int>(graph_.literals.size() - 1), true});
      note_new_edges();
      continue;
    }
    const bool is_first_state = is_recurrent(node) && axis_of(node.inputs[0]) == 1;
    const bool may_repeat = like != kNone && (node.op->has_flag(OD_OP_ELEMENTWISE) ||
                                              node.is("concat") || is_first_state);
    const std::optional<EdgeId> frame =
        may_repeat ? one_frame(input, is_first_state ? -2 : from_end) : std::nullopt;
    if (!frame) {
      if (merged_.contains(output))
        refuse_node(*node.site, node.op->name,
                    "it counts along an axis that has the batch and time merged");
      input = as_signal(input);
    } else if (node.is("concat")) {  // as a speaker's embedding is joined to every frame
      input = for_each_frame(*frame, sliced(like, static_cast<int>(along), 0, 1));
    } else if (is_first_state) {  // of a layer that runs within each frame, so that time is its
                                  // batch
      const EdgeId line = emit(
          "slice", {like},
          {named("begin", Shape{0, 0}), named("end", Shape{1, 1}), named("axes", Shape{0, 2})});
      input = for_each_frame(*frame, emit("squeeze", {line}, {named("axes", Shape{0})}));
    } else {
      input = *frame;
    }
  }
}

// The constant for each frame of the signal, whatever that holds.
EdgeId IdiomRewriting::for_each_frame(EdgeId constant, EdgeId signal) {
  return emit("where", {emit("equal", {signal, signal}), constant, constant});
}

// Cuts a constant into `rows` runs of `count` pieces. The first piece of each run, if the others
// are like it.
std::optional<std::vector<std::byte>> IdiomRewriting::repeated(EdgeId edge, int64_t rows,
                                                               int64_t count) const {
  std::vector<std::byte> all(graph_.desc(edge).elements() * size_of(graph_.desc(edge).dtype()));
  read(context_, *written_(edge), all);
  const int64_t run = std::ssize(all) / rows;
  const int64_t piece = run / count;
  std::vector<std::byte> firsts;
  for (auto start = all.begin(); start != all.end(); start += run) {
    if (!std::equal(start + piece, start + run, start)) return std::nullopt;
    firsts.insert(firsts.end(), start, start + piece);
  }
  return firsts;
}

// Of a constant that is as long as the signal, and the same throughout, as zeros_like gives.
std::optional<EdgeId> IdiomRewriting::one_frame(EdgeId edge, int from_end) {
  const Descriptor& desc = graph_.desc(edge);
  const int axis = desc.rank() + from_end;
  if (!graph_.edges[edge].is_constant || axis < 0 || desc.extent(axis) == 1 || desc.is_empty())
    return std::nullopt;
  const auto frame = repeated(edge, element_count(desc.shape().first(axis)), desc.extent(axis));
  if (!frame) return std::nullopt;
  Shape shape(desc.shape().begin(), desc.shape().end());
  shape[axis] = 1;
  return literal(desc.dtype(), shape, frame->data());
}

// Of rank 1, and with as many frames as `edge`: one element of the earliest signal that is that
// long, or else nearly. kNone if there is none.
EdgeId IdiomRewriting::line_like(EdgeId edge) {
  const auto lack = [&](EdgeId signal) {
    return static_cast<uint64_t>(frames_of(edge) - frames_of(signal));
  };
  const EdgeId signal = std::ranges::min(signals_, {}, lack);
  if (lack(signal) > static_cast<uint64_t>(frames_of(edge) / 4) || graph_.desc(signal).is_empty())
    return kNone;
  Shape end(graph_.desc(signal).rank(), 1);
  end[axis_of(signal)] = INT64_MAX;
  const EdgeId line = reshaped(
      emit("slice", {signal}, {named("begin", Shape(end.size())), named("end", end)}), {-1});
  return lack(signal) == 0 ? line : padded(line, 0, static_cast<int64_t>(lack(signal)), 0);
}

// Computes it frame by frame, where its ranges become counters. What cannot be stays as it is.
EdgeId IdiomRewriting::as_signal(EdgeId edge) {
  const Node* written = written_.maker(edge);
  if (time_.from_signal[edge] || axis_of(edge) < 0 || written == nullptr) return edge;
  if (const auto known = as_signals_.find(edge); known != as_signals_.end()) return known->second;
  const Override at(site_, written->site);
  Node node = *written;
  for (EdgeId& output : node.outputs) {
    const EdgeId fresh = graph_.add_edge({graph_.edges[output].desc});
    note_new_edges();
    time_.axes[fresh] = axis_of(output);
    time_.from_signal[fresh] = true;
    as_signals_[std::exchange(output, fresh)] = fresh;
  }
  if (std::ranges::any_of(node.inputs, [&](EdgeId input) { return axis_of(input) != kNone; })) {
    // One is enough for the idioms to see a signal. Indices and what they are put into stay
    // constants.
    EdgeId& first =
        node.is("scatter") ? node.inputs[2] : *std::ranges::find_if(node.inputs, [&](EdgeId input) {
          return axis_of(input) != kNone;
        });
    first = as_signal(first);
    if (!is_signal(first)) return as_signals_[edge] = edge;
    add(std::move(node));
    return as_signals_[edge];
  }
  const EdgeId line = node.is("arange") || node.is("broadcast_to") ? line_like(edge) : kNone;
  if (line == kNone) return as_signals_[edge] = edge;
  const DType dtype = graph_.desc(edge).dtype();
  if (node.is("arange")) {
    const auto as = [&](EdgeId x, DType wanted) {
      return emit("cast", {x}, {named("dtype", int64_t{raw(wanted)})});
    };
    const DType wide = is_float(dtype) ? DType::kFloat64 : DType::kInt64;
    const EdgeId one = number(1, DType::kInt64);
    const EdgeId count =
        emit("subtract", {emit("cumsum", {for_each_frame(one, line)}, {named("axis", 0)}), one});
    as(emit("add", {emit("multiply", {as(count, wide), as(node.inputs[1], wide)}),
                    as(node.inputs[0], wide)}),
       dtype);
  } else {
    Shape frame = shape_of(edge);
    Shape upright(frame.size(), 1);
    upright[axis_of(edge)] = std::exchange(frame[axis_of(edge)], 1);
    for_each_frame(emit("broadcast_to", node.inputs, {named("shape", frame)}),
                   reshaped(line, upright));
  }
  graph_.nodes.back().outputs = node.outputs;
  return node.outputs[0];
}

}  // namespace opdock::core
