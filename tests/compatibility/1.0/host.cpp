// A C++ host as written for 1.0, with a plugin of its own.
#include <cmath>
#include <iostream>
#include <opdock/data.hpp>
#include <opdock/nn.hpp>
#include <opdock/plugin.hpp>
#include <opdock/stream.hpp>
#include <opdock/train.hpp>

namespace {

namespace od = opdock;
using Floats = std::vector<float>;

void expect(const char* what, const od::Tensor& tensor, const Floats& expected) {
  const auto is_close = [](float a, float b) { return std::abs(a - b) < 1e-4F; };
  if (!std::ranges::equal(tensor.to_vector<float>(), expected, is_close)) {
    od::fail(OD_FAILED, what, " gave other values");
  }
}

struct Increment {
  static void query(od::Query& query) {
    query.offer({.cost_ns = 1, .inputs = {od::Desc::plain(query.input(0))}});
  }
  static void run(const od::Frame& frame) {
    const auto* x = frame.input<float>(0);
    std::transform(x, x + frame.input_desc(0).elements(), frame.output<float>(),
                   [](float value) { return value + 1; });
  }
};

void add_all(od::Registrar& registrar) {
  const auto infer = [](od::Inference& call) {
    call.add_output(od::DType::kFloat32, call.input(0).shape());
  };
  od::add_operator(registrar,
                   {.name = "own.increment", .infer = infer, .gradient = [](od::Derivation& call) {
                      call.set(0, call.upstream());
                    }});
  registrar.add_kernel<Increment>("own.increment", "loop");
}

void use_tensors() {
  od::Tensor x = od::array(Floats{1, 2, 3, 4}, {1, 2, 1, 2}).to_layout("nChw8c");
  x = od::slice_axis(od::concat({x, x * 2}, 3), 3, -3);
  expect("concat and slice", x, {2, 2, 4, 4, 6, 8});
  expect("conv", od::conv(x, od::ones({1, 2, 1, 2}), {}, {.dilation = {1, 2}}), {18});
  expect("flip", od::flip(od::sum(x, {0, 2, 3})), {18, 8});

  const od::Tensor pair = od::array(Floats{0, 10});
  expect("gelu", od::gelu(pair), {0, 10});
  expect("layer_norm", od::layer_norm(pair, {}, pair), {-1, 11});
  expect(
      "resize",
      od::resize(pair, 3, 0, {.coordinates = "asymmetric", .rounding = "floor", .scales = {{1.9}}}),
      {0, 0, 10});
}

void use_training() {
  od::Block net = od::Block::define("Net", [](const od::Block& self, const od::Value& arguments) {
    return od::call("own.increment", {arguments[0].tensor() * self.parameter("w")});
  });
  net.set_parameter("w", od::zeros(1));
  net.hybridize();
  const od::Trainer trainer(net, "sgd", {{"lr", 0.25}});
  const od::DataLoader loader(od::Value::tuple({od::ones({4, 1}), od::full({4, 1}, 3)}),
                              {.batch_size = 2});
  for (const od::Value& batch : loader.epoch(0)) {
    {
      const od::Record record;
      od::squared_error(net(batch[0]).tensor(), batch[1].tensor()).backward();
    }
    trainer.step();
  }
  expect("training", net.parameter("w"), {1.5F});
}

void use_streams() {
  const od::Block sums = od::nn::conv1d(1, 2, {.bias = false});
  sums.set_parameter("weight", od::ones({1, 1, 2}));
  od::Stream stream(sums, od::zeros({1, 1, 2}), {.time_axis = 2, .real_time = false});
  expect("a first push", stream(od::array(Floats{1, 2}, {1, 1, 2})).tensor(), {3});
  const float next = 4;
  Floats got(2);
  got.resize(od::Stream(stream).push(&next, 1, got.data(), 2));
  expect("a second push", od::array(got), {6});
  expect("a flush", stream.flush().tensor(), {});
}

}  // namespace

int main() try {
  const od::Runtime runtime({.flags = OD_RUNTIME_NO_ENVIRONMENT});
  runtime.add_plugin(od::plugin_def<add_all>("own", "The host's own"));
  const od::Context context(runtime);
  use_tensors();
  use_training();
  use_streams();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
