// The calls that each operator is checked on.
#pragma once

#include "cli/check/data.hpp"
#include "opdock/cpp/value.hpp"

namespace opdock::cli::checker {

struct Input {
  Shape shape;
  std::optional<DType> dtype{};  // if it is not the case's
  std::optional<Range> range{};  // if it is not the operator's; exact for integers
};

struct Call {
  std::string name;
  std::vector<Input> inputs;
  std::vector<Value> attributes{};
  int64_t terms = 1;  // of the longest sum
  int results = 1;

  // Enough work to be split among threads. Too slow for every dtype and layout.
  bool is_large() const { return name.starts_with("large") || is_long(); }
  // A sum that goes wrong if its terms are simply added in turn.
  bool is_long() const { return name.starts_with("long"); }
  bool must_fail() const { return name.starts_with("bad"); }
};

struct Cases {
  enum class DTypes { kAll, kNumbers, kFloats, kFloat32, kIntegers, kBool };
  enum class Accuracy { kExact, kRelative, kSum };
  // Where NaN and infinity go: in every input, or a few in the first, so that some results stay
  // finite.
  enum class Specials { kMany, kFew };

  DTypes dtypes = DTypes::kAll;
  Accuracy accuracy = Accuracy::kExact;
  Specials specials = Specials::kMany;
  std::vector<Call> calls{};  // the first has ragged channels, and is tried most widely
  Range range{};
  bool takes_destination = true;  // not if the result's shape depends on data

  bool takes(DType dtype) const;
  Tolerance tolerance(const Call& call) const {
    return {accuracy == Accuracy::kExact ? 0 : call.terms, accuracy == Accuracy::kSum};
  }
};

// `op` is from the "operators" report. For a plugin's operator the calls are guesses with
// `attributes`, which its shape rule may refuse. A standard operator that reaches no kernel has
// none.
Cases cases_for(const Value& op, std::vector<Value> attributes);

}  // namespace opdock::cli::checker
