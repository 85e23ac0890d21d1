// How an elementwise operator is defined. unary.cpp and binary.cpp hold the arithmetic ones.
#pragma once

#include "core/ops/rules.hpp"

namespace opdock::ops {

struct Function {
  const char* name;
  const char* summary;
  int arity;
  Domain domain;
  bool gives_bool = false;
};

// With its shape rule, and nothing else.
OperatorDef define(const Function& function);

// A decomposition. It gets the operands in the result's dtype, or in float32 if that is narrower
// and the function takes only floats.
using Formula = Tensor (*)(const Results& x);
void set_formula(OperatorDef& op, const Function& function, Formula formula);

}  // namespace opdock::ops
