#include "core/streams/analysis/idioms.hpp"

#include "core/eager/host_data.hpp"
#include "core/graph/passes/passes.hpp"

namespace opdock::core {
namespace {

class Rewriter {
 public:
  Rewriter(Context& context, Graph& graph, std::span<const int> axes, const EdgeValues& constants)
      : context_(context), graph_(graph), axes_(axes), constants_(constants) {}

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      site_ = node.site;
      if (!node.outputs.empty() && is_signal(node.outputs[0]) && replace(node)) {
        graph_.nodes.back().outputs = node.outputs;
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    drop_dead(graph_);
  }

 private:
  bool is_signal(EdgeId edge) const {
    return !graph_.edges[edge].is_constant && axes_[edge] != kNone;
  }

  // True if the last node that it has added takes this one's place. It may also just change it.
  bool replace(Node& node) {
    const int axis = axes_[node.outputs[0]];
    const auto signal =
        std::ranges::find_if(node.inputs, [&](EdgeId edge) { return is_signal(edge); });
    if (signal == node.inputs.end()) return false;
    if (node.is("avg_pool")) return divide_by_count(node, axis);
    if (node.op->has_flag(OD_OP_ELEMENTWISE)) {
      const int from_end = axis - graph_.desc(node.outputs[0]).rank();
      for (EdgeId& input : node.inputs) input = one_frame(input, from_end).value_or(input);
    } else if (node.is("concat")) {
      const int64_t along = canonical(NodeCall(graph_, node).infer(context_), "axis").as.integer;
      if (along == axis) return pad_instead(node, signal - node.inputs.begin(), axis);
      repeat_constants(node, *signal, along);
    } else if ((node.is("lstm") || node.is("gru")) && axes_[node.inputs[0]] == 1) {
      repeat_first_states(node);
    }
    return false;
  }

  EdgeId emit(const char* op, EdgeIds inputs, std::vector<Value> attributes = {}) {
    return graph_.emit(
        context_, {&context_.runtime().op(op), std::move(inputs), std::move(attributes), site_});
  }

  EdgeId literal(DType dtype, Ints shape, const void* data) {
    const TensorRef& tensor =
        graph_.literals.emplace_back(create(context_, raw(dtype), shape, data));
    tensor->storage().mark_constant();
    return graph_.add_edge({&tensor->desc(), Edge::Source::kLiteral,
                            static_cast<int>(graph_.literals.size() - 1), true});
  }

  // The constant for each frame of the signal, whatever that holds.
  EdgeId for_each_frame(EdgeId constant, EdgeId signal) {
    return emit("where", {emit("equal", {signal, signal}), constant, constant});
  }

  // Cuts a constant into `rows` runs of `count` pieces. The first piece of each run, if the others
  // are like it.
  std::optional<std::vector<std::byte>> repeated(EdgeId edge, int64_t rows, int64_t count) const {
    std::vector<std::byte> all(graph_.desc(edge).elements() * size_of(graph_.desc(edge).dtype()));
    read(context_, *constants_[edge], all);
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
  std::optional<EdgeId> one_frame(EdgeId edge, int from_end) {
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

  // Such constants joined to every frame, as a speaker's embedding is.
  void repeat_constants(Node& concat, EdgeId signal, int64_t along) {
    const Descriptor& desc = graph_.desc(signal);
    if (desc.is_empty()) return;
    for (EdgeId& input : concat.inputs) {
      const std::optional<EdgeId> frame = one_frame(input, axes_[signal] - desc.rank());
      if (!frame) continue;
      const EdgeId line =
          emit("slice_axis", {signal}, {named("axis", along), named("begin", 0), named("end", 1)});
      input = for_each_frame(*frame, line);
    }
  }

  // Of a recurrent layer that runs within each frame, so that time is its batch.
  void repeat_first_states(Node& layer) {
    for (EdgeId& state : std::span(layer.inputs).last(layer.outputs.size() - 1)) {
      const std::optional<EdgeId> frame = one_frame(state, -2);
      if (!frame) continue;
      const EdgeId line = emit(
          "slice", {layer.inputs[0]},
          {named("begin", Shape{0, 0}), named("end", Shape{1, 1}), named("axes", Shape{0, 2})});
      state = for_each_frame(*frame, emit("squeeze", {line}, {named("axes", Shape{0})}));
    }
  }

  // A signal between constants, each of a single value.
  bool pad_instead(const Node& concat, int64_t place, int axis) {
    const Descriptor& desc = graph_.desc(concat.outputs[0]);
    std::vector<int64_t> order;  // from the signal outwards
    for (int64_t i = place - 1; i >= 0; --i) order.push_back(i);
    for (int64_t i = place + 1; i < std::ssize(concat.inputs); ++i) order.push_back(i);
    if (graph_.desc(concat.inputs[place]).dtype() != desc.dtype()) return false;

    EdgeId padded = concat.inputs[place];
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
      padded = emit("pad", {padded, literal(desc.dtype(), {}, value->data())},
                    {named("before", before), named("after", after)});
    }
    if (padded == concat.inputs[place]) emit("copy", {padded});
    return true;
  }

  // A divisor that leaves out the padding is the average of ones that counts it.
  bool divide_by_count(const Node& pool, int axis) {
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

  Context& context_;
  Graph& graph_;
  std::span<const int> axes_;
  const EdgeValues& constants_;
  std::shared_ptr<const Site> site_;
};

}  // namespace

void rewrite_idioms(Context& context, Graph& graph, std::span<const int> axes,
                    const EdgeValues& constants) {
  Rewriter(context, graph, axes, constants).run();
}

}  // namespace opdock::core
