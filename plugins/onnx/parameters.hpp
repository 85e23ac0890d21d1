// Giving a block its parameters under the names that a model has for them.
#pragma once

#include "opdock/cpp/block.hpp"

namespace opdock::onnx {

struct Parameter {
  std::string name;
  Tensor tensor;
  int slot;
  bool is_weight;  // any other is never trained
};

// Renames those that cannot be paths through children: a name with an empty part or too many parts,
// or one that leads through another parameter. Their dots become underscores, and they gain a
// number if that name is taken. Afterwards all names are UTF-8, and differ from each other.
void make_names_paths(std::vector<Parameter>& parameters);

// Adds them, and the children that their paths go through.
void add_parameters(const Block& block, const std::vector<Parameter>& parameters);

}  // namespace opdock::onnx
