#include "onnx/compile.hpp"

#include "onnx/angles.hpp"
#include "onnx/errors.hpp"
#include "onnx/folding.hpp"
#include "onnx/functions.hpp"
#include "onnx/ops/registered.hpp"
#include "onnx/order.hpp"
#include "onnx/scope.hpp"
#include "onnx/training.hpp"

namespace opdock::onnx {
namespace {

// Of graphs and calls of functions together. Each level takes stack.
constexpr int kDeepestNesting = 64;

Port port_of(const ValueInfo& info) {
  if (info.name.empty()) fail(OD_BAD_FILE, "it has no name");
  if (!info.is_tensor) fail(OD_UNSUPPORTED, "only tensors are supported, not other kinds of value");
  Port port{std::string(info.name), std::nullopt, info.shape};
  for (const std::string_view name : info.axes) port.axes.push_back(as_utf8(std::string(name)));
  if (info.element_type != 0) port.dtype = dtype_for(info.element_type);
  return port;
}

int64_t checked_opset(std::optional<int64_t> opset) {
  if (!opset) fail(OD_BAD_FILE, "the model names no opset; the file may be truncated");
  if (*opset < kOldestOpset || *opset > kNewestOpset) {
    fail(OD_UNSUPPORTED, "the model uses opset ", *opset, ", but only ", kOldestOpset, " to ",
         kNewestOpset, " are supported");
  }
  return *opset;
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

// Where nodes stand.
struct Site {
  Scope& scope;
  std::optional<int64_t> opset;
  int depth = 0;
  bool may_not_run = false;  // in a branch or a loop's body
  // The calls of functions that lead here, to go before a node's own.
  std::string label{};
  std::string description{};
};

class Compiler {
 public:
  Compiler(const Functions& functions, const Weights& weights)
      : functions_(functions), weights_(weights) {}

  Compiled compile(const Graph& graph, std::optional<int64_t> opset) && {
    Scope scope(graph, compiled_, weights_);
    for (const ValueInfo& info : graph.inputs) {
      if (scope.is_initializer(info.name)) continue;  // older files list their weights here too
      within([&] { return text("input ", quote(info.name)); },
             [&] {
               compiled_.inputs.push_back(port_of(info));
               scope.define(info.name, scope.new_slot());
             });
    }
    add_nodes(graph, {scope, opset});
    for (const ValueInfo& info : graph.outputs) {
      within([&] { return text("output ", quote(info.name)); },
             [&] { compiled_.outputs.push_back(port_of(info)); });
    }
    if (has_seed_) {
      compiled_.calls_slot = scope.new_slot().slot;
      compiled_.parameters.push_back({.name = "seeded_calls",
                                      .tensor = zeros({}, DType::kInt64),
                                      .slot = compiled_.calls_slot,
                                      .is_weight = false});
    }
    finish(graph, scope);
    make_names_distinct(compiled_.inputs);
    make_names_distinct(compiled_.outputs);
    return std::move(compiled_);
  }

 private:
  void add_nodes(const Graph& graph, const Site& site) {
    if (site.depth > kDeepestNesting) {
      fail(OD_BAD_FILE, "graphs and functions are nested more than ", kDeepestNesting, " deep");
    }
    const auto angles = find_angles(graph);
    for (const Node* node : running_order(graph))
      add_node(*node, angles.contains(node) ? angles.at(node) : find_mapping(*node), site);
  }

  static std::vector<Source> results_of(const Graph& graph, Scope& scope) {
    if (graph.outputs.empty()) fail(OD_BAD_FILE, "the graph has no outputs");
    std::vector<Source> results;
    for (const ValueInfo& info : graph.outputs) {
      if (info.name.empty()) fail(OD_BAD_FILE, "an output has no name");
      results.push_back(within([&] { return text("output ", quote(info.name)); },
                               [&] { return scope.resolve(info.name); }));
    }
    return results;
  }

  static void finish(const Graph& graph, Scope& scope) {
    scope.program().results = results_of(graph, scope);
    mark_last_uses(scope.program());
  }

  // Without a mapping it is a call of a function.
  void add_node(const Node& node, const Mapping* mapping, const Site& site) {
    const auto place = [&] { return node.description(); };
    if (!calls_.empty())
      charge_inlining(weights_.allowance(), site.label.size() + site.description.size());
    std::vector<Source> outputs =
        mapping == nullptr
            ? within(place, [&] { return inline_call(node, site); })
            : fold_or_emit(within(place, [&] { return bind(node, *mapping, site); }), node, site);
    within(place, [&] {
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        site.scope.define(node.outputs[i], std::move(outputs[i]));
      }
    });
  }

  Instruction bind(const Node& node, const Mapping& mapping, const Site& site) {
    const int64_t opset = is_registered(mapping) ? kNewestOpset : checked_opset(site.opset);
    if (opset < mapping.since) {
      fail(OD_BAD_FILE, "the operator came in opset ", mapping.since, ", but the model uses ",
           opset);
    }
    const std::string_view type = is_registered(mapping) ? "" : node.type;
    Instruction instruction;
    instruction.type = mapping.type;
    instruction.label = as_utf8(text(site.label, node.label()));
    instruction.precision = Precision(type, node.domain.empty() ? mapping.op : "");
    instruction.description = node.description();
    instruction.outputs.resize(node.outputs.size());
    std::vector<Source>& inputs = instruction.inputs;
    for (const std::string_view name : node.inputs) inputs.push_back(site.scope.resolve(name));
    // A function's input that its call leaves out is left out here too.
    while (!inputs.empty() && !inputs.back()) inputs.pop_back();

    std::vector<Source> captured;
    const GraphCompiler compile_graph = [&](const Graph& graph) {
      return compile_subgraph(graph, site, node.inputs.size(), captured);
    };
    NodeReader reader(node, inputs, opset, weights_, compile_graph);
    instruction.step = mapping.step(reader, mapping.op);
    if (mapping.host_step != nullptr) instruction.host_step = mapping.host_step(reader, mapping.op);
    reader.refuse_unread_attributes();
    mapping.arity.check(inputs, node.outputs.size());
    has_seed_ = has_seed_ || reader.has_seed();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].parameter >= 0 && is_never_trained(type, i))
        compiled_.parameters[inputs[i].parameter].is_weight = false;
    }
    if (!captured.empty()) inputs.resize(node.inputs.size());
    inputs.insert(inputs.end(), captured.begin(), captured.end());
    return instruction;
  }

  // What the graph reads from outside joins `captured`, which will follow the node's own inputs.
  std::shared_ptr<const Subgraph> compile_subgraph(const Graph& graph, const Site& outer,
                                                   size_t own_inputs,
                                                   std::vector<Source>& captured) {
    const auto subgraph = std::make_shared<Subgraph>();
    Scope scope(graph, subgraph->program, weights_, &outer.scope);
    for (const ValueInfo& info : graph.inputs) {
      if (scope.is_initializer(info.name)) continue;
      scope.define(info.name, scope.new_slot());
      ++subgraph->input_count;
    }
    add_nodes(graph, {scope, outer.opset, outer.depth + 1, true, outer.label});
    finish(graph, scope);
    for (const ValueInfo& info : graph.outputs) {
      subgraph->outputs.push_back({info.element_type, info.shape});
    }
    for (const auto& [source, slot] : scope.captures()) {
      subgraph->captures.push_back({own_inputs + captured.size(), slot});
      captured.push_back(source);
    }
    subgraph->make_part();
    return subgraph;
  }

  // A function's nodes join the caller's program, so constants fold through the call.
  std::vector<Source> inline_call(const Node& node, const Site& caller) {
    const Function& function = *functions_.find(node);
    if (std::ranges::count(calls_, &function) > 0) {
      fail(OD_BAD_FILE, "function ", quote(function.name), " calls itself");
    }
    const Graph body = body_for(function, node, weights_.allowance());
    Scope scope(body, caller.scope.program(), weights_, nullptr);
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      scope.define(body.inputs[i].name,
                   i < node.inputs.size() ? caller.scope.resolve(node.inputs[i]) : Source());
    }
    calls_.push_back(&function);
    add_nodes(body, {scope, function.opset ? function.opset : caller.opset, caller.depth + 1,
                     caller.may_not_run, text(caller.label, node.label(), '/'),
                     text(caller.description, node.description(), ": ")});
    calls_.pop_back();
    std::vector<Source> results = results_of(body, scope);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!results[i]) fail(OD_BAD_FILE, "its output ", i, " is an input that is left out");
    }
    return results;
  }

  std::vector<Source> fold_or_emit(Instruction instruction, const Node& node, const Site& site) {
    const bool is_known = !instruction.type.empty();  // a registered operator may be anything
    try {
      if (is_known && may_fold(node.type, instruction.inputs, weights_.allowance()))
        return fold(instruction);
    } catch (const Error&) {
      if (!site.may_not_run) throw;  // otherwise it fails again if a call gets to it
    }
    instruction.description.insert(0, site.description);
    std::vector<Source> outputs(instruction.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = site.scope.new_slot();
      if (is_known && hands_input_on(node.type))
        outputs[i].parameter = instruction.inputs[0].parameter;
      instruction.outputs[i] = outputs[i].slot;
    }
    site.scope.program().instructions.push_back(std::move(instruction));
    return outputs;
  }

  static std::vector<Source> fold(Instruction& instruction) {
    std::vector<Datum> slots(instruction.outputs.size());
    std::iota(instruction.outputs.begin(), instruction.outputs.end(), 0);
    ModelCall none;
    instruction.run(slots, none);
    std::vector<Source> outputs;
    outputs.reserve(slots.size());
    for (Datum& datum : slots) outputs.push_back(constant_source(std::move(datum)));
    return outputs;
  }

  const Functions& functions_;
  const Weights& weights_;
  std::vector<const Function*> calls_;  // that are being inlined
  Compiled compiled_;
  bool has_seed_ = false;
};

}  // namespace

Compiled compile(const Model& model, const Weights& weights) {
  const Functions functions(model);
  refuse_unmapped_operators(model.graph, functions);
  // Functions name their own opset, and registered operators have none.
  const auto has_domain = [](const Node& node) { return !node.domain.empty(); };
  if (model.functions.empty() && std::ranges::none_of(model.graph.nodes, has_domain))
    checked_opset(model.opset);
  return Compiler(functions, weights).compile(model.graph, model.opset);
}

}  // namespace opdock::onnx
