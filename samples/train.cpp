// Trains a small network to tell the points inside a circle from those outside it.
#include "opdock/train.hpp"

#include "opdock/data.hpp"
#include "opdock/nn.hpp"
#include "sample.hpp"

namespace od = opdock;
namespace nn = opdock::nn;

namespace {

constexpr int kEpochs = 10;

// Points of the square from -1 to 1, and their labels. The circle has half of them.
od::Value make_points(int64_t count, unsigned seed) {
  const od::Tensor points = sample::random({count, 2}, 1, seed);
  const od::Tensor is_inside = od::less(od::sum(points * points, 1), 0.64);
  return od::Value::tuple({points, od::cast(is_inside, od::DType::kInt64)});
}

float accuracy(const od::Block& net, const od::Value& data) {
  const od::Tensor guesses = od::argmax(net(data[0]).tensor(), 1);
  const od::Tensor is_right = od::equal(guesses, data[1].tensor());
  return od::mean(od::cast(is_right, od::DType::kFloat32)).item<float>();
}

}  // namespace

int main() try {
  const od::Runtime runtime;
  const od::Context context(runtime);
  const od::DataLoader loader(make_points(4096, 1), {.batch_size = 64, .shuffle = true});
  const od::Value test = make_points(1024, 2);

  const od::Block net = nn::sequential({nn::dense(32), nn::relu(), nn::dense(2)});
  std::printf("untrained: %.1f%% right\n", 100 * accuracy(net, test));
  net.hybridize();
  const od::Trainer trainer(net, "adamw", {{"lr", 0.02}});

  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    trainer.configure({{"lr", 0.02 * (kEpochs - epoch) / kEpochs}});
    for (const od::Value& batch : loader.epoch(epoch)) {
      {
        const od::Record record;
        od::cross_entropy(net(batch[0]).tensor(), batch[1].tensor()).backward();
      }
      trainer.step();
    }
    std::printf("epoch %d: %.1f%% right\n", epoch, 100 * accuracy(net, test));
  }
  if (accuracy(net, test) < 0.97F) throw std::runtime_error("the network has not learned");
} catch (const std::exception& error) {
  std::fprintf(stderr, "train: %s\n", error.what());
  return 1;
}
