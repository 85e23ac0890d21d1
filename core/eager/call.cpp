#include "core/eager/call.hpp"

#include "core/eager/append.hpp"
#include "core/eager/picks.hpp"
#include "core/reports/explain.hpp"

namespace opdock::core {
namespace {

using registry::Origin;

// For an operator that is nothing but a view, of an input whose layout allows none.
void view_after_reorder(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
                        Outputs outputs) {
  Tensor& input = *inputs[0];
  context.dispatcher().permit_reorder(op, input.desc(), "to plain");
  TensorRef plain =
      context.allocate(Descriptor::make(Desc::plain(input.desc()), input.device().processor()));
  const Request request(*context.runtime().ops().copy, inputs.first(1), {}, {&plain, 1},
                        Origin::kDispatcher);
  SelectionRef copy = context.select_if_any(request.call);
  if (!copy) {  // its device has no kernel, or the policy allows none: the caller's rules decide
    copy = context.select(Request(*request.call.op, inputs.first(1), {}, {&plain, 1}).call);
  }
  run_selection(context, copy, inputs.first(1), {&plain, 1});
  count_reorder(context, input.desc());
  if (input.storage().is_constant()) plain->storage().mark_constant();

  Few<Tensor*> reordered(inputs.begin(), inputs.end());
  reordered[0] = plain.get();
  if (!make_views(context, op, span_of(reordered), attributes, outputs)) {
    fail(OD_UNSUPPORTED, op.name, ": it gives no view of ", plain->desc().summary(),
         ", and has no kernel");
  }
  if (context.is_observed()) {
    const registry::Conversion reorder{registry::Conversion::Kind::kReorder, &input.desc(),
                                       &plain->desc(), copy};
    explain_view(context, op, inputs, outputs, &reorder);
  }
}

// A cut through blocks has a selection from its last call, which spares it the shape rule.
bool is_known_copy(const Context& context, const Operator& op, Inputs inputs,
                   Attributes attributes) {
  if (inputs.empty() || !inputs[0]->desc().is_blocked()) return false;
  const Selection* selection = context.recent_selection(Request(op, inputs, attributes).call);
  return selection != nullptr && !selection->inference.gives_views();
}

void call_view(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
               Outputs outputs) {
  if (is_known_copy(context, op, inputs, attributes)) {
    return dispatch(context, op, inputs, attributes, outputs);
  }
  if (make_views(context, op, inputs, attributes, outputs)) {
    if (context.is_observed()) explain_view(context, op, inputs, outputs, nullptr);
  } else if (is_only_a_view(context, op)) {
    view_after_reorder(context, op, inputs, attributes, outputs);
  } else {
    dispatch(context, op, inputs, attributes, outputs);
  }
}

// By the ranges that they span, so views that interleave count as overlapping.
bool overlap(const Tensor& a, const Tensor& b) {
  if (a.device().processor() != b.device().processor() || a.desc().is_empty() ||
      b.desc().is_empty() ||
      (!a.device().is_host() && a.storage().address() != b.storage().address())) {
    return false;
  }
  const auto start = [](const Tensor& tensor) {
    return reinterpret_cast<intptr_t>(tensor.storage().address()) + tensor.offset();
  };
  return start(a) + a.desc().span_begin() < start(b) + b.desc().span_end() &&
         start(b) + b.desc().span_begin() < start(a) + a.desc().span_end();
}

}  // namespace

void check_destinations(std::string_view name, Inputs inputs, Outputs outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = *outputs[i];
    const auto refuse = [&](const auto&... why) {
      fail(OD_INVALID_ARGUMENT, name, ": output ", i, ' ', why...);
    };
    if (!output.storage().is_exposed()) refuse("must be wrapped or exposed memory");
    if (output.desc().may_repeat()) refuse("repeats elements");
    for (size_t j = 0; j < inputs.size(); ++j) {
      if (overlap(output, *inputs[j])) refuse("overlaps operand ", j);
    }
    for (size_t j = 0; j < i; ++j) {
      if (overlap(output, *outputs[j])) refuse("overlaps output ", j);
    }
  }
}

bool is_only_a_view(const Context& context, const Operator& op) {
  return op.decompose == nullptr && context.dispatcher().catalog().kernels(op.name).empty();
}

bool make_views(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
                Outputs outputs) {
  const Request request(op, inputs, attributes);
  const registry::Inference inference(od_get_api(), request.call, context.runtime().cpu(),
                                      context.dispatcher().machine());
  check_result_count(op, inference.results().size(), outputs.size());
  if (!inference.gives_views()) return false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [desc, offset] = inference.results()[i];
    outputs[i] = view_of(*inputs[0], context.intern(desc), offset);
  }
  return true;
}

void dispatch(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
              Outputs outputs) {
  const SelectionRef& selection = context.select(Request(op, inputs, attributes, outputs).call);
  if (!context.is_observed()) [[likely]] {
    return run_selection(context, selection, inputs, outputs);
  }
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): see Context::select
  const SelectionRef kept = selection;
  run_selection(context, kept, inputs, outputs);
  explain_selection(context, *kept, inputs, outputs);
}

void call_eagerly(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
                  Outputs outputs) {
  if (op.has_flag(OD_OP_VIEW)) {
    call_view(context, op, inputs, attributes, outputs);
  } else if (&op == context.runtime().ops().concat && outputs.size() == 1) {
    outputs[0] = concat(context, inputs, attributes);
  } else if (&op == context.runtime().ops().index) {
    const std::optional<Picks> picks = find_picks(context, op, inputs, attributes);
    if (!picks) return dispatch(context, op, inputs, attributes, outputs);
    const std::array operands{picks->span.get(), picks->places.get()};
    dispatch(context, context.runtime().op("gather"), operands, {}, outputs);
  } else {
    dispatch(context, op, inputs, attributes, outputs);
  }
}

TensorRef call_eagerly(Context& context, const Operator& op, Tensor& input, Attributes attributes) {
  Tensor* operand = &input;
  TensorRef result;
  call_eagerly(context, op, {&operand, 1}, attributes, {&result, 1});
  return result;
}

void call_into(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
               Outputs outputs) {
  check_destinations(op.name, inputs, outputs);
  if (!op.has_flag(OD_OP_VIEW)) return dispatch(context, op, inputs, attributes, outputs);
  Few<TensorRef> views(outputs.size());
  call_view(context, op, inputs, attributes, {views.data(), views.size()});
  for (size_t i = 0; i < outputs.size(); ++i) {
    registry::check_output(op.name, i, outputs[i]->desc(), views[i]->desc());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    copy_into(context, *views[i], outputs[i], Origin::kDispatcher);
  }
}

}  // namespace opdock::core
