// A device with memory of its own, a compiler and a cache, and no kernels.
#include <cstdlib>

#include "chip.hpp"

namespace npu {
namespace {

using namespace opdock;

std::optional<Opcode> opcode_of(const GraphNode& node) {
  const auto is_one = [](int64_t number) { return number == 1; };
  if (node.op() == "add") return Opcode::kAdd;
  if (node.op() == "relu") return Opcode::kRelu;
  if (node.op() == "matmul" && node.input(0).rank() > 1 && node.input(1).rank() == 2)
    return Opcode::kMatmul;
  if (node.op() == "conv" && node.input(0).rank() == 4 && node.integer("groups") == 1 &&
      std::ranges::all_of(node.ints("dilation"), is_one)) {
    return Opcode::kConv;
  }
  return std::nullopt;
}

bool has_only_floats(const GraphNode& node) {
  for (int i = 0; i < node.input_count(); ++i) {
    if (node.input(i).dtype() != DType::kFloat32 || node.input(i).rank() > 6) return false;
  }
  return true;
}

// Each edge gets the register of its own number.
std::string compile(const Partition& partition) {
  std::string image;
  const auto write = [&](const auto* first, size_t count) {
    image.append(reinterpret_cast<const char*>(first), count * sizeof *first);
  };
  const Header header{static_cast<int32_t>(partition.edge_count()),
                      static_cast<int32_t>(partition.inputs().size()),
                      static_cast<int32_t>(partition.outputs().size())};
  write(&header, 1);
  for (const auto edges : {partition.inputs(), partition.outputs()})
    write(edges.data(), edges.size());
  for (int32_t index = 0; index < partition.node_count(); ++index) {
    const GraphNode node = partition.node(index);
    Instruction instruction{opcode_of(node).value_or(Opcode()), node.output_edge()};
    for (int i = 0; i < node.input_count(); ++i) {
      const int32_t edge = instruction.operands[i] = node.input_edges()[i];
      if (!partition.is_constant(edge)) continue;
      Instruction load{
          .opcode = Opcode::kConstant, .result = edge, .numbers = {node.input(i).rank()}};
      std::ranges::copy(node.input(i).shape(), &load.numbers[1]);
      write(&load, 1);
      write(partition.constant<float>(edge).data(), node.input(i).elements());
    }
    if (instruction.opcode == Opcode::kConv) {
      std::ranges::copy(node.ints("stride"), instruction.numbers.begin());
      std::ranges::copy(node.ints("padding"), &instruction.numbers[2]);
    }
    write(&instruction, 1);
  }
  return image;
}

class Program {
 public:
  static void claim(Claiming& graph) {
    for (int32_t index = 0; index < graph.node_count(); ++index) {
      const GraphNode node = graph.node(index);
      if (!opcode_of(node)) {
        graph.decline(index, "the chip has no instruction for it");
      } else if (!has_only_floats(node)) {
        graph.decline(index, "the chip has only float32, of up to six axes");
      } else {
        graph.take(index, kNsForEachResult * static_cast<double>(node.output().elements()));
      }
    }
  }

  explicit Program(const Partition& partition)
      : image_(partition.cached() ? std::string(*partition.cached()) : compile(partition)) {}

  std::string save() const { return image_; }

  void run(const Frame& frame) const {
    const od_frame& raw = frame.raw();
    std::vector<od_operand> operands(raw.inputs, raw.inputs + raw.input_count);
    operands.insert(operands.end(), raw.outputs, raw.outputs + raw.output_count);
    execute(image_, operands);
  }

 private:
  static constexpr double kNsForEachResult =
      100;  // as it is only simulated, it wins on no estimate

  std::string image_;
};

// The chip's work is done when a call returns, so its space needs no queues.
void add_memory(Registrar& registrar) {
  auto space = sized<od_space_def>();
  space.name = "npu";
  space.device_count = 1;
  space.transfer_bytes_per_ns = 8;
  space.state = const_cast<od_api*>(registrar.api());
  space.allocate = [](void* api, int64_t /*device*/, int64_t bytes, void** buffer) -> od_error* {
    constexpr int64_t kCapacity = int64_t{1} << 32;
    *buffer = bytes < kCapacity ? std::malloc(bytes + 1) : nullptr;
    if (*buffer != nullptr) return nullptr;
    return static_cast<od_api*>(api)->error_create(OD_OUT_OF_MEMORY, "the chip's memory is full");
  };
  space.deallocate = [](void*, int64_t, void* buffer, int64_t) { std::free(buffer); };
  space.upload = [](void*, int64_t, void*, void* buffer, int64_t offset, const void* source,
                    int64_t bytes) -> od_error* {
    std::memcpy(static_cast<char*>(buffer) + offset, source, bytes);
    return nullptr;
  };
  space.download = [](void*, int64_t, void*, void* buffer, int64_t offset, void* target,
                      int64_t bytes) -> od_error* {
    std::memcpy(target, static_cast<char*>(buffer) + offset, bytes);
    return nullptr;
  };
  registrar.api()->register_space(registrar.get(), &space);
}

void add_all(Registrar& registrar) {
  add_memory(registrar);
  add_partitioner<Program>(
      registrar, {.version = "1",
                  .flags = OD_PARTITIONER_ANY_SIZE,
                  .device = "npu:0",
                  .cache = registrar.path_option("cache", "A folder for compiled partitions")});
}

}  // namespace
}  // namespace npu

OPDOCK_PLUGIN(npu::add_all, "npu", "A simulated accelerator that takes whole graphs")
