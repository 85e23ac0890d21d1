#include "core/graph/folds.hpp"

#include <bit>

namespace opdock::core {
namespace {

// A trace makes its numbers and short lists anew, so those are known by their elements.
constexpr int64_t kMostSpelledBytes = 64;
constexpr int64_t kLeastToTrim = 1 << 18;

std::string recipe_of(const Tensor& tensor) {
  const Descriptor& desc = tensor.desc();
  const std::string format = text(desc.summary(), desc.strides(), desc.device()->name);
  if (desc.device()->is_host() && desc.bytes() <= kMostSpelledBytes && desc.is_plain()) {
    return text(format, '=',
                std::string_view(reinterpret_cast<const char*>(tensor.data()), desc.bytes()));
  }
  return text(format, '@',
              Shape{static_cast<int64_t>(tensor.storage().id()),
                    static_cast<int64_t>(tensor.storage().version()), tensor.offset()});
}

std::string recipe_of(const Value& attribute) {
  const od_kind kind = attribute.kind();
  const std::string value = kind == OD_FLAG     ? text(int{attribute.flag()})
                            : kind == OD_INT    ? text(attribute.integer())
                            : kind == OD_FLOAT  ? text(std::bit_cast<int64_t>(attribute.real()))
                            : kind == OD_STRING ? attribute.string()
                            : kind == OD_INTS   ? text(attribute.ints())
                                                : "";
  return text(' ', attribute.key(), '/', kind, '/', value.size(), '=', value);
}

bool is_folded(const Edge& edge) { return edge.source == Edge::Source::kNode && edge.is_constant; }

}  // namespace

Folding::Folding(Context& context, Folds& folds, const Graph& graph,
                 std::span<const TensorRef> parameters)
    : context_(context),
      shared_(folds),
      graph_(graph),
      values_(source_values(graph, {}, parameters)),
      folds_(graph.edges.size()) {
  // Another policy may compute otherwise. A plan keeps its dispatcher, so no address comes twice.
  const auto policy = reinterpret_cast<uintptr_t>(&context.dispatcher());
  const std::lock_guard lock(shared_.mutex_);
  std::erase_if(shared_.by_recipe_, [](const auto& entry) { return entry.second.expired(); });
  for (const Node& node : graph.folded) {
    std::string recipe = text(policy, ' ', node.op->name, node.wanted_layout ? " if need be" : "");
    for (const EdgeId input : node.inputs) {
      if (!folds_[input]) folds_[input] = fold_of(recipe_of(*values_[input]));
      recipe += text(' ', folds_[input]->id);
    }
    for (const Value& attribute : node.attributes) recipe += recipe_of(attribute);
    for (size_t i = 0; i < node.outputs.size(); ++i)
      folds_[node.outputs[i]] = fold_of(text(recipe, '#', i));
  }
}

FoldRef Folding::fold_of(const std::string& recipe) {
  std::weak_ptr<Fold>& known = shared_.by_recipe_[recipe];
  FoldRef fold = known.lock();
  if (!fold) known = fold = std::make_shared<Fold>(Fold{context_.runtime().next_id()});
  return fold;
}

// Runs just the folded nodes that lead to those of `edges` that have no value.
void Folding::compute(const EdgeIds& edges) {
  std::vector<bool> is_needed(values_.size());
  for (const EdgeId edge : edges) is_needed[edge] = !values_[edge];
  std::vector<Node> nodes;
  for (auto node = graph_.folded.rbegin(); node != graph_.folded.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](EdgeId edge) { return bool{is_needed[edge]}; }))
      continue;
    for (const EdgeId input : node->inputs) is_needed[input] = !values_[input];
    nodes.push_back(*node);
  }
  std::ranges::reverse(nodes);
  EdgeIds kept = edges;
  for (EdgeId edge = 0; edge < std::ssize(values_); ++edge) {
    if (values_[edge]) kept.push_back(edge);
  }
  // Folding is no part of any one call, so the observer is not told of it.
  const Override unobserved(context_.observer, nullptr);
  evaluate(context_, nodes, values_, kept);
  for (const EdgeId edge : edges) {
    if (graph_.edges[edge].is_constant) values_[edge]->storage().mark_constant();
  }
}

std::vector<DescriptorRef> Folding::describe(const EdgeIds& edges) {
  EdgeIds unknown;
  std::unique_lock lock(shared_.mutex_);
  for (const EdgeId edge : edges) {
    if (!is_folded(graph_.edges[edge]) || !folds_[edge]->desc) unknown.push_back(edge);
  }
  lock.unlock();
  compute(unknown);
  lock.lock();
  std::vector<DescriptorRef> descs(edges.size());
  for (size_t i = 0; i < edges.size(); ++i) {
    descs[i] =
        values_[edges[i]] ? DescriptorRef(&values_[edges[i]]->desc()) : folds_[edges[i]]->desc;
    if (is_folded(graph_.edges[edges[i]])) folds_[edges[i]]->desc = descs[i];
  }
  return descs;
}

// Null unless another plan has it. What is not folded has its packings in its own storage.
TensorRef Folding::find(const Binding& binding) const {
  if (!is_folded(graph_.edges[binding.edge])) return nullptr;
  const Descriptor& whole = graph_.desc(binding.edge);
  const bool converts = !binding.route.empty();
  const std::lock_guard lock(shared_.mutex_);
  for (const auto& [offset, view, tensor] : folds_[binding.edge]->forms) {
    if (offset == binding.offset && view->equals(converts ? *binding.route[0].from : whole) &&
        tensor->desc().equals(converts ? *binding.route.back().to : whole) &&
        !tensor->storage().is_exposed()) {
      return tensor;
    }
  }
  return nullptr;
}

TensorRef Folding::make(const Binding& binding) {
  const DescriptorRef& planned = graph_.edges[binding.edge].desc;
  TensorRef& whole = values_[binding.edge];
  if (!whole->desc().equals(*planned)) {  // such as a concat that appended only the first time
    const TensorRef moved = context_.allocate(planned);
    copy_into(context_, *whole, moved, registry::Origin::kReadout);
    whole = moved;
  }
  const DescriptorRef& view = binding.route.empty() ? planned : binding.route[0].from;
  TensorRef tensor = binding.route.empty() ? whole
                                           : convert_weight(context_, binding.route,
                                                            *view_of(*whole, view, binding.offset));
  if (is_folded(graph_.edges[binding.edge])) {
    std::vector<Fold::Form>& forms = folds_[binding.edge]->forms;
    const std::lock_guard lock(shared_.mutex_);
    // No plan reads those any more, or may.
    std::erase_if(forms, [](const Fold::Form& form) {
      return form.tensor->is_unique() || form.tensor->storage().is_exposed();
    });
    forms.push_back({binding.offset, view, tensor});
  }
  return tensor;
}

Constants Folding::bind(std::span<const Binding> bindings, bool trims) {
  Constants constants;
  EdgeIds missing;
  std::vector<int> uses(values_.size());
  for (const Binding& binding : bindings) {
    if (constants.tensors.emplace_back(find(binding))) continue;
    missing.push_back(binding.edge);
    ++uses[binding.edge];
  }
  compute(missing);
  for (size_t i = 0; i < bindings.size(); ++i) {
    if (constants.tensors[i]) continue;
    constants.tensors[i] = make(bindings[i]);
    if (--uses[bindings[i].edge] > 0) continue;
    TensorRef& whole = values_[bindings[i].edge];
    const bool frees_much = whole->is_writable() && whole->storage().bytes() >= kLeastToTrim;
    whole.reset();
    if (trims && frees_much) context_.runtime().allocator().trim();
  }
  std::erase(folds_, nullptr);
  constants.folds = std::move(folds_);
  return constants;
}

}  // namespace opdock::core
