#include "core/plans/patching.hpp"

#include <unordered_map>

namespace opdock::core {
namespace {

// Temporaries that outgrow their places get new ones, which they do not share. Together they may
// take as much as the arena did, or this.
constexpr int64_t kLeastSpareBytes = 1 << 20;

size_t launch_count(const Instruction& instruction) { return instruction.append ? 2 : 1; }

}  // namespace

class Patcher::Patching {
 public:
  Patching(const Patcher& patcher, const Decisions& decisions, Plan& plan)
      : patcher_(patcher),
        first_(patcher.first_),
        old_(*patcher.plan_),
        decisions_(decisions),
        graph_(decisions.graph()),
        plan_(plan),
        is_due_(decisions.differs()) {}

  bool run() {
    plan_.device = old_.device;
    plan_.buffers = old_.buffers;
    plan_.rooms = old_.rooms;
    plan_.results = old_.results;
    plan_.result_buffers = old_.result_buffers;
    plan_.arena_bytes = old_.arena_bytes;
    plan_.scratch_bytes = old_.scratch_bytes;
    plan_.most_operands = old_.most_operands;
    plan_.has_only_views = old_.has_only_views;
    plan_.original = patcher_.plan_;
    plan_.instructions.reserve(std::ranges::count(is_due_, true) + old_.appends.size());
    for (size_t node = 0; node < is_due_.size(); ++node) {
      if (!is_due_[node] && !patcher_.appends_[node]) continue;
      if (!(decisions_.of(node).selection ? patch_kernel(node) : patch_views(node))) return false;
    }
    for (size_t i = 0; i < graph_.results.size(); ++i) {
      if (!patch(plan_.results[i], graph_.results[i])) return false;
    }
    if (plan_.arena_bytes - old_.arena_bytes > std::max(old_.arena_bytes, kLeastSpareBytes))
      return false;
    plan_.is_brief = old_.is_brief && cost_ns_ < Selection::kBriefNs;
    list_stretches();
    return true;
  }

 private:
  int64_t shift_of(EdgeId edge) const {
    const auto found = shifts_.find(edge);
    return found != shifts_.end() ? found->second : 0;
  }
  bool has_changed(EdgeId edge) const {
    return &decisions_.desc(edge) != &first_.desc(edge) || shift_of(edge) != 0;
  }

  bool patch(Place& place, EdgeId edge) const {
    if (!has_changed(edge)) return true;
    place.desc = &decisions_.desc(edge);
    place.offset += shift_of(edge);
    return !old_.buffers[place.buffer].has_parts;
  }

  bool patch_views(size_t index) {
    const Node& node = graph_.nodes[index];
    const Decision& now = decisions_.of(index);
    const Decision& then = first_.of(index);
    if (then.selection || !then.reorder.empty() || !now.reorder.empty()) return false;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const int64_t shift = shift_of(node.inputs[0]) + now.offsets[i] - then.offsets[i];
      if (shift == 0) continue;
      shifts_.emplace(node.outputs[i], shift);
      first_.readers().mark(node.outputs[i], is_due_);
    }
    return true;
  }

  bool patch_kernel(size_t index) {
    const Node& node = graph_.nodes[index];
    const Decision& decision = decisions_.of(index);
    const Selection& selection = *decision.selection;
    const int origin = patcher_.origins_[index].instruction;
    if (origin == kNone || selection.how != Selection::How::kKernel ||
        selection.device != old_.device) {
      return false;
    }
    const Instruction& old = old_.instructions[origin];
    if (!selection.after.empty() || !old.selection->after.empty() ||
        (decision.append == nullptr) != (old.append == nullptr)) {
      return false;
    }
    Instruction& own = plan_.instructions.emplace_back(old);
    own.selection = decision.selection;
    own.append = decision.append;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto converts = [i](const Selection& of) {
        return !of.before.empty() && !of.before[i].empty();
      };
      const bool holds = converts(selection) || converts(*old.selection)
                             ? converts(selection) && !has_changed(node.inputs[i]) &&
                                   selection.before[i].back().to->equals(*old.operands[i].desc)
                             : patch(own.operands[i], node.inputs[i]);
      if (!holds) return false;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!patch_output(own, node.inputs.size() + i, selection.outputs[i], decision)) return false;
    }
    if (own.append) plan_.appends.push_back(static_cast<int>(plan_.instructions.size() - 1));
    plan_.scratch_bytes = std::max(
        {plan_.scratch_bytes, selection.scratch_bytes, own.append ? own.append->scratch_bytes : 0});
    cost_ns_ += (own.append ? own.append : own.selection)->cost_ns;
    return true;
  }

  bool patch_output(Instruction& own, size_t operand, const DescriptorRef& desc,
                    const Decision& decision) {
    Place& place = own.operands[operand];
    Buffer& buffer = plan_.buffers[place.buffer];
    if (buffer.has_parts || place.offset != 0 || desc->span_begin() != 0) return false;
    const Place& input = own.operands[0];
    if (operand > 0 && input.buffer == place.buffer &&
        ((own.selection->flags & OD_OFFER_IN_PLACE) == 0 || input.offset != 0 ||
         !input.desc->equals(*desc) || !desc->is_dense())) {
      return false;
    }
    place.desc = desc;
    if (place.origin == place.buffer) {
      if (decision.room.has_value() != (buffer.room != kNone)) return false;
      if (decision.room) plan_.rooms[buffer.room] = *decision.room;
    }
    const int64_t bytes = (own.append ? decision.room.value().whole : desc)->span_bytes();
    if (buffer.kind != Buffer::Kind::kTemporary) {
      buffer.bytes = bytes;
    } else if (bytes > buffer.bytes) {
      buffer.bytes = bytes;
      buffer.offset = plan_.arena_bytes;
      plan_.arena_bytes = Allocator::end_of(plan_.arena_bytes, bytes);
    }
    return true;
  }

  void list_stretches() {
    list_launches(plan_);
    plan_.stretches.clear();
    const auto add = [&](std::span<const Launch> launches) {
      if (!launches.empty()) plan_.stretches.push_back(launches);
    };
    const std::span old(old_.launches);
    size_t old_done = 0;
    size_t own_done = 0;
    for (const Instruction& own : plan_.instructions) {
      const size_t start = patcher_.origins_[own.node].launch;
      add(old.subspan(old_done, start - old_done));
      add(std::span(plan_.launches).subspan(own_done, launch_count(own)));
      old_done = start + launch_count(own);
      own_done += launch_count(own);
    }
    add(old.subspan(old_done));
  }

  const Patcher& patcher_;
  const Decisions& first_;
  const Plan& old_;
  const Decisions& decisions_;
  const Graph& graph_;
  Plan& plan_;
  std::vector<bool> is_due_;                    // of each node
  std::unordered_map<EdgeId, int64_t> shifts_;  // of the views that have moved, in bytes
  double cost_ns_ = 0;
};

Patcher::Patcher(const Decisions& first, std::shared_ptr<const Plan> plan)
    : first_(first),
      plan_(std::move(plan)),
      origins_(first.graph().nodes.size()),
      appends_(origins_.size()) {
  for (int index = 0, launch = 0; const Instruction& instruction : plan_->instructions) {
    if (instruction.node != kNone) {
      origins_[instruction.node] = {index, launch};
      appends_[instruction.node] = instruction.append != nullptr;
    }
    ++index;
    launch += static_cast<int>(launch_count(instruction));
  }
}

std::shared_ptr<const Plan> Patcher::patch(const Decisions& decisions) const {
  if (2 * std::ranges::count(decisions.differs(), true) > std::ssize(origins_)) return nullptr;
  auto plan = std::make_shared<Plan>();
  return Patching(*this, decisions, *plan).run() ? plan : nullptr;
}

}  // namespace opdock::core
