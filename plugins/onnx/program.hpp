// A graph made ready to run: a list of steps over numbered slots.
#pragma once

#include "onnx/precision.hpp"

namespace opdock::onnx {

// One node.
struct Instruction {
  void run(std::span<Datum> slots, ModelCall& model_call) const;

  std::string_view type;
  std::string label;        // for dispatch records
  std::string description;  // for errors
  Step step;
  HostStep host_step;  // optional
  Precision precision;
  std::vector<Source> inputs;
  std::vector<int> outputs;  // kNoSlot for one that nothing reads
  std::vector<int> dropped;  // the slots that it is the last to read
};

// Immutable once compiled, so any number of threads may run it.
struct Program {
  // `slots` has slot_count entries, of which the inputs' and the parameters' are filled.
  std::vector<Datum> run(std::span<Datum> slots, ModelCall& model_call) const;

  int slot_count = 0;
  std::vector<Instruction> instructions;
  std::vector<Source> results;
};

// A graph that is a node's attribute. Its input i goes in slot i.
struct Subgraph {
  // A value of an outer graph, which is one of the node's inputs.
  struct Capture {
    size_t input;
    int slot;
  };
  // What the file declares of an output.
  struct Type {
    int64_t element_type;
    std::optional<Shape> shape;
  };

  // Within a node that steers, the graph is a part of the model that is planned on its own.
  std::vector<Datum> run(std::vector<Datum> inputs, const NodeCall& node) const;
  // Once it is complete, and will not move.
  void make_part();

  Program program;
  size_t input_count = 0;
  std::vector<Capture> captures;
  std::vector<Type> outputs;
  std::optional<Block::Part> part;
};

}  // namespace opdock::onnx
