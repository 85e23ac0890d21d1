// Operators that every process of the world calls together. Each takes any number of tensors, so
// that a kernel can send them in few messages.
#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

int64_t world(const char* key) {
  const ContextScope& context = ContextScope::current();
  const Value report = Value::made_by(context.api(), [&](od_value* result) {
    return context.api()->runtime_report(context.runtime(), "world", result);
  });
  return report[key].integer();
}

void add_like_inputs(Inference& call) {
  for (int i = 0; i < call.input_count(); ++i) {
    call.add_output(call.input(i).dtype(), call.input(i).shape());
  }
}

void infer_all_reduce(Inference& call) {
  const std::string_view reduction = call.string("reduction");
  if (reduction != "sum" && reduction != "mean" && reduction != "max" && reduction != "min") {
    fail(OD_INVALID_ARGUMENT, "reduction \"", reduction, "\" is not sum, mean, max or min");
  }
  for (int i = 0; i < call.input_count(); ++i) {
    const DType dtype = call.input(i).dtype();
    if (dtype == DType::kBool || (reduction == "mean" && !is_float(dtype))) {
      fail(OD_WRONG_TYPE, "operand ", i, " is ", name_of(dtype), ", which has no ", reduction,
           "; cast it");
    }
  }
  add_like_inputs(call);
}

// Alone, there is nothing to do. Otherwise the operands become what every kernel must take: plain,
// on the CPU, and with no 16-bit floats.
Results decompose_collective(const Signature& call, const Results& inputs) {
  const int64_t size = world("size");
  const int64_t root = call.op() == "broadcast_from" ? call.integer("root") : 0;
  if (root < 0 || root >= size) {
    fail(OD_OUT_OF_RANGE, "the root is ", root, ", but the world has ranks 0 to ", size - 1);
  }
  if (size == 1) return inputs;
  Results simple;
  bool is_changed = false;
  for (const Tensor& x : inputs) {
    simple.push_back((is_float(x.dtype()) ? widened(x) : x).to_device("cpu").to_layout("plain"));
    is_changed = is_changed || simple.back().desc() != x.desc();
  }
  if (!is_changed) {
    fail(OD_UNSUPPORTED, "the world has ", size, " processes, but no kernel takes the call");
  }
  Results results =
      call_many(std::string(call.op()).c_str(), simple.size(), simple, call.attributes());
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = beside(inputs[i], cast(results[i], inputs[i].dtype()));
  }
  return results;
}

// Every float takes part, wanted or not, since another rank may want it.
void spread_upstream(Derivation& call, const char* reduction, bool keeps) {
  Results upstream;
  std::vector<int> places;
  for (int i = 0; i < call.input_count(); ++i) {
    const DescView x = call.input(i);
    if (!is_float(x.dtype())) continue;
    const Tensor given = call.upstream(i);
    upstream.push_back(given ? given : full(x.shape(), 0, x.dtype()).to_device(x.device()->name));
    places.push_back(i);
  }
  const Results totals =
      call_many("all_reduce", upstream.size(), upstream, {{"reduction", reduction}});
  for (size_t i = 0; keeps && i < totals.size(); ++i) call.set(places[i], totals[i]);
}

void derive_all_reduce(Derivation& call) {
  const std::string reduction(call.string("reduction"));
  if (reduction == "max" || reduction == "min") {
    fail(OD_UNSUPPORTED, "reduction \"", reduction, "\" has no gradient; detach the operand");
  }
  spread_upstream(call, reduction.c_str(), true);
}

void derive_broadcast(Derivation& call) {
  spread_upstream(call, "sum", world("rank") == call.integer("root"));
}

}  // namespace

void add_collectives(Registrar& registrar) {
  add_operator(registrar, {.name = "all_reduce",
                           .summary = "Combines each tensor with those of the other processes",
                           .max_inputs = OD_VARIADIC,
                           .attributes = {{"reduction", OD_STRING, "sum"}},
                           .flags = OD_OP_EFFECTS,
                           .infer = infer_all_reduce,
                           .decompose = decompose_collective,
                           .gradient = derive_all_reduce,
                           .saves = {kSavesNothing}});
  add_operator(registrar, {.name = "broadcast_from",
                           .summary = "Each tensor as one process has it",
                           .max_inputs = OD_VARIADIC,
                           .attributes = {{"root", OD_INT, 0}},
                           .flags = OD_OP_EFFECTS,
                           .infer = add_like_inputs,
                           .decompose = decompose_collective,
                           .gradient = derive_broadcast,
                           .saves = {kSavesNothing}});
}

}  // namespace opdock::ops
