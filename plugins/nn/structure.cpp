// Blocks that compute nothing themselves: Sequential, Flatten and Identity.
#include "nn/layer.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::nn {
namespace {

// Other children may only hold parameters, as a Python list of tensors does.
void refuse_stray_children(const Block& self, size_t steps) {
  const Value report = self.report();
  Names names;
  for (const Value& name : report["children"].items()) {
    const Value child = self.child(name.string()).report();
    if (child["type"].string() != "python.container") names.emplace_back(name.string());
  }
  if (names.size() == steps) return;
  fail(OD_INVALID_ARGUMENT, "the children are named ", listed(names),
       ", but must be numbered from 0 without a gap");
}

std::vector<Block> steps_of(const Block& self) {
  const auto count = static_cast<size_t>(self.child_count());
  std::vector<Block> steps;
  steps.reserve(count);
  try {
    while (steps.size() < count) steps.push_back(self.child(text(steps.size())));
  } catch (const Error& error) {
    if (error.code() != OD_NOT_FOUND) throw;
    refuse_stray_children(self, steps.size());
  }
  return steps;
}

Block sequential(const Options& options) {
  return Block::define(options.type(), [](const Block& self, const Value& arguments) {
    const std::vector<Block> steps = steps_of(self);
    if (steps.empty()) return arguments.items().size() == 1 ? arguments[0] : arguments;
    Value result = steps[0].call(arguments.items());
    for (const Block& step : std::span(steps).subspan(1)) result = step(std::move(result));
    return result;
  });
}

Block flatten(const Options& options) {
  const int64_t start = options.integer("start_dim", 1);
  const int64_t end = options.integer("end_dim", -1);
  return layer(options, [=](const Block&, const Tensor& x) {
    const int64_t first = start < 0 ? start + x.rank() : start;
    const int64_t last = end < 0 ? end + x.rank() : end;
    if (first < 0 || first > last || last >= x.rank()) {
      fail(OD_OUT_OF_RANGE, "the input has shape ", x.shape(), ", which has no axes from ", start,
           " to ", end);
    }
    Sizes shape = x.sizes();
    shape[first] = product_of(std::span(shape).subspan(first, last - first + 1));
    shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
    return reshape(x, shape);
  });
}

Block identity(const Options& options) {
  return layer(options, [](const Block&, const Tensor& x) { return x; });
}

}  // namespace

void add_structure(Registrar& registrar) {
  add_type(registrar, "Sequential", {}, sequential);
  add_type(registrar, "Flatten", {"start_dim", "end_dim"}, flatten);
  add_type(registrar, "Identity", {}, identity);
}

}  // namespace opdock::nn
