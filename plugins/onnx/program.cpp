#include "onnx/program.hpp"

#include "onnx/errors.hpp"

namespace opdock::onnx {
namespace {

bool all_inputs_are_small(const NodeCall& io) {
  for (size_t i = 0; i < io.input_count(); ++i) {
    if (io.has(i) && !io.datum(i).small) return false;
  }
  return true;
}

}  // namespace

void Instruction::run(std::span<Datum> slots, Draws& draws) const {
  const Label scope(label.c_str());
  NodeCall io(inputs, outputs, slots, draws);
  const auto compute = [&] {
    const bool is_on_host = all_inputs_are_small(io);
    if (std::optional<Small> small = host_step && is_on_host ? host_step(io) : std::nullopt) {
      return io.give(std::move(*small));
    }
    precision.applies(io) ? precision.run(step, inputs, outputs, slots, draws) : step(io);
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

std::vector<Datum> Program::run(std::span<Datum> slots, Draws& draws) const {
  for (const Instruction& instruction : instructions) instruction.run(slots, draws);
  std::vector<Datum> data;
  data.reserve(results.size());
  for (const Source& result : results) data.push_back(result.datum(slots));
  return data;
}

std::vector<Datum> Subgraph::run(std::vector<Datum> inputs, const NodeCall& node) const {
  std::vector<Datum> slots = std::move(inputs);
  slots.resize(program.slot_count);
  for (const Capture& capture : captures) slots[capture.slot] = node.datum(capture.input);
  return program.run(slots, node.draws());
}

}  // namespace opdock::onnx
