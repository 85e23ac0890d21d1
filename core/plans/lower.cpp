#include <map>

#include "core/eager/call.hpp"
#include "core/memory/room.hpp"
#include "core/plans/plan.hpp"
#include "registry/route.hpp"

namespace opdock::core {
namespace {

using registry::Conversion;
using registry::Route;

bool is_direct(const Selection& selection) {
  return selection.how == Selection::How::kKernel && selection.before.empty() &&
         selection.after.empty();
}

class Lowering {
 public:
  Lowering(Context& context, const Graph& graph, const Device& device)
      : context_(context), graph_(graph), places_(graph.edges.size()) {
    plan_.device = &device;
    plan_.instructions.reserve(graph.nodes.size());
  }

  Plan run() {
    for (const Node& node : graph_.nodes) {
      const AtSite at(context_, *node.site);
      try {
        lower(node);
      } catch (const Error& error) {
        at.rethrow(error);
      }
    }
    for (const EdgeId result : graph_.results) plan_.results.push_back(place_of(result));
    drop_unused_constants();
    return std::move(plan_);
  }

 private:
  // A constant that is only ever read in a packed form need not be kept.
  void drop_unused_constants() {
    std::vector<bool> is_used(plan_.buffers.size());
    for (const Instruction& instruction : plan_.instructions) {
      for (const Place& place : instruction.operands)
        is_used[place.buffer] = is_used[place.origin] = true;
    }
    for (const Place& place : plan_.results) is_used[place.buffer] = true;
    std::vector<PlanConstant> all = std::exchange(plan_.constants, {});
    for (size_t id = 0; id < is_used.size(); ++id) {
      Buffer& buffer = plan_.buffers[id];
      if (buffer.kind != Buffer::Kind::kConstant || !is_used[id]) continue;
      plan_.constants.push_back(std::move(all[buffer.index]));
      buffer.index = static_cast<int>(plan_.constants.size() - 1);
    }
  }

  // An edge that no node here makes is an argument or a constant.
  Place place_of(EdgeId id) {
    const Edge& edge = graph_.edges[id];
    if (!places_[id]) {
      places_[id] =
          edge.source == Edge::Source::kArgument
              ? Place{plan_.add_buffer({Buffer::Kind::kArgument, edge.index}), 0, edge.desc}
              : add_constant({id}, edge.desc);
    }
    return *places_[id];
  }

  Place add_constant(PlanConstant constant, const DescriptorRef& desc) {
    plan_.constants.push_back(std::move(constant));
    const int index = static_cast<int>(plan_.constants.size() - 1);
    return {plan_.add_buffer({Buffer::Kind::kConstant, index}), 0, desc};
  }

  Place add_temporary(const DescriptorRef& desc) {
    return {plan_.add_buffer({.bytes = desc->span_bytes()}), -desc->span_begin(), desc};
  }

  // The constant edge that `place` is a view of, if any.
  std::optional<EdgeId> constant_behind(const Place& place) const {
    const Buffer& buffer = plan_.buffers[place.buffer];
    if (buffer.kind != Buffer::Kind::kConstant) return std::nullopt;
    const PlanConstant& constant = plan_.constants[buffer.index];
    const bool is_constant = constant.route.empty() && graph_.edges[constant.edge].is_constant;
    return is_constant ? std::optional(constant.edge) : std::nullopt;
  }

  // A constant is converted when it is made, and any other place for the first node that needs it.
  Place convert(const Node& node, Place place, Route route, const OperandConversion& about,
                std::vector<OperandConversion>& made) {
    if (const std::optional<EdgeId> constant = constant_behind(place); constant && !route.empty()) {
      for (Conversion& conversion : route) {
        if (conversion.kind == Conversion::Kind::kReorder)
          conversion.kind = Conversion::Kind::kPack;
        made.push_back({conversion, about.of_output, about.operand});
      }
      return add_constant({*constant, place.offset, route}, route.back().to);
    }
    for (const Conversion& conversion : route) {
      auto& known = converted_[{place.buffer, place.offset, conversion.from->hash()}];
      const auto same = std::ranges::find_if(known, [&](const auto& entry) {
        return entry.first->equals(*conversion.from) && entry.second.desc->equals(*conversion.to);
      });
      if (same != known.end()) {
        place = same->second;
        continue;
      }
      if (conversion.kind == Conversion::Kind::kTransfer)
        fail(OD_UNSUPPORTED, node.op->name, ": it leaves its device");
      const Place source = std::exchange(place, add_temporary(conversion.to));
      place.origin = source.origin;
      known.emplace_back(conversion.from, place);
      if (conversion.selection->how != Selection::How::kKernel) continue;
      check_stays(*conversion.selection);
      plan_.instructions.push_back(
          {conversion.selection, {source, place}, node.site, nullptr, conversion.kind});
      made.push_back({conversion, about.of_output, about.operand});
    }
    return place;
  }

  void check_stays(const Selection& selection) const {
    if (selection.device != plan_.device)
      fail(OD_UNSUPPORTED, selection.op().name, ": it leaves its device");
  }

  bool lower_as_view(const Node& node, const NodeCall& call, const Place& base) {
    const registry::Inference inference = call.infer(context_);
    for (size_t i = 0; inference.gives_views() && i < node.outputs.size(); ++i) {
      const auto& [desc, offset] = inference.results()[i];
      places_[node.outputs[i]] = Place{base.buffer, base.offset + offset, desc, base.origin};
    }
    return inference.gives_views();
  }

  void lower_view_after_reorder(const Node& node, NodeCall& call, const Place& base) {
    context_.dispatcher().permit_reorder(*node.op, *base.desc, "to plain");
    Route route = registry::sketch_route(
        base.desc, Descriptor::make(Desc::plain(*base.desc), plan_.device), false);
    registry::complete_route(route, context_.dispatcher(), context_.sizes_vary);
    const size_t first = plan_.instructions.size();
    std::vector<OperandConversion> made;
    const Place plain = convert(node, base, route, {}, made);
    if (first < plan_.instructions.size()) plan_.instructions.back().conversions = std::move(made);
    call.set_input(0, *plain.desc);
    if (!lower_as_view(node, call, plain))
      fail(OD_UNSUPPORTED, node.op->name, ": it gives no view");
  }

  void lower(const Node& node) {
    NodeCall call(graph_, node);
    if (node.wanted_layout && graph_.desc(node.inputs[0]).is_dense(*node.wanted_layout)) {
      places_[node.outputs[0]] = place_of(node.inputs[0]);
      return;
    }
    if (node.op->has_flag(OD_OP_VIEW)) {
      const Place base = place_of(node.inputs[0]);
      if (lower_as_view(node, call, base)) return;
      if (is_only_a_view(context_, *node.op)) return lower_view_after_reorder(node, call, base);
    }
    call.require_outputs(graph_, node);
    lower_kernel(node, context_.dispatcher().select(context_.in_context(call.get())));
  }

  void lower_kernel(const Node& node, const SelectionRef& selection) {
    if (selection->how == Selection::How::kDecomposition)
      fail(OD_UNSUPPORTED, node.op->name, ": it decomposes");
    if (selection->how == Selection::How::kEmpty) {
      for (const EdgeId output : node.outputs)
        places_[output] = add_temporary(graph_.edges[output].desc);
      return;
    }
    check_stays(*selection);
    Instruction instruction{selection, {}, node.site};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Place place = place_of(node.inputs[i]);
      instruction.operands.push_back(selection->before.empty()
                                         ? place
                                         : convert(node, place, selection->before[i],
                                                   {{}, false, i}, instruction.conversions));
    }
    std::vector<Place> written(node.outputs.size());
    std::ranges::transform(selection->outputs, written.begin(),
                           [&](const auto& desc) { return add_temporary(desc); });
    instruction.operands.insert(instruction.operands.end(), written.begin(), written.end());
    if (node.op == context_.runtime().ops().concat) plan_room(node, instruction);
    const size_t index = plan_.instructions.size();
    plan_.instructions.push_back(std::move(instruction));

    std::vector<OperandConversion> made;
    for (size_t i = 0; i < written.size(); ++i) {
      places_[node.outputs[i]] =
          selection->after.empty()
              ? written[i]
              : convert(node, written[i], selection->after[i], {{}, true, i}, made);
    }
    std::ranges::move(made, std::back_inserter(plan_.instructions[index].conversions));
  }

  // A concat's result remembers its axis, as an eager one does. With room, it may append.
  void plan_room(const Node& node, Instruction& instruction) {
    const Selection& selection = *instruction.selection;
    const Place& output = instruction.operands.back();
    Buffer& buffer = plan_.buffers[output.buffer];
    const auto axis = static_cast<int>(canonical(selection.inference, "axis").as.integer);
    if (!node.room) {
      if (output.desc->is_dense()) buffer.room = Room{axis, output.desc, output.desc->extent(axis)};
      return;
    }
    Node rest = node;
    rest.inputs.erase(rest.inputs.begin());
    NodeCall call(graph_, rest);
    const DescriptorRef added =
        window_desc(*node.room, node.room->mark - graph_.desc(node.inputs[0]).extent(axis));
    call.require(*added);
    const SelectionRef append = is_direct(selection) ? context_.select_if_any(call.get()) : nullptr;
    if (!append || !is_direct(*append)) return;
    instruction.append = append;
    buffer = {.kind = Buffer::Kind::kAppended,
              .bytes = node.room->whole->span_bytes(),
              .room = node.room};
  }

  Context& context_;
  const Graph& graph_;
  Plan plan_;
  std::vector<std::optional<Place>> places_;  // of each edge
  std::map<std::tuple<int, int64_t, uint64_t>, std::vector<std::pair<DescriptorRef, Place>>>
      converted_;
};

}  // namespace

Plan lower(Context& context, const Graph& graph, const Device& device) {
  return Lowering(context, graph, device).run();
}

}  // namespace opdock::core
