// A stream's pushes, under the probes with which `opdock check` watches real-time kernels.
#include "cli/check/probes.hpp"
#include "opdock/stream.hpp"
#include "support/support.hpp"

namespace opdock::test {
namespace {

using cli::checker::first_real_time_breach;

// Pushes of every size up to the largest go round each ring, and through a flush, a reset and a
// prime.
std::string first_breach(Stream& stream) {
  const Value report = stream.report();
  const int64_t granule = report["granule"].integer();
  const int64_t most = report["largest_push"].integer();
  const auto buffer = [](const Value& port, int64_t frames) {
    return std::vector<float>(-element_count(port["shape"].ints()) * frames, 0.25F);
  };
  const int64_t room = report["outputs"][0]["most_frames"].integer();
  const std::vector<float> input = buffer(report["inputs"][0], most);
  std::vector<float> output = buffer(report["outputs"][0], room);
  const int64_t length = 2 * report["silence"].integer() + 20 * most;

  cli::checker::install_probes();
  EXPECT_NE(first_real_time_breach([&] { stream.report(); }), "") << "the probes are blind";
  int64_t given = 0;
  std::string breach = first_real_time_breach([&] {
    for (int64_t pushed = 0, size = 0; pushed < length; pushed += size) {
      size = size % most + granule;
      given += stream.push(input.data(), size, output.data(), room);
    }
    void* rest = output.data();
    int64_t frames = room;
    check(od_get_api(), od_stream_flush(stream.get(), &rest, &frames, 1));
    stream.prime();
    given += stream.delay();
    stream.reset();
  });
  EXPECT_GT(given, 0);
  return breach;
}

TEST(RealTime, APushNeitherAllocatesNorLocksNorCallsTheSystem) {
  const Session session;
  const Block block = Block::define("Net", [](const Block& self, const Value& arguments) {
    const Tensor x = arguments[0].tensor();
    const Tensor down = tanh(conv(x, self.parameter("w"), {}, {.stride = {2}, .padding = {1}}));
    const Tensor pooled = max_pool(down, 3, {.stride = {1}, .padding = {1}});
    return conv_transpose(pooled, self.parameter("w"), {}, {.stride = {2}, .padding = {1}}) + x;
  });
  block.set_parameter("w", random({24, 24, 4}, 1));
  Stream stream(block, zeros({1, 24, 32}), {.time_axis = 2});
  EXPECT_EQ(first_breach(stream), "");
}

TEST(RealTime, HoldsForKnobsSpectraAndANewModel) {
  const Session session;
  const auto stream_with = [](int seed) {
    const Block block = Block::define("Net", [](const Block& self, const Value& arguments) {
      const Tensor spectra = rfft(unfold(arguments[0].tensor(), 2, 14, 7));
      const Tensor frames = irfft(spectra * self.parameter("w") * exp(arguments[1].tensor()), 14);
      return reshape(slice(frames, 3, {0, 7}), {1, 1, -1});
    });
    block.set_parameter("w", random({8, 2}, seed));
    return Stream(block, Value::tuple({zeros({1, 1, 32}), zeros({1})}),
                  {.time_axis = 2, .controls = {"1"}, .fixed_latency = true});
  };
  Stream stream = stream_with(1);
  EXPECT_EQ(first_breach(stream), "");

  Stream next = stream_with(2);
  stream.replace(next);
  const std::vector<float> input = random({32}, 3).to_vector<float>();
  std::vector<float> got(32);
  std::vector<float> expected(32);
  EXPECT_EQ(first_real_time_breach([&] {
              stream.set("1", 0.5F);
              stream.push(input.data(), 32, got.data(), 32);
              stream.latency();
            }),
            "");
  next.set(Value::map({named("1", 0.5)}));
  next.push(input.data(), 32, expected.data(), 32);
  EXPECT_NE(got.back(), 0);
  EXPECT_EQ(got, expected);
}

TEST(RealTime, TooLittleRoomLeavesTheStreamAsItWas) {
  const Session session;
  const Block block = Block::define("Pairs", [](const Block&, const Value& arguments) {
    return avg_pool(arguments[0].tensor(), 2, {.stride = {1}});
  });
  Stream stream(block, zeros({1, 1, 4}), {.time_axis = 2});
  const std::array<float, 4> input{0, 2, 4, 6};
  std::array<float, 3> output{};
  EXPECT_TRUE(fails([&] { stream.push(input.data(), 4, output.data(), 2); }, OD_INVALID_ARGUMENT,
                    {"gets 3 frames, but there is room for 2"}));
  EXPECT_TRUE(fails([&] { stream.push(nullptr, 4, output.data(), 3); }, OD_INVALID_ARGUMENT));
  EXPECT_EQ(stream.push(input.data(), 4, output.data(), 3), 3);
  EXPECT_EQ(output, (std::array<float, 3>{1, 3, 5}));
}

TEST(RealTime, ACancelledPushLeavesTheStreamAsItWas) {
  const Session session;
  const Block block = Block::define("Net", [](const Block&, const Value& arguments) {
    return cumsum(avg_pool(arguments[0].tensor(), 3, {.stride = {1}}), 2);
  });
  Stream stream(block, zeros({1, 2, 4}), {.time_axis = 2});
  const Tensor x = random({1, 2, 400}, 1);
  stream(x);
  Stream twin = stream;

  int polls_left = 50;
  od_context* context = ContextScope::current().get();
  od_context_cancel_when(
      context, [](void* left) -> int32_t { return --*static_cast<int*>(left) < 0 ? 1 : 0; },
      &polls_left);
  EXPECT_TRUE(fails([&] { stream(x); }, OD_CANCELLED));
  od_context_cancel_when(context, nullptr, nullptr);
  EXPECT_EQ(stream(x).tensor().to_vector<float>(), twin(x).tensor().to_vector<float>());
}

TEST(RealTime, HoldsForTheAudioModels) {
  const char* models = std::getenv("OPDOCK_MODELS");
  if (models == nullptr || *models == '\0') GTEST_SKIP() << "OPDOCK_MODELS is not set";
  const Session session;
  const auto check_model = [&](const char* name, const Value& examples,
                               const StreamOptions& options) {
    Stream stream(load(text(models, '/', name, "/model.onnx")), examples, options);
    EXPECT_EQ(first_breach(stream), "") << name;
  };
  check_model("guitar-tcn", zeros({1, 1, 64}), {2});
  check_model("nam-a1", zeros({1, 1, 64}), {2});
  check_model("nam-a2-lite", zeros({1, 1, 128}), {2});
  check_model("firered-vad", Value::tuple({zeros({1, 5, 80}), zeros({8, 1, 128, 19})}),
              {1, Value::map({named("caches_in", "caches_out")})});
  check_model("silero-vad", Value::tuple({zeros({1, 576}), zeros({2, 1, 128}), scalar(16000)}),
              {1, Value::map({named("state", "stateN")})});
  check_model(
      "gtcrn",
      Value::tuple({zeros({1, 257, 2, 2}), zeros({2, 1, 16, 16, 33}), zeros({2, 3, 1, 1, 16}),
                    zeros({2, 1, 33, 16})}),
      {2, Value::map({named("conv_cache", "conv_cache_out"), named("tra_cache", "tra_cache_out"),
                      named("inter_cache", "inter_cache_out")})});
}

}  // namespace
}  // namespace opdock::test
