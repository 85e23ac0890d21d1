#include "core/reports/explain.hpp"

#include "core/runtime/site.hpp"

namespace opdock::core {
namespace {

RecordedOperand recorded(const RecordedOperand& operand) { return operand; }
RecordedOperand recorded(const TensorRef& tensor) {
  const Storage& storage = tensor->storage();
  return {&tensor->desc(), static_cast<int64_t>(storage.id()), storage.is_constant()};
}

template <class Operands>
Value describe_operands(const Operands& operands) {
  Value list = Value::list();
  for (const auto& operand : operands) {
    const auto [desc, id, is_constant] = recorded(operand);
    list.push_back(
        Value::map({named("dtype", name_of(desc->dtype())), named("shape", desc->shape()),
                    named("layout", desc->tag()), named("device", desc->device()->name),
                    named("id", id), named("constant", is_constant)}));
  }
  return list;
}

Value describe_step(const registry::Step& step, const char* side, size_t operand) {
  constexpr std::array kKinds{"reorder", "pack", "cast", "transfer"};
  const auto state = [&](const Descriptor& desc) -> std::string {
    if (step.kind == registry::Step::Kind::kTransfer) return desc.device()->name;
    if (step.kind == registry::Step::Kind::kCast) return std::string(name_of(desc.dtype()));
    return desc.tag() + (desc.is_opaque() || desc.is_dense() ? "" : " view");
  };
  const bool has_kernel = step.plan && step.plan->kernel != nullptr;
  return Value::map({named("kind", kKinds.at(static_cast<size_t>(step.kind))), named("side", side),
                     named("operand", operand), named("from", state(*step.from)),
                     named("to", state(*step.to)), named("bytes", step.to->bytes()),
                     named("backend", has_kernel ? step.plan->kernel->plugin->name : "")});
}

Value describe_conversions(const Plan& plan, size_t first_input) {
  Value list = Value::list();
  for (size_t i = 0; i < plan.before.size(); ++i) {
    for (const registry::Step& step : plan.before[i])
      list.push_back(describe_step(step, "input", first_input + i));
  }
  for (size_t i = 0; i < plan.after.size(); ++i) {
    for (const registry::Step& step : plan.after[i])
      list.push_back(describe_step(step, "output", i));
  }
  return list;
}

Value describe_losers(const Plan* plan) {
  Value list = Value::list();
  if (plan == nullptr) return list;
  for (const registry::Loser& loser : plan->losers) {
    list.push_back(Value::map({named("backend", loser.kernel->plugin->name),
                               named("kernel", loser.kernel->name),
                               named("cost_ns", loser.cost_ns ? Value(*loser.cost_ns) : Value()),
                               named("why", loser.why)}));
  }
  return list;
}

template <class In, class Out>
void emit(Context& context, const Operator& op, const char* how, const Plan* plan, const In& inputs,
          const Out& outputs, Value conversions) {
  const registry::Kernel* kernel = plan != nullptr ? plan->kernel : nullptr;
  const bool ran = kernel != nullptr;
  const Value record = Value::map({
      named("op", op.name),
      named("label", registry::or_empty(context.label)),
      named("block", block_path(context)),
      named("how", how),
      named("inputs", describe_operands(inputs)),
      named("outputs", describe_operands(outputs)),
      named("backend", ran ? kernel->plugin->name : ""),
      named("kernel", ran ? kernel->name : ""),
      named("reason", ran ? plan->reason : ""),
      named("cost_ns", ran ? plan->cost_ns : 0.0),
      named("scratch_bytes", ran ? plan->scratch_bytes : 0),
      named("real_time", ran && (plan->flags & OD_OFFER_REAL_TIME) != 0),
      named("in_place", ran && (plan->flags & OD_OFFER_IN_PLACE) != 0),
      named("fallback", ran && plan->is_fallback),
      named("conversions", std::move(conversions)),
      named("candidates", describe_losers(plan)),
  });
  context.observer(context.observer_state, LentValues(record).data());
}

}  // namespace

void record_planned(Context& context, const Plan& plan, const char* how,
                    std::span<const RecordedOperand> inputs,
                    std::span<const RecordedOperand> outputs,
                    std::span<const Conversion> conversions) {
  Value list = Value::list();
  for (const auto& [step, of_output, operand] : conversions) {
    list.push_back(describe_step(step, of_output ? "output" : "input", operand));
  }
  const bool ran = how != std::string_view("placed");
  emit(context, plan.op(), how, ran ? &plan : nullptr, inputs, outputs, std::move(list));
}

void record_plan(Context& context, const Plan& plan, Inputs inputs, Outputs outputs) {
  constexpr std::array kHows{"kernel", "decomposition", "empty"};
  emit(context, plan.op(), kHows.at(static_cast<size_t>(plan.how)), &plan, inputs, outputs,
       describe_conversions(plan, 0));
}

void record_append(Context& context, const Plan& plan, Inputs inputs, TensorRef result) {
  emit(context, plan.op(), "append", &plan, inputs, Outputs(&result, 1),
       describe_conversions(plan, 1));
}

void record_view(Context& context, const Operator& op, Inputs inputs, Outputs outputs,
                 const registry::Step* reorder) {
  Value conversions = Value::list();
  if (reorder != nullptr) conversions.push_back(describe_step(*reorder, "input", 0));
  emit(context, op, "view", nullptr, inputs, outputs, std::move(conversions));
}

}  // namespace opdock::core
