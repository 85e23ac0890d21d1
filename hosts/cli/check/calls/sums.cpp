// Operators that combine the elements along whole axes.
#include "cli/check/calls/families.hpp"

namespace opdock::cli::checker {

Calls lines(const std::vector<Value>& variant) {
  const auto along = [](const char* name, const char* x, int axis) {
    Call made = example(name, x, {named("axis", axis)});
    made.terms = made.inputs[0].shape[axis];
    return made;
  };
  Calls calls{along("ragged", "2x19x3x5", 1), along("rows", "5x67", 1),
              along("columns", "67x16", 0), along("single", "3x1", 1),
              along("large", "131x257", 1)};
  calls[2].attributes.insert(calls[2].attributes.end(), variant.begin(), variant.end());
  return calls;
}

Calls reductions(std::string_view op) {
  const auto over = [&](const char* name, const char* x, const Shape& axes, bool keeps = false) {
    Call made = example(name, x, {ints("axes", axes)});
    if (op != "softmax") made.attributes.push_back(named("keepdims", keeps));
    for (const int64_t axis : axes) made.terms *= std::max<int64_t>(made.inputs[0].shape[axis], 1);
    return made;
  };
  Calls calls{over("ragged", "2x19x3x5", {1}, true),
              over("spatial", "2x19x3x5", {2, 3}, true),
              over("apart", "2x19x3x5", {0, 2}),
              over("all", "2x19x3x5", {0, 1, 2, 3}),
              over("rows", "5x67", {1}),
              over("columns", "67x16", {0}),
              over("no_axes", "3x9", {}),
              over("scalar", "()", {}),
              over("large_all", "70001", {0}),
              over("large_rows", "301x257", {1}),
              over("large_columns", "301x257", {0})};
  if (op == "sum" || op == "prod" || op == "mean") calls.push_back(over("empty", "3x0x5", {1}));
  if (op == "sum" || op == "mean") {
    calls.push_back(long_sum("row", text(16 * kLong), {ints("axes", {0})}));
    calls.push_back(long_sum("columns", text(kLong, "x3"), {ints("axes", {0})}));
  }
  return calls;
}

Calls products() {
  return {example("ragged", "13x19 19x21", {}, 19),
          example("whole_blocks", "16x32 32x64", {}, 32),
          example("row", "1x67 67x35", {}, 67),
          example("column", "35x67 67x1", {}, 67),
          example("outer", "9x1 1x17"),
          example("batched", "3x5x7 3x7x9", {}, 7),
          example("shared_weight", "2x5x19 19x8", {}, 19),
          example("batches_broadcast", "2x1x4x5 3x5x6", {}, 5),
          example("empty", "3x0 0x5"),
          example("large", "67x300 300x70", {}, 300),
          example("large_wide", "3x200 200x330", {}, 200),
          example("large_batched", "5x33x70 5x70x40", {}, 70),
          long_sum("dot", text("1x", kLong, ' ', kLong, "x1")),
          long_sum("tiles", text("12x", kLong, ' ', kLong, "x16"))};
}

Calls attentions() {
  const Value causal = named("causal", true);
  Calls calls{example("ragged", "2x3x5x19 2x3x7x19 2x3x7x11"),
              example("shared_heads", "1x6x1x16 1x2x67x16 1x2x67x32", {causal}),
              example("masked", "2x2x13x8 2x2x21x8 2x2x21x8 2x1x13x21"),
              example("added_mask", "2x30x8 2x21x8 2x21x16 21", {named("scale", 0.7)}),
              example("window", "2x37x8 1x45x8 1x45x8", {causal, named("window", 9)}),
              example("blind_queries", "9x4 5x4 5x8", {causal}),
              example("no_keys", "2x3x4 2x0x4 2x0x5"),
              example("large_prompt", "1x4x130x32 1x2x130x32 1x2x130x32", {causal}),
              example("large_cache", "1x3x1x64 1x1x3000x64 1x1x3000x64")};
  calls[2].inputs[3].dtype = DType::kBool;
  for (Call& each : calls)
    each.terms = each.inputs[1].shape.end()[-2] + each.inputs[1].shape.back();
  return calls;
}

Calls cross_entropies(bool is_gradient) {
  const auto over = [&](const char* name, const char* shapes, int axis, const char* reduction) {
    Call made = example(name, shapes, {named("axis", axis), named("reduction", reduction)});
    made.terms = element_count(made.inputs[0].shape);
    const auto classes = static_cast<double>(made.inputs[0].shape[axis]);
    made.inputs[1].dtype = DType::kInt64;
    made.inputs[1].range = made.must_fail() ? Range{-1, 0} : Range{0, classes};
    const bool reduces = std::string_view(reduction) != "none";
    if (is_gradient) made.inputs.push_back({reduces ? Shape{} : made.inputs[1].shape});
    return made;
  };
  return {over("ragged", "2x19x3x5 2x3x5", 1, "none"), over("rows", "7x10 7", 1, "mean"),
          over("vector", "67 ()", 0, "sum"), over("bad_label", "4x3 4", 1, "mean"),
          over("large", "2x37x1031 2x37", 2, "mean")};
}

Calls norms(bool gradients) {
  Calls calls;
  for (const auto& [name, x] : {std::pair("ragged", ragged()),
                                {"whole_blocks", {2, 32, 4, 4}},
                                {"matrix", {7, 19}},
                                {"line", {3, 9, 11}},
                                {"volume", {2, 9, 2, 3, 4}},
                                {"large", large()},
                                {"long_far_from_zero", {8, 3, kLong / 8}}}) {
    const Input vector{{x[1]}};
    Call made{name, {{x}, vector, vector}, {}, element_count(x) / x[1], 3};
    if (gradients) made.inputs = {{x}, {x}, vector, vector, {{x[1]}, {}, Range{1, 4}}};
    calls.push_back(std::move(made));
  }
  if (gradients) {
    calls.back().inputs[1].range = Range{0.0999, 0.1001};
  } else {
    calls.back().inputs[0].range = Range{1000, 1000.03};
  }
  return calls;
}

Calls layer_norms() {
  return {example("ragged", "2x19x3x5 19x1x1 19x1x1", {ints("axes", {2, 3})}, 15),
          example("rows", "5x67 67 67", {}, 67),
          example("bare", "2x3x32", {}, 32),
          example("scaled", "2x19x3x5 3x5", {ints("axes", {2, 3})}, 15),
          example("channels", "2x19x3x5", {ints("axes", {1})}, 19),
          example("large", "131x700 700 700", {}, 700),
          {"long_row", {{{2, kLong}, {}, Range{1000, 1000.03}}}, {}, kLong}};
}

Calls recurrences(std::string_view op) {
  const bool is_lstm = op == "lstm";
  Calls calls;
  const auto add = [&](const char* name, const Shape& x, int64_t hidden,
                       std::vector<Value> attributes = {}) {
    const int64_t width = (is_lstm ? 4 : op == "gru" ? 3 : 1) * hidden;
    // Small weights keep an error from growing with each step.
    const Range small{-1.0 / static_cast<double>(hidden), 1.0 / static_cast<double>(hidden)};
    Call made{name,
              {{x}, {{width, x[2]}, {}, small}, {{width, hidden}, {}, small}, {{width}}, {{width}}},
              std::move(attributes),
              x[0] * (x[2] + hidden),
              is_lstm ? 3 : 2};
    made.inputs.resize(is_lstm ? 7 : 6, {{x[1], hidden}});
    calls.push_back(std::move(made));
  };
  add("ragged", {3, 7, 5}, 19);
  add("narrow", {53, 1, 8}, 4, {named("reverse", true)});
  add("one_step", {1, 1, 32}, 32);
  if (op == "gru") add("reset_first", {3, 2, 5}, 11, {named("reset_first", true)});
  if (op == "rnn") add("relu", {3, 2, 5}, 11, {named("relu", true)});
  add("small_cell", {20, 1, 1}, 24);
  add("large", {3, 9, 130}, 150);
  return calls;
}

// Powers of two, small factors and primes each take another way.
Calls transforms(bool is_inverse) {
  Calls calls;
  for (const int64_t n : {1, 2, 37, 45, 60, 202, 512}) {
    const Shape shape = is_inverse ? Shape{2, 3, n / 2 + 1, 2} : Shape{2, 3, n};
    calls.push_back({text("of_", n), {{shape}}, {}, n});
    if (is_inverse) calls.back().attributes = {named("n", n)};
  }
  return calls;
}

}  // namespace opdock::cli::checker
