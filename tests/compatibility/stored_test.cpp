// Files that 1.0 saved on x86-64 open on any processor, from their paths and from memory. The
// models are those of tests/python/stored.py.
#include <cmath>
#include <fstream>

#include "opdock/nn.hpp"
#include "opdock/stream.hpp"
#include "opdock/train.hpp"
#include "support/support.hpp"

namespace opdock::test {
namespace {

std::vector<std::byte> bytes_of(const std::string& name) {
  std::ifstream file(STORED + name, std::ios::binary);
  const std::string letters(std::istreambuf_iterator<char>(file), {});
  const auto bytes = std::as_bytes(std::span(letters));
  return {bytes.begin(), bytes.end()};
}

Tensor wave(const Shape& shape, double phase = 0) {
  std::vector<float> values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(std::sin(phase + 0.7 * static_cast<double>(i)));
  return array(DType::kFloat32, shape, values.data());
}

Block blank_network() {
  return nn::sequential({nn::dense(5, {.bias = false}), nn::batch_norm(), nn::tanh(),
                         nn::dropout(0.25), nn::dense(3)});
}

class Stored : public ::testing::Test {
  Session session_;
};

TEST_F(Stored, TensorsOfEveryDtype) {
  for (const Value& map : {load_tensors(STORED "tensors.safetensors"),
                           load_tensors(bytes_of("tensors.safetensors"))}) {
    EXPECT_EQ(map.items().size(), 14);
    for (const Value& item : map.items()) {
      if (!item.is_tensor()) continue;
      EXPECT_EQ(name_of(item.tensor().dtype()), item.key());
      EXPECT_TRUE(
          close(item.tensor(), cast(reshape(arange(12), {1, 3, 2, 2}), item.tensor().dtype())));
    }
  }
}

TEST_F(Stored, ParametersGiveWhatTheExportedModelDoes) {
  const Block net = blank_network();
  net.load_parameters(bytes_of("parameters.safetensors"));
  EXPECT_TRUE(close(net.parameters()["0.weight"].tensor(), wave({5, 4}, 8) / 2, 1e-6));
  const Tensor x = wave({2, 4});
  for (const Block& model : {load(STORED "network.onnx"), load(bytes_of("network.onnx"), "onnx")})
    EXPECT_TRUE(close(model(x).tensor(), net(x).tensor(), 1e-5));
}

TEST_F(Stored, ACheckpointAndAPolicy) {
  EXPECT_NO_THROW(Runtime({.policy_file = STORED "policy.toml"}).trim());
  const Trainer trainer(blank_network(), "adamw", {{"lr", 1}});
  EXPECT_EQ(trainer.load(STORED "checkpoint-adamw.safetensors")["epoch"].string(), "2");
  EXPECT_EQ(trainer.steps(), 3);
}

TEST_F(Stored, ASignalGoesOn) {
  const auto forward = [](const Block& /*self*/, const Value& inputs) {
    const Tensor window = concat({inputs[1].tensor(), inputs[0].tensor()}, 2);
    const Tensor sums = inputs[2].tensor() + cumsum(inputs[0].tensor(), 2);
    return Value::map({named("y", sums + slice(window, 2, {0, -4})),
                       named("window", slice(window, 2, {-4})),
                       named("sum", slice(sums, 2, {-1}))});
  };
  const Block echo =
      Block::define("Echo", forward, {{.name = "x"}, {.name = "history"}, {.name = "total"}});
  const Tensor x = wave({1, 2, 96});
  const Tensor history = zeros({1, 2, 4});
  const Tensor total = zeros({1, 2, 1});
  Stream stream(echo,
                Value::map({named("x", slice(x, 2, {0, 16})), named("history", history),
                            named("total", total)}),
                {.time_axis = 2,
                 .state = Value::map({named("history", "window"), named("total", "sum")}),
                 .real_time = false});
  stream.load(bytes_of("stream-explicit.safetensors"));
  const std::vector<std::byte> again = stream.save();
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(close(stream(slice(x, 2, {37, 96})).tensor(),
                      slice(echo(x, history, total)["y"].tensor(), 2, {37, 96}), 1e-4));
    stream.load(again);
  }
}

}  // namespace
}  // namespace opdock::test
