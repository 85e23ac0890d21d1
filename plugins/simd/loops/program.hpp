// A chain of row functions, whose intermediate rows stay in the first-level cache.
#pragma once

#include <vector>

#include "simd/micro/rows.hpp"

namespace opdock::simd {

// A scratch buffer holds this many elements of any dtype.
inline constexpr int64_t kBufferElements = 1024;
// The extra line keeps like places in several buffers out of one cache set.
inline constexpr int64_t kBufferBytes = kBufferElements * 8 + 64;

class RowProgram {
 public:
  // The inputs are values 0, 1, ...; each step's result is the next. The last is the output.
  using Value = int;

  explicit RowProgram(std::vector<DType> inputs) : dtypes_(std::move(inputs)) {}

  Value apply(RowFunction function, std::span<const Value> arguments, DType result);
  // Adds no step if the value has that dtype.
  Value convert(Value value, DType dtype);

  // The one function that is the whole program, or null.
  RowFunction sole_function() const;
  int64_t step_count() const { return std::ssize(steps_); }
  int64_t scratch_bytes() const { return std::max<int64_t>(step_count() - 1, 0) * kBufferBytes; }

  // With several steps, `count` elements must fit a buffer of the scratch.
  void run(std::byte* output, const Source* inputs, int64_t count, std::byte* scratch,
           int64_t buffer_bytes = kBufferBytes) const {
    const int input_count = static_cast<int>(dtypes_.size() - steps_.size());
    std::byte* result = scratch;
    for (const BoundStep& step : steps_) {
      std::array<Source, kMaxArguments> arguments;
      for (int i = 0; i < step.count; ++i) {
        const int buffer = step.arguments[i] - input_count;
        arguments[i] = buffer < 0 ? inputs[step.arguments[i]]
                                  : Source{scratch + buffer * buffer_bytes, Source::kWhole};
      }
      step.function(&step == &steps_.back() ? output : result, arguments.data(), count);
      if (&step != &steps_.back()) result += buffer_bytes;
    }
  }

 private:
  static constexpr int kMaxArguments = 3;

  struct BoundStep {
    RowFunction function;
    int count;
    std::array<Value, kMaxArguments> arguments;
  };

  std::vector<DType> dtypes_;  // of each value
  std::vector<BoundStep> steps_;
};

}  // namespace opdock::simd
