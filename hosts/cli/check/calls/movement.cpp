// Operators that select, join and rearrange elements.
#include "cli/check/calls/families.hpp"

namespace opdock::cli::checker {

Calls copies() {
  Calls calls = elementwise(1);
  for (const char* layout : {"nchw", "nhwc", "nChw4c", "nChw8c", "nChw16c", "OIhw8i8o"}) {
    calls.push_back(example(text("to_", layout), "11x19x2x3", {named("layout", layout)}));
  }
  calls.push_back({"large_to_nhwc", {{large()}}, {named("layout", "nhwc")}});
  return calls;
}

// A slice reaches a kernel only where it cuts through blocks.
Calls slices(bool updates) {
  const auto range = [&](const char* name, const char* x, const char* value, const Shape& bounds) {
    return example(name, updates ? text(x, ' ', value) : x,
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
    return example(name, shapes, {named("axis", axis)});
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
    Call made = example(name, shapes, {named("axis", axis)});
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

Calls masks() {
  Calls calls = elementwise(1);
  std::erase_if(calls, [](const Call& each) { return each.inputs[0].shape.empty(); });
  calls.push_back(example("empty", "2x0x3"));
  return calls;
}

Calls pads() {
  const auto by = [](const char* name, const char* x, const Shape& before, const Shape& after) {
    return example(name, text(x, " ()"), {ints("before", before), ints("after", after)});
  };
  return {by("ragged", "2x19x3x5", {0, 0, 1, 2}, {0, 0, 2, 0}),
          by("channels", "2x19x3x5", {1, 3, 0, 0}, {0, 4, 0, 1}), by("vector", "67", {2}, {3}),
          by("empty", "2x0x3", {0, 1, 0}, {0, 2, 1}),
          by("large", "2x37x31x33", {0, 0, 1, 1}, {0, 0, 1, 1})};
}

Calls ranges() {
  const auto of = [](const char* name, int64_t count) {
    return example(name, "() ()", {named("count", count)});
  };
  return {of("ragged", 19), of("single", 1), of("hundred", 100)};
}

Calls rankings() {
  Calls calls = lines({named("largest", false)});
  calls.push_back(example("large_line", "70001", {named("axis", 0)}, 70001));
  for (Call& each : calls) {
    each.attributes.push_back(named("k", std::min<int64_t>((each.terms + 1) / 2, 40)));
    each.results = 2;
  }
  return calls;
}

Calls suppressions() {
  Calls calls{example("ragged", "2x19x4 2x3x19 () () ()"),
              example("centered", "1x67x4 1x2x67 1 1 1", {named("centered", true)}),
              example("single", "1x1x4 1x1x1 () () ()"),
              example("large", "1x2000x4 1x3x2000 () () ()")};
  for (Call& each : calls) {
    each.inputs[2].dtype = DType::kInt64;
    each.inputs[2].range = Range{5, 50};
    each.inputs[3].range = each.inputs[4].range = Range{0.1, 0.5};
  }
  return calls;
}

}  // namespace opdock::cli::checker
