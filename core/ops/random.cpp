// Random numbers. docs/operators.md defines their bits, which every backend must give.
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"

namespace opdock::ops {
namespace {

void infer_random_like(Inference& call) {
  const DescView x = call.input(0);
  if (!is_float(x.dtype())) {
    fail(OD_WRONG_TYPE, "operand 0 is ", name_of(x.dtype()), ", but must be a float; cast it");
  }
  call.add_output(x.dtype(), x.shape());
}

}  // namespace

void add_random(Registrar& registrar) {
  add_operator(registrar, {.name = "random_like",
                           .summary = "Fresh numbers from [0, 1), in the shape and dtype of x",
                           .flags = OD_OP_RANDOM,
                           .infer = infer_random_like});
}

}  // namespace opdock::ops
