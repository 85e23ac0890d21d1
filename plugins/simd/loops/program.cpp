#include "simd/loops/program.hpp"

#include <algorithm>

namespace opdock::simd {

RowProgram::Value RowProgram::apply(RowFunction function, std::span<const Value> arguments,
                                    DType result) {
  BoundStep step{function, static_cast<int>(arguments.size()), {}};
  std::ranges::copy(arguments, step.arguments.begin());
  steps_.push_back(step);
  dtypes_.push_back(result);
  return static_cast<Value>(dtypes_.size() - 1);
}

RowProgram::Value RowProgram::convert(Value value, DType dtype) {
  while (dtypes_[value] != dtype) {
    const DType from = dtypes_[value];
    const DType to = from == working_dtype(from) ? dtype : working_dtype(from);
    value = apply(find_conversion(from, to), {&value, 1}, to);
  }
  return value;
}

RowFunction RowProgram::sole_function() const {
  if (steps_.size() != 1) return nullptr;
  for (int i = 0; i < steps_[0].count; ++i) {
    if (steps_[0].arguments[i] != i) return nullptr;
  }
  return steps_[0].function;
}

}  // namespace opdock::simd
