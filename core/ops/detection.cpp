// Operators on boxes.
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"

namespace opdock::ops {
namespace {

void infer_suppression(Inference& call) {
  const Ints boxes = call.input(0).shape();
  const Ints scores = call.input(1).shape();
  if (scores.size() != 3 || !std::ranges::equal(boxes, Shape{scores[0], scores[2], 4})) {
    fail(OD_INVALID_ARGUMENT, "boxes of shape ", boxes, " and scores of shape ", scores,
         " must be (samples, boxes, 4) and (samples, classes, boxes)");
  }
  for (int i = 0; i < call.input_count(); ++i) {
    if (i >= 2 && call.input(i).elements() != 1)
      fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", call.input(i).shape(),
           ", not one element");
    call.cast_input(i, i == 2 ? DType::kInt64 : DType::kFloat32);
  }
  call.add_output(DType::kInt64, Shape{OD_UNKNOWN, 3});
}

}  // namespace

void add_detection(Registrar& registrar) {
  add_operator(registrar,
               {.name = "non_max_suppression",
                .summary = "The best boxes of each class that overlap no better one too much",
                .min_inputs = 5,
                .attributes = {{"centered", OD_FLAG, false}},
                .flags = OD_OP_NO_GRADIENT,
                .infer = infer_suppression});
}

}  // namespace opdock::ops
