// Control flow. A trace holds just the branch taken, and a short loop unrolled, where it can know
// them. Otherwise the node steers.
#include "onnx/errors.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/program.hpp"
#include "onnx/steering.hpp"

namespace opdock::onnx {
namespace {

// A few bytes of a model can ask for a loop that never ends.
constexpr int64_t kMostTrips = int64_t{1} << 22U;
constexpr int64_t kMostUnrolledTrips = 32;

void check_trips(int64_t trips) {
  if (trips > kMostTrips) fail(OD_INVALID_ARGUMENT, "it takes more than ", kMostTrips, " trips");
}

Tensor tensor_of(const Datum& datum) {
  if (datum.sequence) fail(OD_WRONG_TYPE, "its graph gives a sequence where a tensor is needed");
  return datum.tensor ? datum.tensor : to_tensor(*datum.small);
}

// In a trace, reading a tensor adds the arguments that it follows from to the guard.
bool is_true(const Datum& condition) {
  const std::optional<Small>& small = condition.small;
  if (small && small->dtype == DType::kBool && small->values.size() == 1) {
    return small->values[0] != 0;
  }
  return within([] { return "the condition"; }, [&] { return tensor_of(condition).item<bool>(); });
}

bool is_known(const Datum& condition) {
  return condition.small || !condition.tensor || condition.tensor.is_readable();
}

bool is_short(const Size& trips) {
  return !trips.is_traced() && trips.example <= kMostUnrolledTrips;
}

// Whether a loop's body hands its condition on, or has a constant one.
bool keeps_condition(const Program& body) {
  const Source& result = body.results[0];
  return result.constant || result.slot == 1 ||
         std::ranges::any_of(body.instructions, [&](const Instruction& instruction) {
           return instruction.type == "Identity" && instruction.outputs[0] == result.slot &&
                  instruction.inputs[0].slot == 1;
         });
}

std::shared_ptr<const Subgraph> checked_graph(NodeReader& node, std::string_view name,
                                              size_t inputs, size_t least_outputs) {
  std::shared_ptr<const Subgraph> graph = node.graph(name);
  if (graph->input_count != inputs || graph->outputs.size() < least_outputs) {
    fail(OD_BAD_FILE, name, " has ", graph->input_count, " inputs and ", graph->outputs.size(),
         " outputs, but needs ", inputs, " and ", least_outputs);
  }
  return graph;
}

// Joins what each step gave. After no steps, only the file's declaration tells the type.
Datum stacked(const std::vector<Datum>& steps, int64_t axis, const Subgraph::Type& type) {
  std::vector<Tensor> tensors;
  std::optional<DType> stated;
  for (const Datum& step : steps) {
    tensors.push_back(tensor_of(step));
    if (step.stated) stated = step.stated;
  }
  if (!steps.empty()) return {.tensor = stack(tensors, axis), .stated = stated};
  if (type.element_type == 0) {
    fail(OD_UNSUPPORTED, "it takes no steps, and its body does not declare its outputs' types");
  }
  Shape shape = type.shape.value_or(Shape());
  std::ranges::replace(shape, OD_UNKNOWN, 0);
  return {slice_axis(expand_dims(zeros(shape, dtype_for(type.element_type)), axis), axis, 0, 0)};
}

// One of Scan's lists, which has an entry for each scanned input or output.
Shape scan_list(NodeReader& node, std::string_view name, size_t count) {
  Shape list = node.integers(name).value_or(Shape(count));
  if (list.size() != count) {
    fail(OD_BAD_FILE, "attribute ", quote(name), " is ", list, ", but needs ", count, " entries");
  }
  return list;
}

}  // namespace

Step if_step(NodeReader& node, const char* /*op*/) {
  const size_t outputs = node.output_count();
  const auto then_branch = checked_graph(node, "then_branch", 0, outputs);
  const auto else_branch = checked_graph(node, "else_branch", 0, then_branch->outputs.size());
  const Step step = [=](NodeCall& io) {
    std::vector<Datum> results = (is_true(io.datum(0)) ? then_branch : else_branch)->run({}, io);
    for (size_t i = 0; i < outputs; ++i) io.give(std::move(results[i]), i);
  };
  return steering(step, [](NodeCall& io) { return is_known(io.datum(0)); });
}

// The body maps (step, condition, states...) to (condition, states..., what is collected...).
Step loop_step(NodeReader& node, const char* /*op*/) {
  const size_t states = std::max<size_t>(node.input_count(), 2) - 2;
  const auto body =
      checked_graph(node, "body", 2 + states, 1 + std::max(states, node.output_count()));
  // What the body reads from outside follows the node's own inputs, however few those are.
  const size_t own_inputs = node.input_count();
  const auto is_decided = [own_inputs, is_steady = keeps_condition(body->program)](NodeCall& io) {
    return own_inputs > 0 && io.has(0) && io.datum(0).small && is_short(io.size(0)) &&
           (own_inputs < 2 || !io.has(1) || (is_steady && io.datum(1).small));
  };
  const Step loop = [=](NodeCall& io) {
    const bool has_count = own_inputs > 0 && io.has(0);
    const bool has_condition = own_inputs > 1 && io.has(1);
    if (!has_count && !has_condition) {
      fail(OD_INVALID_ARGUMENT, "it has neither a trip count nor a condition, so it never ends");
    }
    const int64_t trips = has_count ? io.integer(0) : INT64_MAX;
    if (!has_condition) check_trips(trips);
    std::vector<Datum> carried{has_condition ? io.datum(1)
                                             : Datum{{}, Small{{1}, true, DType::kBool}}};
    for (size_t i = 0; i < states; ++i) carried.push_back(io.datum(2 + i));
    std::vector<std::vector<Datum>> collected(body->outputs.size() - carried.size());
    for (int64_t step = 0; step < trips && (!has_condition || is_true(carried[0])); ++step) {
      check_trips(step + 1);
      carried.insert(carried.begin(), Datum{{}, Small{{step}, true}});
      carried = body->run(std::move(carried), io);
      for (size_t i = 0; i < collected.size(); ++i) {
        if (io.wants(states + i)) collected[i].push_back(std::move(carried[1 + states + i]));
      }
      carried.resize(1 + states);
    }
    for (size_t i = 0; i < states; ++i) io.give(std::move(carried[1 + i]), i);
    for (size_t i = 0; i < collected.size(); ++i) {
      if (!io.wants(states + i)) continue;
      io.give(stacked(collected[i], 0, body->outputs[1 + states + i]), states + i);
    }
  };
  return steering(loop, is_decided);
}

// The body maps (states..., slices...) to (states..., what is collected...).
Step scan_step(NodeReader& node, const char* /*op*/) {
  if (node.opset() < 9) fail(OD_UNSUPPORTED, "the batched form of opset 8 is not supported");
  const auto scanned = static_cast<size_t>(node.required_integer("num_scan_inputs"));
  if (scanned < 1 || scanned > node.input_count()) {
    fail(OD_BAD_FILE, "attribute \"num_scan_inputs\" must be from 1 to ", node.input_count());
  }
  const size_t states = node.input_count() - scanned;
  const auto body =
      checked_graph(node, "body", node.input_count(), std::max(states, node.output_count()));
  const size_t collects = body->outputs.size() - states;
  const Shape axes = scan_list(node, "scan_input_axes", scanned);
  const Step scan = [=, backward = scan_list(node, "scan_input_directions", scanned),
                     output_axes = scan_list(node, "scan_output_axes", collects),
                     prepends = scan_list(node, "scan_output_directions", collects)](NodeCall& io) {
    const auto length_of = [&](size_t i) {
      return io.tensor(states + i).extent(axis_in(axes[i], io.tensor(states + i)));
    };
    const int64_t steps = length_of(0);
    check_trips(steps);
    for (size_t i = 1; i < scanned; ++i) {
      if (length_of(i) == steps) continue;
      fail(OD_INVALID_ARGUMENT, "its inputs have ", steps, " and ", length_of(i), " steps");
    }
    std::vector<Datum> carried(states);
    for (size_t i = 0; i < states; ++i) carried[i] = io.datum(i);
    std::vector<std::vector<Datum>> collected(collects);
    for (int64_t step = 0; step < steps; ++step) {
      for (size_t i = 0; i < scanned; ++i) {
        const int64_t at = backward[i] != 0 ? steps - 1 - step : step;
        carried.push_back(
            {.tensor = squeeze(slice_axis(io.tensor(states + i), axes[i], at, at + 1), axes[i]),
             .stated = io.datum(states + i).stated});
      }
      carried = body->run(std::move(carried), io);
      for (size_t i = 0; i < collects; ++i) {
        if (io.wants(states + i)) collected[i].push_back(std::move(carried[states + i]));
      }
      carried.resize(states);
    }
    for (size_t i = 0; i < states; ++i) io.give(std::move(carried[i]), i);
    for (size_t i = 0; i < collects; ++i) {
      if (!io.wants(states + i)) continue;
      if (prepends[i] != 0) std::ranges::reverse(collected[i]);
      io.give(stacked(collected[i], output_axes[i], body->outputs[states + i]), states + i);
    }
  };
  return steering(scan, [=](NodeCall& io) {
    return is_short(io.tensor(states).size(axis_in(axes[0], io.tensor(states))));
  });
}

}  // namespace opdock::onnx
