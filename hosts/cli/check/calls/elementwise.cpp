// Operators that work on each element alone.
#include "cli/check/calls/families.hpp"

namespace opdock::cli::checker {

Calls elementwise(size_t arity, const std::vector<Value>& attributes) {
  Calls calls;
  const auto add = [&](const char* name, const Shape& shape) {
    calls.push_back({name, std::vector<Input>(arity, {shape}), attributes});
  };
  add("ragged", ragged());
  add("whole_blocks", {1, 32, 4, 4});
  add("scalar", {});
  add("vector", {67});
  add("matrix", {5, 16});
  add("rank6", {2, 3, 1, 2, 3, 2});
  add("large", large());
  if (arity < 2) return calls;
  for (const auto& [name, shapes] : {std::pair("per_channel", "2x19x3x5 19x1x1"),
                                     {"with_scalar", "2x19x3x5 ()"},
                                     {"scalar_first", "() 3x33"},
                                     {"with_row", "7x33 33"},
                                     {"outer", "3x1x5 9x1"}}) {
    Call& added = calls.emplace_back(example(name, shapes, attributes));
    added.inputs.resize(arity, Input(added.inputs[0]));
  }
  return calls;
}

Calls casts() {
  Calls calls = elementwise(1, {named("dtype", raw(DType::kFloat32))});
  for (const auto& [dtype, name] : kDTypes) {
    calls.push_back(
        {text("to_", name), {{ragged(), {}, Range{-300, 300}}}, {named("dtype", raw(dtype))}});
  }
  return calls;
}

Calls selections() {
  Calls calls = elementwise(3);
  for (Call& each : calls) each.inputs[0].dtype = DType::kBool;
  return calls;
}

Calls shifts() {
  Calls calls = elementwise(2);
  for (Call& each : calls) each.inputs[1].range = Range{0, 70};
  return calls;
}

Calls gelus() {
  Calls calls = elementwise(1);
  calls.push_back({"tanh", {{ragged()}}, {named("approximate", "tanh")}});
  return calls;
}

// Of an optimizer that keeps so many moments for a parameter.
Calls updates(std::initializer_list<int> moment_counts, int64_t settings) {
  Calls calls;
  for (const int moments : moment_counts) {
    for (Call& each : elementwise(1)) {
      each.name += text('_', moments);
      each.results = 1 + moments;
      each.inputs.resize(2 + moments, Input(each.inputs[0]));
      if (moments == 2) each.inputs[2].range = Range{0.1, 2};
      each.inputs.push_back({{settings}, DType::kFloat64, Range{0.3, 0.9}});
      calls.push_back(std::move(each));
    }
  }
  return calls;
}

}  // namespace opdock::cli::checker
