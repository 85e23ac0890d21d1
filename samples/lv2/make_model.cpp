// Writes the plug-in's model: a soft clipper, and then a low-pass filter that looks ahead.
#include <cmath>
#include <iostream>
#include <numbers>
#include <opdock/opdock.hpp>

namespace od = opdock;

int main(int argc, char** argv) try {
  if (argc != 2) od::fail(OD_INVALID_ARGUMENT, "usage: make_saturator FILE.onnx");
  const od::Runtime runtime;
  const od::Context context(runtime);

  constexpr int kReach = 8;
  std::vector<float> taps;
  for (int i = -kReach; i <= kReach; ++i)
    taps.push_back((1 + std::cos(std::numbers::pi_v<float> * static_cast<float>(i) / kReach)) /
                   (2 * kReach));
  const od::Tensor filter = od::array(od::DType::kFloat32, {1, 1, 2 * kReach + 1}, taps.data());
  const auto forward = [&](const od::Block& /*self*/, const od::Value& inputs) -> od::Value {
    return od::conv(od::tanh(inputs[0].tensor() * inputs[1].tensor()), filter, {},
                    {.padding = {kReach}});
  };
  od::Block::define("saturator", forward, {{.name = "x"}, {.name = "drive"}})
      .save(argv[1], {od::zeros({1, 1, 64}), od::ones({1})});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
