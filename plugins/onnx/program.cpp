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
    std::optional<Small> small;
    if (host_step && all_inputs_are_small(io)) small = host_step(io);
    small ? io.give(std::move(*small)) : step(io);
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

}  // namespace opdock::onnx
