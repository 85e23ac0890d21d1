// A plugin that keeps weights and sizes, with the one fault that its option names.
#include <map>
#include <mutex>

#include "opdock/plugin.hpp"

namespace {

using namespace opdock;
using Floats = std::vector<float>;

Floats floats_in(const Frame& frame, int input) {
  return {frame.input<float>(input),
          frame.input<float>(input) + frame.input_desc(input).elements()};
}

void multiply(const float* x, const Floats& weight, int64_t rows, int64_t columns, float* y) {
  const int64_t depth = std::ssize(weight) / columns;
  for (int64_t i = 0; i < rows * columns; ++i) {
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += double{x[i / columns * depth + k]} * weight[k * columns + i % columns];
    y[i] = static_cast<float>(sum);
  }
}

bool multiplies_matrices(const Signature& call) {
  return call.op() == "matmul" && call.input(0).rank() == 2 && call.input(1).rank() == 2 &&
         call.input(0).dtype() == DType::kFloat32 && call.input(1).dtype() == DType::kFloat32;
}

struct Memory {
  std::mutex mutex;
  std::map<const void*, Floats> by_address;
  std::map<size_t, Floats> by_size;
  std::vector<Floats> all;
};

class Kernel {
 public:
  static void query(Query& query, const std::string& /*fault*/, Memory* /*memory*/) {
    if (!multiplies_matrices(query)) return query.decline("it takes float32 matrices");
    query.offer({.inputs = {Desc::plain(query.input(0)), Desc::plain(query.input(1))},
                 .outputs = {Desc::plain(query.output())}});
  }
  Kernel(const Signature& call, std::string fault, Memory* memory)
      : fault_(std::move(fault)), memory_(memory), columns_(call.output().extent(1)), gain_(1) {}
  Kernel(const Kernel& earlier, const Signature& call)
      : Kernel(call, earlier.fault_, earlier.memory_) {
    if (fault_ == "rebind") gain_ = 2;
  }

  void run(const Frame& frame) const {
    Floats weight = floats_in(frame, 1);
    {
      const std::lock_guard lock(memory_->mutex);
      if (fault_ == "stale")
        weight = memory_->by_address.emplace(frame.input(1), weight).first->second;
      if (fault_ == "hoard") memory_->all.push_back(weight);
    }
    weight.resize(frame.input_desc(1).elements());
    for (float& element : weight) element *= gain_;
    multiply(frame.input<float>(0), weight, frame.output_desc().extent(0), columns_,
             frame.output<float>());
  }

 private:
  std::string fault_;
  Memory* memory_;
  int64_t columns_;
  float gain_;
};

// Of one product with a constant weight.
class Program {
 public:
  static void claim(Claiming& graph, const std::string& /*fault*/, Memory* /*memory*/) {
    for (int32_t index = 0; index < graph.node_count(); ++index) {
      const GraphNode node = graph.node(index);
      if (multiplies_matrices(node) && graph.is_constant(node.input_edges()[1]))
        graph.take(index, 0, index);
    }
  }

  Program(const Partition& partition, const std::string& fault, Memory* memory)
      : rows_(fault == "size" ? partition.node(0).output().extent(0) : INT64_MAX) {
    const auto weight = partition.constant<float>(partition.node(0).input_edges()[1]);
    weight_.assign(weight.begin(), weight.end());
    const std::lock_guard lock(memory->mutex);
    if (fault == "shared") weight_ = memory->by_size.emplace(weight.size(), weight_).first->second;
    if (fault == "leak") memory->all.push_back(weight_);
    if (fault == "wrong" || (fault == "cache" && partition.cached())) weight_[0] += 1;
  }

  static std::string save() { return "it"; }
  void run(const Frame& frame) const {
    const DescView y = frame.output_desc();
    multiply(frame.input<float>(0), weight_, std::min(rows_, y.extent(0)), y.extent(1),
             frame.output<float>());
  }

 private:
  int64_t rows_;
  Floats weight_;
};

void add_all(Registrar& registrar) {
  const std::string fault = registrar.option("fault", "What it does wrong", "");
  Memory* memory = &registrar.keep<Memory>();
  registrar.add_kernel<Kernel>("matmul", "loop", fault, memory);
  add_partitioner<Program>(registrar, {.version = "1", .flags = OD_PARTITIONER_ANY_SIZE}, fault,
                           memory);
}

}  // namespace

OPDOCK_PLUGIN(add_all, "forgetful", "")
