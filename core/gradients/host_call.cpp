#include "core/gradients/host_call.hpp"

#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/gradients/call_entry.hpp"
#include "core/gradients/tape.hpp"
#include "core/runtime/tracer.hpp"

namespace opdock::core {
namespace {

bool traces(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
            Outputs outputs) {
  return context.trace != nullptr && context.trace->add_call(op, inputs, attributes, outputs);
}

void compute(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
             Outputs outputs) {
  if (traces(context, op, inputs, attributes, outputs)) return;
  if (std::ranges::none_of(inputs, &Tensor::placeholder)) [[likely]] {
    return call_eagerly(context, op, inputs, attributes, outputs);
  }
  Few<Tensor*> reals;
  for (Tensor* input : inputs) reals.push_back(&real(context, *input));
  call_eagerly(context, op, span_of(reals), attributes, outputs);
}

bool is_recorded(const Context& context, Inputs inputs) {
  return context.recording && std::ranges::any_of(inputs, &Tensor::is_tracked);
}

// Has the parts of the call recorded instead, if it has no rule of its own.
bool decomposes(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
                Outputs outputs) {
  if (op.decompose == nullptr || op.has_flag(OD_OP_NO_GRADIENT)) return false;
  Few<const Descriptor*> descs;
  for (const Tensor* input : inputs) descs.push_back(&input->desc());
  const Call call{&op, span_of(descs), attributes};
  const registry::Inference inference(od_get_api(), call, context.runtime().cpu(),
                                      context.dispatcher().machine());
  if (op.gradient != nullptr ? !inference.must_decompose() : !inference.may_decompose())
    return false;
  check_result_count(op, inference.results().size(), outputs.size());
  if (context.trace != nullptr) context.trace->note_decomposition(op, inputs, attributes);
  decompose(context, call, inference, inputs, outputs);
  return true;
}

// work() fills `outputs`.
template <class Work>
void record(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
            Outputs outputs, const Work& work) {
  const Override paused(context.recording, false);
  if (op.has_flag(OD_OP_NO_GRADIENT)) {
    work();
    for (TensorRef& output : outputs) relink(output, {});
    return;
  }
  const Ref<CallEntry> entry = make_ref<CallEntry>(context, op, inputs, attributes);
  work();
  entry->finish(context, outputs);
}

}  // namespace

void call_or_record(Context& context, const Operator& op, Inputs inputs, Attributes attributes,
                    Outputs outputs) {
  const auto work = [&] { compute(context, op, inputs, attributes, outputs); };
  if (!is_recorded(context, inputs)) return work();
  if (!decomposes(context, op, inputs, attributes, outputs))
    record(context, op, inputs, attributes, outputs, work);
}

TensorRef call_or_record(Context& context, std::string_view op, Tensor& input,
                         const od_value& attribute) {
  Tensor* operand = &input;
  TensorRef result;
  call_or_record(context, context.runtime().op(op), {&operand, 1}, {&attribute, 1}, {&result, 1});
  return result;
}

void update_attached(Context& context, const Operator& op, Outputs targets, Inputs others,
                     Attributes attributes) {
  const StackArray<Tensor*> inputs(targets.size() + others.size());
  const StackArray<Link, 3> links(targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    inputs[i] = targets[i].get();
    links[i] = targets[i]->link();
  }
  std::ranges::copy(others, inputs.span().begin() + std::ssize(targets));
  update_values(context, op, targets, inputs.span(), attributes);
  for (size_t i = 0; i < targets.size(); ++i) {
    if (links[i].entry) attach_like(context.runtime(), targets[i], links[i]);
  }
}

void update_or_record(Context& context, const Operator& op, Outputs targets, Inputs others,
                      Attributes attributes) {
  Few<Tensor*, 6> operands;
  for (const TensorRef& target : targets) operands.push_back(target.get());
  operands.insert(operands.end(), others.begin(), others.end());
  const Inputs inputs = span_of(operands);
  const bool records = is_recorded(context, inputs);
  const bool is_real =
      context.trace == nullptr && std::ranges::none_of(inputs, &Tensor::placeholder);
  if (is_real && !records && context.block_frame == nullptr)
    return update_attached(context, op, targets, others, attributes);

  Few<TensorRef, 3> list(targets.size());
  const Outputs results(list.data(), list.size());
  if (!is_real || (records && op.decompose != nullptr && op.gradient == nullptr)) {
    // Other handles may lead to what a placeholder stands for, so that is never overwritten.
    call_or_record(context, op, inputs, attributes, results);
    std::ranges::move(results, targets.begin());
  } else if (!records) {
    update_values(context, op, targets, inputs, attributes);
    for (TensorRef& target : targets) relink(target, {});
  } else if (decomposes(context, op, inputs, attributes, results)) {
    std::ranges::move(results, targets.begin());
  } else {
    record(context, op, inputs, attributes, targets,
           [&] { update_values(context, op, targets, inputs, attributes); });
  }
}

TensorRef convert_or_record(Context& context, Tensor& tensor, const Device* device,
                            const char* layout) {
  TensorRef result = context.trace != nullptr ? context.trace->to(tensor, device, layout) : nullptr;
  if (!result) result = to(context, real(context, tensor), device, layout);
  if (Tensor* input = &tensor; result != input && is_recorded(context, {&input, 1}))
    record(context, *context.runtime().ops().copy, {&input, 1}, {}, {&result, 1}, [] {});
  return result;
}

}  // namespace opdock::core
