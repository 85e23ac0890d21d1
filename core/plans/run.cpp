#include "core/eager/launch.hpp"
#include "core/plans/placement.hpp"
#include "core/reports/profiler.hpp"
#include "core/runtime/site.hpp"

namespace opdock::core {
namespace {

using Kind = Buffer::Kind;

class Run {
 public:
  Run(Context& context, const Program& program, const Placement& placement)
      : context_(context),
        program_(program),
        placement_(placement),
        operands_(program.most_operands),
        scratch_(program.scratch_bytes > 0
                     ? &context.scratch(*program.device, program.scratch_bytes)
                     : nullptr),
        is_watched_(context.is_observed() || context.profiler) {}

  void run_all() {
    if (is_watched_ || !program_.device->has_queues()) return enqueue_all(nullptr);
    Queue& queue = context_.queue(*program_.device);
    const std::shared_ptr<void> recording = program_.replay ? recording_on(queue) : nullptr;
    if (!recording) {
      return queue.submit(work(block_path(context_), program_.shared_from_this()),
                          [&](void* raw) { enqueue_all(raw); });
    }
    queue.submit(work(block_path(context_), recording), [&](void* raw) {
      check(od_get_api(), program_.replay->launch(program_.replay->state, raw, recording.get()));
    });
    count(context_.counters().replays);
  }

  // For the executor.
  Address address(int buffer) const { return placement_.address(buffer); }
  void run(const Launch& launch, od_frame& frame) const {
    const Instruction& instruction = *launch.instruction;
    if (instruction.tail &&
        placement_.appends(instruction) != (launch.plan == instruction.tail.get()))
      return;
    is_watched_ ? run_watched(instruction, *launch.plan, frame)
                : enqueue(instruction, *launch.plan, frame);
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
    Replays::Key key{program_.shared_from_this(), {{scratch_buffer(), 0}}};
    placement_.for_each_spot([&](const Placement::Spot& spot, bool /*is_written*/) {
      key.addresses.emplace_back(spot.storage->buffer(), spot.offset);
    });
    for (const int index : program_.appends) {
      key.addresses.emplace_back(nullptr, placement_.appends(program_.instructions[index]));
    }
    return queue.replays().find(*program_.replay, queue.raw(), std::move(key),
                                [&] { enqueue_all(queue.raw()); });
  }

  void* scratch_buffer() const { return scratch_ != nullptr ? scratch_->buffer() : nullptr; }

  void enqueue_all(void* queue) const {
    execute(program_.launches, empty_frame(context_.dispatcher(), scratch_buffer(), queue),
            operands_.span().data(), *this);
  }

  void enqueue(const Instruction& instruction, const Plan& plan, od_frame& frame) const {
    try {
      launch(context_, plan, frame);
    } catch (const Error& error) {
      AtSite(context_, *instruction.site).rethrow(error);
    }
    if (instruction.conversion == registry::Step::Kind::kReorder)
      count_reorder(context_, *instruction.operands[0].desc);
    if (instruction.conversion == registry::Step::Kind::kPack) count(context_.counters().packs);
  }

  // On a device it is a piece of work of its own, so that it can be timed, and named if it fails.
  [[gnu::noinline]] void run_watched(const Instruction& instruction, const Plan& plan,
                                     od_frame& frame) const {
    const AtSite at(context_, *instruction.site);
    const auto start = Profiler::Clock::now();
    if (program_.device->has_queues()) {
      Queue& queue = context_.queue(*program_.device);
      queue.submit(work(text(block_path(context_), ": ", plan.op().name), plan.prepared),
                   [&](void* raw) {
                     frame.queue = raw;
                     enqueue(instruction, plan, frame);
                   });
      if (context_.profiler) queue.drain();
    } else {
      enqueue(instruction, plan, frame);
    }
    if (context_.profiler)
      context_.profiler->add_kernel(
          context_, plan, operands_.span().first(frame.input_count + frame.output_count), start);
    if (!context_.is_observed()) return;
    if (!instruction.conversion || !instruction.conversions.empty()) {
      record(instruction, plan, placement_.appends(instruction) ? "append" : "kernel");
    }
    for (const Instruction& concat : instruction.placed) {
      const AtSite there(context_, *concat.site);
      record(concat, *concat.plan, "placed");
    }
  }

  // A tensor outside the arena is known by its storage, as in eager records.
  RecordedOperand recorded(const Place& place, const Descriptor* desc) const {
    int known = place.origin;
    const bool is_temporary = program_.buffers[known].kind == Kind::kTemporary;
    for (const Place& result : program_.results) {  // a conversion may give the result
      if (result.origin == place.origin && (is_temporary || result.buffer == place.buffer))
        known = result.buffer;
    }
    const Storage* storage = placement_.spot(known).storage;
    return {desc,
            placement_.is_arena(storage) ? -1 - place.origin : static_cast<int64_t>(storage->id()),
            program_.buffers[known].kind == Kind::kBound};
  }

  void record(const Instruction& instruction, const Plan& plan, const char* how) const {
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
  const Placement& placement_;
  StackArray<od_operand> operands_;
  Storage* scratch_;  // the context's
  bool is_watched_;
};

}  // namespace

void list_launches(Program& program) {
  program.launches.reserve(program.instructions.size() + program.appends.size());
  for (const Instruction& instruction : program.instructions) {
    Launch whole{&instruction, instruction.plan.get()};
    whole.operands.reserve(instruction.operands.size());
    for (const Place& place : instruction.operands)
      whole.operands.push_back({{place.desc->get(), nullptr, place.offset}, place.buffer});
    if (instruction.tail) {
      const Place& output = instruction.operands.back();
      const int axis = program.buffers[output.buffer].room->axis;
      Launch rest{
          &instruction, instruction.tail.get(), {whole.operands.begin() + 1, whole.operands.end()}};
      od_operand& room = rest.operands.back().fixed;
      room.desc = instruction.tail->outputs[0]->get();
      room.offset += output.desc->offset(axis, instruction.operands[0].desc->extent(axis)) *
                     size_of(output.desc->dtype());
      program.launches.push_back(std::move(rest));
    }
    program.launches.push_back(std::move(whole));
  }
}

void run_kernels(Context& context, const Program& program, std::span<const TensorRef> bound,
                 Inputs arguments, Outputs results) {
  if (!program.is_brief) context.announce_long_work();
  const bool is_given = !results.empty() && results[0];
  const Placement placement(context, program, bound, arguments, is_given ? results : Outputs());
  Run(context, program, placement).run_all();
  for (size_t i = 0; i < results.size(); ++i) {
    const Place& place = program.results[i];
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
