// Tensors for a model's inputs: read from files, or made up.
#pragma once

#include "cli/commands.hpp"
#include "cli/model.hpp"

namespace opdock::cli {

// What an input without a file holds.
enum class Filling {
  kNone,  // such an input is an error
  kZeros,
  kRandom,  // floats from [-1, 1), the same on every run; any other dtype gets zeros
};

// One for each input, following --input and --shape. Those in `tensors` that are not null stay.
std::vector<Tensor> make_inputs(const Model& model, const Arguments& arguments, Filling filling,
                                std::vector<Tensor> tensors = {});

// The inputs that were made up although they steer a branch or a loop, each with its "name" and its
// "values" in words.
Value made_up_steering(const Model& model, const Arguments& arguments, Filling filling);
void print_made_up(const Value& steering);

}  // namespace opdock::cli
