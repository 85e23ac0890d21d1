// A graph made ready to run: a list of steps over numbered slots.
#pragma once

#include "onnx/node_call.hpp"

namespace opdock::onnx {

// One node.
struct Instruction {
  void run(std::span<Datum> slots) const;

  std::string label;        // for dispatch records
  std::string description;  // for errors
  Step step;
  HostStep host_step;  // optional
  std::vector<Source> inputs;
  std::vector<int> outputs;  // kNoSlot for one that nothing reads
  std::vector<int> dropped;  // the slots that it is the last to read
};

// Immutable once compiled, so any number of threads may run it.
struct Program {
  // `slots` has slot_count entries, of which the inputs' and the parameters' are filled.
  std::vector<Tensor> run(std::span<Datum> slots) const;

  int slot_count = 0;
  std::vector<Instruction> instructions;
  std::vector<Source> results;
};

}  // namespace opdock::onnx
