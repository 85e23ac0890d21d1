// The C++ examples of docs/ are cut from these tests.
#include <unistd.h>

#include <filesystem>

#include "opdock/nn.hpp"
#include "support/support.hpp"

namespace {

namespace od = opdock;
namespace nn = opdock::nn;
namespace fs = std::filesystem;
using od::test::close;

// With a current context, and an empty folder to work in.
class Manual : public ::testing::Test {
 protected:
  void SetUp() override { fs::current_path(folder_.path()); }
  void TearDown() override { fs::current_path(outside_); }

  od::test::Session session_;

 private:
  od::test::TempDir folder_;
  fs::path outside_ = fs::current_path();
};

TEST(ManualHost, MakesARuntimeAndCalls) {
  const od::Runtime runtime;           // loads the plugins and the policy
  const od::Context context(runtime);  // this thread's calls go through it

  const od::Tensor x = od::ones({1, 16, 8, 8}).to_layout("nChw8c");
  const od::Tensor y = od::relu(od::conv(x, od::ones({32, 16, 3, 3}), {}, {.padding = {1}}));
  const std::vector<float> means = od::mean(y, {2, 3}).to_vector<float>();

  EXPECT_EQ(means, std::vector<float>(32, 16 * 2.75F * 2.75F));
}

TEST_F(Manual, ACircularBufferAppends) {
  od::Tensor x = od::zeros({1, 8, 1, 1025});
  const od::Tensor column = od::ones({1, 8, 1, 1});
  for (int step = 0; step < 10; ++step) {
    x = od::slice(od::concat({x, column}, 3), 3, {-1025});  // copies one column, amortized
  }
  EXPECT_EQ(od::sum(x).item<float>(), 80);
  EXPECT_EQ(session_.counted("appends"), 8);
}

TEST_F(Manual, SharedMemoryIsMapped) {
  const od::Tensor x = od::test::iota({2, 3});

  const od::Tensor batch = x.to_device("cpu_shared");
  const od::Tensor::SharedMemory memory = batch.share_memory();  // a descriptor and an offset
  const od::Tensor same = od::map_shared(batch.desc(), memory);  // in any process that has those
  ::close(memory.file);

  EXPECT_TRUE(close(same, x));
}

TEST_F(Manual, ABlockIsDefinedAndHybridized) {
  const auto forward = [](const od::Block& self, const od::Value& arguments) {
    return od::matmul(arguments[0].tensor(), self.parameter("weight"));
  };
  const od::Block dense = od::Block::define("Dense", forward);
  dense.set_parameter("weight", od::ones({8, 4}));
  const od::Tensor x = od::ones({2, 8});
  const od::Tensor y = dense(x).tensor();

  dense.hybridize();
  dense(x);  // traces forward, plans and runs
  dense(x);  // one guard check, then prepared kernels
  std::vector<float> out(8);
  const od::Tensor target = od::wrap(od::Desc(od::DType::kFloat32, od::Shape{2, 4}), out.data());
  dense.call_into({target}, std::array{od::Value(x)});  // the same, into the host's memory

  EXPECT_EQ(out, y.to_vector<float>());
  EXPECT_EQ(out[0], 8);
  EXPECT_EQ(session_.counted("traces"), 1);
}

TEST_F(Manual, AParameterIsDeferred) {
  const auto forward = [](const od::Block& self, const od::Value& arguments) {
    const od::Tensor& x = arguments[0].tensor();
    return x * self.parameter("factor", [&] { return od::ones(x.extent(-1)); });
  };
  const od::Block gain = od::Block::define("Gain", forward);
  gain.defer_parameter({"factor", od::DType::kFloat32, od::Shape{OD_UNKNOWN}});

  gain(od::ones({2, 5}));
  EXPECT_TRUE(close(gain.parameter("factor"), od::ones(5)));
}

TEST_F(Manual, ANetworkIsBuiltSavedAndWatched) {
  const od::Block net =
      nn::sequential({nn::conv2d(16, 3, {.padding = 1}), nn::batch_norm(), nn::relu(),
                      nn::global_avg_pool(), nn::flatten(), nn::dense(10)});
  const od::Tensor x = od::ones({8, 3, 32, 32});
  const od::Tensor y = net(x).tensor();  // "0.weight" is now (16, 3, 3, 3)

  EXPECT_EQ(net.parameter("0.weight").shape(), (od::Shape{16, 3, 3, 3}));
  net.child("0").save_parameters("other.safetensors");

  net.save_parameters("net.safetensors");
  net.load_parameters("net.safetensors");
  net.load_parameters("other.safetensors", {.allow_missing = true, .allow_extra = true});

  od::Value features;
  const auto keep = [&](const od::Block&, const od::Value&, od::Value& result) {
    features = result;
  };
  const int64_t id = net.child("4").add_hook({.after = keep});
  net(x);
  net.child("4").remove_hook(id);

  EXPECT_EQ(features.tensor().shape(), (od::Shape{8, 16}));

  net.save("model.onnx", {x});
  const od::Block model = od::load("model.onnx");
  const od::Value outputs = model(od::named("input", x));  // one tensor, or a tuple of several

  EXPECT_TRUE(close(outputs.tensor(), y, 1e-5));

  const od::Value report = od::profile([&] { model(x); }, "trace.json");  // the trace is optional
  const std::string& table = report["table"].string();

  EXPECT_NE(table.find("conv"), std::string::npos);
  EXPECT_TRUE(fs::exists("trace.json"));
}

TEST_F(Manual, RunningAModel) {
  const std::string path = "relu.onnx";
  nn::relu().save(path, {od::ones(2)});

  const od::Runtime runtime;
  const od::Context context(runtime);
  const od::Block model = od::load(path);
  const od::Tensor x = od::array<float>({-1, 2});
  const std::vector<float> y = model(x).tensor().to_vector<float>();

  EXPECT_EQ(y, (std::vector<float>{0, 2}));
}

}  // namespace
