#include "core/eager/outputs.hpp"

#include "core/eager/selection.hpp"
#include "core/memory/leaves.hpp"
#include "core/runtime/tracer.hpp"

namespace opdock::core {

void check_outputs(registry::Descriptors results, Outputs outputs) {
  if (results.size() != outputs.size()) {
    fail(OD_INVALID_ARGUMENT, "the result has ", results.size(), " tensors, not ", outputs.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    registry::check_output("the result", i, outputs[i]->desc(), *results[i]);
  }
}

od_value deliver(Context& context, const OwnedValue& result, Outputs outputs) {
  const Leaves leaves({&result.get(), 1});
  Few<const Descriptor*> descs;
  for (const Tensor* tensor : leaves.tensors()) descs.push_back(&tensor->desc());
  check_outputs(span_of(descs), outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    copy_into(context, real(context, *leaves.tensors()[i]), outputs[i], registry::Origin::kReadout);
  }
  return {};
}

}  // namespace opdock::core
