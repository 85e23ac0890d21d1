#include "core/plans/placement.hpp"

#include "core/memory/room.hpp"

namespace opdock::core {

using Kind = Buffer::Kind;

Placement::Placement(Context& context, const Plan& plan, std::span<const TensorRef> constants,
                     Inputs arguments, Outputs outputs)
    : context_(context),
      plan_(plan),
      constants_(constants),
      arguments_(arguments),
      results_(plan.result_buffers.size()) {
  if (!outputs.empty()) {
    use(outputs);
    return;
  }
  if (plan.arena_bytes > 0) arena_ = &context.arena(*plan.device, plan.arena_bytes);
  for (const int id : plan.result_buffers) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.kind == Kind::kResult) results_[buffer.index] = allocate(buffer);
  }
  for (const int index : plan.appends) {
    const Instruction& instruction = plan.instructions[index];
    results_[plan.buffers[instruction.operands.back().buffer].index] = claim_room(instruction);
  }
}

// A result that is all of its buffer, in the host's layout, is computed in the host's memory. The
// others are computed behind the temporaries.
void Placement::use(Outputs outputs) {
  // An exposed parameter might be the very memory of an output.
  const bool is_safe = std::ranges::none_of(
      constants_, [](const TensorRef& tensor) { return tensor->storage().is_exposed(); });
  for (size_t i = 0; is_safe && i < outputs.size(); ++i) {
    const Place& place = plan_.results[i];
    const Buffer& buffer = plan_.buffers[place.buffer];
    if (buffer.kind == Kind::kResult && place.desc->same_format(outputs[i]->desc()) &&
        place.desc->span_bytes() == buffer.bytes && place.desc->is_dense()) {
      results_[buffer.index] = {&outputs[i]->storage(), outputs[i]->offset()};
    }
  }
  int64_t end = plan_.arena_bytes;
  bool needs_arena = end > 0;
  for (const int id : plan_.result_buffers) {
    Result& result = results_[plan_.buffers[id].index];
    if (result.storage) continue;
    result.offset = std::exchange(end, Allocator::end_of(end, plan_.buffers[id].bytes));
    needs_arena = true;
  }
  if (needs_arena) arena_ = &context_.arena(*plan_.device, end);
  for (Result& result : results_.span()) {
    if (!result.storage) result.storage = arena_;
  }
}

TensorRef Placement::tensor(const Place& place) const {
  const Kind kind = plan_.buffers[place.buffer].kind;
  if (kind == Kind::kArgument || kind == Kind::kConstant) {
    return given_tensor(plan_, place, constants_, arguments_);
  }
  const auto [storage, offset] = spot(place.buffer);
  return make_ref<Tensor>(place.desc, storage, offset + place.offset);
}

Placement::Result Placement::allocate(const Buffer& buffer) const {
  StorageRef storage = context_.allocate_storage(*plan_.device, buffer.bytes);
  if (buffer.room != kNone) storage->annex().room = plan_.rooms[buffer.room];
  return {std::move(storage)};
}

Placement::Result Placement::claim_room(const Instruction& instruction) const {
  const Place& output = instruction.operands.back();
  const Buffer& buffer = plan_.buffers[output.buffer];
  // What was traced as a view of the argument may have become a copy.
  if (plan_.buffers[instruction.operands[0].buffer].kind != Kind::kArgument)
    return allocate(buffer);
  const TensorRef first = tensor(instruction.operands[0]);
  const Room* room = room_of(*first);
  const int axis = plan_.rooms[buffer.room].axis;
  // Later kernels were prepared for the planned strides.
  if (room == nullptr || room->axis != axis ||
      !std::ranges::equal(room->whole->strides(), output.desc->strides())) {
    return allocate(buffer);
  }
  const int64_t added = output.desc->extent(axis) - first->desc().extent(axis);
  const std::optional<int64_t> end = appendable_end(*first, *room, added);
  if (const TensorRef result = end ? claim(*first, *end, added, output.desc) : nullptr) {
    count(context_.counters().appends);
    return {&result->storage(), result->offset(), true};
  }
  if (const TensorRef result = wrap_around(*first, output.desc)) return {&result->storage()};
  return allocate(buffer);
}

}  // namespace opdock::core
