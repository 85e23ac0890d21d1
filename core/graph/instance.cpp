#include "core/graph/instance.hpp"

#include "core/graph/call_memo.hpp"
#include "registry/offers.hpp"

namespace opdock::core {

class Instance::Resizing {
 public:
  Resizing(Context& context, Instance& instance, std::span<int64_t> sizes)
      : context_(context), own_(instance), traced_(*instance.traced_), sizes_(sizes) {}

  bool run(Inputs arguments) {
    for (const auto& [edge, index] : own_.arguments_) {
      if (!set(edge, &arguments[index]->desc())) return false;
    }
    for (size_t index = 0; index < own_.is_stale_.size(); ++index) {
      if (!own_.is_stale_[index] && !own_.has_sizes_[index]) continue;
      if (!evaluate_terms(index) || !update(index)) return false;
    }
    return evaluate_terms(SIZE_MAX);
  }

 private:
  bool set(EdgeId edge, const Descriptor* desc) {
    if (own_.descs_[edge]->equals(*desc)) return true;
    const Descriptor& last = *own_.descs_[edge];
    if (desc->dtype() != last.dtype() || desc->rank() != last.rank() ||
        desc->device()->processor() != last.device()->processor() || desc->is_dynamic()) {
      return false;
    }
    if (own_.is_described_[edge] &&
        !(traced_.follows_cut && std::ranges::equal(desc->shape(), last.shape()))) {
      return false;
    }
    own_.descs_[edge] = desc;
    own_.readers_.mark(edge, own_.is_stale_);
    return true;
  }

  // Those that came before that node.
  bool evaluate_terms(size_t node) {
    const auto value_of = [&](const SizeRef& size) {
      return size.id != kNone ? sizes_[size.id] : size.value;
    };
    for (; next_term_ < traced_.terms.size() && traced_.terms[next_term_].after <= node;
         ++next_term_) {
      const SizeTerm& term = traced_.terms[next_term_];
      int64_t& value = sizes_[traced_.first_size + next_term_];
      if (term.kind == SizeTerm::Kind::kExtent) value = own_.descs_[term.edge]->extent(term.index);
      if (term.kind == SizeTerm::Kind::kGuard && value_of(term.a) != term.a.value) return false;
      if (term.kind != SizeTerm::Kind::kComputed) continue;
      const std::optional<int64_t> result =
          compute_size(term.op, value_of(term.a), value_of(term.b));
      if (!result) return false;
      value = *result;
    }
    return true;
  }

  bool update(size_t index) {
    const Node& node = traced_.graph.nodes[index];
    for (const SizeUse& use : node.sizes) {
      if (own_.attributes_.set(index, use, sizes_[use.size])) own_.is_stale_[index] = true;
    }
    if (!own_.is_stale_[index]) return true;

    Few<const Descriptor*> inputs;
    for (const EdgeId input : node.inputs) inputs.push_back(own_.descs_[input].get());
    const Call call{node.op, span_of(inputs), own_.attributes_[index]};
    const auto& results = memo_.of(call, 0, [&] {
      const registry::Inference inference(od_get_api(), call, context_.runtime().cpu(),
                                          context_.dispatcher().machine());
      std::vector<DescriptorRef> descs;
      for (const auto& result : inference.results())
        descs.push_back(registry::settled(result.desc));
      return descs;
    });
    if (results.size() != node.outputs.size()) return false;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!set(node.outputs[i], results[i].get())) return false;
    }
    own_.is_stale_[index] = false;
    return true;
  }

  Context& context_;
  Instance& own_;
  const TracedGraph& traced_;
  std::span<int64_t> sizes_;
  size_t next_term_ = 0;
  CallMemo<std::vector<DescriptorRef>> memo_;
};

Instance::Instance(std::shared_ptr<const TracedGraph> traced)
    : traced_(std::move(traced)),
      descs_(traced_->graph.edges.size()),
      attributes_(traced_->graph.nodes),
      is_described_(descs_.size()),
      readers_(traced_->graph),
      is_stale_(traced_->graph.nodes.size()) {
  for (EdgeId id = 0; id < std::ssize(descs_); ++id) {
    const Edge& edge = traced_->graph.edges[id];
    descs_[id] = edge.desc;
    if (edge.source == Edge::Source::kArgument) arguments_.emplace_back(id, edge.index);
  }
  for (const Node& node : traced_->graph.nodes) has_sizes_.push_back(!node.sizes.empty());
  for (const EdgeId edge : traced_->described) is_described_[edge] = true;
}

bool Instance::resize(Context& context, Inputs arguments, std::span<int64_t> sizes) {
  try {
    return Resizing(context, *this, sizes).run(arguments);
  } catch (const Error& error) {
    if (!is_misfit(error)) throw;
    return false;
  }
}

Graph Instance::to_graph() const {
  Graph graph = traced_->graph;
  for (size_t edge = 0; edge < descs_.size(); ++edge) graph.edges[edge].desc = descs_[edge];
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    Node& node = graph.nodes[index];
    for (const SizeUse& use : std::exchange(node.sizes, {}))
      node.attributes[use.attribute] = Value(od_get_api(), attributes_[index][use.attribute]);
  }
  return graph;
}

}  // namespace opdock::core
