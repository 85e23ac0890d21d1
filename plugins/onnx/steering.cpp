#include "onnx/steering.hpp"

namespace opdock::onnx {
namespace {

Datum to_datum(const Block& model, const Value& value) {
  if (value.is_none()) return {};
  if (value.kind() == OD_STRING)
    return {.tensor = model.parameter(value.string()), .parameter = &value.string()};
  if (value.kind() == OD_TENSOR)
    return value.tensor().is_on_host() ? Datum::constant(value.tensor()) : Datum{value.tensor()};
  if (value.kind() == OD_TUPLE) {
    Datum datum = to_datum(model, value[0]);
    datum.stated = static_cast<DType>(value[1].integer());
    return datum;
  }
  std::vector<Tensor> tensors;
  for (const Value& item : value.items()) tensors.push_back(item.tensor());
  return {.sequence = std::make_shared<const std::vector<Tensor>>(std::move(tensors))};
}

// The arguments are the node's inputs, and then for each output whether it is wanted.
Value run_steering(const Step& step, const Block& model, const Value& arguments) {
  const size_t input_count = arguments.items().size() - 1;
  std::vector<Datum> slots;
  std::vector<Source> inputs(input_count);
  for (size_t i = 0; i < input_count; ++i) {
    slots.push_back(to_datum(model, arguments[i]));
    if (!arguments[i].is_none()) inputs[i].slot = static_cast<int>(i);
  }
  std::vector<int> outputs;
  for (const int64_t is_wanted : arguments[input_count].ints()) {
    outputs.push_back(is_wanted != 0 ? static_cast<int>(slots.size()) : kNoSlot);
    slots.emplace_back();
  }
  ModelCall model_call{.model = &model, .is_steering = true, .device = device_of(slots)};
  NodeCall io(inputs, outputs, slots, model_call);
  step(io);
  return to_tuple(model_call.device, std::span(slots).subspan(input_count));
}

}  // namespace

Value to_value(const Datum& datum) {
  Value value;
  if (datum.sequence) {
    value = Value::list();
    for (const Tensor& tensor : *datum.sequence) value.push_back(tensor);
  } else if (datum.tensor || datum.small) {
    value = datum.tensor ? datum.tensor : to_tensor(*datum.small);
  }
  return datum.stated ? Value::tuple({std::move(value), Value(int64_t{raw(*datum.stated)})})
                      : value;
}

Value to_argument(const Datum& datum) {
  return datum.parameter != nullptr ? Value(*datum.parameter) : to_value(datum);
}

Value to_tuple(const std::string& device, std::span<const Datum> data) {
  Value tuple = Value::tuple();
  for (const Datum& datum : data) tuple.push_back(to_value(brought(device, datum)));
  return tuple;
}

std::vector<Datum> to_data(const Block& model, const Value& tuple) {
  std::vector<Datum> data;
  data.reserve(tuple.items().size());
  for (const Value& item : tuple.items()) data.push_back(to_datum(model, item));
  return data;
}

Step steering(Step step, std::function<bool(NodeCall& io)> is_decided) {
  const Block::Part part(
      [step](const Block& model, const Value& arguments) {
        return run_steering(step, model, arguments);
      },
      OD_PART_STEERS);
  return [part, step = std::move(step), is_decided = std::move(is_decided)](NodeCall& io) {
    const ModelCall& model_call = io.model_call();
    // Noise with a seed counts its draws, which a part could not hand back.
    if (model_call.model == nullptr || model_call.seeded_calls ||
        !ContextScope::current().is_tracing() || is_decided(io)) {
      return step(io);
    }
    std::vector<Value> arguments(io.input_count());
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (io.has(i)) arguments[i] = to_argument(brought(model_call.device, io.datum(i)));
    }
    Shape wanted(io.output_count());
    for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = io.wants(i) ? 1 : 0;
    arguments.emplace_back(wanted);
    std::vector<Datum> results =
        to_data(*model_call.model, model_call.model->call(part, arguments));
    for (size_t i = 0; i < results.size(); ++i) io.give(std::move(results[i]), i);
  };
}

}  // namespace opdock::onnx
