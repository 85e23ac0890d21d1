// A C++ host as written for 1.1, with a plugin of its own.
#define OD_TARGET_ABI 2
#include <cmath>
#include <iostream>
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

// Any set of relus of one tensor gives the same for each output.
class Rectifier {
 public:
  static void claim(od::Claiming& graph) {
    for (int32_t index = 0; index < graph.node_count(); ++index) {
      if (graph.node(index).op() == "relu") graph.take(index, 1);
    }
  }
  explicit Rectifier(const od::Partition& partition) {
    if (partition.inputs().size() != 1 || partition.outputs().size() != 1)
      od::fail(OD_UNSUPPORTED, "it takes one chain");
  }
  static void run(const od::Frame& frame) {
    const auto* x = frame.input<float>(0);
    std::transform(x, x + frame.input_desc(0).elements(), frame.output<float>(),
                   [](float value) { return std::max(value, 0.0F); });
  }
};

void add_all(od::Registrar& registrar) {
  od::add_partitioner<Rectifier>(registrar, {.version = "1", .flags = OD_PARTITIONER_ANY_SIZE});
}

void use_operators() {
  const od::Tensor x = od::array(Floats{1, 4, 2, 3});
  expect("topk", od::topk(x, 2).values, {4, 3});
  expect("rfft", od::rfft(x), {10, 0, -1, -1, -4, 0});
  expect("irfft", od::irfft(od::rfft(x), 4), {1, 4, 2, 3});
  expect("einsum", od::einsum("i,i->", {x, x}), {30});
  const od::Tensor keys = od::zeros({1, 1, 2, 2});
  expect("attention", od::attention(keys, keys, od::reshape(x, {1, 1, 2, 2}), {}, {.causal = true}),
         {1, 4, 1.5F, 3.5F});
  expect("quantized_matmul",
         od::quantized_matmul(x, od::quantize_rows(od::array(Floats{127, 0, -1, 2}, {1, 4}), 8)),
         {131});
}

void use_open_sizes(const od::Runtime& runtime) {
  const od::Block halves =
      od::Block::define("Halves", [](const od::Block& self, const od::Value& arguments) {
        const od::Tensor x = od::relu(arguments[0].tensor() - self.parameter("level"));
        return od::sum(od::reshape(x, od::Sizes{2, x.size(0) / 2}), {1});
      });
  halves.register_buffer("level", od::ones(1));
  halves.configure_text("rule = [{ op = 'relu', backend = 'own' }]");
  halves.hybridize();
  expect("one size", halves(od::array(Floats{0, 2, 3, 4})).tensor(), {1, 5});
  expect("another size", halves(od::array(Floats{0, 2, 3, 4, 5, 6})).tensor(), {3, 12});
  const od::Value counters = runtime.report("counters");
  if (counters["traces"].integer() != 1 || counters["partitions_compiled"].integer() == 0)
    od::fail(OD_FAILED, "it was not traced once, with a partition");
}

void use_training() {
  const od::Block net = od::nn::dense(1);
  net.set_parameter("weight", od::zeros({1, 1}));
  net.set_parameter("bias", od::zeros(1));
  const od::Trainer trainer(net, "adam", {{"lr", 0.5}, {"warmup_steps", 2}, {"clip_norm", 1.0}});
  trainer.configure_group("bias", {{"lr", 0.25}});
  {
    const od::Record record;
    od::absolute_error(net(od::ones({1, 1})).tensor(), od::ones({1, 1})).backward();
  }
  trainer.step();
  net.load_parameters(od::save_tensors(net.parameters()));
  expect("a step", net.parameter("weight"), {0.25F});
  expect("a group's step", net.parameter("bias"), {0.125F});
}

void use_streams() {
  const auto forward = [](const od::Block& /*self*/, const od::Value& inputs) {
    return od::conv(inputs[0].tensor(), od::ones({1, 1, 2})) * inputs[1].tensor();
  };
  const od::Block sums = od::Block::define("Sums", forward, {{.name = "x"}, {.name = "gain"}});
  const od::Tensor chunk = od::array(Floats{1, 2}, {1, 1, 2});
  od::Stream stream(
      sums, od::Value::tuple({chunk, od::ones(1)}),
      {.time_axis = 2, .real_time = false, .controls = {"gain"}, .fixed_latency = true});
  stream.set("gain", 2.0F);
  std::vector streams{stream, stream};
  streams[1].set(od::Value::map({od::named("gain", 3.0)}));
  const od::Value results = od::push_many(streams, std::array{od::Value(chunk), od::Value(chunk)});
  expect("the first stream", od::slice_axis(results[0].tensor(), 2, stream.latency()), {6});
  expect("the second stream", od::slice_axis(results[1].tensor(), 2, stream.latency()), {9});
  stream.load(streams[0].save());
  expect("a loaded state", stream(chunk).tensor(), {6, 6});
}

}  // namespace

int main() try {
  const od::Runtime runtime({.flags = OD_RUNTIME_NO_ENVIRONMENT});
  runtime.add_plugin(od::plugin_def<add_all>("own", "The host's own"));
  const od::Context context(runtime);
  use_open_sizes(runtime);
  use_operators();
  use_training();
  use_streams();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
