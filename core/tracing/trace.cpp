#include "core/tracing/trace.hpp"

#include "core/gradients/backward.hpp"
#include "core/gradients/tape.hpp"
#include "registry/limits.hpp"
#include "registry/selector.hpp"

namespace opdock::core {
namespace {

// Enough for a shape, a flag or a sampling rate.
constexpr int64_t kMostGuardedElements = 64;

bool can_guard(const Descriptor& desc) {
  return !is_float(desc.dtype()) && desc.elements() <= kMostGuardedElements;
}

}  // namespace

Trace::Trace(Context& context, Inputs leaves, Guard& guard)
    : context_(context),
      leaves_(leaves),
      began_recording_(context.recording),
      guard_(guard),
      first_order_(context.runtime().next_id()),
      sizes_(graph_, first_order_) {
  context.trace = this;
}

Trace::~Trace() {
  context_.trace = nullptr;
  for (const auto* some : {&placeholders_, &saved_}) {
    for (const TensorRef& tensor : *some) tensor->placeholder()->trace = nullptr;
  }
}

EdgeId Trace::add_source(const Tensor& outside, Edge::Source source, size_t index,
                         bool is_constant) {
  const EdgeId edge =
      graph_.add_edge({&outside.desc(), source, static_cast<int>(index), is_constant});
  if (outside.is_tracked()) gates_[edge] = make_ref<Gate>(context_.runtime(), outside);
  return edge;
}

TensorRef Trace::source_placeholder(EdgeId edge) {
  const auto gate = gates_.find(edge);
  return placeholder(edge, {gate != gates_.end() ? gate->second : nullptr});
}

std::vector<TensorRef> Trace::arguments() {
  std::vector<TensorRef> tensors;
  for (size_t i = 0; i < leaves_.size(); ++i) {
    const size_t first = guard_.first_same(i);
    if (first < i) {
      tensors.push_back(tensors[first]);
      continue;
    }
    const EdgeId edge = add_source(*leaves_[i], Edge::Source::kArgument, i, false);
    const Shape* declared = declared_shape(static_cast<int>(i));
    const bool is_fixed = declared != nullptr && std::ranges::count(*declared, OD_UNKNOWN) == 0;
    if (is_open() && !is_fixed) mark_varying(edge);
    tensors.push_back(source_placeholder(edge));
  }
  return tensors;
}

bool Trace::is_traced(Tensor& tensor) const {
  const Placeholder* placeholder = tensor.placeholder();
  return (placeholder != nullptr && placeholder->trace == this) ||
         real(context_, tensor).storage().is_exposed();
}

EdgeId Trace::edge_of(Tensor& tensor) {
  const Placeholder* placeholder = tensor.placeholder();
  if (placeholder != nullptr && placeholder->trace == this) return placeholder->edge;
  Tensor& literal = real(context_, tensor);
  if (const auto known = literal_edges_.find(&literal); known != literal_edges_.end())
    return known->second;
  graph_.literals.emplace_back(&literal);
  literal.storage().mark_planned_on();
  return literal_edges_[&literal] = graph_.add_edge({&literal.desc(), Edge::Source::kLiteral,
                                                     static_cast<int>(graph_.literals.size() - 1),
                                                     !literal.storage().is_exposed()});
}

TensorRef Trace::placeholder(EdgeId edge, Link link) {
  static constexpr auto kUnknown = [] {
    std::array<int64_t, registry::kMaxRank> extents{};
    extents.fill(OD_UNKNOWN);
    return extents;
  }();
  const DescriptorRef& desc = graph_.edges[edge].desc;
  auto state = std::make_unique<Placeholder>();
  state->trace = this;
  state->edge = edge;
  state->varies = varies(edge);
  state->outline = {sizeof(od_desc), raw(desc->dtype()), desc->rank(), 0, kUnknown.data(), nullptr,
                    nullptr,         desc->device(),     nullptr,      0};
  TensorRef tensor = make_ref<Tensor>(desc, std::move(state));
  tensor->set_link(std::move(link));
  return placeholders_.emplace_back(std::move(tensor));
}

TensorRef Trace::save(Tensor& tensor) {
  saved_.push_back(placeholder(edge_of(tensor), {}));
  placeholders_.pop_back();
  return saved_.back();
}

std::shared_ptr<const Site> Trace::site() {
  Site now{block_path(context_), registry::or_empty(context_.label), rule_scope(context_)};
  if (!last_site_ || last_site_->block != now.block || last_site_->label != now.label ||
      last_site_->scope != now.scope) {
    last_site_ = std::make_shared<const Site>(std::move(now));
  }
  return last_site_;
}

// A node that decomposed only when it ran would leave the whole graph without a plan.
bool Trace::needs_decomposition(const Call& call, const registry::Inference& inference) {
  if (shows_lengths_ && call.op->name == std::string_view("pad")) return false;
  if (!inference.may_decompose() || inference.must_decompose()) return inference.must_decompose();
  if (keeps_) return !keeps_(*call.op);
  if (context_.dispatcher().catalog().kernels(call.op->name).empty()) return true;
  Call here = context_.in_context(call);
  here.scope = rule_scope(context_);
  if (inference.gives_views() || !list_options(context_.dispatcher(), here).empty()) return false;
  const SelectionRef selection = context_.select_if_any(call);
  return selection && selection->how == Selection::How::kDecomposition;
}

bool Trace::add_call(const Operator& op, Inputs inputs, Attributes attributes, Outputs outputs) {
  Node node{&op};
  if (attributes.data() == sized_call.attributes)
    node.sizes.assign(sized_call.uses.begin(), sized_call.uses.end());
  const bool shows_length =
      shows_lengths_ &&
      (node.is("arange") || (node.is("broadcast_to") && is_float(inputs[0]->desc().dtype())));
  if (node.is_pure() && !node.is_open() && !shows_length &&
      std::ranges::none_of(inputs, [&](Tensor* input) { return is_traced(*input); })) {
    return false;
  }
  if (graph_.nodes.size() >= registry::kMaxTraceNodes) {
    abandon(text("it makes more than ", registry::kMaxTraceNodes, " calls"));
    return false;
  }
  for (Tensor* input : inputs) node.inputs.push_back(edge_of(*input));
  for (const od_value& attribute : attributes)
    node.attributes.emplace_back(od_get_api(), attribute);

  const NodeCall call(graph_, node);
  std::optional<registry::Inference> inference;
  try {
    inference.emplace(od_get_api(), call.get(), context_.runtime().cpu(),
                      context_.dispatcher().machine());
  } catch (const Error&) {
    note_error(node);
    throw;
  }
  check_result_count(op, inference->results().size(), outputs.size());
  if (std::ranges::any_of(inference->results(),
                          [](const auto& result) { return result.desc->is_dynamic(); })) {
    if (!may_cut() || op.has_flag(OD_OP_EFFECTS)) {
      abandon(text("the shape that ", op.name, " gives depends on data"));
      return false;
    }
    cut_at_call(node, inputs, outputs);
  } else if (needs_decomposition(call.get(), *inference)) {
    note_decomposition(op, inputs, attributes);
    decompose(context_, call.get(), *inference, inputs, outputs);
  } else {
    add_node(std::move(node), outputs);
  }
  return true;
}

void Trace::add_node(Node node, Outputs outputs) {
  const bool is_varying =
      (node.is_open() && !node.is("integers")) ||
      std::ranges::any_of(node.inputs, [&](EdgeId edge) { return varies(edge); });
  has_effect_nodes_ = has_effect_nodes_ || node.op->has_flag(OD_OP_EFFECTS);
  node.site = site();
  graph_.emit(context_, std::move(node));
  producers_.resize(graph_.edges.size(), kNone);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const EdgeId edge = graph_.nodes.back().outputs[i];
    producers_[edge] = static_cast<int>(graph_.nodes.size() - 1);
    if (is_varying) mark_varying(edge);
    outputs[i] = placeholder(edge, {});
  }
}

TensorRef Trace::to(Tensor& tensor, const Device* device, const char* layout) {
  if (!is_traced(tensor)) return nullptr;
  if (device != nullptr && device != &tensor.device()) {
    if (TensorRef there = remade_on(*device, tensor))
      return layout != nullptr ? to(*there, nullptr, layout) : there;
    abandon("it moves a tensor to another device");
    return nullptr;
  }
  if (layout == nullptr) return &tensor;
  Tensor* input = &tensor;
  const od_value attribute{"layout", OD_STRING, 0, {.string = layout}};
  TensorRef result;
  if (!add_call(*context_.runtime().ops().copy, {&input, 1}, {&attribute, 1}, {&result, 1}))
    return nullptr;
  graph_.nodes.back().wanted_layout = Layout::parse(layout, tensor.desc().rank());
  return result;
}

TensorRef Trace::read(Tensor& tensor) {
  if (is_traced(tensor)) {
    if (TensorRef value = guarded_value(edge_of(tensor))) return value;
    abandon(text("it reads the elements of ", name_of(tensor.desc().dtype()), ' ',
                 tensor.desc().shape()));
  }
  return &real(context_, tensor);
}

bool Trace::tensor_is_readable(Tensor& tensor) {
  if (!is_traced(tensor)) return true;
  const std::optional<Recipe> recipe = recipe_of(edge_of(tensor));
  return recipe && !recipe->has_sizes && (trusts_arguments_ || recipe->arguments.empty());
}

std::optional<Trace::Recipe> Trace::recipe_of(EdgeId edge) const {
  Recipe recipe;
  for (EdgeIds open{edge}; !open.empty();) {
    const EdgeId id = open.back();
    const Edge& next = graph_.edges[id];
    open.pop_back();
    if (next.source == Edge::Source::kArgument && next.index < std::ssize(leaves_) && !is_strict_ &&
        can_guard(graph_.desc(edge)) && can_guard(*next.desc) && next.desc->is_dense() &&
        next.desc->device()->is_host()) {
      recipe.arguments.insert(next.index);
    } else if (next.source == Edge::Source::kNode && graph_.nodes[producers_[id]].is_pure()) {
      const Node& node = graph_.nodes[producers_[id]];
      recipe.has_sizes = recipe.has_sizes || node.is_open();
      if (recipe.nodes.insert(producers_[id]).second)
        open.insert(open.end(), node.inputs.begin(), node.inputs.end());
    } else if (next.source != Edge::Source::kLiteral || !next.is_constant) {
      return std::nullopt;
    }
  }
  return recipe;
}

// Null if it has no recipe.
TensorRef Trace::guarded_value(EdgeId edge) {
  const std::optional<Recipe> recipe = recipe_of(edge);
  if (!recipe) return nullptr;
  for (const int argument : recipe->arguments)
    guard_.require_elements(argument, *leaves_[argument]);
  std::vector<Node> nodes;
  nodes.reserve(recipe->nodes.size());
  for (const int node : recipe->nodes)
    sizes_.guard_attributes(nodes.emplace_back(graph_.nodes[node]).sizes);
  EdgeValues values = source_values(graph_, operands(), parameters_);
  const Override paused(context_.trace, nullptr);  // decompositions must not be recorded
  evaluate(context_, nodes, values, {edge});
  return values[edge];
}

void Trace::set_results(Inputs results) {
  for (Tensor* result : results) {
    graph_.results.push_back(edge_of(*result));
    result_links_.push_back(result->link());
  }
}

std::vector<Link> Trace::links() const {
  std::vector<Link> all = result_links_;
  for (const Assignment& assignment : assignments_) all.push_back(assignment.link);
  return all;
}

const char* Trace::obstacle() const {
  if (has_escapes()) return kKeepsTensor;
  if (has_failed_cut_) return "it goes on after a call that has failed";
  if (has_cuts() && !assignments_.empty()) return "it sets a parameter, and data decides a size";
  if (!began_recording_) return has_recorded_ ? "it starts a record" : nullptr;
  if (has_closed_tape()) return nullptr;
  return "it uses a tracked tensor that is neither an argument nor a parameter";
}

bool Trace::has_closed_tape() const {
  return std::ranges::all_of(entries_behind(links(), is_gate), [&](const TapeEntry* entry) {
    return entry->order >= first_order_ &&
           (is_gate(*entry) || entry->kind == TapeEntry::Kind::kCall);
  });
}

bool Trace::has_escapes() const {
  return !std::ranges::all_of(placeholders_,
                              [](const TensorRef& tensor) { return tensor->is_unique(); });
}

std::vector<TensorRef> Trace::abandon(std::string cause) {
  cause_ = std::move(cause);
  guard_described();
  if (is_strict_) fail(OD_UNSUPPORTED, "it cannot be traced, because ", cause_);
  context_.trace = nullptr;
  const size_t first_saved = std::ranges::count_if(placeholders_, std::not_fn(&Tensor::is_unique));
  placeholders_.insert(placeholders_.end(), saved_.begin(), saved_.end());
  saved_.clear();
  std::erase_if(placeholders_, [](const TensorRef& tensor) { return tensor->is_unique(); });
  EdgeIds kept = graph_.results;
  for (const TensorRef& tensor : placeholders_) {
    tensor->placeholder()->trace = nullptr;
    kept.push_back(tensor->placeholder()->edge);
  }
  for (const Assignment& assignment : assignments_) kept.push_back(assignment.edge);
  // Of the segments that have run, only the constants are still to be computed.
  const auto has_run = [&](const Node& node) {
    return node.outputs.empty() || !graph_.edges[node.outputs[0]].is_constant;
  };
  const auto first = graph_.nodes.begin() + static_cast<int64_t>(std::exchange(first_node_, 0));
  graph_.nodes.erase(std::remove_if(graph_.nodes.begin(), first, has_run), first);
  EdgeValues values = source_values(graph_, operands(), parameters_);
  // What forward has stored would be left without a value.
  const Override uninterrupted(context_.is_cancelled, nullptr);
  evaluate(context_, graph_.nodes, values, kept);

  // The tape that the trace has recorded is a real one from here on.
  const auto value_of = [&](EdgeId edge, const Link& link) {
    return relinked(values[edge], through_gates(link));
  };
  for (size_t i = 0; const TensorRef& tensor : std::exchange(placeholders_, {})) {
    Placeholder& state = *tensor->placeholder();
    state.value = i++ < first_saved ? value_of(state.edge, tensor->link())
                                    : for_saving(context_, *values[state.edge]);
  }
  for (const auto& [edge, link, store] : std::exchange(assignments_, {}))
    store(value_of(edge, link));
  std::vector<TensorRef> results(graph_.results.size());
  std::ranges::transform(graph_.results, result_links_, results.begin(), value_of);
  return results;
}

}  // namespace opdock::core
