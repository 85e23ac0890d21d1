#include "core/plans/decisions.hpp"

#include "core/eager/call.hpp"
#include "core/graph/appending.hpp"
#include "core/graph/call_memo.hpp"
#include "core/memory/room.hpp"
#include "registry/route.hpp"
#include "registry/selector.hpp"

namespace opdock::core {
namespace {

bool is_direct(const Selection& selection) {
  return selection.how == Selection::How::kKernel && selection.before.empty() &&
         selection.after.empty();
}

void add_views(const registry::Inference& inference, Decision& decision) {
  for (const auto& [desc, offset] : inference.results()) {
    decision.results.push_back(desc);
    decision.offsets.push_back(offset);
  }
}

[[noreturn]] void refuse_size(const Node& node) {
  fail(OD_UNSUPPORTED, node.op->name, ": its plan does not hold at this size");
}

}  // namespace

class Decisions::Maker {
 public:
  Maker(Context& context, Decisions& own) : context_(context), own_(own), graph_(own.graph_) {}

  void decide_first(size_t index) {
    const Node& node = graph_.nodes[index];
    Few<const Descriptor*> outputs;
    for (const EdgeId output : node.outputs) outputs.push_back(own_.descs_[output]);
    Call call = call_of(node, own_.shared_->attributes[index]);
    call.outputs = span_of(outputs);
    const uint64_t tag = node.room ? node.room->whole->hash() : node.wanted_layout ? 1 : 0;
    own_.of_nodes_[index] = memo_.of(call, tag, [&] {
      Decision& decision = own_.made_.emplace_back();
      if (!make_views(node, call, decision)) select(call, node.room, nullptr, decision);
      return &decision;
    });
  }

  void decide_again(size_t index, const Decisions& first, const Instance& instance,
                    Inputs arguments) {
    const Node& node = graph_.nodes[index];
    const Room* room = node.appends_to != kNone ? room_of(*arguments[node.appends_to]) : nullptr;
    const Attributes known = first.shared_->attributes[index];
    const Attributes attributes = node.origin != kNone ? instance.attributes()[node.origin] : known;
    const auto is_same = [&](EdgeId edge) { return own_.descs_[edge] == first.descs_[edge]; };
    if (std::ranges::all_of(node.inputs, is_same) && (room != nullptr) == node.room.has_value() &&
        (node.origin == kNone || registry::same_attributes(attributes, known))) {
      own_.differs_[index] = false;
      return;
    }
    if (node.is_tied) refuse_size(node);
    const Decision& precedent = *first.of_nodes_[index];
    const Call call = call_of(node, attributes);
    const uint64_t tag = registry::mix(reinterpret_cast<uintptr_t>(&precedent),
                                       room != nullptr ? room->axis + 1 : 0);
    const Decision* decision = memo_.of(call, tag, [&] {
      Decision& fresh = own_.made_.emplace_back();
      if (!make_views(node, call, fresh)) follow(node, call, precedent, room, instance, fresh);
      return &fresh;
    });
    if (decision->results.size() != node.outputs.size()) refuse_size(node);
    own_.of_nodes_[index] = decision;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const auto edge = static_cast<size_t>(node.outputs[i]);
      const Descriptor& result = *decision->results[i];
      // A fused operator may broadcast otherwise than the nodes that it stands for.
      if (edge < instance.descs().size() &&
          !std::ranges::equal(result.shape(), instance.descs()[edge]->shape())) {
        refuse_size(node);
      }
      if (result.equals(*own_.descs_[edge])) continue;
      own_.descs_[edge] = &result;
      first.readers().mark(node.outputs[i], own_.differs_);
    }
  }

 private:
  // It holds until the next one.
  Call call_of(const Node& node, Attributes attributes) {
    Call call{.op = node.op, .attributes = attributes, .scope = node.site->scope};
    inputs_.clear();
    for (const EdgeId input : node.inputs) {
      if (node.op->is_weight(inputs_.size()) && graph_.edges[input].is_constant)
        call.constant_weights |= uint64_t{1} << inputs_.size();
      inputs_.push_back(own_.descs_[input]);
    }
    call.inputs = span_of(inputs_);
    return context_.in_context(call);
  }

  registry::Inference infer(const Call& call) const {
    return {od_get_api(), call, context_.runtime().cpu(), context_.dispatcher().machine()};
  }

  bool make_views(const Node& node, Call call, Decision& decision) const {
    if (node.wanted_layout && call.inputs[0]->is_dense(*node.wanted_layout)) {
      decision.results.emplace_back(call.inputs[0]);
      decision.offsets.push_back(0);
      return true;
    }
    if (!node.op->has_flag(OD_OP_VIEW)) return false;
    if (const registry::Inference inference = infer(call); inference.gives_views()) {
      add_views(inference, decision);
      return true;
    }
    if (!is_only_a_view(context_, *node.op)) return false;

    const Descriptor& base = *call.inputs[0];
    context_.dispatcher().permit_reorder(*node.op, base, "to plain");
    const DescriptorRef plain = Descriptor::make(Desc::plain(base), base.device()->processor());
    decision.reorder = registry::sketch_route(&base, plain, false);
    registry::complete_route(decision.reorder, context_.dispatcher(), context_.sizes_vary);
    Few<const Descriptor*> inputs(call.inputs.begin(), call.inputs.end());
    inputs[0] = plain.get();
    call.inputs = span_of(inputs);
    const registry::Inference inference = infer(call);
    if (!inference.gives_views()) fail(OD_UNSUPPORTED, node.op->name, ": it gives no view");
    add_views(inference, decision);
    return true;
  }

  // The results keep the layouts of the precedent's.
  void follow(const Node& node, Call call, const Decision& precedent, const Room* given,
              const Instance& instance, Decision& decision) const {
    // The instance has run the shape rule already, and selecting will check against it.
    if (const auto edge = static_cast<size_t>(node.outputs[0]);
        given == nullptr && node.outputs.size() == 1 && edge < instance.descs().size() &&
        precedent.selection && !precedent.selection->inference.results()[0].desc->has_layout() &&
        !precedent.results[0]->is_opaque()) {
      const Descriptor& like = *precedent.results[0];
      const DescriptorRef result = Descriptor::make(
          Desc::dense(like.dtype(), instance.descs()[edge]->shape(), like.layout()), like.device());
      const Descriptor* output = result.get();
      call.outputs = {&output, 1};
      return select(call, std::nullopt, &precedent, decision);
    }
    const registry::Inference inference = infer(call);
    if (inference.results().size() != precedent.results.size()) refuse_size(node);
    std::optional<Room> room;
    if (given != nullptr)
      room = planned_room(graph_, node, *call.inputs[0], *inference.results()[0].desc, given->axis);
    Few<DescriptorRef, 1> results;
    Few<const Descriptor*, 1> outputs;
    for (size_t i = 0; i < precedent.results.size(); ++i) {
      const DescriptorRef& ruled = inference.results()[i].desc;
      const DescriptorRef& like = precedent.results[i];
      if (like->is_opaque()) refuse_size(node);
      results.push_back(
          room ? window_desc(*room, room->mark)
          : ruled->has_layout()
              ? ruled
              : Descriptor::make(Desc::dense(*ruled, like->layout()), ruled->device()));
      outputs.push_back(results.back().get());
    }
    call.outputs = span_of(outputs);
    select(call, room, &precedent, decision);
  }

  SelectionRef like(const SelectionRef& precedent, const Call& call) const {
    return precedent ? reselect(context_.dispatcher(), call, *precedent) : nullptr;
  }

  void select(const Call& call, const std::optional<Room>& room, const Decision* precedent,
              Decision& decision) const {
    if (precedent != nullptr) decision.selection = like(precedent->selection, call);
    if (!decision.selection) decision.selection = context_.dispatcher().select(call);
    const Selection& selection = *decision.selection;
    if (selection.how == Selection::How::kDecomposition)
      fail(OD_UNSUPPORTED, call.op->name, ": it decomposes");
    decision.results.assign(call.outputs.begin(), call.outputs.end());
    if (call.op != context_.runtime().ops().concat || selection.how != Selection::How::kKernel)
      return;

    // A concat's result remembers its axis, as an eager one does. With room, it may append.
    const auto axis = static_cast<int>(canonical(selection.inference, "axis").as.integer);
    const DescriptorRef& output = selection.outputs[0];
    if (!room && output->is_dense()) decision.room = Room{axis, output, output->extent(axis)};
    if (!room || !is_direct(selection)) return;
    const DescriptorRef added = window_desc(*room, room->mark - call.inputs[0]->extent(axis));
    const Descriptor* required = added.get();
    Call rest = call;
    rest.inputs = call.inputs.subspan(1);
    rest.outputs = {&required, 1};
    // It stays the same call for as long as the room lasts, so the context has it.
    const SelectionRef append = context_.select_if_any(rest);
    if (!append || !is_direct(*append)) return;
    decision.room = room;
    decision.append = append;
  }

  Context& context_;
  Decisions& own_;
  const Graph& graph_;
  Few<const Descriptor*> inputs_;
  CallMemo<const Decision*> memo_;
};

Decisions::Shared::Shared(const Graph& graph) : attributes(graph.nodes), readers(graph) {
  for (EdgeId edge = 0; edge < std::ssize(graph.edges); ++edge) {
    if (graph.edges[edge].source == Edge::Source::kArgument) arguments.push_back(edge);
  }
  for (const Node& node : graph.nodes)
    may_differ.push_back(node.origin != kNone || node.appends_to != kNone);
}

Decisions::Decisions(Context& context, const Graph& graph)
    : graph_(graph), shared_(graph), of_nodes_(graph.nodes.size()) {
  descs_.reserve(graph.edges.size());
  for (const Edge& edge : graph.edges) descs_.push_back(edge.desc.get());
  Maker maker(context, *this);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const AtSite at(context, *graph.nodes[index].site);
    try {
      maker.decide_first(index);
    } catch (const Error& error) {
      at.rethrow(error);
    }
  }
}

Decisions::Decisions(Context& context, const Decisions& first, const Instance& instance,
                     Inputs arguments)
    : graph_(first.graph_),
      differs_(first.shared_->may_differ),
      of_nodes_(first.of_nodes_),
      descs_(first.descs_) {
  for (const EdgeId edge : first.shared_->arguments) {
    const Descriptor* desc = instance.descs()[edge].get();
    if (desc->equals(*descs_[edge])) continue;
    descs_[edge] = desc;
    first.readers().mark(edge, differs_);
  }
  Maker maker(context, *this);
  for (size_t index = 0; index < differs_.size(); ++index) {
    if (differs_[index]) maker.decide_again(index, first, instance, arguments);
  }
}

}  // namespace opdock::core
