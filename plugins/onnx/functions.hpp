// A model's local functions.
#pragma once

#include <map>

#include "onnx/file/allowance.hpp"
#include "onnx/file/model.hpp"

namespace opdock::onnx {

class Functions {
 public:
  // Borrows the model.
  explicit Functions(const Model& model);

  // Null unless the node calls one.
  const Function* find(const Node& node) const;

 private:
  std::map<std::array<std::string_view, 3>, const Function*> by_name_;
};

// Checks a call, and gives the function's graph with the call's attributes put in.
Graph body_for(const Function& function, const Node& call, Allowance& allowance);

// Functions that each call the next twice would make a small file unfold without end.
void charge_inlining(Allowance& allowance, size_t bytes);

}  // namespace opdock::onnx
