#include "core/tracing/trace.hpp"

#include <set>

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
      first_order_(context.runtime().next_id()) {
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
    tensors.push_back(
        first < i ? tensors[first]
                  : source_placeholder(add_source(*leaves_[i], Edge::Source::kArgument, i, false)));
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
  return literal_edges_[&literal] = graph_.add_edge({&literal.desc(), Edge::Source::kLiteral,
                                                     static_cast<int>(graph_.literals.size() - 1),
                                                     !literal.storage().is_exposed()});
}

TensorRef Trace::placeholder(EdgeId edge, Link link) {
  TensorRef tensor = make_ref<Tensor>(graph_.edges[edge].desc,
                                      std::make_unique<Placeholder>(Placeholder{this, edge}));
  tensor->set_link(std::move(link));
  return placeholders_.emplace_back(std::move(tensor));
}

TensorRef Trace::save(Tensor& tensor) {
  saved_.push_back(placeholder(edge_of(tensor), {}));
  placeholders_.pop_back();
  return saved_.back();
}

std::shared_ptr<const Site> Trace::site() {
  Site now{block_path(context_), registry::or_empty(context_.label)};
  if (!last_site_ || last_site_->block != now.block || last_site_->label != now.label) {
    last_site_ = std::make_shared<const Site>(std::move(now));
  }
  return last_site_;
}

// A node that decomposed only when it ran would leave the whole graph without a plan.
bool Trace::needs_decomposition(const Call& call, const registry::Inference& inference) {
  if (!inference.may_decompose() || inference.must_decompose()) return inference.must_decompose();
  if (keeps_) return !keeps_(*call.op);
  if (context_.dispatcher().catalog().kernels(call.op->name).empty()) return true;
  if (inference.gives_views() ||
      !list_options(context_.dispatcher(), context_.in_context(call)).empty())
    return false;
  const SelectionRef selection = context_.select_if_any(call);
  return selection && selection->how == Selection::How::kDecomposition;
}

bool Trace::add_call(const Operator& op, Inputs inputs, Attributes attributes, Outputs outputs) {
  Node node{&op};
  if (node.is_pure() &&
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
  const registry::Inference inference = call.infer(context_);
  check_result_count(op, inference.results().size(), outputs.size());
  if (std::ranges::any_of(inference.results(),
                          [](const auto& result) { return result.desc->is_dynamic(); })) {
    abandon(text("the shape that ", op.name, " gives depends on data"));
    return false;
  }
  if (needs_decomposition(call.get(), inference)) {
    decompose(context_, call.get(), inference, inputs, outputs);
    return true;
  }

  node.site = site();
  graph_.emit(context_, std::move(node));
  producers_.resize(graph_.edges.size(), kNone);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const EdgeId edge = graph_.nodes.back().outputs[i];
    producers_[edge] = static_cast<int>(graph_.nodes.size() - 1);
    outputs[i] = placeholder(edge, {});
  }
  return true;
}

TensorRef Trace::to(Tensor& tensor, const Device* device, const char* layout) {
  if (!is_traced(tensor)) return nullptr;
  if (device != nullptr && device != &tensor.device()) {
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
    if (TensorRef value = can_guard(tensor.desc()) ? guarded_value(edge_of(tensor)) : nullptr)
      return value;
    abandon(text("it reads the elements of ", name_of(tensor.desc().dtype()), ' ',
                 tensor.desc().shape()));
  }
  return &real(context_, tensor);
}

// Null unless it follows from literals and from arguments whose elements a guard can hold.
TensorRef Trace::guarded_value(EdgeId edge) {
  std::set<int> needed;
  std::set<int> arguments;
  for (EdgeIds open{edge}; !open.empty();) {
    const EdgeId id = open.back();
    const Edge& next = graph_.edges[id];
    open.pop_back();
    if (next.source == Edge::Source::kArgument && !is_strict_ && can_guard(*next.desc) &&
        next.desc->is_dense() && next.desc->device()->is_host()) {
      arguments.insert(next.index);
    } else if (next.source == Edge::Source::kNode && graph_.nodes[producers_[id]].is_pure()) {
      const EdgeIds& inputs = graph_.nodes[producers_[id]].inputs;
      if (needed.insert(producers_[id]).second)
        open.insert(open.end(), inputs.begin(), inputs.end());
    } else if (next.source != Edge::Source::kLiteral || !next.is_constant) {
      return nullptr;
    }
  }
  for (const int argument : arguments) guard_.require_elements(argument, *leaves_[argument]);
  std::vector<Node> nodes;
  nodes.reserve(needed.size());
  for (const int node : needed) nodes.push_back(graph_.nodes[node]);
  EdgeValues values = source_values(graph_, leaves_, parameters_);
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
  EdgeValues values = source_values(graph_, leaves_, parameters_);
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
