#include "core/plans/folds.hpp"

#include "core/graph/exactness.hpp"

namespace opdock::core {
namespace {

// A trace makes its numbers and short lists anew, so those are known by their elements.
constexpr int64_t kMostSpelledBytes = 64;
constexpr int64_t kLeastToTrim = 1 << 18;

std::string tensor_recipe(const Tensor& tensor) {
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

bool is_folded(const Edge& edge) { return edge.source == Edge::Source::kNode && edge.is_constant; }

// For each edge, whether its nominal layout is sure: it follows from plain tensors without any
// change of layout, or is a transposed view of such.
std::vector<bool> find_sure(const Graph& graph, const EdgeValues& values) {
  std::vector<bool> is_sure(values.size());
  for (size_t edge = 0; edge < values.size(); ++edge)
    is_sure[edge] = values[edge] && values[edge]->desc().is_plain();
  const auto is_plain = [&](EdgeId edge) { return is_sure[edge] && graph.desc(edge).is_plain(); };
  for (const Node& node : graph.folded) {
    if (node.is("transpose")) {
      is_sure[node.outputs[0]] = is_sure[node.inputs[0]];
    } else if (std::ranges::all_of(node.inputs, is_plain)) {
      for (const EdgeId output : node.outputs) is_sure[output] = graph.desc(output).is_plain();
    }
  }
  return is_sure;
}

// The folded nodes that lead to those of `edges` that have no value. The largest results come
// first, so that the rest fit in the memory that their temporaries leave.
std::vector<Node> nodes_leading_to(const EdgeIds& edges, const Graph& graph,
                                   const EdgeValues& values) {
  std::vector<int64_t> largest(values.size(), kNone);  // of the results that need each edge
  const auto need = [&](EdgeId edge, int64_t bytes) {
    if (!values[edge]) largest[edge] = std::max(largest[edge], bytes);
  };
  for (const EdgeId edge : edges) need(edge, graph.desc(edge).bytes());
  std::vector<std::pair<int64_t, int64_t>> order;
  for (int64_t index = std::ssize(graph.folded); index-- > 0;) {
    const Node& node = graph.folded[index];
    int64_t bytes = kNone;
    for (const EdgeId output : node.outputs) bytes = std::max(bytes, largest[output]);
    if (bytes == kNone) continue;
    for (const EdgeId input : node.inputs) need(input, bytes);
    order.emplace_back(-bytes, index);
  }
  std::ranges::sort(order);
  std::vector<Node> nodes(order.size());
  for (size_t i = 0; i < order.size(); ++i) nodes[i] = graph.folded[order[i].second];
  return nodes;
}

}  // namespace

Folding::Folding(Context& context, Folds& folds, const Graph& graph,
                 std::span<const TensorRef> parameters)
    : context_(context),
      shared_(folds),
      graph_(graph),
      values_(source_values(graph, {}, parameters)),
      stower_(context, graph, values_),
      folds_(graph.edges.size()) {
  // Another policy may compute otherwise. A plan keeps its dispatcher, so no address comes twice.
  const auto policy = reinterpret_cast<uintptr_t>(&context.dispatcher());
  const std::lock_guard lock(shared_.mutex_);
  std::erase_if(shared_.by_recipe_, [](const auto& entry) { return entry.second.expired(); });
  for (const Node& node : graph.folded) {
    std::string recipe = text(policy, ' ', node.op->name, node.wanted_layout ? " if need be" : "");
    if (narrows_exactly(graph, node)) recipe += " for the runtime alone";
    for (const EdgeId input : node.inputs) {
      if (!folds_[input]) folds_[input] = fold_of(tensor_recipe(*values_[input]));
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

// `take` is called once for each of `edges`, as soon as it has a value, which it may then lose.
void Folding::compute(const EdgeIds& edges, const std::function<void(EdgeId)>& take) {
  std::vector<bool> is_wanted(values_.size());
  for (const EdgeId edge : edges) is_wanted[edge] = true;
  const auto deliver = [&](EdgeId edge) {
    if (!is_wanted[edge]) return;
    is_wanted[edge] = false;
    if (graph_.edges[edge].is_constant) values_[edge]->storage().mark_constant();
    take(edge);
  };
  const std::vector<Node> nodes = nodes_leading_to(edges, graph_, values_);
  EdgeIds kept;
  for (EdgeId edge = 0; edge < std::ssize(values_); ++edge) {
    if (values_[edge]) kept.push_back(edge);
  }
  // Folding is no part of any one call, so the observer is not told of it.
  const Override unobserved(context_.observer, nullptr);
  evaluate(context_, nodes, values_, kept, [&](const Node& node) {
    stower_.note(node, values_);
    std::ranges::for_each(node.outputs, deliver);
  });
  std::ranges::for_each(edges, deliver);
}

// What has a sure layout is not computed yet, or all of a model's weights would be held in both
// forms.
std::vector<DescriptorRef> Folding::describe(const EdgeIds& edges) {
  const std::vector<bool> is_sure = find_sure(graph_, values_);
  EdgeIds unknown;
  std::unique_lock lock(shared_.mutex_);
  for (const EdgeId edge : edges) {
    if (!is_folded(graph_.edges[edge]) || folds_[edge]->desc) continue;
    if (is_sure[edge]) {
      folds_[edge]->desc = graph_.edges[edge].desc;
    } else {
      unknown.push_back(edge);
    }
  }
  lock.unlock();
  std::vector<std::pair<EdgeId, TensorRef>> computed;
  compute(unknown, [&](EdgeId edge) { computed.emplace_back(edge, values_[edge]); });
  for (auto& [edge, tensor] : computed) values_[edge] = std::move(tensor);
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
TensorRef Folding::find(const PlanConstant& constant) const {
  if (!is_folded(graph_.edges[constant.edge])) return nullptr;
  const Descriptor& whole = graph_.desc(constant.edge);
  const bool converts = !constant.route.empty();
  const std::lock_guard lock(shared_.mutex_);
  for (const auto& [offset, view, tensor] : folds_[constant.edge]->forms) {
    if (offset == constant.offset && view->equals(converts ? *constant.route[0].from : whole) &&
        tensor->desc().equals(converts ? *constant.route.back().to : whole) &&
        !tensor->storage().is_exposed()) {
      return tensor;
    }
  }
  return nullptr;
}

TensorRef Folding::make(const PlanConstant& constant) {
  const DescriptorRef& planned = graph_.edges[constant.edge].desc;
  TensorRef& whole = values_[constant.edge];
  if (!whole->desc().equals(*planned)) {  // such as a concat that appended only the first time
    const TensorRef moved = context_.allocate(planned);
    copy_into(context_, *whole, moved, registry::Origin::kReadout);
    whole = moved;
  }
  const DescriptorRef& view = constant.route.empty() ? planned : constant.route[0].from;
  const TensorRef part = constant.route.empty() ? whole : view_of(*whole, view, constant.offset);
  TensorRef tensor =
      constant.route.empty() ? whole : convert_weight(context_, constant.route, *part);
  stower_.offer(*part, tensor, !constant.route.empty());
  if (is_folded(graph_.edges[constant.edge])) {
    std::vector<Fold::Form>& forms = folds_[constant.edge]->forms;
    const std::lock_guard lock(shared_.mutex_);
    // No plan reads those any more, or may.
    std::erase_if(forms, [](const Fold::Form& form) {
      return form.tensor->is_unique() || form.tensor->storage().is_exposed();
    });
    forms.push_back({constant.offset, view, tensor});
  }
  return tensor;
}

Constants Folding::make_all(std::span<const PlanConstant> wanted, bool trims) {
  Constants constants;
  std::vector<std::pair<EdgeId, size_t>> missing;  // with the index of the binding
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!constants.tensors.emplace_back(find(wanted[i]))) missing.emplace_back(wanted[i].edge, i);
  }
  const auto edge_of = &std::pair<EdgeId, size_t>::first;
  std::ranges::sort(missing);
  EdgeIds edges(missing.size());
  std::ranges::transform(missing, edges.begin(), edge_of);
  std::vector<bool> is_read(values_.size());
  for (const Node& node : graph_.folded) {
    for (const EdgeId input : node.inputs) is_read[input] = true;
  }
  compute(edges, [&](EdgeId edge) {
    for (auto at = std::ranges::lower_bound(missing, edge, {}, edge_of);
         at != missing.end() && at->first == edge; ++at) {
      constants.tensors[at->second] = make(wanted[at->second]);
    }
    if (is_read[edge]) return;
    TensorRef& whole = values_[edge];
    const bool frees_much = whole->is_writable() && whole->storage().bytes() >= kLeastToTrim;
    whole.reset();
    if (trims && frees_much) context_.runtime().allocator().trim();
  });
  for (const TensorRef& tensor : constants.tensors) tensor->storage().mark_planned_on();
  std::erase(folds_, nullptr);
  constants.folds = std::move(folds_);
  return constants;
}

}  // namespace opdock::core
