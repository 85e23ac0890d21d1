// Writing in place, where that cannot be told from making a new tensor.
#include "core/eager/call.hpp"
#include "core/eager/picks.hpp"
#include "core/reports/explain.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

// Copies the value into a view of the slice. Unlike a slice_update kernel's, that call's key leaves
// out where the slice is, so a loop that fills one row after another stays in the selection cache.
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
  const SelectionRef selection = context.select_if_any(request.call);
  if (!selection) return false;
  window->storage().raise_version();
  run_selection(context, selection, {&source, 1}, {&window, 1});
  if (context.is_observed()) explain_selection(context, *selection, {&source, 1}, {&window, 1});
  return true;
}

bool overwrite(Context& context, const Operator& op, Outputs targets, Inputs inputs,
               Attributes attributes) {
  const uint32_t needed = OD_OFFER_IN_PLACE | (targets.size() > 1 ? OD_OFFER_ALL_IN_PLACE : 0);
  SelectionRef selection = context.select(Request(op, inputs, attributes).call);
  const auto can_overwrite = [&] {
    if (!selection || selection->how != Selection::How::kKernel ||
        (selection->flags & needed) != needed || selection->results.size() != targets.size() ||
        !selection->after.empty()) {
      return false;
    }
    return selection->before.empty() ||
           std::ranges::all_of(std::span(selection->before).first(targets.size()),
                               &registry::Route::empty);
  };
  const auto has_room = [](const DescriptorRef& result, const TensorRef& target) {
    return result->dtype() == target->desc().dtype() &&
           std::ranges::equal(result->shape(), target->desc().shape());
  };
  const auto is_same = [](const DescriptorRef& result, const TensorRef& target) {
    return result->equals(target->desc());
  };
  if (!can_overwrite() || !std::ranges::equal(selection->results, targets, has_room)) return false;
  if (!std::ranges::equal(selection->results, targets, is_same)) {
    selection = context.select_if_any(Request(op, inputs, attributes, targets).call);
    if (!can_overwrite()) return false;
  }
  for (const TensorRef& target : targets) target->storage().raise_version();
  run_selection(context, selection, inputs, targets);
  if (context.is_observed()) explain_selection(context, *selection, inputs, targets);
  return true;
}

bool overwrite_picks(Context& context, const Operator& op, Inputs inputs, Attributes attributes) {
  std::optional<Picks> picks = find_picks(context, op, inputs, attributes);
  if (!picks) return false;
  const std::array operands{picks->span.get(), picks->places.get(), inputs.back()};
  return overwrite(context, context.runtime().op("scatter"), {&picks->span, 1}, operands, {});
}

}  // namespace

void update_values(Context& context, const Operator& op, Outputs targets, Inputs inputs,
                   Attributes attributes) {
  const CoreOperators& ops = context.runtime().ops();
  // Other tensors cannot share a writable one's storage, but it may be passed twice itself.
  const auto is_free = [&](const TensorRef& target) {
    return target->is_writable() && std::ranges::count(inputs, target.get()) == 1;
  };
  if (!op.has_flag(OD_OP_VIEW) && &op != ops.concat && std::ranges::all_of(targets, is_free)) {
    if (&op == ops.slice_update && targets.size() == 1 &&
        assign_through_view(context, inputs, attributes)) {
      return;
    }
    if (&op == ops.index_update && targets.size() == 1 &&
        overwrite_picks(context, op, inputs, attributes)) {
      return;
    }
    if (overwrite(context, op, targets, inputs, attributes)) return;
  }
  const StackArray<TensorRef, 3> results(targets.size());
  call_eagerly(context, op, inputs, attributes, results.span());
  std::ranges::move(results.span(), targets.begin());
}

}  // namespace opdock::core
