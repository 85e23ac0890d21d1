#include "simd/ops/elementwise.hpp"

#include "simd/loops/map.hpp"
#include "simd/loops/steps.hpp"
#include "simd/micro/plain.hpp"
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

// The layout of the input with the most distinct elements; among equals, the first blocked one.
Layout dominant_layout(const Signature& call) {
  const auto weight = [](DescView desc) {
    int64_t distinct = 1;
    for (int axis = 0; axis < desc.rank(); ++axis) {
      if (desc.stride(axis) != 0 || desc.block(axis) > 1) distinct *= desc.extent(axis);
    }
    return std::pair(distinct, desc.is_blocked());
  };
  // A gate's control is the activation whose gradient it makes.
  DescView dominant = call.input(call.op() == "gate" ? 1 : 0);
  for (int i = 0; i < call.input_count(); ++i) {
    if (weight(call.input(i)) > weight(dominant)) dominant = call.input(i);
  }
  Layout layout = dominant.layout();
  while (layout.rank() < call.output().rank()) layout = with_axis(std::move(layout), 0);
  return layout;
}

// Widens the inputs, applies the operator and narrows its result.
RowProgram compile(const Signature& call) {
  const std::string_view op = function_name(call);
  std::vector<DType> dtypes(call.input_count());
  std::vector<RowProgram::Value> arguments(dtypes.size());
  for (int i = 0; i < call.input_count(); ++i) {
    dtypes[i] = call.input(i).dtype();
    arguments[i] = i;
  }
  const DType dtype = dtypes.back();
  const DType result = call.output().dtype();
  RowProgram program(std::move(dtypes));

  if (op == "cast" && dtype != result) {
    program.convert(0, result);
  } else if (op == "cast") {
    program.apply(find_arithmetic("copy", dtype), arguments, result);
  } else if (op == "where" || op.starts_with("logical_")) {
    program.apply(find_arithmetic(op, dtype), arguments, result);
  } else {
    const DType working = working_dtype(dtype);
    RowFunction function = find_arithmetic(op, working);
    if (function == nullptr) function = find_transcendental(op, working);
    if (function == nullptr) function = find_plain(op, working);
    if (function == nullptr) fail(OD_UNSUPPORTED, op, " is not defined for ", name_of(dtype));
    for (RowProgram::Value& argument : arguments) argument = program.convert(argument, working);
    program.convert(program.apply(function, arguments, result == DType::kBool ? result : working),
                    result);
  }
  return program;
}

class Elementwise : public Map {
 public:
  static void query(Query& query, double instructions) { offer_map(query, instructions); }

  Elementwise(const Signature& call, double instructions)
      : Map(call, compile(call), compute_ns(call, instructions)) {}
};

}  // namespace

double compute_ns(const Signature& call, double instructions) {
  return instructions_ns(call.machine(), instructions, call.output().elements());
}

void offer_map(Query& query, double instructions) {
  double bytes = query.output().bytes();
  for (int i = 0; i < query.input_count(); ++i) bytes += query.input(i).bytes();
  offer_pass(query, bytes, compute_ns(query, instructions), OD_OFFER_IN_PLACE,
             [&] { return dominant_layout(query); });
}

void add_elementwise_kernels(Registrar& registrar) {
  const auto add = [&](double instructions, std::initializer_list<const char*> ops) {
    for (const char* op : ops) registrar.add_kernel<Elementwise>(op, "map", instructions);
  };
  for (const StepKind& step : kStepKinds) {
    if (step.name != "gelu_tanh") add(step.instructions, {step.name.data()});
  }
  // These are no steps, so they join no chain.
  add(cost::kCheap, {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"});
  add(cost::kCheap, {"logical_not", "logical_and", "logical_or", "logical_xor", "isnan", "cast"});
  add(cost::kCheap, {"bitwise_invert", "bitwise_and", "bitwise_or", "bitwise_xor",
                     "bitwise_left_shift", "bitwise_right_shift"});
  add(cost::kScalar, {"floor_divide", "remainder", "log2", "log10", "atan2"});
}

}  // namespace opdock::simd
