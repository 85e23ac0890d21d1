#include "onnx/program.hpp"

#include "onnx/errors.hpp"
#include "onnx/steering.hpp"

namespace opdock::onnx {
namespace {

bool all_inputs_are_small(const NodeCall& io) {
  for (size_t i = 0; i < io.input_count(); ++i) {
    if (io.has(i) && !io.datum(i).small) return false;
  }
  return true;
}

}  // namespace

void Instruction::run(std::span<Datum> slots, ModelCall& model_call) const {
  const Label scope(label.c_str());
  NodeCall io(inputs, outputs, slots, model_call);
  const auto compute = [&] {
    const bool is_on_host = all_inputs_are_small(io);
    if (std::optional<Small> small = host_step && is_on_host ? host_step(io) : std::nullopt) {
      return io.give(std::move(*small));
    }
    precision.applies(io) ? precision.run(step, inputs, outputs, slots, model_call) : step(io);
    for (const int slot : model_call.device.empty() ? std::span<const int>() : outputs) {
      if (slot != kNoSlot && slots[slot].tensor && needs_device(slots[slot]))
        slots[slot] = brought(model_call.device, std::move(slots[slot]));
    }
    if (!is_on_host) return;
    // Shape arithmetic goes on after an operator that has no host step.
    for (const int slot : outputs) {
      if (slot == kNoSlot || slots[slot].small || !slots[slot].tensor) continue;
      slots[slot] = Datum::constant(std::move(slots[slot].tensor), slots[slot].stated);
    }
  };
  within([&] { return description; }, compute);
  for (const int slot : dropped) slots[slot] = {};
}

std::vector<Datum> Program::run(std::span<Datum> slots, ModelCall& model_call) const {
  for (const Instruction& instruction : instructions) instruction.run(slots, model_call);
  std::vector<Datum> data;
  data.reserve(results.size());
  for (const Source& result : results) data.push_back(result.datum(slots));
  return data;
}

std::vector<Datum> Subgraph::run(std::vector<Datum> inputs, const NodeCall& node) const {
  ModelCall& model_call = node.model_call();
  std::vector<Datum> slots = std::move(inputs);
  const auto is_sequence = [](const Datum& datum) { return datum.sequence != nullptr; };
  const auto captures_sequence = [&](const Capture& capture) {
    return is_sequence(node.datum(capture.input));
  };
  // A sequence of a new length would be a new signature.
  if (model_call.is_steering && !ContextScope::current().is_tracing() &&
      std::ranges::none_of(slots, is_sequence) &&
      std::ranges::none_of(captures, captures_sequence)) {
    std::vector<Value> arguments;
    arguments.reserve(slots.size() + captures.size());
    for (const Datum& datum : slots)
      arguments.push_back(to_value(brought(model_call.device, datum)));
    for (const Capture& capture : captures)
      arguments.push_back(to_argument(brought(model_call.device, node.datum(capture.input))));
    return to_data(*model_call.model, model_call.model->call(*part, arguments));
  }
  slots.resize(program.slot_count);
  for (const Capture& capture : captures) slots[capture.slot] = node.datum(capture.input);
  return program.run(slots, model_call);
}

void Subgraph::make_part() {
  part.emplace([this](const Block& model, const Value& arguments) {
    std::vector<Datum> given = to_data(model, arguments);
    std::vector<Datum> slots(program.slot_count);
    std::move(given.begin(), given.begin() + static_cast<int64_t>(input_count), slots.begin());
    for (size_t i = 0; i < captures.size(); ++i)
      slots[captures[i].slot] = std::move(given[input_count + i]);
    ModelCall model_call{.model = &model, .device = device_of(slots)};
    return to_tuple(model_call.device, program.run(slots, model_call));
  });
}

}  // namespace opdock::onnx
