#include "cli/check/cases.hpp"

namespace opdock::cli::checker {
namespace {

using Calls = std::vector<Call>;
using DTypes = Cases::DTypes;
using Accuracy = Cases::Accuracy;
using Specials = Cases::Specials;

// 19 channels leave a ragged last block of 4, 8 or 16.
Shape ragged() { return {2, 19, 3, 5}; }
Shape large() { return {2, 37, 31, 33}; }

// "3x4 4x5" gives two inputs. "()" has rank 0.
Call call(std::string name, std::string_view shapes, std::vector<Value> attributes = {},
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

Value ints(const char* name, const Shape& values) { return named(name, values); }

Calls elementwise(size_t arity, const std::vector<Value>& attributes = {}) {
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
    Call& added = calls.emplace_back(call(name, shapes, attributes));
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

Calls copies() {
  Calls calls = elementwise(1);
  for (const char* layout : {"nchw", "nhwc", "nChw4c", "nChw8c", "nChw16c", "OIhw8i8o"}) {
    calls.push_back(call(text("to_", layout), "11x19x2x3", {named("layout", layout)}));
  }
  calls.push_back({"large_to_nhwc", {{large()}}, {named("layout", "nhwc")}});
  return calls;
}

// A slice reaches a kernel only where it cuts through blocks.
Calls slices(bool updates) {
  const auto range = [&](const char* name, const char* x, const char* value, const Shape& bounds) {
    return call(name, updates ? text(x, ' ', value) : x,
                {ints("axes", {bounds[0]}), ints("begin", {bounds[1]}), ints("end", {bounds[2]}),
                 ints("step", {bounds[3]})});
  };
  return {range("ragged", "2x19x3x5", "2x11x3x5", {1, 3, 14, 1}),
          range("every_third", "2x19x3x5", "6x1x1", {1, 1, 19, 3}),
          range("backwards", "2x19x3x5", "2x8x3x5", {1, 17, 1, -2}),
          range("columns", "2x16x3x5", "()", {3, 1, 4, 1}),
          range("matrix", "7x33", "7x20", {1, 5, 25, 1}),
          range("empty", "2x19x3x5", "2x0x3x5", {1, 4, 4, 1}),
          range("large", "2x37x31x33", "2x33x31x33", {1, 1, 34, 1})};
}

Calls joins(bool stacks) {
  const auto along = [](const char* name, const char* shapes, int axis) {
    return call(name, shapes, {named("axis", axis)});
  };
  if (stacks) {
    return {along("ragged", "2x19x3x5 2x19x3x5", 0), along("channels", "2x5x3 2x5x3 2x5x3", 1),
            along("last", "7x9 7x9", 2), along("scalars", "() () ()", 0),
            along("large", "37x31x33 37x31x33", 1)};
  }
  return {along("ragged", "2x19x3x5 2x3x3x5 2x9x3x5", 1),
          along("whole_blocks", "1x16x2x3 1x32x2x3", 1),
          along("batch", "1x19x3x5 2x19x3x5", 0),
          along("last", "2x19x3x5 2x19x3x1", 3),
          along("vectors", "5 67", 0),
          along("single", "3x9", 1),
          along("empty", "2x0x3 2x9x3 2x0x3", 1),
          along("large", "2x37x31x33 2x5x31x33", 1)};
}

Calls gathers() {
  const auto along = [](const char* name, const char* shapes, int axis, DType dtype) {
    Call made = call(name, shapes, {named("axis", axis)});
    const auto extent = static_cast<double>(made.inputs[0].shape[axis]);
    made.inputs[1].dtype = dtype;
    made.inputs[1].range = made.must_fail() ? Range{extent, extent + 1} : Range{-extent, extent};
    return made;
  };
  return {along("ragged", "2x19x3x5 11", 1, DType::kInt64),
          along("rows", "30x17 2x3", 0, DType::kInt32),
          along("last", "2x19x3x5 7", 3, DType::kInt32),
          along("scalar", "9 ()", 0, DType::kInt64),
          along("bad_index", "4x3 2", 0, DType::kInt64),
          along("large", "50x257 300", 0, DType::kInt64)};
}

// Those of gather, with updates in the shape that it gives.
Calls scatters() {
  Calls calls = gathers();
  for (Call& each : calls) {
    Shape shape = each.inputs[0].shape;
    const Shape& indices = each.inputs[1].shape;
    shape.insert(shape.erase(shape.begin() + each.attributes[0].integer()), indices.begin(),
                 indices.end());
    each.inputs.push_back({shape});
  }
  const auto vary = [&](Call made, const char* name, const char* reduction) {
    made.name = name;
    made.attributes.push_back(named("reduction", reduction));
    calls.push_back(std::move(made));
  };
  vary(calls[5], "large_add", "add");
  vary(calls[0], "add", "add");
  vary(calls[1], "multiply", "multiply");
  vary(calls[2], "max", "max");
  vary(calls[0], "min", "min");
  calls.back().inputs[2].shape = {11, 1, 1};
  return calls;
}

Calls lines(const std::vector<Value>& variant = {}) {
  const auto along = [](const char* name, const char* x, int axis) {
    Call made = call(name, x, {named("axis", axis)});
    made.terms = made.inputs[0].shape[axis];
    return made;
  };
  Calls calls{along("ragged", "2x19x3x5", 1), along("rows", "5x67", 1),
              along("columns", "67x16", 0), along("single", "3x1", 1),
              along("large", "131x257", 1)};
  calls[2].attributes.insert(calls[2].attributes.end(), variant.begin(), variant.end());
  return calls;
}

Calls masks() {
  Calls calls = elementwise(1);
  std::erase_if(calls, [](const Call& each) { return each.inputs[0].shape.empty(); });
  calls.push_back(call("empty", "2x0x3"));
  return calls;
}

Calls shifts() {
  Calls calls = elementwise(2);
  for (Call& each : calls) each.inputs[1].range = Range{0, 70};
  return calls;
}

Calls pads() {
  const auto by = [](const char* name, const char* x, const Shape& before, const Shape& after) {
    return call(name, text(x, " ()"), {ints("before", before), ints("after", after)});
  };
  return {by("ragged", "2x19x3x5", {0, 0, 1, 2}, {0, 0, 2, 0}),
          by("channels", "2x19x3x5", {1, 3, 0, 0}, {0, 4, 0, 1}), by("vector", "67", {2}, {3}),
          by("empty", "2x0x3", {0, 1, 0}, {0, 2, 1}),
          by("large", "2x37x31x33", {0, 0, 1, 1}, {0, 0, 1, 1})};
}

Calls reductions(std::string_view op) {
  const auto over = [&](const char* name, const char* x, const Shape& axes, bool keeps = false) {
    Call made = call(name, x, {ints("axes", axes)});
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
  return calls;
}

Calls products() {
  return {call("ragged", "13x19 19x21", {}, 19),
          call("whole_blocks", "16x32 32x64", {}, 32),
          call("row", "1x67 67x35", {}, 67),
          call("column", "35x67 67x1", {}, 67),
          call("outer", "9x1 1x17"),
          call("batched", "3x5x7 3x7x9", {}, 7),
          call("shared_weight", "2x5x19 19x8", {}, 19),
          call("batches_broadcast", "2x1x4x5 3x5x6", {}, 5),
          call("empty", "3x0 0x5"),
          call("large", "67x300 300x70", {}, 300)};
}

Calls convolutions(bool transposed) {
  Calls calls{
      call("ragged", "2x19x5x6 11x19x3x3 11", {ints("padding", {1})}),
      call("whole_blocks", "1x16x6x6 32x16x3x3"),
      call("pointwise", "2x19x3x5 21x19x1x1 21"),
      call("strided", "1x3x11x12 9x3x3x2", {ints("stride", {2, 3}), ints("padding", {1, 0, 2, 1})}),
      call("dilated", "1x9x7x9 8x9x2x3 8", {ints("dilation", {3, 2})}),
      call("grouped", "1x16x5x5 32x8x3x3 32", {named("groups", 2)}),
      call("ragged_groups", "1x9x4x5 6x3x2x2", {named("groups", 3)}),
      call("depthwise", "2x19x5x7 19x1x3x3 19", {named("groups", 19), ints("padding", {1})}),
      call("line", "2x5x23 7x5x4 7", {ints("stride", {2})}),
      call("volume", "1x5x4x4x5 9x5x2x3x2", {ints("padding", {1})}),
      call("empty", "1x0x4x4 3x0x3x3 3"),
      call("large", "1x24x19x20 35x24x3x3 35", {ints("padding", {1})}),
      call("large_depthwise", "2x37x31x33 37x1x3x3", {named("groups", 37)})};
  for (Call& each : calls) {
    Shape& weight = each.inputs[1].shape;
    each.terms += element_count(Ints(weight).subspan(1));
    if (!transposed) continue;
    const int64_t channels = each.inputs[0].shape[1];
    const int64_t groups = channels == 0 ? 1 : channels / weight[1];
    weight[1] = weight[0] / groups;
    weight[0] = channels;
    if (each.name == "strided") each.attributes.push_back(ints("output_padding", {1, 2}));
  }
  return calls;
}

Calls pools(bool averages) {
  const auto pool = [](const char* name, const char* x, const Shape& window,
                       std::vector<Value> attributes = {}) {
    attributes.push_back(ints("window", window));
    return call(name, x, std::move(attributes), element_count(window));
  };
  const Value padding = ints("padding", {1});
  const Value stride = ints("stride", {2});
  const Value ceil_mode = named("ceil_mode", true);
  Calls calls{pool("ragged", "2x19x7x8", {3, 3}, {stride, padding}),
              pool("whole_blocks", "1x16x6x6", {2, 2}),
              pool("global", "2x19x3x5", {3, 5}),
              pool("ceil_mode", "1x9x8x6", {3, 3}, {stride, ceil_mode}),
              pool("dilated", "1x9x7x9", {2, 3}, {ints("dilation", {2})}),
              pool("line", "2x5x23", {4}, {padding}),
              pool("volume", "1x5x4x5x6", {2, 2, 3}),
              pool("large", "2x37x31x33", {3, 3}, {stride})};
  if (!averages) return calls;
  const Value counts = named("count_padding", true);
  calls.push_back(pool("count_padding", "1x9x7x7", {3, 3}, {stride, padding, counts}));
  calls.push_back(pool("count_to_edge", "1x9x6x8", {3, 3}, {stride, padding, counts, ceil_mode}));
  return calls;
}

Calls cross_entropies(bool is_gradient) {
  const auto over = [&](const char* name, const char* shapes, int axis, const char* reduction) {
    Call made = call(name, shapes, {named("axis", axis), named("reduction", reduction)});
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

// The shape that a call's window gives `x`, with these taps and channels.
Shape slid(const Call& call, Ints taps, int64_t channels) {
  const auto find = [&](std::string_view name) {
    const auto found = std::ranges::find(call.attributes, name, &Value::key);
    return found == call.attributes.end() ? nullptr : &*found;
  };
  const auto entry = [&](std::string_view name, size_t index, int64_t fallback) {
    const Value* list = find(name);
    return list == nullptr ? fallback : list->ints()[index % list->ints().size()];
  };
  const Shape& x = call.inputs[0].shape;
  Shape shape{x[0], channels};
  for (size_t i = 0; i < taps.size(); ++i) {
    const int64_t stride = entry("stride", i, find("window") != nullptr ? taps[i] : 1);
    const int64_t slack = x[i + 2] + entry("padding", i, 0) + entry("padding", i + taps.size(), 0) -
                          (taps[i] - 1) * entry("dilation", i, 1) - 1;
    shape.push_back(1 + (find("ceil_mode") != nullptr ? ceil_div(slack, stride) : slack / stride));
  }
  return shape;
}

Calls weight_gradients() {
  Calls calls = convolutions(false);
  std::erase_if(calls, [](const Call& each) { return each.name == "empty"; });
  for (Call& each : calls) {
    const Shape weight = each.inputs[1].shape;
    const Shape taps(weight.begin() + 2, weight.end());
    each.inputs = {each.inputs[0], {slid(each, taps, weight[0])}};
    each.attributes.push_back(ints("window", taps));
    each.terms = element_count(each.inputs[1].shape) / weight[0];
  }
  calls.push_back(call("empty", "0x3x4x4 0x5x2x2", {ints("window", {3})}));
  return calls;
}

Calls pool_gradients(bool averages) {
  Calls calls = pools(averages);
  for (Call& each : calls) {
    const Shape x = each.inputs[0].shape;
    each.inputs.push_back({slid(each, each.attributes.back().ints(), x[1])});
    if (!averages) continue;
    each.inputs.erase(each.inputs.begin());
    each.attributes.push_back(ints("shape", x));
  }
  return calls;
}

Calls norms(bool gradients) {
  Calls calls;
  for (const auto& [name, x] : {std::pair("ragged", ragged()),
                                {"whole_blocks", {2, 32, 4, 4}},
                                {"matrix", {7, 19}},
                                {"line", {3, 9, 11}},
                                {"volume", {2, 9, 2, 3, 4}},
                                {"large", large()}}) {
    const Input vector{{x[1]}};
    Call made{name, {{x}, vector, vector}, {}, element_count(x) / x[1], 3};
    if (gradients) made.inputs = {{x}, {x}, vector, vector, {{x[1]}, {}, Range{1, 4}}};
    calls.push_back(std::move(made));
  }
  return calls;
}

Calls recurrences(bool is_lstm) {
  Calls calls;
  const auto add = [&](const char* name, const Shape& x, int64_t hidden,
                       std::vector<Value> attributes = {}) {
    const int64_t width = (is_lstm ? 4 : 3) * hidden;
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
  if (!is_lstm) add("reset_first", {3, 2, 5}, 11, {named("reset_first", true)});
  add("large", {3, 9, 130}, 150);
  return calls;
}

Calls gelus() {
  Calls calls = elementwise(1);
  calls.push_back({"tanh", {{ragged()}}, {named("approximate", "tanh")}});
  return calls;
}

Calls layer_norms() {
  return {call("ragged", "2x19x3x5 19x1x1 19x1x1", {ints("axes", {2, 3})}, 15),
          call("rows", "5x67 67 67", {}, 67),
          call("bare", "2x3x32", {}, 32),
          call("scaled", "2x19x3x5 3x5", {ints("axes", {2, 3})}, 15),
          call("channels", "2x19x3x5", {ints("axes", {1})}, 19),
          call("large", "131x700 700 700", {}, 700)};
}

Calls resizes() {
  const auto to = [](const char* name, const char* x, const Shape& sizes, const char* mode) {
    return call(name, x, {ints("sizes", sizes), named("mode", mode)}, 16);
  };
  return {to("ragged", "2x19x3x5", {7, 9}, "linear"),
          to("nearest", "2x19x3x5", {6, 10}, "nearest"),
          to("cubic", "1x16x5x23", {8, 11}, "cubic"),
          to("line", "2x9x11", {37}, "linear"),
          to("volume", "2x3x2x3x4", {3, 2, 5}, "linear"),
          to("large", "2x37x31x33", {62, 66}, "linear")};
}

Cases guesses(const Value& op, std::vector<Value> attributes) {
  for (const Value& attribute : op["attributes"].items()) {
    if (!attribute["required"].flag() ||
        std::ranges::count(attributes, attribute["name"].string(), &Value::key) > 0) {
      continue;
    }
    const std::string& kind = attribute["kind"].string();
    attributes.push_back(named(attribute["name"].string(), kind == "float"  ? Value(0.75)
                                                           : kind == "ints" ? Value(Shape{1})
                                                                            : Value(1)));
  }
  const size_t arity = op["min_inputs"].integer();
  Cases cases{DTypes::kAll, Accuracy::kSum, Specials::kFew, elementwise(arity, attributes)};
  // Only here, since a standard operator with an empty result reaches no kernel.
  cases.calls.push_back({"empty", std::vector<Input>(arity, {{2, 0, 3}}), attributes});
  // A square fits products, and a row after it fits scales and biases.
  cases.calls.push_back({"square", std::vector<Input>(arity, {{19, 19}}), attributes});
  if (arity > 1) {
    cases.calls.push_back({"with_rows", std::vector<Input>(arity, {{19}}), attributes});
    cases.calls.back().inputs[0].shape = {7, 19};
  }
  for (Call& each : cases.calls) each.terms = 256;
  return cases;
}

}  // namespace

bool Cases::takes(DType dtype) const {
  if (dtypes == DTypes::kFloats) return is_float(dtype);
  if (dtypes == DTypes::kIntegers) return is_integer(dtype);
  return dtypes == DTypes::kAll || (dtype == DType::kBool) == (dtypes == DTypes::kBool);
}

Cases cases_for(const Value& op, std::vector<Value> attributes) {
  const std::string& name = op["name"].string();
  if (name.find('.') != std::string::npos) return guesses(op, std::move(attributes));
  const auto is = [&](std::string_view names) {
    return text(' ', names, ' ').find(text(' ', name, ' ')) != std::string::npos;
  };
  const auto exact = [](DTypes dtypes, Calls calls) {
    return Cases{dtypes, Accuracy::kExact, Specials::kMany, std::move(calls)};
  };
  const auto rounded = [](DTypes dtypes, Calls calls, Range range = {}) {
    return Cases{dtypes, Accuracy::kRelative, Specials::kMany, std::move(calls), range};
  };
  using enum Cases::DTypes;
  using enum Cases::Accuracy;
  using enum Cases::Specials;

  if (is("negative abs sign relu floor ceil round")) return exact(kNumbers, elementwise(1));
  if (is("exp tanh sigmoid erf sin cos expm1")) return rounded(kFloats, elementwise(1), {-5, 5});
  if (is("sqrt log log1p log2 log10")) return rounded(kFloats, elementwise(1), {0.01, 9});
  if (is("isnan random_like")) return exact(kFloats, elementwise(1));
  if (is("add subtract multiply floor_divide remainder pow")) {
    return rounded(kNumbers, elementwise(2));
  }
  if (is("divide prelu gate atan2")) return rounded(kFloats, elementwise(2));
  if (is("maximum minimum")) return exact(kNumbers, elementwise(2));
  if (is("equal not_equal less less_equal greater greater_equal")) {
    return exact(kAll, elementwise(2));
  }
  if (is("logical_not")) return exact(kBool, elementwise(1));
  if (is("logical_and logical_or logical_xor")) return exact(kBool, elementwise(2));
  if (is("bitwise_invert")) return exact(kIntegers, elementwise(1));
  if (is("bitwise_and bitwise_or bitwise_xor")) return exact(kIntegers, elementwise(2));
  if (is("bitwise_left_shift bitwise_right_shift")) return exact(kIntegers, shifts());
  if (is("where")) return exact(kAll, selections());
  if (is("cast")) return exact(kAll, casts());
  if (is("copy")) return exact(kAll, copies());
  if (is("slice slice_update")) return exact(kAll, slices(is("slice_update")));
  if (is("concat stack")) return exact(kAll, joins(is("stack")));
  if (is("gather")) return exact(kAll, gathers());
  if (is("scatter")) return exact(kAll, scatters());
  if (is("nonzero")) return {kBool, kExact, kMany, masks(), {}, false};
  if (is("argsort")) return exact(kAll, lines({named("descending", true)}));
  if (is("cumsum")) return {kAll, kSum, kFew, lines()};
  if (is("pad")) return exact(kAll, pads());
  if (is("sum mean")) return {is("sum") ? kAll : kFloats, kSum, kFew, reductions(name)};
  if (is("prod")) return {kAll, kRelative, kFew, reductions(name), {-1.02, -0.98}};
  if (is("max min argmax argmin")) return {kAll, kExact, kFew, reductions(name)};
  if (is("softmax")) return {kFloats, kRelative, kFew, reductions(name)};
  if (is("gelu")) return {kFloats, kSum, kFew, gelus(), {-5, 5}};
  if (is("layer_norm")) return {kFloats, kSum, kFew, layer_norms()};
  if (is("resize")) return {kFloats, kSum, kFew, resizes()};
  if (is("matmul")) return {kNumbers, kSum, kFew, products()};
  if (is("conv conv_transpose")) return {kFloats, kSum, kFew, convolutions(!is("conv"))};
  if (is("lstm gru")) return {kFloats, kSum, kFew, recurrences(is("lstm"))};
  if (is("max_pool")) return {kFloats, kExact, kFewWithoutNan, pools(false)};
  if (is("avg_pool")) return {kFloats, kSum, kFew, pools(true)};
  if (is("cross_entropy cross_entropy_gradient")) {
    return {kFloats, kSum, kFew, cross_entropies(!is("cross_entropy"))};
  }
  if (is("sgd_update")) return {kFloats, kSum, kFew, updates({1, 0}, 4)};
  if (is("adamw_update")) return {kFloats, kSum, kFew, updates({2}, 6)};
  if (is("conv_weight_gradient")) return {kFloats, kSum, kFew, weight_gradients()};
  if (is("max_pool_gradient")) return {kFloats, kSum, kFewWithoutNan, pool_gradients(false)};
  if (is("avg_pool_gradient")) return {kFloats, kSum, kFew, pool_gradients(true)};
  if (is("batch_norm batch_norm_gradient")) return {kFloats, kSum, kFew, norms(!is("batch_norm"))};
  return {};
}

}  // namespace opdock::cli::checker
