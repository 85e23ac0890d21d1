// Random numbers. docs/operators.md defines their bits, which every backend must give.
#include <numbers>

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/elementwise.hpp"

namespace opdock::ops {
namespace {

void infer_random_like(Inference& call) {
  const DescView x = call.input(0);
  if (!is_float(x.dtype())) {
    fail(OD_WRONG_TYPE, "operand 0 is ", name_of(x.dtype()), ", but must be a float; cast it");
  }
  call.add_output(x.dtype(), x.shape());
}

// Box and Muller's transform. 1 - u is never 0, so every result is finite.
Results decompose_normal_like(const Signature& call, const Results& inputs) {
  const Tensor x = widened(inputs[0]);
  const Tensor radius = sqrt(-2 * log(1 - random_like(x)));
  const Tensor angle = 2 * std::numbers::pi * random_like(x);
  return {cast(radius * cos(angle), call.output().dtype())};
}

}  // namespace

void add_random(Registrar& registrar) {
  add_operator(registrar, {.name = "random_like",
                           .summary = "Fresh numbers from [0, 1), in the shape and dtype of x",
                           .flags = OD_OP_RANDOM | OD_OP_NO_GRADIENT,
                           .infer = infer_random_like});
  add_operator(registrar, {.name = "normal_like",
                           .summary = "Fresh standard normal numbers, in the shape and dtype of x",
                           .flags = OD_OP_RANDOM | OD_OP_NO_GRADIENT | OD_OP_TRACES_SIZES,
                           .infer = infer_random_like,
                           .decompose = decompose_normal_like});
}

}  // namespace opdock::ops
