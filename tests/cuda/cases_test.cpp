// Whole cases on the emulated device, with what they cost. `opdock check` covers single kernels.
#include "cuda/device/walk.hpp"
#include "emulated.hpp"
#include "opdock/nn.hpp"

namespace opdock::test {
namespace {

Block make_ring(int64_t channels, int64_t dilation) {
  Block ring = Block::define("Ring", [dilation](const Block& self, const Value& arguments) {
    const Tensor& x = arguments[0].tensor();
    const Tensor column =
        conv(x, self.parameter("weight"), self.parameter("bias"), {.dilation = {1, dilation}});
    return slice_axis(concat({x, column}, 3), 3, -(2 * dilation + 1));
  });
  ring.set_parameter("weight", random({channels, channels, 1, 3}, 1) * 0.2);
  ring.set_parameter("bias", random(channels, 2));
  return ring;
}

Block make_network() {
  return nn::sequential({nn::conv2d(8, 3, {.padding = 1}), nn::batch_norm(), nn::relu(),
                         nn::max_pool(2), nn::conv2d(16, 3), nn::group_norm(4), nn::gelu(),
                         nn::global_avg_pool(), nn::flatten(), nn::dense(10), nn::layer_norm(),
                         nn::softmax()});
}

TEST_F(Cuda, ARingAppendsInPlace) {
  constexpr int kWarmSteps = 3;
  constexpr int kSteps = 8;
  for (const char* layout : {"nchw", "nhwc", "nChw8c"}) {
    for (const bool hybridized : {false, true}) {
      SCOPED_TRACE(text(layout, hybridized ? " hybridized" : " eager"));
      session.runtime.configure_text(policy());
      const Block ring = make_ring(16, 16);
      Tensor expected = random({2, 16, 1, 33}, 3);
      Tensor x = there(expected).to_layout(layout);
      for (int i = 0; i < kWarmSteps + kSteps; ++i) expected = ring(expected).tensor();
      ring.hybridize(hybridized);
      watch();
      for (int i = 0; i < kWarmSteps; ++i) x = ring(x).tensor();
      mark();
      for (int i = 0; i < kSteps; ++i) x = ring(x).tensor();
      EXPECT_EQ(session.counted("appends"), kSteps);
      EXPECT_EQ(session.counted("transfers"), 0);
      EXPECT_LE(session.counted("bytes_copied"), kSteps * 2 * 16 * 4);
      EXPECT_LE(launches() + library_calls(), 2 * kSteps);
      EXPECT_TRUE(close(x, expected, 1e-5));
    }
  }
}

TEST_F(Cuda, ViewsLaunchNothing) {
  const Tensor x = random({2, 24, 3, 5}, 1);
  const auto view = [](const Tensor& whole) {
    return transpose(slice(slice(whole, 1, {8, 16}), 3, {.step = -2}), {0, 1, 3, 2});
  };
  const Tensor blocked = there(x).to_layout("nChw8c");
  watch();
  const Tensor seen = view(blocked);
  EXPECT_EQ(seen.storage_id(), blocked.storage_id());
  EXPECT_EQ(launches(), 0);
  EXPECT_TRUE(close(seen, view(x)));
}

TEST_F(Cuda, ABroadcastAndItsGradientAreOneLaunchEach) {
  const Tensor x = random({6, 20, 36}, 1);
  for (const Shape& shape : {Shape{36}, Shape{20, 1}, Shape{6, 1, 36}}) {
    session.runtime.configure_text(policy());
    const Tensor y = random(shape, 2);
    const Tensor expected = sum_to_shape(x * y, shape);
    const Tensor a = there(x);
    const Tensor b = there(y);
    watch();
    const Tensor got = sum_to_shape(a * b, shape);
    EXPECT_EQ(launches(), 2);
    EXPECT_EQ(session.counted("transfers"), 0);
    EXPECT_EQ(session.counted("bytes_copied"), 0);
    EXPECT_TRUE(close(got, expected, 1e-6));
  }
}

TEST_F(Cuda, ManyOperandsAreJoinedByOneLaunch) {
  std::vector<Tensor> samples, sequences, device_samples, device_sequences;
  for (int i = 0; i < 300; ++i) {
    samples.push_back(random({3, 4, 5}, i));
    sequences.push_back(random({1 + i % 37, 6}, i));
    device_samples.push_back(there(samples.back()));
    device_sequences.push_back(there(sequences.back()));
  }
  const std::array expected{stack(samples, 0), stack(samples, 2), concat(sequences, 0)};
  watch();
  const std::array got{stack(device_samples, 0), stack(device_samples, 2),
                       concat(device_sequences, 0)};
  EXPECT_EQ(launches(), 3);
  EXPECT_EQ(session.counted("transfers"), 0);
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(close(got[i], expected[i]));
}

TEST_F(Cuda, MoreOperandsThanALaunchHoldsTakeAnother) {
  const Tensor rows = iota({1000, 3});
  const std::vector<Tensor> samples = split(there(rows), Shape(1000, 1));
  watch();
  const Tensor got = stack(samples, 0);
  EXPECT_EQ(launches(), 2);
  EXPECT_TRUE(close(got, reshape(rows, {1000, 1, 3})));
}

TEST_F(Cuda, ASumKeepsWhatFloat32WouldRoundAway) {
  std::vector<double> terms(200'002, 1);
  terms.front() = 0x1p40;
  terms.back() = -0x1p40;
  EXPECT_EQ(values(sum(there(from_values(terms, std::ssize(terms)))))[0], 200'000);
}

TEST_F(Cuda, AWalkCountsPast32Bits) {
  cuda::Walk<1> walk{3, int64_t{1} << 34, {8, 1 << 17, 1 << 17}, {}};
  walk.stride[0][0].outer = 1;
  walk.stride[1][0].outer = 16;
  walk.stride[2][0].outer = int64_t{16} << 17;
  const cuda::Spot<1> last = walk.spot(walk.items(4) - 1, 4);
  EXPECT_EQ(walk.offset(last, 0, 3), 16 * (walk.rows - 1) + 7);
}

TEST_F(Cuda, ANetworkStaysOnTheDevice) {
  const Block net = make_network();
  const Tensor batch = random({2, 3, 12, 12}, 1);
  const Tensor expected = net(batch).tensor();
  for (const char* layout : {"nchw", "nhwc"}) {
    for (const bool hybridized : {false, true}) {
      const Tensor x = there(batch).to_layout(layout);
      net.hybridize(hybridized);
      net(x);
      mark();
      const Tensor y = net(x).tensor();
      EXPECT_EQ(y.device(), "cuda:0");
      EXPECT_EQ(session.counted("fallbacks"), 0);
      EXPECT_EQ(session.counted("traces"), 0);
      EXPECT_EQ(library_calls(), 4);  // two convolutions, a pooling and a product
      if (hybridized) {
        EXPECT_EQ(session.counted("transfers"), 0);
      }
      EXPECT_TRUE(close(y, expected, 1e-4));
    }
  }
}

TEST_F(Cuda, ANetworkReplaysAsOneGraphOnlyIfThePolicyAsks) {
  const Block net = make_network();
  std::vector<Tensor> expected(6);
  for (int i = 0; i < 6; ++i) expected[i] = net(random({1, 3, 8, 8}, i)).tensor();
  net.hybridize();
  for (const bool replays : {false, true}) {
    session.runtime.configure_text(policy(replays ? "[planner]\nreplay = true" : ""));
    for (int i = 0; i < 6; ++i) {
      mark();
      EXPECT_TRUE(close(net(there(random({1, 3, 8, 8}, i))).tensor(), expected[i], 1e-4));
    }
    EXPECT_EQ(graph_launches(), replays ? 1 : 0);
    EXPECT_EQ(launches() + library_calls() == 0, replays);
  }
}

TEST_F(Cuda, Tf32IsUsedOnlyWhereARuleNamesIt) {
  const Tensor x = there(full({1, 1, 16, 16}, 1 + 0x1p-20));
  const Tensor one = there(ones({1, 1, 16, 16}));
  const auto first_of_each = [&] {
    return std::vector{values(matmul(x, one))[0],
                       values(conv(x, slice(one, {{}, {}, {0, 1}, {0, 1}})))[0]};
  };
  const std::vector<double> exact = first_of_each();
  EXPECT_GT(exact[0], 16);
  EXPECT_GT(exact[1], 1);
  session.runtime.configure_text(
      policy("[[rule]]\nop = 'matmul'\nbackend = 'cuda'\nkernel = 'cublas_tf32'\n"
             "[[rule]]\nop = 'conv'\nbackend = 'cuda'\nkernel = 'cudnn_tf32'\n"));
  EXPECT_EQ(first_of_each(), (std::vector<double>{16, 1}));
}

}  // namespace
}  // namespace opdock::test
