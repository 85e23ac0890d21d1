// Loads a model file, runs it on random inputs, and checks it against the reference backend.
#include "sample.hpp"

namespace {

namespace od = opdock;

using Inputs = std::vector<od::Value>;

// An extent that the model leaves open is 1 on the first axis, which is usually the batch, and
// `length` on the others. Integers are often indices, so they are all zero.
Inputs make_inputs(const od::Block& model, int64_t length) {
  Inputs inputs;
  for (const od::Port& port : model.inputs()) {
    if (!port.shape) throw std::runtime_error("the model gives no rank for " + port.name);
    od::Shape shape = *port.shape;
    if (!shape.empty() && shape[0] == OD_UNKNOWN) shape[0] = 1;
    std::ranges::replace(shape, OD_UNKNOWN, length);
    const od::DType dtype = port.dtype.value_or(od::DType::kFloat32);
    inputs.emplace_back(od::is_float(dtype)
                            ? od::cast(sample::random(shape, 1, inputs.size() + 1), dtype)
                            : od::zeros(shape, dtype));
  }
  return inputs;
}

// A model does not say how short an input may be, so this tries longer ones until one runs.
int64_t working_length(const od::Block& model) {
  for (int64_t length = 64;; length *= 4) {
    const Inputs inputs = make_inputs(model, length);
    try {
      model.call(inputs);
      return length;
    } catch (const od::Error& error) {
      int64_t elements = 0;
      for (const od::Value& input : inputs) elements += input.tensor().elements();
      if (error.code() == OD_UNSUPPORTED || length > 1 << 16 || elements > 1 << 20) throw;
    }
  }
}

// One tensor, or a tuple of several.
std::vector<std::vector<float>> outputs_of(const od::Value& result) {
  if (result.is_tensor()) return {sample::floats(result.tensor())};
  std::vector<std::vector<float>> outputs;
  for (const od::Value& output : result.items()) outputs.push_back(sample::floats(output.tensor()));
  return outputs;
}

std::vector<std::vector<float>> reference_outputs(const char* path, int64_t length) {
  const od::Runtime runtime({.policy_text = sample::kReferencePolicy});
  const od::Context context(runtime);
  const od::Block model = od::load(path);
  return outputs_of(model.call(make_inputs(model, length)));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s MODEL\n", argv[0]);
    return 2;
  }
  const od::Runtime runtime;
  const od::Context context(runtime);
  sample::print_plugins(runtime);

  const od::Block model = od::load(argv[1]);
  const int64_t length = working_length(model);
  const Inputs inputs = make_inputs(model, length);
  for (const od::Value& input : inputs) {
    std::printf("input: %s\n", od::text(input.tensor().shape()).c_str());
  }
  const auto call = [&] { model.call(inputs); };
  sample::print_dispatch(call);

  const auto got = outputs_of(model.call(inputs));
  const auto expected = reference_outputs(argv[1], length);
  for (size_t i = 0; i < got.size(); ++i) sample::check(got[i], expected[i]);

  // For about a second.
  const auto calls =
      static_cast<int>(std::clamp(1000 / sample::mean_milliseconds(1, call), 1., 1e4));
  std::printf("%.3f ms per call, over %d calls\n", sample::mean_milliseconds(calls, call), calls);
} catch (const std::exception& error) {
  std::fprintf(stderr, "model: %s\n", error.what());
  return 1;
}
