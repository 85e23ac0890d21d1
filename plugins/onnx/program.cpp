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

void Instruction::run(std::span<Datum> slots) const {
  const Label scope(label.c_str());
  NodeCall io(inputs, outputs, slots);
  const auto compute = [&] {
    const bool is_on_host = all_inputs_are_small(io);
    if (std::optional<Small> small = host_step && is_on_host ? host_step(io) : std::nullopt) {
      return io.give(std::move(*small));
    }
    step(io);
    if (!is_on_host) return;
    // Shape arithmetic goes on after an operator that has no host step.
    for (const int slot : outputs) {
      if (slot == kNoSlot || slots[slot].small || !slots[slot].tensor) continue;
      slots[slot] = Datum::constant(std::move(slots[slot].tensor));
    }
  };
  within([&] { return description; }, compute);
  for (const int slot : dropped) slots[slot] = {};
}

std::vector<Tensor> Program::run(std::span<Datum> slots) const {
  for (const Instruction& instruction : instructions) instruction.run(slots);
  std::vector<Tensor> tensors;
  tensors.reserve(results.size());
  for (const Source& result : results) tensors.push_back(result.tensor(slots));
  return tensors;
}

std::vector<Datum> Subgraph::run(std::vector<Datum> inputs, const NodeCall& node) const {
  std::vector<Datum> slots = std::move(inputs);
  slots.resize(program.slot_count);
  for (const Capture& capture : captures) slots[capture.slot] = node.datum(capture.input);
  for (const Instruction& instruction : program.instructions) instruction.run(slots);
  std::vector<Datum> results;
  results.reserve(program.results.size());
  for (const Source& result : program.results) results.push_back(result.datum(slots));
  return results;
}

}  // namespace opdock::onnx
