#include "simd/ops/elementwise.hpp"

#include "simd/loops/map.hpp"
#include "simd/ops/pass.hpp"
#include "simd/loops/steps.hpp"
#include "simd/micro/plain.hpp"

namespace opdock::simd {
namespace {

// Roughly the vector instructions that one element takes.
constexpr double kCheap = 1;
constexpr double kPolynomial = 24;
constexpr double kScalar = 200;

template <class Visit>
void for_each_function(const Visit& visit) {
  const auto add = [&](double instructions, std::initializer_list<const char*> ops) {
    for (const char* op : ops) visit(op, instructions);
  };
  add(kCheap, {"negative", "abs", "sign", "relu", "floor", "ceil", "round", "sqrt", "isnan"});
  add(kCheap, {"add", "subtract", "multiply", "divide", "maximum", "minimum", "prelu", "gate"});
  add(kCheap, {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"});
  add(kCheap, {"logical_not", "logical_and", "logical_or", "logical_xor", "where", "cast"});
  add(kPolynomial,
      {"exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos", "gelu"});
  add(kScalar, {"floor_divide", "remainder", "pow"});
}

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
Program compile(const Signature& call) {
  const std::string_view op = step_name(call);
  std::vector<DType> dtypes(call.input_count());
  std::vector<Program::Value> arguments(dtypes.size());
  for (int i = 0; i < call.input_count(); ++i) {
    dtypes[i] = call.input(i).dtype();
    arguments[i] = i;
  }
  const DType dtype = dtypes.back();
  const DType result = call.output().dtype();
  Program program(std::move(dtypes));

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
    for (Program::Value& argument : arguments) argument = program.convert(argument, working);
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

double instructions_of(std::string_view op) {
  double found = 0;
  for_each_function(
      [&](const char* name, double instructions) { found = name == op ? instructions : found; });
  return found;
}

double compute_ns(const Signature& call, double instructions) {
  return common::compute_ns(call.machine(), 2 * instructions * call.output().elements(), 1);
}

void offer_map(Query& query, double instructions) {
  double bytes = query.output().bytes();
  for (int i = 0; i < query.input_count(); ++i) bytes += query.input(i).bytes();
  offer_pass(query, bytes, compute_ns(query, instructions), OD_OFFER_IN_PLACE,
             [&] { return dominant_layout(query); });
}

void add_elementwise_kernels(Registrar& registrar) {
  for_each_function([&](const char* op, double instructions) {
    registrar.add_kernel<Elementwise>(op, "map", instructions);
  });
  // These join no chain.
  for (const char* op : {"bitwise_invert", "bitwise_and", "bitwise_or", "bitwise_xor",
                         "bitwise_left_shift", "bitwise_right_shift"}) {
    registrar.add_kernel<Elementwise>(op, "map", kCheap);
  }
  for (const char* op : {"log2", "log10", "atan2"}) {
    registrar.add_kernel<Elementwise>(op, "map", kScalar);
  }
}

}  // namespace opdock::simd
