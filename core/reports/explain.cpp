#include "core/reports/explain.hpp"

#include "core/runtime/site.hpp"

namespace opdock::core {
namespace {

ExplainedOperand explained(const ExplainedOperand& operand) { return operand; }
ExplainedOperand explained(const TensorRef& tensor) {
  const Storage& storage = tensor->storage();
  return {&tensor->desc(), static_cast<int64_t>(storage.id()), storage.is_constant()};
}

template <class Operands>
Value describe_operands(const Operands& operands) {
  Value list = Value::list();
  for (const auto& operand : operands) {
    const auto [desc, id, is_constant] = explained(operand);
    list.push_back(
        Value::map({named("dtype", name_of(desc->dtype())), named("shape", desc->shape()),
                    named("layout", desc->tag()), named("device", desc->device()->name),
                    named("id", id), named("constant", is_constant)}));
  }
  return list;
}

Value describe_conversion(const registry::Conversion& conversion, const char* side,
                          size_t operand) {
  constexpr std::array kKinds{"reorder", "pack", "cast", "transfer"};
  const auto state = [&](const Descriptor& desc) -> std::string {
    if (conversion.kind == registry::Conversion::Kind::kTransfer) return desc.device()->name;
    if (conversion.kind == registry::Conversion::Kind::kCast)
      return std::string(name_of(desc.dtype()));
    return desc.tag() + (desc.is_opaque() || desc.is_dense() ? "" : " view");
  };
  const bool has_kernel = conversion.selection && conversion.selection->kernel != nullptr;
  return Value::map(
      {named("kind", kKinds.at(static_cast<size_t>(conversion.kind))), named("side", side),
       named("operand", operand), named("from", state(*conversion.from)),
       named("to", state(*conversion.to)), named("bytes", conversion.to->bytes()),
       named("backend", has_kernel ? conversion.selection->kernel->plugin->name : "")});
}

Value describe_conversions(const Selection& selection, size_t first_input) {
  Value list = Value::list();
  for (size_t i = 0; i < selection.before.size(); ++i) {
    for (const registry::Conversion& conversion : selection.before[i])
      list.push_back(describe_conversion(conversion, "input", first_input + i));
  }
  for (size_t i = 0; i < selection.after.size(); ++i) {
    for (const registry::Conversion& conversion : selection.after[i])
      list.push_back(describe_conversion(conversion, "output", i));
  }
  return list;
}

Value describe_partition(const PartitionNotes& notes) {
  Value members = Value::list();
  for (const auto& [op, label] : notes.members)
    members.push_back(Value::map({named("op", op), named("label", label)}));
  return Value::map({named("calls", std::move(members)), named("device", notes.device),
                     named("from_cache", notes.is_from_cache)});
}

Value describe_losers(const Selection* selection, const PartitionNotes& notes) {
  Value list = Value::list();
  for (const auto& [backend, why] : notes.lost) {
    list.push_back(Value::map({named("backend", backend), named("kernel", "partition"),
                               named("cost_ns", Value()), named("why", why)}));
  }
  if (selection == nullptr) return list;
  for (const registry::Loser& loser : selection->losers) {
    list.push_back(Value::map({named("backend", loser.kernel->plugin->name),
                               named("kernel", loser.kernel->name),
                               named("cost_ns", loser.cost_ns ? Value(*loser.cost_ns) : Value()),
                               named("why", loser.why)}));
  }
  return list;
}

template <class In, class Out>
void emit(Context& context, const Operator& op, const char* how, const Selection* selection,
          const In& inputs, const Out& outputs, Value conversions) {
  const registry::Kernel* kernel = selection != nullptr ? selection->kernel : nullptr;
  const bool ran = kernel != nullptr;
  const PartitionNotes none;
  const PartitionNotes& notes =
      context.site != nullptr && context.site->notes ? *context.site->notes : none;
  const Value record = Value::map({
      named("op", op.name),
      named("label", registry::or_empty(context.label)),
      named("block", block_path(context)),
      named("how", op.is_partition && ran ? "partition" : how),
      named("inputs", describe_operands(inputs)),
      named("outputs", describe_operands(outputs)),
      named("backend", ran ? kernel->plugin->name : ""),
      named("kernel", ran ? kernel->name : ""),
      named("reason", op.is_partition ? notes.reason : (ran ? selection->reason : "")),
      named("cost_ns", ran ? selection->cost_ns : 0.0),
      named("scratch_bytes", ran ? selection->scratch_bytes : 0),
      named("real_time", ran && (selection->flags & OD_OFFER_REAL_TIME) != 0),
      named("in_place", ran && (selection->flags & OD_OFFER_IN_PLACE) != 0),
      named("fallback", ran && selection->is_fallback),
      named("conversions", std::move(conversions)),
      named("candidates", describe_losers(selection, notes)),
      named("partition", op.is_partition ? describe_partition(notes) : Value()),
  });
  context.observer(context.observer_state, LentValues(record).data());
}

}  // namespace

void explain_instruction(Context& context, const Selection& selection, const char* how,
                         std::span<const ExplainedOperand> inputs,
                         std::span<const ExplainedOperand> outputs,
                         std::span<const OperandConversion> conversions) {
  Value list = Value::list();
  for (const auto& [conversion, of_output, operand] : conversions) {
    list.push_back(describe_conversion(conversion, of_output ? "output" : "input", operand));
  }
  const bool ran = how != std::string_view("placed");
  emit(context, selection.op(), how, ran ? &selection : nullptr, inputs, outputs, std::move(list));
}

void explain_selection(Context& context, const Selection& selection, Inputs inputs,
                       Outputs outputs) {
  constexpr std::array kHows{"kernel", "decomposition", "empty"};
  emit(context, selection.op(), kHows.at(static_cast<size_t>(selection.how)), &selection, inputs,
       outputs, describe_conversions(selection, 0));
}

void explain_append(Context& context, const Selection& selection, Inputs inputs, TensorRef result) {
  emit(context, selection.op(), "append", &selection, inputs, Outputs(&result, 1),
       describe_conversions(selection, 1));
}

void explain_view(Context& context, const Operator& op, Inputs inputs, Outputs outputs,
                  const registry::Conversion* reorder) {
  Value conversions = Value::list();
  if (reorder != nullptr) conversions.push_back(describe_conversion(*reorder, "input", 0));
  emit(context, op, "view", nullptr, inputs, outputs, std::move(conversions));
}

}  // namespace opdock::core
