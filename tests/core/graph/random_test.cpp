// Seeded random programs give the same results eagerly, hybridized, and with each pass off.
#include <random>

#include "support/hybrid.hpp"

namespace opdock::test {
namespace {

// Draws its operators as it runs, so the same seed and shapes give the same program. Every tensor
// has rank 4, and stays small and near 1.
class RandomProgram {
 public:
  explicit RandomProgram(uint64_t seed) : engine_(seed) {}

  std::vector<Value> run(const Block& self, const Value& arguments) {
    for (const Value& argument : arguments.items()) pool_.push_back(argument.tensor());
    gain_ = self.parameter("gain");
    for (int64_t steps = draw(3, 14); steps > 0; --steps) pool_.push_back(step(pick()));
    return {pool_.back(), pick()};
  }

 private:
  int64_t draw(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % static_cast<uint64_t>(most - least + 1));
  }
  // Mostly the latest, so that chains are long.
  Tensor pick() { return draw(0, 2) > 0 ? pool_.back() : pool_[draw(0, std::ssize(pool_) - 1)]; }
  Tensor constant(const Shape& shape) { return random(shape, engine_()) * gain_; }

  // An earlier tensor of that shape, but for `free_axis`.
  Tensor partner(const Tensor& x, int free_axis = -1) {
    std::vector<Tensor> fitting{tanh(x)};
    for (const Tensor& other : pool_) {
      Shape shape = other.shape();
      if (free_axis >= 0) shape[free_axis] = x.extent(free_axis);
      if (shape == x.shape()) fitting.push_back(other);
    }
    return fitting[draw(0, std::ssize(fitting) - 1)];
  }

  Tensor convolve(const Tensor& x) {
    const int64_t taps = draw(1, 3);
    const bool depthwise = draw(0, 4) == 0;
    const int64_t filters = depthwise ? x.extent(1) : std::array{5, 8, 16, 32}[draw(0, 3)];
    const int64_t channels = depthwise ? 1 : x.extent(1);
    const Tensor weight =
        constant({filters, channels, taps, taps}) / std::sqrt(channels * taps * taps);
    const Tensor bias = draw(0, 1) == 0 ? Tensor() : constant({filters});
    return conv(x, weight, bias,
                {.stride = {draw(0, 4) == 0 ? 2 : 1},
                 .padding = {taps / 2},
                 .groups = depthwise ? filters : 1});
  }

  Tensor cut(const Tensor& x) {
    const auto axis = static_cast<int>(draw(0, 3));
    const int64_t begin = draw(0, x.extent(axis) - 1);
    if (draw(0, 4) == 0) return slice(x, axis, {begin, {}, -2});
    return slice_axis(x, axis, begin, draw(begin + 1, x.extent(axis)));
  }

  Tensor join(const Tensor& x) {
    const auto axis = static_cast<int>(draw(0, 1) == 0 ? 1 : draw(0, 3));
    return x.elements() > 4000 ? cut(x) : concat({x, partner(x, axis)}, axis);
  }

  Tensor step(const Tensor& x) {
    switch (draw(0, 19)) {
      case 0:
      case 1:
      case 2:
      case 3:
        return convolve(x);
      case 4:
      case 5:
        return relu(x);
      case 6:
        return sigmoid(x);
      case 7:
      case 8:
        return partner(x) + x;
      case 9:
        return x * constant({x.extent(1), 1, 1});
      case 10:
        return x - constant({x.extent(1), 1, 1});
      case 11:
      case 12:
        return cut(x);
      case 13:
      case 14:
        return join(x);
      case 15:
        return x.to_layout(std::array{"nchw", "nhwc", "nChw8c", "nChw16c"}[draw(0, 3)]);
      case 16:
        return reshape(transpose(x, {0, 2, 1, 3}), x.shape());
      case 17:
        return max_pool(x, 3, {.stride = {1}, .padding = {1}});
      case 18:
        return matmul(x, constant({x.extent(3), 6})) + constant({6});
      default:
        return x - 0.5 * mean(x, draw(0, 3), true);
    }
  }

  std::mt19937_64 engine_;
  std::vector<Tensor> pool_;
  Tensor gain_;
};

class RandomPrograms : public ::testing::TestWithParam<std::string> {};

TEST_P(RandomPrograms, GiveWhatEagerCallsGive) {
  const std::string& off = GetParam();
  const Session session(off == "nothing"    ? ""
                        : off == "backends" ? only_reference()
                                            : without(text("'", off, "'")));
  for (uint64_t seed = 0; seed < (off == "nothing" ? 400 : 80); ++seed) {
    const Block net = Block::define("Net", [seed](const Block& self, const Value& arguments) {
      return Value::list(RandomProgram(seed).run(self, arguments));
    });
    const Shape shape{1 + static_cast<int64_t>(seed % 3 == 0), seed % 4 == 0 ? 11 : 16, 6, 9};
    const std::array<Value, 2> arguments{
        random(shape, seed).to_layout(seed % 2 == 0 ? "nchw" : "nChw8c"), random(shape, seed + 1)};
    std::vector<Value> expected;
    for (const double gain : {1.0, -0.75}) {
      net.set_parameter("gain", scalar(gain));
      expected.push_back(net.call(arguments));
    }
    net.hybridize();
    for (const int round : {1, 0}) {
      net.set_parameter("gain", scalar(round == 0 ? 1.0 : -0.75));
      const Value got = net.call(arguments);
      for (size_t i = 0; i < 2; ++i) {
        // Shifted, so that a result that cancels to nearly nothing is judged on its operands'
        // scale.
        ASSERT_TRUE(close(got[i].tensor() + 1, expected[round][i].tensor() + 1, 1e-5))
            << "seed " << seed;
        ASSERT_TRUE(padding_is_zero(got[i].tensor())) << "seed " << seed;
      }
    }
  }
  EXPECT_EQ(session.warnings, std::vector<std::string>());
}

INSTANTIATE_TEST_SUITE_P(Without, RandomPrograms,
                         ::testing::Values("nothing", "backends", "drop_dead", "rewrite_idioms",
                                           "push_slices", "fold_scales", "narrow_weights",
                                           "fold_constants", "fuse", "choose_layouts",
                                           "place_concats", "reuse_memory"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace opdock::test
