// Elementwise operators in a row, as an attribute: "multiply 0 1;add 3 2;relu 4". Values are
// numbered from the operands on, each step makes the next, and the last is the result.
#pragma once

#include "opdock/cpp/signature.hpp"
#include "simd/micro/rows.hpp"

namespace opdock::simd {

struct Step {
  std::string op;
  std::vector<int> arguments;
};

// The step that does what `call` does. An attribute becomes part of its name.
std::string_view step_name(const Signature& call);
// How many operands a step takes; 0 if there is no such step. All are floats, like its result, but
// for the condition of `where`.
size_t arity_of(std::string_view step);
RowFunction find_step(std::string_view step, DType dtype);

// Throws unless each step takes earlier values of the right kind.
std::vector<Step> parse_steps(std::string_view steps, std::vector<DType> operands);
// Roughly the vector instructions that one element takes.
double instructions_of(std::span<const Step> steps);

}  // namespace opdock::simd
