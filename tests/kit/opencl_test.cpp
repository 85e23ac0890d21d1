// The runtime on a real asynchronous device, whose handles are not addresses: the OpenCL sample.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <thread>

#include "opdock/nn.hpp"
#include "support/support.hpp"

namespace opdock::test {
namespace {

using Numbers = std::vector<double>;

std::string policy(std::string_view fallback, std::string_view more = "") {
  return text("[plugins]\npaths = ['" KIT_WORK "/opencl/build']\n[dispatch]\nfallback = '",
              fallback, "'\n", more);
}

// Gives a context a queue of the host's own, on which nothing runs until it is opened.
class Gate {
 public:
  explicit Gate(const Context& context) {
    const void* extension = nullptr;
    check(context.api(), od_runtime_extension(context.runtime(), "opencl.context", 1, &extension));
    cl_context shared = *static_cast<const cl_context*>(extension);
    std::array<cl_device_id, 64> devices{};
    clGetContextInfo(shared, CL_CONTEXT_DEVICES, sizeof devices, devices.data(), nullptr);
    cl_command_queue queue = clCreateCommandQueue(shared, devices[0], 0, nullptr);
    context.set_queue("opencl", queue);
    opened_ = clCreateUserEvent(shared, nullptr);
    EXPECT_EQ(clEnqueueBarrierWithWaitList(queue, 1, &opened_, nullptr), CL_SUCCESS);
    queue_ = queue;
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  void open() {
    if (opened_ == nullptr) return;
    clSetUserEventStatus(opened_, CL_COMPLETE);
    clReleaseEvent(std::exchange(opened_, nullptr));
    clReleaseCommandQueue(queue_);
  }

 private:
  cl_event opened_ = nullptr;
  cl_command_queue queue_ = nullptr;
};

class OpenCl : public ::testing::Test {
 protected:
  static Block mlp() {
    return nn::sequential(
        {nn::dense(32), nn::relu(), nn::dense(16), nn::tanh(), nn::dense(10), nn::softmax()});
  }

  Session session{policy("allow")};
  Tensor x = iota(4).to_device("opencl");
};

TEST_F(OpenCl, AnMlpStaysOnTheDeviceEagerlyAndHybridized) {
  const Block net = mlp();
  const Tensor batch = random({7, 20}, 1);
  const Tensor expected = net(batch).tensor();
  const Tensor there = batch.to_device("opencl");
  session.runtime.configure_text(policy("error", "reorder = 'error'"));
  for (const bool hybridized : {false, true}) {
    net.hybridize(hybridized);
    session.mark();
    EXPECT_TRUE(close(net(there).tensor(), expected, 1e-5));
    EXPECT_EQ(session.counted("traces"), hybridized ? 1 : 0);
    session.mark();
    const Tensor y = net(there).tensor();
    EXPECT_EQ(y.device(), "opencl:0");
    EXPECT_EQ(session.counted("transfers"), 0);  // the parameters are there already
    EXPECT_EQ(session.counted("calls.opencl"), 13);
    EXPECT_TRUE(close(y, expected, 1e-5));
  }
  net.set_parameter("4.bias", iota(10));
  const Tensor changed = net(there).tensor();
  session.runtime.configure_text(policy("allow"));
  EXPECT_TRUE(close(changed, net(batch).tensor(), 1e-5));
}

TEST_F(OpenCl, ThreadsShareAHybridizedMlp) {
  const Block net = mlp();
  std::vector<Tensor> expected(3);
  for (int i = 0; i < 3; ++i) expected[i] = net(random({5, 20}, i)).tensor();
  net.hybridize();
  std::vector<std::jthread> threads(3);
  for (int i = 0; i < 3; ++i) {
    threads[i] = std::jthread([&, i] {
      const Context context(session.runtime);
      const Tensor batch = random({5, 20}, i).to_device("opencl");
      std::vector<Tensor> pending(20);
      for (Tensor& y : pending) y = net(batch).tensor();
      for (const Tensor& y : pending) EXPECT_TRUE(close(y, expected[i], 1e-5));
    });
  }
}

TEST_F(OpenCl, EveryDtypeLayoutAndViewTravelsBothWays) {
  for (const NamedDType& entry : kDTypes) {
    const Tensor plain = random({2, 11, 3, 4}, 1, entry.dtype);
    for (const char* layout : {"nchw", "nhwc", "nChw8c"}) {
      SCOPED_TRACE(text(entry.name, ' ', layout));
      const Tensor host = plain.to_layout(layout);
      const auto cut = [](const Tensor& whole) { return slice(whole, 3, {.step = -2}); };
      EXPECT_TRUE(close(host.to_device("opencl").to_device("cpu"), plain));
      EXPECT_TRUE(close(cut(host).to_device("opencl"), cut(plain)));
      EXPECT_TRUE(close(cut(host.to_device("opencl")), cut(plain)));
      EXPECT_TRUE(close(slice(host.to_device("opencl"), 0, {1}), slice(plain, 0, {1})));
    }
  }
  EXPECT_EQ(values(sum(zeros({2, 0}).to_device("opencl"), 1)), (Numbers{0, 0}));
}

TEST_F(OpenCl, FallbackFollowsThePolicyEagerlyAndHybridized) {
  const Block block = Block::define("Root", [](const Block&, const Value& arguments) {
    const Tensor& in = arguments[0].tensor();
    return sqrt(in * in) + in;  // only sqrt has no kernel there
  });
  for (const bool hybridized : {false, true}) {
    block.hybridize(hybridized);
    for (const std::string setting : {"allow", "warn"}) {
      session.runtime.configure_text(policy(setting));
      session.warnings.clear();
      session.mark();
      block(x);
      const Tensor y = block(x).tensor();
      EXPECT_EQ(y.device(), "opencl:0");
      EXPECT_EQ(session.counted("fallbacks"), 2);
      EXPECT_EQ(session.counted("transfers"), 4);
      EXPECT_EQ(session.warnings.size(), setting == "warn" ? 1 : 0);
      EXPECT_EQ(values(y), (Numbers{0, 2, 4, 6}));
    }
    session.runtime.configure_text(policy("error"));
    EXPECT_TRUE(fails([&] { block(x); }, OD_UNSUPPORTED, {"sqrt", "opencl:0", "off the device"}));
  }
}

TEST_F(OpenCl, BuffersThatAreReleasedWhileWorkIsPendingAreNotReused) {
  const Tensor expected = iota(4096) * 3;
  for (const char* megabytes : {"0", "64"}) {
    session.runtime.configure_text(policy("allow", text("[memory]\ncache_megabytes=", megabytes)));
    session.context.wait();
    const int64_t before = session.runtime.counter("bytes_in_use");
    Gate gate(session.context);
    Tensor y = iota(4096).to_device("opencl");  // the host's tensor goes before its upload starts
    y = (y + y) + relu(y);
    EXPECT_GE(session.runtime.counter("bytes_in_use") - before, 5 * 4 * 4096);
    {
      // Another queue runs meanwhile, and would take any buffer that was free.
      const Context other(session.runtime);
      for (int i = 0; i < 8; ++i) EXPECT_EQ(values(full(4096, -1.0).to_device("opencl"))[9], -1);
    }
    gate.open();
    EXPECT_TRUE(close(y, expected));
    y = {};
    session.context.wait();
    EXPECT_EQ(session.runtime.counter("bytes_in_use"), before);
  }
}

TEST_F(OpenCl, AnotherQueueWaitsForWritersAndForReaders) {
  const Context other(session.runtime);
  const Tensor one = ones(4).to_device("opencl");
  Gate gate(session.context);
  const Tensor twice = [&] {
    const ContextScope gated(session.context.api(), session.context.get());
    return x + x;
  }();
  const uint64_t storage = x.storage_id();
  x += one;
  const Tensor sum = twice + x;
  gate.open();
  EXPECT_EQ(x.storage_id(), storage);
  EXPECT_EQ(values(sum), (Numbers{1, 4, 7, 10}));
}

TEST_F(OpenCl, APlannedCallOutlivesItsBlockAndItsPolicy) {
  Block net = mlp();
  const Tensor batch = random({7, 20}, 1);
  const Tensor expected = net(batch).tensor();
  const Tensor there = batch.to_device("opencl");
  net.hybridize();
  net(there);
  session.context.wait();
  Gate gate(session.context);
  const Tensor y = net(there).tensor();
  net = {};
  session.runtime.configure_text("");  // which no longer lists the plugin
  session.runtime.trim();
  gate.open();
  session.context.wait();
  session.runtime.configure_text(policy("error"));
  EXPECT_TRUE(close(y, expected, 1e-5));
}

}  // namespace
}  // namespace opdock::test
