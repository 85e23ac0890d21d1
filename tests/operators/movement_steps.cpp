#include "operators/program.hpp"

namespace opdock::test {
namespace {

int64_t modulo(int64_t a, int64_t b) { return (a % b + b) % b; }

// Where position `at` of a padded axis comes from; outside the axis for a constant.
int64_t padded_from(int64_t at, int64_t extent, std::string_view mode) {
  if (mode == "edge") return std::clamp<int64_t>(at, 0, extent - 1);
  if (mode == "wrap") return modulo(at, extent);
  if (mode == "reflect") return at < 0 ? -at : at >= extent ? 2 * (extent - 1) - at : at;
  return at;
}

}  // namespace

void add_concat(Program& program) {
  Draw& draw = program.draw;
  const Variable* joined = &program.pick(1);
  const int rank = joined->array.rank();
  const int64_t axis = draw.between(0, rank - 1);
  // Repeats along one axis give storage room, and then append into it.
  for (int64_t repeats = draw.among<int64_t>({1, 1, 3}); repeats > 0; --repeats) {
    std::vector<const Variable*> parts{joined};
    Shape shape = joined->array.shape;
    Shape part = shape;
    part[axis] = 1;
    const int64_t widest = element_count(part) > 2'000 ? 1 : 16;
    for (int64_t others = draw.among<int64_t>({0, 1, 1, 1, 2, 3}); others > 0; --others) {
      part[axis] = std::min(widest, draw.among<int64_t>({0, 1, 1, 2, 3, 8, 16}));
      shape[axis] += part[axis];
      parts.push_back(&program.input(part, joined->array.dtype));
    }
    if (draw.one_in(4)) std::swap(parts.front(), parts.back());
    Index within;
    const Array expected = tabulate(joined->array.dtype, shape, [&](const Index& index) {
      within = index;
      auto source = parts.begin();
      for (; within[axis] >= (*source)->array.shape[axis]; ++source) {
        within[axis] -= (*source)->array.shape[axis];
      }
      return Answer{(*source)->array[within]};
    });
    joined =
        &program.compute({"concat", parts, {named("axis", draw.spelling(axis, rank))}, expected});
  }
}

void add_stack(Program& program) {
  Draw& draw = program.draw;
  std::vector<const Variable*> samples{&program.pick()};
  const Array& first = samples[0]->array;
  const int64_t count = draw.between(1, first.values.size() < 200 ? 9 : 2);
  while (std::ssize(samples) < count) {
    samples.push_back(draw.one_in(4) ? samples[0] : &program.input(first.shape, first.dtype));
  }
  const int64_t axis = draw.one_in(2) ? 0 : draw.between(0, first.rank());
  Shape shape = first.shape;
  shape.insert(shape.begin() + axis, count);
  Index within;
  program.compute({"stack",
                   samples,
                   {named("axis", draw.spelling(axis, first.rank() + 1))},
                   tabulate(first.dtype, shape, [&](const Index& index) {
                     within = index;
                     within.erase(within.begin() + axis);
                     return Answer{samples[index[axis]]->array[within]};
                   })});
}

void add_gather(Program& program) {
  Draw& draw = program.draw;
  const Variable& x = program.pick(1);
  const int64_t axis = draw.between(0, x.array.rank() - 1);
  const int64_t extent = x.array.shape[axis];
  const Shape picks =
      extent == 0 ? Shape{0} : draw.among<Shape>({{}, {1}, {3}, {extent + 2}, {2, 3}, {0}});
  const Variable& indices =
      program.input(tabulate(draw.one_in(2) ? DType::kInt32 : DType::kInt64, picks, [&](auto&) {
        return Answer{static_cast<double>(draw.between(-extent, extent - 1))};
      }));
  Shape shape = x.array.shape;
  shape.insert(shape.erase(shape.begin() + axis), picks.begin(), picks.end());
  Index source;
  Index pick;
  program.compute({"gather",
                   {&x, &indices},
                   {named("axis", draw.spelling(axis, x.array.rank()))},
                   tabulate(x.array.dtype, shape, [&](const Index& index) {
                     const auto after = index.begin() + axis + std::ssize(picks);
                     pick.assign(index.begin() + axis, after);
                     source.assign(index.begin(), index.begin() + axis);
                     source.push_back(modulo(static_cast<int64_t>(indices.array[pick]), extent));
                     source.insert(source.end(), after, index.end());
                     return Answer{x.array[source]};
                   })});
}

void add_pad(Program& program) {
  Draw& draw = program.draw;
  const Variable& x = program.pick(1);
  const Variable& value = program.input({}, x.array.dtype);
  const std::string mode = x.array.values.empty() || draw.one_in(2)
                               ? "constant"
                               : draw.among<std::string>({"edge", "reflect", "wrap"});
  Shape shape = x.array.shape;
  Shape before;
  Shape after;
  for (int64_t& extent : shape) {
    const int64_t most = mode == "reflect" ? std::min<int64_t>(extent - 1, 3) : 3;
    const bool padded = draw.one_in(x.array.rank());
    before.push_back(padded ? draw.between(0, most) : 0);
    after.push_back(padded ? draw.between(0, most) : 0);
    extent += before.back() + after.back();
  }
  Index source(shape.size());
  const Array expected = tabulate(x.array.dtype, shape, [&](const Index& index) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      source[axis] = padded_from(index[axis] - before[axis], x.array.shape[axis], mode);
      if (source[axis] < 0 || source[axis] >= x.array.shape[axis]) return Answer{value.array[{}]};
    }
    return Answer{x.array[source]};
  });
  program.compute({"pad",
                   {&x, &value},
                   {named("before", before), named("after", after), named("mode", mode)},
                   expected});
}

}  // namespace opdock::test
