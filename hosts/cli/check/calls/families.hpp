// The calls of the standard operators, by the file that lists them, and what those files share.
#pragma once

#include "cli/check/cases.hpp"

namespace opdock::cli::checker {

using Calls = std::vector<Call>;

// 19 channels leave a ragged last block of 4, 8 or 16.
inline Shape ragged() { return {2, 19, 3, 5}; }
inline Shape large() { return {2, 37, 31, 33}; }

// "3x4 4x5" gives two inputs. "()" has rank 0.
inline Call example(std::string name, std::string_view shapes, std::vector<Value> attributes = {},
                    int64_t terms = 1) {
  Call made{std::move(name), {{}}, std::move(attributes), terms};
  bool in_number = false;
  for (const char c : shapes) {
    const bool is_digit = c >= '0' && c <= '9';
    Shape& shape = made.inputs.back().shape;
    if (is_digit && !in_number) shape.push_back(0);
    if (is_digit) shape.back() = shape.back() * 10 + (c - '0');
    if (c == ' ') made.inputs.emplace_back();
    in_number = is_digit;
  }
  return made;
}

// With terms that are nearly equal, so that their roundings do not cancel: the first operand is
// about a tenth, and the others about 1.
inline constexpr int64_t kLong = 1 << 17;
inline Call long_sum(std::string_view name, std::string_view shapes,
                     std::vector<Value> attributes = {}) {
  Call made = example(text("long_", name), shapes, std::move(attributes), kLong);
  for (Input& input : made.inputs) input.range = Range{0.9999, 1.0001};
  made.inputs[0].range = Range{0.0999, 0.1001};
  return made;
}

inline Value ints(const char* name, const Shape& values) { return named(name, values); }

// elementwise.cpp
Calls elementwise(size_t arity, const std::vector<Value>& attributes = {});
Calls casts();
Calls selections();
Calls shifts();
Calls gelus();
Calls updates(std::initializer_list<int> moment_counts, int64_t settings);

// movement.cpp
Calls copies();
Calls slices(bool updates);
Calls joins(bool stacks);
Calls gathers();
Calls scatters();
Calls masks();
Calls pads();
Calls ranges();
Calls rankings();
Calls suppressions();

// quantized.cpp
Calls quantizings();
Calls dequantizings();
Calls quantized_products();
Calls quantized_convolutions();

// sums.cpp
Calls lines(const std::vector<Value>& variant = {});
Calls reductions(std::string_view op);
Calls products();
Calls attentions();
Calls cross_entropies(bool is_gradient);
Calls norms(bool gradients);
Calls layer_norms();
Calls recurrences(std::string_view op);
Calls transforms(bool is_inverse);

// windows.cpp
Calls convolutions(bool transposed);
Calls pools(bool averages);
Calls weight_gradients();
Calls pool_gradients(bool averages);
Calls resizes();

}  // namespace opdock::cli::checker
