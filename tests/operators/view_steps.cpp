// Slices, assignments to them, and the other views.
#include "operators/program.hpp"

namespace opdock::test {
namespace {

Index position_in(const std::vector<Span>& spans, Index index) {
  for (size_t axis = 0; axis < spans.size(); ++axis) {
    index[axis] = spans[axis].first + index[axis] * spans[axis].step;
  }
  return index;
}

Shape shape_of(const std::vector<Span>& spans) {
  Shape shape;
  for (const Span& span : spans) shape.push_back(span.count);
  return shape;
}

// Many start and end on block boundaries, where a blocked tensor can give a view.
std::vector<Span> draw_spans(Draw& draw, const Shape& shape) {
  std::vector<Span> spans;
  for (const int64_t extent : shape) {
    Span& span = spans.emplace_back(Span{0, extent});
    if (extent == 0 || (shape.size() > 1 && draw.one_in(2))) continue;
    span.first = draw.between(0, extent - 1);
    span.step = draw.among<int64_t>({1, 1, 1, 1, 2, 3, -1, -1, -2});
    if (draw.one_in(3)) span.first -= span.first % 8;
    const int64_t most =
        span.step > 0 ? ceil_div(extent - span.first, span.step) : span.first / -span.step + 1;
    span.count = draw.one_in(30) ? 0 : draw.one_in(2) ? most : draw.between(1, most);
    if (span.count > 8 && draw.one_in(3)) span.count -= span.count % 8;
  }
  return spans;
}

// Bounds at an edge lie beyond it, and an end in the later half counts from the back.
std::vector<Value> bounds(const Shape& shape, const std::vector<Span>& spans) {
  Shape begin;
  Shape end;
  Shape step;
  for (size_t axis = 0; axis < spans.size(); ++axis) {
    const Span& span = spans[axis];
    const int64_t stop = span.first + span.count * span.step;
    begin.push_back(span.first);
    end.push_back(stop < 0                 ? INT64_MIN
                  : stop >= shape[axis]    ? INT64_MAX
                  : 2 * stop > shape[axis] ? stop - shape[axis]
                                           : stop);
    step.push_back(span.step);
  }
  return {named("begin", begin), named("end", end), named("step", step)};
}

Step reshaped(const char* op, const Variable& x, const Value& attribute, const Shape& shape) {
  return {op, {&x}, {attribute}, {x.array.dtype, shape, x.array.values}};
}

// Merges two neighbouring axes, or splits one, or both.
Step draw_reshape(Draw& draw, const Variable& x) {
  Shape shape = x.array.shape;
  if (shape.size() > 1 && !draw.one_in(3)) {
    const int64_t axis = draw.between(1, std::ssize(shape) - 1);
    shape[axis - 1] *= shape[axis];
    shape.erase(shape.begin() + axis);
  }
  if (!shape.empty() && draw.one_in(2)) {
    const int64_t axis = draw.between(0, std::ssize(shape) - 1);
    const int64_t factor = std::gcd(shape[axis], draw.among<int64_t>({2, 3, 8}));
    shape[axis] /= factor;
    shape.insert(shape.begin() + axis + draw.between(0, 1), factor);
  }
  Shape asked = shape;
  if (!shape.empty() && !x.array.values.empty() && draw.one_in(2)) {
    asked[draw.between(0, std::ssize(shape) - 1)] = -1;
  }
  return reshaped("reshape", x, named("shape", asked), shape);
}

Step draw_broadcast(Draw& draw, const Variable& x) {
  Shape shape = x.array.shape;
  if (draw.one_in(2)) shape.insert(shape.begin(), 1);
  for (int64_t& extent : shape) {
    if (extent == 1 && element_count(shape) < 2'000) extent = draw.among<int64_t>({1, 2, 9});
  }
  return {"broadcast_to",
          {&x},
          {named("shape", shape)},
          tabulate(x.array.dtype, shape, [&](const Index& i) { return Answer{x.array[i]}; })};
}

Step draw_unit_axis(Draw& draw, const Variable& x) {
  Shape shape = x.array.shape;
  if (const auto unit = std::ranges::find(shape, 1); unit != shape.end() && draw.one_in(2)) {
    const int64_t axis = draw.spelling(unit - shape.begin(), x.array.rank());
    shape.erase(unit);
    return reshaped("squeeze", x, named("axes", Shape{axis}), shape);
  }
  const int64_t axis = draw.between(0, x.array.rank());
  shape.insert(shape.begin() + axis, 1);
  const Shape axes{draw.spelling(axis, x.array.rank() + 1)};
  return reshaped("expand_dims", x, named("axes", axes), shape);
}

Step draw_transpose(Draw& draw, const Variable& x) {
  const Shape axes = draw.permutation(x.array.rank());
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(x.array.shape[axis]);
  Index source(axes.size());
  return {"transpose",
          {&x},
          {named("axes", axes)},
          tabulate(x.array.dtype, shape, [&](const Index& index) {
            for (size_t i = 0; i < axes.size(); ++i) source[axes[i]] = index[i];
            return Answer{x.array[source]};
          })};
}

}  // namespace

Array updated(const Array& x, const std::vector<Span>& spans, const Array& value) {
  Array result = x;
  for_each_index(shape_of(spans), [&](const Index& index) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < spans.size(); ++axis) {
      offset = offset * x.shape[axis] + spans[axis].first + index[axis] * spans[axis].step;
    }
    result.values[offset] = value[index];
  });
  return result;
}

Step slice_step(const Variable& x, const std::vector<Span>& spans) {
  return {"slice",
          {&x},
          bounds(x.array.shape, spans),
          tabulate(x.array.dtype, shape_of(spans),
                   [&](const Index& i) { return Answer{x.array[position_in(spans, i)]}; })};
}

void add_slice(Program& program) {
  const Variable& x = program.pick(1);
  program.view(slice_step(x, draw_spans(program.draw, x.array.shape)));
}

void add_rearrangement(Program& program) {
  const Variable& x = program.pick();
  const auto choice = program.draw.among<Step (*)(Draw&, const Variable&)>(
      {draw_reshape, draw_broadcast, draw_unit_axis, draw_transpose});
  program.view(choice(program.draw, x));
}

void add_assignment(Program& program) {
  Draw& draw = program.draw;
  const Variable& x = program.pick(1);
  const std::vector<Span> spans = draw_spans(draw, x.array.shape);
  const Variable* value = nullptr;
  if (draw.one_in(5)) {  // from the same storage, often overlapping
    std::vector<Span> corner = spans;
    for (Span& span : corner) span = {0, span.count};
    value = &program.view(slice_step(x, corner));
  } else {
    const DType dtype = draw.one_in(6) ? draw.dtype() : x.array.dtype;
    value = &program.input(draw.part_of(shape_of(spans)), dtype);
  }
  const Step step{"slice_update",
                  {&x, value},
                  bounds(x.array.shape, spans),
                  updated(x.array, spans, cast_to(value->array, x.array.dtype))};
  draw.one_in(4) ? program.compute(step) : program.update(step);
}

}  // namespace opdock::test
