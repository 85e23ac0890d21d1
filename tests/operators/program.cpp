#include "operators/program.hpp"

namespace opdock::test {
namespace {

constexpr int64_t kMostElements = 200'000;
constexpr double kLargestInteger = 0x1p24;  // so that products stay exact in the model

void require(const std::string& what, const std::string& problem) {
  if (!problem.empty()) throw std::runtime_error(what + ": " + problem);
}

Array read(const Tensor& tensor) { return {tensor.dtype(), tensor.shape(), values(tensor)}; }

std::string describe(const Tensor& tensor) {
  return text(name_of(tensor.dtype()), ' ', tensor.shape(), ' ', tensor.layout(), " strides ",
              tensor.desc().strides());
}

std::string describe(const Step& step) {
  std::string line = step.op + "(";
  for (const Variable* input : step.inputs) line += input->name + ", ";
  for (const Value& value : step.attributes) {
    line += text(value.key(), '=',
                 value.kind() == OD_INTS     ? text(value.ints())
                 : value.kind() == OD_STRING ? value.string()
                 : value.kind() == OD_FLAG   ? text(value.flag())
                                             : text(value.integer()),
                 ", ");
  }
  return line.substr(0, line.size() - 2) + ")";
}

std::vector<Tensor> tensors_of(std::span<const Variable* const> variables) {
  std::vector<Tensor> tensors;
  for (const Variable* variable : variables) tensors.push_back(variable->tensor);
  return tensors;
}

// `simd` moves any dtype, but leaves arithmetic on narrow and unsigned integers to `reference`.
bool simd_covers(const Step& step) {
  const auto covered = [](DType dtype) {
    return !is_integer(dtype) || dtype == DType::kInt32 || dtype == DType::kInt64;
  };
  const std::vector<std::string> moves{"copy", "slice", "slice_axis", "concat", "stack", "pad"};
  const bool moved = std::ranges::count(moves, step.op) > 0;
  return std::ranges::all_of(step.inputs, [&](const Variable* input) {
    const DType dtype = input->array.dtype;
    return (moved && dtype == step.expected.dtype) ||
           (covered(dtype) && covered(step.expected.dtype));
  });
}

// No layout describes every reshape, or what is left when an axis of an inner tile goes.
bool may_reorder(const Step& step) {
  const bool drops_axis = step.op == "squeeze" || step.op == "broadcast_to";
  return step.op == "reshape" || (drops_axis && step.inputs[0]->tensor.desc().tiles().size() > 1);
}

void check(const Variable& variable) {
  require(variable.name + " has changed", difference(read(variable.tensor), variable.array));
  const auto padding = padding_is_zero(variable.tensor);
  require("the padding of " + variable.name, padding ? "" : padding.message());
}

}  // namespace

const Variable& Program::pick(int least_rank) {
  std::vector<const Variable*> usable;
  std::ranges::copy_if(results_, std::back_inserter(usable), [&](const Variable* variable) {
    const Array& array = variable->array;
    const auto small = [](double value) { return std::abs(value) <= kLargestInteger; };
    return array.rank() >= least_rank && array.rank() < 7 &&
           std::ssize(array.values) < kMostElements &&
           (is_float(array.dtype) || std::ranges::all_of(array.values, small));
  });
  if (!usable.empty() && !draw.one_in(4)) {
    return draw.one_in(3) ? *draw.among(usable) : *usable.back();
  }
  Shape shape = draw.shape();
  while (std::ssize(shape) < least_rank) shape = draw.shape();
  return input(shape, draw.dtype());
}

const Variable& Program::input(const Shape& shape, DType dtype) {
  const DType drawn = is_float(dtype) ? DType::kFloat64 : dtype;
  return input(cast_to({drawn, shape, draw.values(element_count(shape), dtype)}, dtype));
}

const Variable& Program::input(const Array& array) {
  if (array.rank() == 0 || draw.one_in(2)) return in_some_layout(array);
  // The values are hidden among ones in a larger tensor, from which a slice recovers them.
  Shape larger = array.shape;
  std::vector<Span> spans;
  for (int64_t& extent : larger) {
    Span& span = spans.emplace_back(Span{0, extent});
    if (extent == 0 || !draw.one_in(array.rank())) continue;
    span.step = draw.among<int64_t>({1, 1, 1, 2, -1, -2});
    const int64_t reach = (extent - 1) * std::abs(span.step);
    const auto before = draw.among<int64_t>({0, 1, 3, 8});
    span.first = span.step > 0 ? before : before + reach;
    extent = before + reach + 1 + draw.between(0, 2);
  }
  const Array ones{array.dtype, larger, std::vector<double>(element_count(larger), 1)};
  const Variable& whole = in_some_layout(updated(ones, spans, array));
  const Variable& part = view(slice_step(whole, spans));
  results_.pop_back();
  return part;
}

const Variable& Program::in_some_layout(const Array& array) {
  const std::string tag = draw.layout(array.rank()).tag();
  listing_ += text('v', count_, " = input in ", tag);
  return keep(from_values(array.values, array.shape, array.dtype).to_layout(tag), array);
}

const Variable& Program::keep(Tensor tensor, const Array& expected) {
  listing_ += text("  # ", describe(tensor), '\n');
  Array array = read(tensor);
  require("wrong result", difference(array, expected));
  variables_.push_back({text('v', count_++), std::move(tensor), std::move(array)});
  return variables_.back();
}

const Variable& Program::run(const Step& step,
                             const std::function<Tensor(const Attributes&)>& call) {
  listing_ += text('v', count_, " = ", describe(step));
  const bool covered = simd_covers(step);
  const bool direct = !may_reorder(step);
  const Value before = session_.runtime.counters();
  const LentValues attributes(step.attributes);
  Tensor result = call(std::span(attributes.data(), attributes.size()));
  const Value after = session_.runtime.counters();
  results_.push_back(&keep(std::move(result), step.expected));

  const auto rose = [&](const char* name) {
    return after[name].integer() > before[name].integer();
  };
  if (tuned_ && direct && rose("reorders")) require(step.op, "needed a reorder");
  if (tuned_ && covered && rose("fallbacks")) require(step.op, "fell back");
  return *results_.back();
}

const Variable& Program::view(const Step& step) {
  return run(step, [&](const Attributes& attributes) {
    return call(step.op.c_str(), tensors_of(step.inputs), attributes);
  });
}

const Variable& Program::compute(const Step& step) {
  const Variable& result = view(step);
  if (draw.one_in(5)) write_into_window(step, result.array);
  return result;
}

void Program::write_into_window(const Step& step, const Array& result) {
  const Layout layout = draw.layout(result.rank());
  Shape larger = result.shape;
  std::vector<Span> spans;
  std::vector<Range> ranges;
  for (int axis = 0; axis < result.rank(); ++axis) {
    const bool blocked = std::ranges::count(layout.tiles, axis, &od_tile::axis) > 0;
    const int64_t margin = !blocked && draw.one_in(result.rank()) ? 1 : 0;
    spans.push_back({margin, larger[axis]});
    ranges.push_back({margin, margin + larger[axis]});
    larger[axis] += 2 * margin;
  }
  const Array ones{result.dtype, larger, std::vector<double>(element_count(larger), 1)};
  const Tensor whole = from_values(ones.values, larger, ones.dtype).to_layout(layout.tag());
  whole.expose();
  const Tensor window = slice(whole, ranges);
  listing_ += text("  and into ", describe(window), '\n');
  const LentValues attributes(step.attributes);
  call_into({window}, step.op.c_str(), tensors_of(step.inputs),
            std::span(attributes.data(), attributes.size()));
  const Array written = read(window);
  require("wrong result", difference(written, step.expected));
  check({"the tensor around the window", whole, updated(ones, spans, written)});
}

const Variable& Program::update(const Step& step) {
  const Variable* target = step.inputs[0];
  const bool alone = !draw.one_in(3);
  listing_ += alone ? "# in place, with other views dropped:\n" : "# in place:\n";
  return run(step, [&](const Attributes& attributes) {
    const std::vector<Tensor> others = tensors_of(std::span(step.inputs).subspan(1));
    Tensor tensor = target->tensor;
    const auto dropped = [&](const Variable* variable) {
      return variable == target || (alone && variable->tensor.storage_id() == tensor.storage_id());
    };
    std::erase_if(results_, dropped);
    variables_.remove_if([&](const Variable& variable) { return dropped(&variable); });
    opdock::update(tensor, step.op.c_str(), others, attributes);
    return tensor;
  });
}

// Not sooner, because looking at padding exposes a tensor, which rules out writing it in place.
void Program::finish() { std::ranges::for_each(variables_, check); }

}  // namespace opdock::test
