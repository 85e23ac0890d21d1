// Writing in place, where that cannot be told from making a new tensor.
#include "core/call.hpp"
#include "core/record.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

// Copies the value into a view of the slice. Unlike a slice_update kernel's, that call's key leaves
// out where the slice is, so a loop that fills one row after another stays in the plan cache.
bool assign_through_view(Context& context, Inputs inputs, Attributes attributes) {
  const CoreOperators& ops = context.runtime().ops();
  const registry::Inference checked(od_get_api(),
                                    Request(*ops.slice_update, inputs, attributes).call,
                                    context.runtime().cpu(), context.dispatcher().machine());
  TensorRef window;
  if (!make_views(context, *ops.slice, inputs.first(1), attributes, {&window, 1})) return false;
  const od_value shape = Attribute("shape", window->desc().shape());
  TensorRef value;
  if (!make_views(context, *ops.broadcast_to, inputs.last(1), {&shape, 1}, {&value, 1}))
    return false;

  Tensor* source = value.get();
  const bool casts = value->desc().dtype() != window->desc().dtype();
  const od_value dtype = Attribute("dtype", window->desc().dtype());
  const Request request(casts ? *ops.cast : *ops.copy, {&source, 1}, {&dtype, casts ? 1U : 0U},
                        {&window, 1});
  const PlanRef plan = context.plan_if_any(request.call);
  if (!plan) return false;
  window->storage().raise_version();
  execute(context, plan, {&source, 1}, {&window, 1});
  if (context.is_observed()) record_plan(context, *plan, {&source, 1}, {&window, 1});
  return true;
}

bool overwrite(Context& context, const Operator& op, Inputs inputs, Attributes attributes) {
  TensorRef target = inputs[0];
  const Descriptor& desc = target->desc();
  PlanRef plan = context.plan(Request(op, inputs, attributes).call);
  const auto can_overwrite = [&] {
    return plan && plan->how == Plan::How::kKernel && (plan->flags & OD_OFFER_IN_PLACE) != 0 &&
           plan->results.size() == 1 && plan->after.empty() &&
           (plan->before.empty() || plan->before[0].empty());
  };
  if (!can_overwrite() || plan->results[0]->dtype() != desc.dtype() ||
      !std::ranges::equal(plan->results[0]->shape(), desc.shape())) {
    return false;
  }
  if (!plan->results[0]->equals(desc)) {
    plan = context.plan_if_any(Request(op, inputs, attributes, {&target, 1}).call);
    if (!can_overwrite()) return false;
  }
  target->storage().raise_version();
  execute(context, plan, inputs, {&target, 1});
  if (context.is_observed()) record_plan(context, *plan, inputs, {&target, 1});
  return true;
}

}  // namespace

TensorRef update(Context& context, const Operator& op, Inputs inputs, Attributes attributes) {
  const CoreOperators& ops = context.runtime().ops();
  // Other tensors cannot share a writable one's storage, but it may be passed twice itself.
  if (!op.has_flag(OD_OP_VIEW) && &op != ops.concat && inputs[0]->is_writable() &&
      std::ranges::count(inputs, inputs[0]) == 1) {
    if (&op == ops.slice_update && assign_through_view(context, inputs, attributes))
      return inputs[0];
    if (overwrite(context, op, inputs, attributes)) return inputs[0];
  }
  TensorRef result;
  call(context, op, inputs, attributes, {&result, 1});
  return result;
}

}  // namespace opdock::core
