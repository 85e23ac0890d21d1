#include <map>

#include "core/plans/plan.hpp"

namespace opdock::core {
namespace {

using registry::Conversion;
using registry::Route;

class Lowering {
 public:
  Lowering(const Decisions& decisions, const Device& device)
      : decisions_(decisions), graph_(decisions.graph()), places_(graph_.edges.size()) {
    plan_.device = &device;
    plan_.instructions.reserve(graph_.nodes.size());
    plan_.buffers.reserve(2 * graph_.nodes.size());
  }

  Plan run() {
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Decision& decision = decisions_.of(index);
      decision.selection ? lower_kernel(graph_.nodes[index], decision)
                         : lower_views(graph_.nodes[index], decision);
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
      places_[id] = edge.source == Edge::Source::kArgument
                        ? Place{plan_.add_buffer({Buffer::Kind::kArgument, edge.index}), 0,
                                &decisions_.desc(id)}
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
    if (buffer.kind != Buffer::Kind::kConstant || place.is_open) return std::nullopt;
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
      // Nothing would destroy one that lay in the arena.
      if ((conversion.selection->flags & OD_OFFER_MAKES_OBJECT) != 0)
        fail(OD_UNSUPPORTED, node.op->name, ": it packs an operand that is not constant");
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

  void lower_views(const Node& node, const Decision& decision) {
    Place base = place_of(node.inputs[0]);
    if (!decision.reorder.empty()) {
      const size_t first = plan_.instructions.size();
      std::vector<OperandConversion> made;
      base = convert(node, base, decision.reorder, {}, made);
      if (first < plan_.instructions.size())
        plan_.instructions.back().conversions = std::move(made);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      places_[node.outputs[i]] =
          Place{base.buffer, base.offset + decision.offsets[i], decision.results[i], base.origin,
                base.is_open || node.is_open()};
    }
  }

  void lower_kernel(const Node& node, const Decision& decision) {
    const SelectionRef& selection = decision.selection;
    if (selection->how == Selection::How::kEmpty) {
      for (size_t i = 0; i < node.outputs.size(); ++i)
        places_[node.outputs[i]] = add_temporary(decision.results[i]);
      return;
    }
    check_stays(*selection);
    Instruction instruction{selection, {}, node.site};
    instruction.node = static_cast<int>(&node - graph_.nodes.data());
    instruction.operands.reserve(node.inputs.size() + node.outputs.size());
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
    if (decision.room) plan_room(decision, instruction);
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

  void plan_room(const Decision& decision, Instruction& instruction) {
    Buffer& buffer = plan_.buffers[instruction.operands.back().buffer];
    buffer.room = static_cast<int>(plan_.rooms.size());
    plan_.rooms.push_back(*decision.room);
    if (!decision.append) return;
    instruction.append = decision.append;
    buffer.kind = Buffer::Kind::kAppended;
    buffer.bytes = decision.room->whole->span_bytes();
  }

  const Decisions& decisions_;
  const Graph& graph_;
  Plan plan_;
  std::vector<std::optional<Place>> places_;  // of each edge
  std::map<std::tuple<int, int64_t, uint64_t>, std::vector<std::pair<DescriptorRef, Place>>>
      converted_;
};

}  // namespace

Plan lower(const Decisions& decisions, const Device& device) {
  return Lowering(decisions, device).run();
}

}  // namespace opdock::core
