// A backend without kernels: XNNPACK compiles whole partitions, and runs them on the CPU.
#include <mutex>

#include "subgraph.hpp"

namespace xnnpack {
namespace {

using namespace opdock;

double cost_ns(const GraphNode& node) {
  const bool has_weight = node.op() == "conv" || node.op() == "matmul";
  const int64_t terms = has_weight ? node.input(1).elements() / node.output().extent(1) : 1;
  const double half_of_peak = node.machine().flops_per_ns / 2;
  return 2 * static_cast<double>(node.output().elements() * terms) / half_of_peak;
}

class Program {
 public:
  static void claim(Claiming& graph, pthreadpool_t /*threads*/) {
    for (int32_t index = 0; index < graph.node_count(); ++index) {
      const std::string objection = objection_to(graph, graph.node(index));
      objection.empty() ? graph.take(index, cost_ns(graph.node(index)))
                        : graph.decline(index, objection);
    }
  }

  Program(const Partition& partition, pthreadpool_t threads) : subgraph_(partition) {
    xnn_runtime_t made = nullptr;
    check(xnn_create_runtime_v2(subgraph_.get(), threads, 0, &made), "creating a runtime");
    runtime_.reset(made);
  }

  void run(const Frame& frame) const {
    const std::lock_guard lock(mutex_);  // a runtime has one place for its temporaries
    const int inputs = frame.input_count();
    if (buffers_.empty()) set_up(frame);
    for (int i = 0; i < inputs; ++i)
      std::memcpy(buffers_[i].data(), frame.input(i), frame.input_desc(i).bytes());
    check(xnn_invoke_runtime(runtime_.get()), "running");
    for (int i = 0; i < frame.raw().output_count; ++i)
      std::memcpy(frame.output(i), buffers_[inputs + i].data(), frame.output_desc(i).bytes());
  }

 private:
  // XNNPACK reads a little past the end of a tensor, so it cannot be given the frame's own.
  void set_up(const Frame& frame) const {
    std::vector<std::vector<std::byte>> buffers;
    std::vector<xnn_external_value> values;
    for (int i = 0; i < frame.input_count() + frame.raw().output_count; ++i) {
      const int output = i - frame.input_count();
      const DescView desc = output < 0 ? frame.input_desc(i) : frame.output_desc(output);
      values.push_back(
          {static_cast<uint32_t>(i), buffers.emplace_back(desc.bytes() + XNN_EXTRA_BYTES).data()});
    }
    check(xnn_setup_runtime(runtime_.get(), values.size(), values.data()), "setting up");
    buffers_ = std::move(buffers);
  }

  Subgraph subgraph_;
  std::unique_ptr<xnn_runtime, decltype(&xnn_delete_runtime)> runtime_{nullptr, xnn_delete_runtime};
  mutable std::mutex mutex_;
  mutable std::vector<std::vector<std::byte>> buffers_;
};

void add_all(Registrar& registrar) {
  check(xnn_initialize(nullptr), "starting");
  const int count = registrar.option("threads", "How many XNNPACK may use; 0 for every core", 1);
  if (count < 0) fail(OD_INVALID_ARGUMENT, "threads is negative");
  const auto& threads =
      registrar.keep<std::shared_ptr<pthreadpool>>(pthreadpool_create(count), pthreadpool_destroy);
  add_partitioner<Program>(registrar, {.version = "1", .layout = "nhwc"}, threads.get());
}

}  // namespace
}  // namespace xnnpack

// Its clamps turn NaN into a bound.
OPDOCK_PLUGIN(xnnpack::add_all, "xnnpack", "Partitions through XNNPACK's subgraph API",
              OD_PLUGIN_LOOSE_NUMERICS)
