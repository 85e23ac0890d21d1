#include "cli/inputs.hpp"

#include <charconv>
#include <filesystem>
#include <random>

#include "cli/dims.hpp"
#include "cli/npy.hpp"
#include "cli/words.hpp"
#include "opdock/cpp/half.hpp"

namespace opdock::cli {
namespace {

Shape parse_shape(const std::string& words) {
  Shape shape;
  if (words == "scalar") return shape;
  const char* end = words.data() + words.size();
  for (const char* next = words.data();;) {
    const auto [stop, error] = std::from_chars(next, end, shape.emplace_back());
    if (error != std::errc() || shape.back() < 0 || (stop != end && *stop != 'x')) {
      throw UsageError(text("--shape: \"", words, "\" is not a shape such as 1x3x224x224"));
    }
    if (stop == end) return shape;
    next = stop + 1;
  }
}

// No kernel makes them, so neither the policy nor the counters see it.
Tensor random_floats(const Shape& shape, DType dtype, uint32_t seed) {
  const auto encoded = [&](const auto& encode) {
    std::mt19937 bits(seed);  // the standard fixes its numbers, but not a distribution's
    std::vector<decltype(encode(0.0F))> elements(Desc(dtype, shape).bytes() / size_of(dtype));
    for (auto& element : elements)
      element = encode(static_cast<float>(bits() >> 8U) * 0x1p-23F - 1);
    return array(dtype, shape, elements.data());
  };
  if (dtype == DType::kFloat16) return encoded(to_float16);
  if (dtype == DType::kBFloat16) return encoded(to_bfloat16);
  if (dtype == DType::kFloat64) return encoded([](float real) { return double{real}; });
  return encoded([](float real) { return real; });
}

}  // namespace

std::vector<Tensor> make_inputs(const Model& model, const Arguments& arguments, Filling filling,
                                std::vector<Tensor> tensors) {
  const std::vector<Port>& ports = model.inputs();
  tensors.resize(ports.size());
  const std::vector<std::optional<std::string>> files = model.match(arguments.inputs);
  const std::vector<std::optional<std::string>> shapes = model.match(arguments.shapes);
  std::string missing;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (files[i] && shapes[i]) {
      throw UsageError(text("input \"", ports[i].name, "\" has both --input and --shape"));
    }
    if (!files[i] && !tensors[i])
      missing += text(missing.empty() ? "" : ", ", port_words(ports[i]));
  }
  if (filling == Filling::kNone && !missing.empty()) {
    fail(OD_INVALID_ARGUMENT, "the model needs an --input for ", missing);
  }

  Dims dims(ports, arguments.dims);
  std::vector<Shape> made_up(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (const std::optional<std::string>& file = files[i]) {
      if (!tensors[i]) tensors[i] = npy::read(*file);
      check_fits(ports[i], tensors[i].dtype(), tensors[i].shape(), *file);
      dims.learn(ports[i], tensors[i].shape());
    } else if (const std::optional<std::string>& shape = shapes[i]) {
      made_up[i] = parse_shape(*shape);
      check_fits(ports[i], ports[i].dtype.value_or(DType::kFloat32), made_up[i], "--shape");
      dims.learn(ports[i], made_up[i]);
    }
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!tensors[i] && !shapes[i]) made_up[i] = dims.shape_of(ports[i]);
  }
  dims.require_all();
  for (size_t i = 0; i < ports.size(); ++i) {
    const DType dtype = ports[i].dtype.value_or(DType::kFloat32);
    if (!tensors[i]) {
      tensors[i] = filling == Filling::kRandom && is_float(dtype)
                       ? random_floats(made_up[i], dtype, i)
                       : zeros(made_up[i], dtype);
    }
    tensors[i] = tensors[i].to_device(arguments.device);
  }
  return tensors;
}

Value made_up_steering(const Model& model, const Arguments& arguments, Filling filling) {
  const std::vector<std::optional<std::string>> files = model.match(arguments.inputs);
  Value steering = Value::list();
  if (!std::filesystem::is_regular_file(arguments.model)) return steering;  // a pipe is read once
  Value declared;
  try {
    declared = describe_model(arguments.model)["inputs"];
  } catch (const Error& error) {
    if (error.code() != OD_UNSUPPORTED) throw;
    return steering;
  }
  for (size_t i = 0; i < std::min(files.size(), declared.items().size()); ++i) {
    const Port& port = model.inputs()[i];
    const Value* steers = declared[i].find("steers");
    if (files[i] || steers == nullptr || !steers->flag()) continue;
    const DType dtype = port.dtype.value_or(DType::kFloat32);
    const bool is_random = filling == Filling::kRandom && is_float(dtype);
    const char* values = is_random ? "random numbers" : dtype == DType::kBool ? "false" : "0";
    steering.push_back(Value::map({named("name", port.name), named("values", values)}));
  }
  return steering;
}

void print_made_up(const Value& steering) {
  std::vector<std::string> lines;
  for (const Value& input : steering.items()) {
    lines.push_back(text(input["name"].string(), " = ", input["values"].string(),
                         ", which steers a branch or a loop; give it with --input"));
  }
  print_topic("made up", lines);
}

}  // namespace opdock::cli
