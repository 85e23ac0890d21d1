// Checking a model, and doing once all the work that no call can change.
#pragma once

#include "onnx/file/weights.hpp"
#include "onnx/parameters.hpp"
#include "onnx/program.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::onnx {

// It borrows nothing from the file.
struct Compiled {
  Program program;
  std::vector<Port> inputs;  // input i goes in slot i
  std::vector<Port> outputs;
  std::vector<Parameter> parameters;
  int calls_slot = kNoSlot;  // of the parameter that counts calls, if a node has a seed
};

Compiled compile(const Model& model, const Weights& weights);

}  // namespace opdock::onnx
