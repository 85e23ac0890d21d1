#include "core/graph/program.hpp"
#include "core/launch.hpp"
#include "core/room.hpp"

namespace opdock::core {
namespace {

using Kind = Buffer::Kind;

// Where a result buffer is during one call. Its storage is null if it is not the call's to give.
struct Memory {
  StorageRef storage;
  int64_t offset = 0;
  std::byte* data = nullptr;
};

class Run {
 public:
  Run(Context& context, const Program& program, std::span<const TensorRef> bound, Inputs arguments)
      : context_(context),
        program_(program),
        bound_(bound),
        arguments_(arguments),
        memory_(program.result_buffers.size()) {}

  void to_new_tensors(Outputs results) {
    for (const int id : program_.result_buffers) {
      if (program_.buffers[id].kind == Kind::kResult) allocate(program_.buffers[id]);
    }
    run_instructions(program_.arena_bytes);
    for (size_t i = 0; i < results.size(); ++i) results[i] = tensor_at(program_.results[i]);
  }

  // A result that is all of its buffer, in the host's layout, is computed in the host's memory. The
  // others are computed behind the arena, and copied.
  void into(Outputs outputs) {
    // An exposed parameter might be the very memory of an output.
    const bool is_safe = std::ranges::none_of(
        bound_, [](const TensorRef& tensor) { return tensor->storage().is_exposed(); });
    for (size_t i = 0; is_safe && i < outputs.size(); ++i) {
      const Place& place = program_.results[i];
      const Buffer& buffer = program_.buffers[place.buffer];
      if (buffer.kind == Kind::kResult && place.desc->same_format(outputs[i]->desc()) &&
          place.desc->span_bytes() == buffer.bytes && place.desc->is_dense()) {
        memory_[buffer.index].data = outputs[i]->data();
      }
    }
    int64_t end = program_.arena_bytes;
    for (const int id : program_.result_buffers) {
      Memory& memory = memory_[program_.buffers[id].index];
      if (memory.data == nullptr)
        memory.offset = std::exchange(end, Allocator::end_of(end, program_.buffers[id].bytes));
    }
    std::byte* arena = end > 0 ? context_.arena(end) : nullptr;
    for (Memory& memory : memory_.span()) {
      if (memory.data == nullptr) memory.data = arena + memory.offset;
    }
    run_instructions(end);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Place& place = program_.results[i];
      if (base(place) + place.offset == outputs[i]->data() &&
          place.desc->same_format(outputs[i]->desc()))
        continue;
      Tensor source(place.desc, Storage::wrap(context_.runtime(), base(place)), place.offset);
      copy_into(context_, source, outputs[i], registry::Origin::kReadout);
    }
  }

 private:
  std::byte* base(const Place& place) const {
    const Buffer& buffer = program_.buffers[place.buffer];
    if (buffer.kind == Kind::kTemporary) return arena_ + buffer.offset;
    if (buffer.kind == Kind::kArgument) return arguments_[buffer.index]->data();
    return buffer.kind == Kind::kBound ? bound_[buffer.index]->data() : memory_[buffer.index].data;
  }

  TensorRef tensor_at(const Place& place) const {
    const Buffer& buffer = program_.buffers[place.buffer];
    if (buffer.kind == Kind::kArgument || buffer.kind == Kind::kBound) {
      return given_tensor(program_, place, bound_, arguments_);
    }
    const Memory& memory = memory_[buffer.index];
    return make_ref<Tensor>(place.desc, memory.storage, memory.offset + place.offset);
  }

  void adopt(const Buffer& buffer, StorageRef storage, int64_t offset) {
    std::byte* data = static_cast<std::byte*>(storage->buffer()) + offset;
    memory_[buffer.index] = {std::move(storage), offset, data};
  }

  void allocate(const Buffer& buffer) {
    StorageRef storage = context_.allocate_storage(context_.runtime().cpu(), buffer.bytes);
    if (buffer.room) storage->annex().room = *buffer.room;
    adopt(buffer, std::move(storage), 0);
  }

  // Finds the memory of an append's result, and says whether it is claimed room.
  bool claim_room(const Instruction& instruction) {
    const Place& output = instruction.operands.back();
    const Buffer& buffer = program_.buffers[output.buffer];
    if (memory_[buffer.index].data != nullptr) return false;  // the host gave the results' memory
    if (program_.buffers[instruction.operands[0].buffer].kind != Kind::kArgument) {
      allocate(buffer);  // what was traced as a view of the argument has become a copy
      return false;
    }
    const TensorRef first = tensor_at(instruction.operands[0]);
    const Room* room = room_of(*first);
    const int axis = buffer.room->axis;
    const int64_t added = output.desc->extent(axis) - first->desc().extent(axis);
    // Later kernels were prepared for the planned strides.
    if (room != nullptr && room->axis == axis &&
        std::ranges::equal(room->whole->strides(), output.desc->strides())) {
      const std::optional<int64_t> end = appendable_end(*first, *room, added);
      if (const TensorRef result = end ? claim(*first, *end, added, output.desc) : nullptr) {
        adopt(buffer, &result->storage(), result->offset());
        count(context_.counters().appends);
        return true;
      }
      if (const TensorRef result = wrap_around(*first, output.desc)) {
        adopt(buffer, &result->storage(), 0);
        return false;
      }
    }
    allocate(buffer);
    return false;
  }

  void run_instructions(int64_t arena_bytes) {
    if (arena_bytes > 0) arena_ = context_.arena(arena_bytes);
    const StackArray<od_operand> operands(program_.most_operands);
    const bool is_watched = context_.is_observed() || context_.profiler;
    for (const Instruction& instruction : program_.instructions) {
      try {
        const auto own = operands.span().first(instruction.operands.size());
        is_watched ? run_watched(instruction, own) : void(run(instruction, own));
      } catch (const Error& error) {
        AtSite(context_, *instruction.site).rethrow(error);
      }
    }
  }

  // Says whether it appended.
  bool run(const Instruction& instruction, std::span<od_operand> operands) {
    const bool appends = instruction.tail && claim_room(instruction);
    for (size_t i = 0; i < operands.size(); ++i) {
      const Place& place = instruction.operands[i];
      operands[i] = {place.desc->get(), base(place), place.offset};
    }
    if (appends) {
      const Descriptor& output = *instruction.operands.back().desc;
      const int axis = program_.buffers[instruction.operands.back().buffer].room->axis;
      operands.back().desc = instruction.tail->outputs[0]->get();
      operands.back().offset +=
          output.offset(axis, instruction.operands[0].desc->extent(axis)) * size_of(output.dtype());
    }
    launch(context_, *(appends ? instruction.tail : instruction.plan),
           operands.subspan(appends ? 1 : 0));
    if (instruction.conversion == registry::Step::Kind::kReorder)
      count_reorder(context_, *instruction.operands[0].desc);
    if (instruction.conversion == registry::Step::Kind::kPack) count(context_.counters().packs);
    return appends;
  }

  void run_watched(const Instruction& instruction, std::span<od_operand> operands) {
    const AtSite at(context_, *instruction.site);
    const bool appends = run(instruction, operands);
    if (!context_.is_observed()) return;
    if (!instruction.conversion || !instruction.conversions.empty()) {
      record(instruction, *(appends ? instruction.tail : instruction.plan),
             appends ? "append" : "kernel");
    }
    for (const Instruction& concat : instruction.placed) {
      const AtSite there(context_, *concat.site);
      record(concat, *concat.plan, "placed");
    }
  }

  // A tensor outside the call is known by its storage, as in eager records.
  RecordedOperand recorded(const Place& place, const Descriptor* desc) const {
    int known = place.origin;
    const bool is_temporary = program_.buffers[known].kind == Kind::kTemporary;
    for (const Place& result : program_.results) {  // a conversion may give the result
      if (result.origin == place.origin && (is_temporary || result.buffer == place.buffer))
        known = result.buffer;
    }
    const Buffer& buffer = program_.buffers[known];
    const Storage* storage = nullptr;
    if (buffer.kind == Kind::kArgument) {
      storage = &arguments_[buffer.index]->storage();
    } else if (buffer.kind == Kind::kBound) {
      storage = &bound_[buffer.index]->storage();
    } else if (buffer.kind != Kind::kTemporary) {
      storage = memory_[buffer.index].storage.get();
    }
    return {desc, storage != nullptr ? static_cast<int64_t>(storage->id()) : -1 - place.origin,
            buffer.kind == Kind::kBound};
  }

  void record(const Instruction& instruction, const Plan& plan, const char* how) {
    const Call& call = instruction.plan->key.call();
    std::vector<RecordedOperand> all;
    for (const registry::Descriptors descs : {call.inputs, call.outputs}) {
      for (const Descriptor* desc : descs)
        all.push_back(recorded(instruction.operands[all.size()], desc));
    }
    record_planned(context_, plan, how, std::span(all).first(call.inputs.size()),
                   std::span(all).subspan(call.inputs.size()), instruction.conversions);
  }

  Context& context_;
  const Program& program_;
  std::span<const TensorRef> bound_;
  Inputs arguments_;
  StackArray<Memory, 2> memory_;
  std::byte* arena_ = nullptr;
};

}  // namespace

std::vector<TensorRef> bind_constants(Context& context, const Program& program,
                                      EdgeValues constants, bool trims) {
  constexpr int64_t kLeastToTrim = 1 << 18;
  std::vector<int> uses(constants.size());
  for (const Binding& binding : program.bindings) ++uses[binding.edge];
  std::vector<TensorRef> bound;
  for (const Binding& binding : program.bindings) {
    TensorRef& whole = constants[binding.edge];
    bound.push_back(binding.route.empty()
                        ? whole
                        : convert_weight(context, binding.route,
                                         *view_of(*whole, binding.route[0].from, binding.offset)));
    if (--uses[binding.edge] > 0) continue;
    const bool frees_much = whole->is_writable() && whole->storage().bytes() >= kLeastToTrim;
    whole.reset();
    if (trims && frees_much) context.runtime().allocator().trim();
  }
  return bound;
}

void run_kernels(Context& context, const Program& program, std::span<const TensorRef> bound,
                 Inputs arguments, Outputs results) {
  Run run(context, program, bound, arguments);
  !results.empty() && results[0] ? run.into(results) : run.to_new_tensors(results);
}

}  // namespace opdock::core
