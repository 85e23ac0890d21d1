#include "core/eager/launch.hpp"
#include "core/plans/placement.hpp"
#include "core/reports/profiler.hpp"
#include "core/runtime/site.hpp"

namespace opdock::core {
namespace {

using Kind = Buffer::Kind;

class Run {
 public:
  Run(Context& context, const Plan& plan, const Placement& placement)
      : context_(context),
        plan_(plan),
        placement_(placement),
        operands_(plan.most_operands),
        scratch_(plan.scratch_bytes > 0 ? &context.scratch(*plan.device, plan.scratch_bytes)
                                        : nullptr),
        is_watched_(context.is_observed() || context.profiler) {}

  void run_all() {
    if (is_watched_ || !plan_.device->has_queues()) return enqueue_all(nullptr);
    Queue& queue = context_.queue(*plan_.device);
    const std::shared_ptr<void> recording = plan_.replay ? recording_on(queue) : nullptr;
    if (!recording) {
      return queue.submit(work(block_path(context_), plan_.shared_from_this()),
                          [&](void* raw) { enqueue_all(raw); });
    }
    queue.submit(work(block_path(context_), recording), [&](void* raw) {
      check(od_get_api(), plan_.replay->launch(plan_.replay->state, raw, recording.get()));
    });
    count(context_.counters().replays);
  }

  // For the executor.
  Address address(int buffer) const { return placement_.address(buffer); }
  void run(const Launch& launch, od_frame& frame) const {
    const Instruction& instruction = *launch.instruction;
    if (instruction.append &&
        placement_.appends(instruction) != (launch.selection == instruction.append.get()))
      return;
    is_watched_ ? run_watched(instruction, *launch.selection, frame)
                : enqueue(instruction, *launch.selection, frame);
  }

 private:
  Queue::Work work(std::string name, std::shared_ptr<const void> kept) const {
    Queue::Work work{.name = std::move(name), .prepared = std::move(kept)};
    placement_.for_each_spot([&](const Placement::Spot& spot, bool is_written) {
      (is_written ? work.writes : work.reads).push_back(spot.storage);
    });
    if (scratch_ != nullptr) work.writes.push_back(scratch_);
    return work;
  }

  std::shared_ptr<void> recording_on(Queue& queue) {
    Replays::Key key{plan_.shared_from_this(), {{scratch_buffer(), 0}}};
    placement_.for_each_spot([&](const Placement::Spot& spot, bool /*is_written*/) {
      key.addresses.emplace_back(spot.storage->buffer(), spot.offset);
    });
    for (const int index : plan_.appends) {
      key.addresses.emplace_back(nullptr, placement_.appends(plan_.instructions[index]));
    }
    return queue.replays().find(*plan_.replay, queue.raw(), std::move(key),
                                [&] { enqueue_all(queue.raw()); });
  }

  void* scratch_buffer() const { return scratch_ != nullptr ? scratch_->buffer() : nullptr; }

  void enqueue_all(void* queue) const {
    const od_frame frame = empty_frame(context_.dispatcher(), scratch_buffer(), queue);
    for (const std::span<const Launch> stretch : plan_.stretches)
      execute(stretch, frame, operands_.span().data(), *this);
  }

  void enqueue(const Instruction& instruction, const Selection& selection, od_frame& frame) const {
    try {
      launch(context_, selection, frame);
    } catch (const Error& error) {
      AtSite(context_, *instruction.site).rethrow(error);
    }
    if (instruction.conversion == registry::Conversion::Kind::kReorder)
      count_reorder(context_, *instruction.operands[0].desc);
    if (instruction.conversion == registry::Conversion::Kind::kPack)
      count(context_.counters().packs);
  }

  // On a device it is a piece of work of its own, so that it can be timed, and named if it fails.
  [[gnu::noinline]] void run_watched(const Instruction& instruction, const Selection& selection,
                                     od_frame& frame) const {
    const AtSite at(context_, *instruction.site);
    const auto start = Profiler::Clock::now();
    if (plan_.device->has_queues()) {
      Queue& queue = context_.queue(*plan_.device);
      queue.submit(work(text(block_path(context_), ": ", selection.op().name), selection.prepared),
                   [&](void* raw) {
                     frame.queue = raw;
                     enqueue(instruction, selection, frame);
                   });
      if (context_.profiler) queue.drain();
    } else {
      enqueue(instruction, selection, frame);
    }
    if (context_.profiler)
      context_.profiler->add_kernel(context_, selection,
                                    operands_.span().first(frame.input_count + frame.output_count),
                                    start);
    if (!context_.is_observed()) return;
    if (!instruction.conversion || !instruction.conversions.empty()) {
      explain(instruction, selection, placement_.appends(instruction) ? "append" : "kernel");
    }
    for (const Instruction& concat : instruction.placed) {
      const AtSite there(context_, *concat.site);
      explain(concat, *concat.selection, "placed");
    }
  }

  // A tensor outside the arena is known by its storage, as in eager records.
  ExplainedOperand explained(const Place& place, const Descriptor* desc) const {
    int known = place.origin;
    const bool is_temporary = plan_.buffers[known].kind == Kind::kTemporary;
    for (const Place& result : plan_.results) {  // a conversion may give the result
      if (result.origin == place.origin && (is_temporary || result.buffer == place.buffer))
        known = result.buffer;
    }
    const Storage* storage = placement_.spot(known).storage;
    return {desc,
            placement_.is_arena(storage) ? -1 - place.origin : static_cast<int64_t>(storage->id()),
            plan_.buffers[known].kind == Kind::kConstant};
  }

  void explain(const Instruction& instruction, const Selection& selection, const char* how) const {
    const Call& call = instruction.selection->key.call();
    std::vector<ExplainedOperand> all;
    for (const registry::Descriptors descs : {call.inputs, call.outputs}) {
      for (const Descriptor* desc : descs)
        all.push_back(explained(instruction.operands[all.size()], desc));
    }
    explain_instruction(context_, selection, how, std::span(all).first(call.inputs.size()),
                        std::span(all).subspan(call.inputs.size()), instruction.conversions);
  }

  Context& context_;
  const Plan& plan_;
  const Placement& placement_;
  StackArray<od_operand> operands_;
  Storage* scratch_;  // the context's
  bool is_watched_;
};

}  // namespace

void list_launches(Plan& plan) {
  plan.launches.reserve(plan.instructions.size() + plan.appends.size());
  for (const Instruction& instruction : plan.instructions) {
    Launch whole{&instruction, instruction.selection.get()};
    whole.operands.reserve(instruction.operands.size());
    for (const Place& place : instruction.operands)
      whole.operands.push_back({{place.desc->get(), nullptr, place.offset}, place.buffer});
    if (instruction.append) {
      const Place& output = instruction.operands.back();
      const int axis = plan.rooms[plan.buffers[output.buffer].room].axis;
      Launch rest{&instruction,
                  instruction.append.get(),
                  {whole.operands.begin() + 1, whole.operands.end()}};
      od_operand& room = rest.operands.back().fixed;
      room.desc = instruction.append->outputs[0]->get();
      room.offset += output.desc->offset(axis, instruction.operands[0].desc->extent(axis)) *
                     size_of(output.desc->dtype());
      plan.launches.push_back(std::move(rest));
    }
    plan.launches.push_back(std::move(whole));
  }
  plan.stretches = {plan.launches};
}

void run_kernels(Context& context, const Plan& plan, std::span<const TensorRef> constants,
                 Inputs arguments, Outputs results) {
  if (!plan.is_brief) context.announce_long_work();
  const bool is_given = !results.empty() && results[0];
  const Placement placement(context, plan, constants, arguments, is_given ? results : Outputs());
  Run(context, plan, placement).run_all();
  for (size_t i = 0; i < results.size(); ++i) {
    const Place& place = plan.results[i];
    if (!is_given) {
      results[i] = placement.tensor(place);
      continue;
    }
    const auto [storage, offset] = placement.spot(place.buffer);
    if (storage != &results[i]->storage() || offset + place.offset != results[i]->offset() ||
        !place.desc->same_format(results[i]->desc())) {
      copy_into(context, *placement.tensor(place), results[i], registry::Origin::kReadout);
    }
  }
}

}  // namespace opdock::core
