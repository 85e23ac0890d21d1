#include "core/memory/room.hpp"
#include "core/plans/plan.hpp"
#include "registry/selector.hpp"

namespace opdock::core {
namespace {

class ConcatPlacer {
 public:
  ConcatPlacer(Context& context, Plan& plan)
      : context_(context),
        plan_(plan),
        writers_(plan.buffers.size(), kNone),
        reads_(plan.buffers.size()) {
    for (int i = 0; i < std::ssize(plan.instructions); ++i) {
      const Instruction& instruction = plan.instructions[i];
      for (size_t operand = 0; operand < instruction.operands.size(); ++operand) {
        const int buffer = instruction.operands[operand].buffer;
        if (operand < instruction.input_count()) {
          ++reads_[buffer];
        } else {
          writers_[buffer] = i;
        }
      }
    }
    for (const Place& result : plan.results) ++reads_[result.buffer];
  }

  void run() {
    // A concat keeps its index until the end, so that `writers_` stays true.
    std::vector<std::optional<std::vector<Instruction>>> replacements(plan_.instructions.size());
    for (size_t i = replacements.size(); i-- > 0;) {
      const Instruction& instruction = plan_.instructions[i];
      if (&instruction.selection->op() == context_.runtime().ops().concat && !instruction.append) {
        replacements[i] = place(instruction);
      }
    }
    std::vector<Instruction> old = std::exchange(plan_.instructions, {});
    for (size_t i = 0; i < old.size(); ++i) {
      if (replacements[i]) {
        std::ranges::move(*replacements[i], std::back_inserter(plan_.instructions));
        plan_.instructions.back().placed.push_back(std::move(old[i]));
      } else {
        plan_.instructions.push_back(std::move(old[i]));
      }
    }
  }

 private:
  // One operand's share of the result.
  struct Part {
    Place source;
    Place target;
    SelectionRef copy{};      // if it cannot be written there
    SelectionRef producer{};  // if it can, by another selection
  };

  SelectionRef direct_selection(Call call, const Descriptor* output) const {
    call.outputs = {&output, 1};
    const SelectionRef selection = context_.select_if_any(call);
    return selection && selection->how == Selection::How::kKernel && selection->after.empty()
               ? selection
               : nullptr;
  }

  // Whether the operand's own buffer can lie in the result. With other strides, its producer is
  // planned again, which must leave its inputs as they are and cost less than the copy saves.
  bool can_move(Part& part) const {
    const Buffer& buffer = plan_.buffers[part.source.buffer];
    if (buffer.kind != Buffer::Kind::kTemporary || buffer.parent != kNone ||
        writers_[part.source.buffer] == kNone)
      return false;
    const Instruction& writer = plan_.instructions[writers_[part.source.buffer]];
    const Place& written = writer.operands.back();
    if (written.buffer != part.source.buffer || written.offset != 0 || part.source.offset != 0 ||
        !written.desc->equals(*part.source.desc)) {
      return false;
    }
    if (part.target.desc->equals(*written.desc)) return written.desc->is_dense();
    if (reads_[written.buffer] != 1 || writer.selection->outputs.size() != 1 ||
        writer.selection->op().has_flag(OD_OP_MOVES_DATA)) {
      return false;
    }
    Few<const Descriptor*> inputs;
    for (size_t i = 0; i < writer.input_count(); ++i)
      inputs.push_back(writer.operands[i].desc.get());
    Call call = writer.selection->key.call();
    call.inputs = span_of(inputs);
    const Descriptor* window = part.target.desc.get();
    SelectionRef selection = direct_selection(call, window);
    if (selection && selection->kernel != writer.selection->kernel && context_.sizes_vary) {
      call.outputs = {&window, 1};  // the writer's kernel may be that of another size
      selection = reselect(context_.dispatcher(), call, *writer.selection);
    }
    if (!selection || !selection->before.empty() || !selection->after.empty() ||
        selection->kernel != writer.selection->kernel ||
        selection->cost_ns > writer.selection->cost_ns + part.copy->cost_ns) {
      return false;
    }
    part.producer = std::move(selection);
    return true;
  }

  // None unless every operand's share is a view of the result that a kernel can copy into.
  std::optional<std::vector<Part>> parts_of(const Instruction& concat) const {
    const Place& result = concat.operands.back();
    const Room whole{static_cast<int>(canonical(concat.selection->inference, "axis").as.integer),
                     result.desc};
    std::vector<Part> parts;
    int64_t start = 0;
    for (const Place& source : std::span(concat.operands).first(concat.input_count())) {
      const int64_t extent = source.desc->extent(whole.axis);
      if (extent == 0) continue;
      if (result.desc->is_opaque() || start % result.desc->block(whole.axis) != 0)
        return std::nullopt;
      const int64_t offset = result.desc->offset(whole.axis, start) * size_of(result.desc->dtype());
      Part part{source,
                {result.buffer, result.offset + offset, window_desc(whole, extent), source.origin}};
      const Descriptor* input = source.desc.get();
      part.copy = direct_selection({.op = context_.runtime().ops().copy, .inputs = {&input, 1}},
                                   part.target.desc.get());
      if (!part.copy || !part.copy->before.empty()) return std::nullopt;
      parts.push_back(std::move(part));
      start += extent;
    }
    return parts;
  }

  // The copies that are left to do; none if the concat stays.
  std::optional<std::vector<Instruction>> place(const Instruction& concat) {
    if (!concat.conversions.empty()) return std::nullopt;
    std::optional<std::vector<Part>> parts = parts_of(concat);
    if (!parts) return std::nullopt;
    std::vector<Instruction> copies;
    for (Part& part : *parts) {
      if (!can_move(part)) {
        copies.push_back({part.copy, {part.source, part.target}, concat.site});
        continue;
      }
      Buffer& buffer = plan_.buffers[part.source.buffer];
      buffer.parent = part.target.buffer;
      buffer.offset = part.target.offset;
      if (part.producer) {
        Instruction& writer = plan_.instructions[writers_[part.source.buffer]];
        writer.selection = part.producer;
        writer.operands.back().desc = part.target.desc;
      }
    }
    if (copies.size() == parts->size()) return std::nullopt;
    plan_.buffers[concat.operands.back().buffer].has_parts = true;
    return copies;
  }

  Context& context_;
  Plan& plan_;
  std::vector<int> writers_;  // of each buffer
  std::vector<int> reads_;
};

}  // namespace

void place_concats(Context& context, Plan& plan) { ConcatPlacer(context, plan).run(); }

}  // namespace opdock::core
