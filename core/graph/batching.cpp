#include "core/graph/batching.hpp"

#include <numeric>

namespace opdock::core {
namespace {

Shape after(int64_t first, Ints rest) {
  Shape all{first};
  all.insert(all.end(), rest.begin(), rest.end());
  return all;
}

Layout inside_batch(Layout layout) {
  for (int& axis : layout.order) ++axis;
  layout.order.insert(layout.order.begin(), 0);
  return layout;
}

class Batcher {
 public:
  Batcher(Context& context, Graph& graph, int64_t width)
      : context_(context), graph_(graph), width_(width), wide_(graph.edges.size(), kNone) {}

  void run(std::span<const DescriptorRef> arguments) {
    for (EdgeId edge = 0; edge < std::ssize(wide_); ++edge) {
      if (graph_.edges[edge].source != Edge::Source::kArgument) continue;
      const int index = graph_.edges[edge].index;
      graph_.edges[edge].source = Edge::Source::kNode;
      if (index >= std::ssize(arguments)) continue;  // no node reads it
      const Descriptor& one = *arguments[index];
      const Desc all =
          Desc::dense(one.dtype(), after(width_, one.shape()), inside_batch(one.layout()));
      wide_[edge] =
          graph_.add_edge({Descriptor::make(all, one.device()), Edge::Source::kArgument, index});
    }
    const std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    for (const Node& node : nodes) {
      site_ = node.site;
      if (std::ranges::none_of(node.inputs, [&](EdgeId edge) { return is_wide(edge); })) {
        graph_.nodes.push_back(node);
        continue;
      }
      const EdgeIds results = widened(node);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        wide_[node.outputs[i]] = results.at(i);
        if (!std::ranges::equal(graph_.desc(results[i]).shape(), wide_shape(node.outputs[i])))
          refuse(node);
      }
    }
    for (EdgeId& result : graph_.results) {
      const auto last = std::ranges::find(nodes, EdgeIds{result}, &Node::outputs);
      const Layout layout = inside_batch(last != nodes.end() && last->wanted_layout
                                             ? *last->wanted_layout
                                             : Layout::plain(graph_.desc(result).rank()));
      result = emit("copy", {spread(result)}, {named("layout", layout.tag())});
      graph_.nodes.back().wanted_layout = layout;
    }
  }

 private:
  [[noreturn]] static void refuse(const Node& node) {
    fail(OD_UNSUPPORTED, node.op->name, " has no rule for a batch");
  }

  bool is_wide(EdgeId edge) const { return wide_[edge] != kNone; }
  Shape wide_shape(EdgeId edge) const { return after(width_, graph_.desc(edge).shape()); }

  EdgeId emit(const char* op, EdgeIds inputs, std::vector<Value> attributes = {}) {
    return graph_.emit(
        context_, {&context_.runtime().op(op), std::move(inputs), std::move(attributes), site_});
  }
  EdgeIds emit_like(const Node& node, EdgeIds inputs, std::vector<Value> attributes) {
    emit(node.op->name, std::move(inputs), std::move(attributes));
    return graph_.nodes.back().outputs;
  }
  EdgeId reshaped(EdgeId edge, const Shape& shape) {
    return emit("reshape", {edge}, {named("shape", shape)});
  }

  // With the batch axis, whether or not it differs along that.
  EdgeId spread(EdgeId edge) {
    return is_wide(edge) ? wide_[edge]
                         : emit("broadcast_to", {edge}, {named("shape", wide_shape(edge))});
  }
  // As it broadcasts to a batch of tensors of that rank.
  EdgeId aligned(EdgeId edge, int rank) {
    if (!is_wide(edge)) return edge;
    Shape fresh(rank - graph_.desc(edge).rank());
    std::iota(fresh.begin(), fresh.end(), 1);
    return fresh.empty() ? wide_[edge] : emit("expand_dims", {wide_[edge]}, {named("axes", fresh)});
  }

  EdgeIds widened(const Node& node) {
    const auto is = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::count(names, node.op->name) > 0;
    };
    const EdgeId x = node.inputs[0];
    const int rank = graph_.desc(node.outputs[0]).rank();
    EdgeIds inputs = node.inputs;
    if (node.is("copy")) return {wide_[x]};
    if (node.op->has_flag(OD_OP_ELEMENTWISE) || is({"matmul", "attention"})) {
      for (EdgeId& input : inputs) {
        if (node.is("matmul") && graph_.desc(input).rank() < 2) refuse(node);
        input = node.is("attention") && &input < inputs.data() + 3 ? spread(input)
                                                                   : aligned(input, rank);
      }
      return emit_like(node, inputs, node.attributes);
    }
    if (is({"lstm", "gru", "rnn"})) return widened_recurrence(node);
    if (is({"concat", "stack"})) {
      for (EdgeId& input : inputs) input = spread(input);
      return emit_like(node, inputs, with_later_axes(node));
    }
    if (node.is("slice_update"))
      return emit_like(node, {spread(x), aligned(inputs[1], rank)}, with_later_axes(node));
    if (std::any_of(inputs.begin() + 1, inputs.end(), [&](EdgeId edge) { return is_wide(edge); }))
      refuse(node);
    inputs[0] = wide_[x];
    if (is({"reshape", "squeeze"})) return {reshaped(inputs[0], wide_shape(node.outputs[0]))};
    if (node.is("broadcast_to"))
      return {
          emit("broadcast_to", {aligned(x, rank)}, {named("shape", wide_shape(node.outputs[0]))})};
    if (is({"quantized_matmul", "rfft", "irfft"})) return emit_like(node, inputs, node.attributes);
    if (is({"conv", "conv_transpose", "max_pool", "avg_pool", "quantized_conv"})) {
      Shape shape = to_shape(graph_.desc(x).shape());
      shape[0] *= width_;
      inputs[0] = reshaped(inputs[0], shape);
      return {reshaped(emit_like(node, inputs, node.attributes)[0], wide_shape(node.outputs[0]))};
    }
    if (!is({"transpose", "expand_dims", "slice", "slice_axis", "split", "gather", "pad", "unfold",
             "resize", "softmax", "layer_norm", "cumsum", "sum", "mean", "prod", "max", "min",
             "argmax", "argmin"})) {
      refuse(node);
    }
    return emit_like(node, inputs, with_later_axes(node));
  }

  // Its attributes, with every axis one further on.
  std::vector<Value> with_later_axes(const Node& node) const {
    const NodeCall call(graph_, node);
    const registry::Inference inference = call.infer(context_);
    std::vector<Value> attributes = node.attributes;
    const auto later = [](int64_t axis) { return axis < 0 ? axis : axis + 1; };
    const auto given = [&](std::string_view key) {
      const auto found = std::ranges::find(attributes, key, &Value::key);
      return found != attributes.end() && !found->is_none()
                 ? std::optional(found->kind() == OD_INT ? Shape{found->integer()} : found->ints())
                 : std::nullopt;
    };
    for (const od_value& known : inference.attributes()) {
      const std::string key = known.key;
      Value value;
      if (key == "axis" && known.kind == OD_INT) value = later(known.as.integer);
      if (key == "before" || key == "after") value = after(0, canonical_ints(inference, key));
      if (key == "axes") {
        // Those that are left out count from 0: one for each bound of a slice, or else all.
        Shape axes(given("begin") ? given("begin")->size() : graph_.desc(node.inputs[0]).rank());
        std::iota(axes.begin(), axes.end(), 0);
        if (!given("begin") && known.kind == OD_INTS)
          axes = to_shape(canonical_ints(inference, key));
        axes = given(key).value_or(axes);
        std::ranges::transform(axes, axes.begin(), later);
        value = node.is("transpose") ? after(0, axes) : axes;
      }
      if (value.is_none()) continue;
      std::erase_if(attributes, [&](const Value& old) { return old.key() == key; });
      attributes.push_back(named(key, std::move(value)));
    }
    return attributes;
  }

  // The batch joins the layer's own.
  EdgeIds widened_recurrence(const Node& node) {
    const size_t first_state = node.inputs.size() - (node.outputs.size() - 1);
    const Value swap = named("axes", Shape{1, 0, 2, 3});
    const Shape x = to_shape(graph_.desc(node.inputs[0]).shape());
    EdgeIds inputs = node.inputs;
    inputs[0] =
        reshaped(emit("transpose", {spread(inputs[0])}, {swap}), {x[0], width_ * x[1], x[2]});
    for (size_t i = 1; i < inputs.size(); ++i) {
      if (i < first_state && is_wide(inputs[i])) refuse(node);
      if (i >= first_state) inputs[i] = reshaped(spread(inputs[i]), {width_ * x[1], -1});
    }
    EdgeIds results = emit_like(node, inputs, node.attributes);
    results[0] = emit("transpose", {reshaped(results[0], {x[0], width_, x[1], -1})}, {swap});
    for (size_t i = 1; i < results.size(); ++i)
      results[i] = reshaped(results[i], {width_, x[1], -1});
    return results;
  }

  Context& context_;
  Graph& graph_;
  int64_t width_;
  EdgeIds wide_;  // of each edge that differs from call to call
  std::shared_ptr<const Site> site_;
};

}  // namespace

Graph batched(Context& context, Graph graph, std::span<const DescriptorRef> arguments,
              int64_t width) {
  Batcher(context, graph, width).run(arguments);
  return graph;
}

}  // namespace opdock::core
