// The parts of a Trace that follow sizes, and cut it into segments.
#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/memory/leaves.hpp"
#include "core/tracing/trace.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

constexpr size_t kMostReadSizes = 64;

OwnedValue tuple_taking(Outputs tensors) {
  const Few<od_value> items(tensors.size(), od_value{nullptr, OD_TENSOR, 0, {}});
  return OwnedValue(copy_value(tuple_of(span_of(items)), tensors));
}

}  // namespace

void Trace::allow_cuts(Carried& carried, RunSegment run) {
  carried_ = &carried;
  run_segment_ = std::move(run);
}

const Shape* Trace::declared_shape(int leaf) const {
  if (!declared_ || leaf >= std::ssize(*declared_)) return nullptr;
  const std::optional<Shape>& shape = (*declared_)[leaf];
  return shape ? &*shape : nullptr;
}

void Trace::mark_varying(EdgeId edge) {
  if (edge >= std::ssize(varies_)) varies_.resize(edge + 1);
  varies_[edge] = true;
}

std::vector<Tensor*> Trace::operands() const {
  if (!has_cuts()) return {leaves_.begin(), leaves_.end()};
  std::vector<Tensor*> all;
  for (const TensorRef& tensor : carried_->tensors) all.push_back(tensor.get());
  return all;
}

od_size Trace::tensor_size(Tensor& tensor, int axis) {
  if (!is_own(tensor)) return {DescView(od_tensor_desc(&tensor)).extent(axis), 0};
  const EdgeId id = tensor.placeholder()->edge;
  const Edge& edge = graph_.edges[id];
  const Shape* declared =
      edge.source == Edge::Source::kArgument ? declared_shape(edge.index) : nullptr;
  const bool is_declared = declared != nullptr && (*declared)[axis] != OD_UNKNOWN;
  return varies(id) && !is_declared ? sizes_.extent(id, axis)
                                    : od_size{tensor.desc().extent(axis), 0};
}

void Trace::tensor_read_sizes(Tensor& tensor, std::span<od_size> sizes) {
  const auto is_argument = [&] {
    return graph_.edges[edge_of(tensor)].source == Edge::Source::kArgument;
  };
  if (!is_traced(tensor) || carried_ == nullptr || sizes.size() > kMostReadSizes ||
      !(is_argument() || may_cut())) {
    const Shape values = read_integers(context_, *read(tensor));
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = {values[i], 0};
    return;
  }
  EdgeId edge = edge_of(tensor);
  if (!is_argument()) {
    Tensor* operand = &tensor;
    const OwnedValue same = cut({&operand, 1}, [](Context& /*context*/, Inputs operands) {
      TensorRef result = operands[0];
      return tuple_taking({&result, 1});
    });
    edge = edge_of(*Leaves({&same.get(), 1}).tensors()[0]);
  }
  const Override paused(context_.trace, nullptr);
  const Shape values = read_integers(context_, *carried_->tensors[graph_.edges[edge].index]);
  sizes_.guard_extents(edge);
  for (int i = 0; i < std::ssize(sizes); ++i) sizes[i] = sizes_.element(edge, i, values[i]);
}

TensorRef Trace::remade_on(const Device& device, Tensor& tensor) {
  if (device.is_host() || !tensor.device().is_host() || !is_own(tensor)) return nullptr;
  const EdgeId wanted = edge_of(tensor);
  const std::optional<Recipe> recipe = recipe_of(wanted);
  if (!recipe || !recipe->has_sizes || !recipe->arguments.empty()) return nullptr;
  const auto uploaded = [&](Tensor& literal) {
    return core::to(context_, literal, &device, nullptr);
  };
  std::unordered_map<EdgeId, TensorRef> there;
  for (const int index : recipe->nodes) {
    const Node node = graph_.nodes[index];
    Few<TensorRef> held;
    for (const EdgeId input : node.inputs) {
      TensorRef& known = there[input];
      if (!known) known = uploaded(*graph_.literals[graph_.edges[input].index]);
      held.push_back(known);
    }
    if (node.is("integers") && held.empty())
      held.push_back(uploaded(*create(context_, OD_BOOL, Shape{0}, nullptr)));
    Few<Tensor*> inputs;
    for (const TensorRef& input : held) inputs.push_back(input.get());
    const LentValues lent(node.attributes);
    const Attributes attributes(lent.data(), node.attributes.size());
    const Override sized(sized_call, SizedCall{attributes.data(), node.sizes});
    Few<TensorRef> outputs(node.outputs.size());
    if (!add_call(*node.op, span_of(inputs), attributes, {outputs.data(), outputs.size()}))
      return nullptr;
    for (size_t i = 0; i < outputs.size(); ++i) there[node.outputs[i]] = std::move(outputs[i]);
  }
  return there[wanted];
}

void Trace::note_decomposition(const Operator& op, Inputs inputs, Attributes attributes) {
  if (attributes.data() == sized_call.attributes) sizes_.guard_attributes(sized_call.uses);
  if (op.has_flag(OD_OP_TRACES_SIZES)) return;
  for (Tensor* input : inputs) od_tensor_desc(input);
}

void Trace::guard_described() {
  for (const auto* some : {&placeholders_, &saved_}) {
    for (const TensorRef& tensor : *some) {
      Placeholder& state = *tensor->placeholder();
      const bool is_constant = graph_.edges[state.edge].is_constant;
      if (state.was_described.exchange(false) && !is_constant) sizes_.guard_extents(state.edge);
    }
  }
}

bool Trace::holds_at_any_size() {
  guard_described();
  return is_open() && !sizes_.has_guards();
}

// A segment may be run again, when a guard of a later one fails. And a tape cannot cross a cut.
bool Trace::may_cut() const {
  return carried_ != nullptr && !context_.recording && !began_recording_ && !has_recorded_ &&
         !has_effect_nodes_ && assignments_.empty() && cuts_ < registry::kMaxSegments;
}

void Trace::cut_at_call(const Node& node, Inputs inputs, Outputs outputs) {
  sizes_.guard_attributes(node.sizes);
  const OwnedValue result = cut(inputs, [op = node.op, attributes = node.attributes,
                                         count = outputs.size()](Context& context,
                                                                 Inputs operands) {
    const LentValues lent(attributes);
    Few<TensorRef> results(count);
    call_eagerly(context, *op, operands, {lent.data(), attributes.size()}, {results.data(), count});
    return tuple_taking({results.data(), count});
  });
  std::ranges::copy(Leaves({&result.get(), 1}).tensors(), outputs.begin());
}

OwnedValue Trace::cut(Inputs operands, decltype(Cut::run) run) {
  guard_described();
  std::erase_if(placeholders_, [](const TensorRef& tensor) { return tensor->is_unique(); });

  // The segment's results are what forward still holds, and what the cut reads.
  const auto first_slot = static_cast<int>(carried_->tensors.size());
  EdgeIds results;
  std::unordered_map<EdgeId, int> slots;
  const auto slot_of = [&](EdgeId id) {
    if (graph_.edges[id].source == Edge::Source::kArgument) return graph_.edges[id].index;
    const auto [slot, is_new] = slots.try_emplace(id, first_slot + results.size());
    if (is_new) results.push_back(id);
    return slot->second;
  };
  std::set<int> held;
  for (const TensorRef& tensor : placeholders_) {
    const Edge& edge = graph_.edges[tensor->placeholder()->edge];
    if (edge.source == Edge::Source::kArgument ||
        (edge.source == Edge::Source::kNode && !edge.is_constant))
      held.insert(slot_of(tensor->placeholder()->edge));
  }
  Cut cut{{},
          [run = std::move(run), site = site(), training = context_.training](Context& context,
                                                                              Inputs tensors) {
            const AtSite at(context, *site);
            const Override mode(context.training, training);
            try {
              return run(context, tensors);
            } catch (const Error& error) {
              at.rethrow(error);
            }
          }};
  for (Tensor* operand : operands) cut.operands.push_back(slot_of(edge_of(*operand)));

  Segment segment = extract_segment(graph_, producers_, first_node_, results, sizes_.segment());
  segment.parameter_count = parameters_.size();
  segment.cut = std::move(cut);
  segment.given = std::move(given_);
  std::ranges::copy_if(live_slots_, std::back_inserter(segment.dying),
                       [&](int slot) { return !held.contains(slot); });
  OwnedValue given;
  try {
    const Override paused(context_.trace, nullptr);
    given = run_segment_(std::move(segment));
  } catch (...) {
    has_failed_cut_ = true;
    throw;
  }

  ++cuts_;
  first_node_ = graph_.nodes.size();
  sizes_.start_segment();
  std::erase_if(live_slots_, [&](int slot) { return !held.contains(slot); });
  for (int slot = first_slot; slot < std::ssize(carried_->tensors); ++slot)
    live_slots_.push_back(slot);
  const auto argument_in = [&](int slot) {
    return Edge{&carried_->tensors[slot]->desc(), Edge::Source::kArgument, slot};
  };
  for (const auto& [edge, slot] : slots) {
    if (held.contains(slot)) graph_.edges[edge] = argument_in(slot);
  }
  std::vector<TensorRef> outputs;
  for (auto slot = static_cast<int>(first_slot + results.size());
       slot < std::ssize(carried_->tensors); ++slot) {
    const EdgeId edge = graph_.add_edge(argument_in(slot));
    mark_varying(edge);
    outputs.push_back(placeholder(edge, {}));
  }
  std::vector<TensorRef> none(outputs.size());
  given_ = OwnedValue(copy_value(given.get(), none));
  return OwnedValue(copy_value(given.get(), outputs));
}

Segment Trace::last_segment() {
  guard_described();
  // What a parameter is set to must keep its shape.
  for (const Assignment& assignment : assignments_) sizes_.guard_extents(assignment.edge);
  Segment segment;
  if (has_cuts()) {
    segment = extract_segment(graph_, producers_, first_node_, graph_.results, sizes_.segment());
  } else {
    const auto traced = std::make_shared<TracedGraph>(sizes_.segment());
    traced->graph = std::move(graph_);
    segment.traced = traced;
  }
  segment.parameter_count = parameters_.size();
  segment.given = std::move(given_);
  return segment;
}

void Trace::note_error(const Node& node) {
  leaves_behind_error_.clear();
  std::vector<bool> is_seen(graph_.edges.size());
  EdgeIds open;
  const auto add_operands = [&](const Node& user) {
    open.insert(open.end(), user.inputs.begin(), user.inputs.end());
    sizes_.add_sources(user.sizes, open);
  };
  for (add_operands(node); !open.empty();) {
    const EdgeId id = open.back();
    open.pop_back();
    if (!varies(id) || is_seen[id]) continue;
    is_seen[id] = true;
    if (id < std::ssize(producers_) && producers_[id] != kNone) {
      add_operands(graph_.nodes[producers_[id]]);
    } else if (graph_.edges[id].index < std::ssize(leaves_)) {
      leaves_behind_error_.push_back(graph_.edges[id].index);
    }
  }
  std::ranges::sort(leaves_behind_error_);
}

}  // namespace opdock::core
