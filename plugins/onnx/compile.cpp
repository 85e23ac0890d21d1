#include "onnx/compile.hpp"

#include <unordered_map>
#include <unordered_set>

#include "onnx/errors.hpp"
#include "onnx/ops/table.hpp"
#include "onnx/order.hpp"

namespace opdock::onnx {
namespace {

Port port_of(const ValueInfo& info) {
  if (info.name.empty()) fail(OD_BAD_FILE, "it has no name");
  if (!info.is_tensor) fail(OD_UNSUPPORTED, "only tensors are supported, not other kinds of value");
  Port port{std::string(info.name), std::nullopt, info.shape};
  if (info.element_type != 0) port.dtype = dtype_for(info.element_type);
  return port;
}

Source constant_source(Datum datum) {
  if (!datum.small) datum = Datum::constant(std::move(datum.tensor));
  if (!datum.tensor) datum.tensor = to_tensor(*datum.small);
  return {std::make_shared<Datum>(std::move(datum))};
}

// Drops the instructions that no result needs, and marks where each computed value dies.
void mark_last_uses(Program& program) {
  std::vector<bool> computed(program.slot_count);
  for (const Instruction& instruction : program.instructions) {
    for (const int slot : instruction.outputs) computed[slot] = true;
  }
  std::vector<int64_t> reads(program.slot_count);  // from the current instruction to the end
  for (const Source& result : program.results) {
    if (result.slot != kNoSlot) ++reads[result.slot];
  }
  std::vector<Instruction> needed;
  for (auto it = program.instructions.rbegin(); it != program.instructions.rend(); ++it) {
    for (int& slot : it->outputs) slot = reads[slot] > 0 ? slot : kNoSlot;
    if (std::ranges::count(it->outputs, kNoSlot) == std::ssize(it->outputs)) continue;
    for (const Source& input : it->inputs) {
      if (input.slot != kNoSlot && reads[input.slot]++ == 0) it->dropped.push_back(input.slot);
    }
    for (Source& input : it->inputs) {
      input.dies = input.slot != kNoSlot && computed[input.slot] && reads[input.slot] == 1;
    }
    needed.push_back(std::move(*it));
  }
  std::ranges::reverse(needed);
  program.instructions = std::move(needed);
}

class Compiler {
 public:
  Compiler(int64_t opset, const Weights& weights) : opset_(opset), weights_(weights) {}

  Compiled compile(const Graph& graph) && {
    for (const StoredTensor& stored : graph.initializers) {
      if (!initializers_.emplace(stored.name, &stored).second) {
        fail(OD_BAD_FILE, "two initializers are named ", quote(stored.name));
      }
    }
    for (const ValueInfo& info : graph.inputs) {
      within([&] { return text("input ", quote(info.name)); }, [&] { add_input(info); });
    }
    for (const Node* node : running_order(graph)) add_node(*node);
    if (graph.outputs.empty()) fail(OD_BAD_FILE, "the graph has no outputs");
    for (const ValueInfo& info : graph.outputs) {
      within([&] { return text("output ", quote(info.name)); }, [&] { add_output(info); });
    }
    mark_last_uses(compiled_.program);
    return std::move(compiled_);
  }

 private:
  int new_slot() { return compiled_.program.slot_count++; }

  void define(std::string_view name, Source source) {
    if (name.empty()) return;
    if (initializers_.contains(name) || !sources_.emplace(name, std::move(source)).second) {
      fail(OD_BAD_FILE, quote(name), " is defined twice");
    }
  }

  // An initializer is decoded at its first use, so that a fault in it names a node.
  Source resolve(std::string_view name) {
    if (name.empty()) return {};
    if (const auto found = sources_.find(name); found != sources_.end()) return found->second;
    const auto stored = initializers_.find(name);
    if (stored == initializers_.end()) {
      fail(OD_BAD_FILE, quote(name), " is undefined: no input, initializer or node gives it");
    }
    Tensor tensor = within([&] { return text("initializer ", quote(name)); },
                           [&] { return weights_.decode(*stored->second); });
    Source& source = sources_[name];
    if (!is_float(tensor.dtype())) return source = constant_source({std::move(tensor)});
    compiled_.parameters.push_back({std::string(name), std::move(tensor)});
    source.slot = compiled_.parameter_slots.emplace_back(new_slot());
    return source;
  }

  void add_input(const ValueInfo& info) {
    if (initializers_.contains(info.name)) return;  // older files list their weights as inputs too
    compiled_.inputs.push_back(port_of(info));
    define(info.name, {nullptr, new_slot()});
  }

  void add_output(const ValueInfo& info) {
    if (!output_names_.insert(info.name).second) fail(OD_BAD_FILE, "it is listed twice");
    compiled_.outputs.push_back(port_of(info));
    compiled_.program.results.push_back(resolve(info.name));
  }

  void add_node(const Node& node) {
    Instruction instruction;
    instruction.label = node.label();
    instruction.description = node.description();
    const auto place = [&] { return node.description(); };
    within(place, [&] { bind(node, instruction); });
    const bool is_constant = std::ranges::all_of(
        instruction.inputs, [](const Source& input) { return input.slot == kNoSlot; });
    instruction.outputs.resize(node.outputs.size());
    std::vector<Source> outputs = is_constant ? fold(instruction) : emit(std::move(instruction));
    within(place, [&] {
      for (size_t i = 0; i < outputs.size(); ++i) define(node.outputs[i], std::move(outputs[i]));
    });
  }

  void bind(const Node& node, Instruction& instruction) {
    const Mapping& mapping = *find_mapping(node);
    if (opset_ < mapping.since) {
      fail(OD_BAD_FILE, "the operator came in opset ", mapping.since, ", but the model uses ",
           opset_);
    }
    for (const std::string_view name : node.inputs) instruction.inputs.push_back(resolve(name));
    NodeReader reader(node, instruction.inputs, opset_, weights_);
    instruction.step = mapping.step(reader, mapping.op);
    if (mapping.host_step != nullptr) instruction.host_step = mapping.host_step(reader, mapping.op);
    reader.refuse_unread_attributes();
    mapping.arity.check(instruction.inputs, node.outputs.size());
  }

  static std::vector<Source> fold(Instruction& instruction) {
    std::vector<Datum> slots(instruction.outputs.size());
    std::iota(instruction.outputs.begin(), instruction.outputs.end(), 0);
    instruction.run(slots);
    std::vector<Source> outputs;
    outputs.reserve(slots.size());
    for (Datum& datum : slots) outputs.push_back(constant_source(std::move(datum)));
    return outputs;
  }

  std::vector<Source> emit(Instruction instruction) {
    std::vector<Source> outputs(instruction.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].slot = instruction.outputs[i] = new_slot();
    }
    compiled_.program.instructions.push_back(std::move(instruction));
    return outputs;
  }

  int64_t opset_;
  const Weights& weights_;
  std::unordered_map<std::string_view, const StoredTensor*> initializers_;
  std::unordered_map<std::string_view, Source> sources_;
  std::unordered_set<std::string_view> output_names_;
  Compiled compiled_;
};

}  // namespace

Compiled compile(const Model& model, const Weights& weights) {
  refuse_unmapped_operators(model.graph);
  if (!model.opset) fail(OD_BAD_FILE, "the model names no opset; the file may be truncated");
  if (*model.opset < kOldestOpset || *model.opset > kNewestOpset) {
    fail(OD_UNSUPPORTED, "the model uses opset ", *model.opset, ", but only ", kOldestOpset, " to ",
         kNewestOpset, " are supported");
  }
  return Compiler(*model.opset, weights).compile(model.graph);
}

}  // namespace opdock::onnx
