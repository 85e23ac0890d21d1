#include "core/blocks/capture.hpp"

#include "core/blocks/parameters.hpp"
#include "core/gradients/tape.hpp"
#include "core/graph/passes/passes.hpp"
#include "core/memory/leaves.hpp"

namespace opdock::core {
namespace {

void turn_parameters_into_literals(Context& context, Block& block, Trace& trace, Capture& capture) {
  // Several may be views of one storage.
  const auto view_of = [](const Tensor& tensor) {
    const Descriptor& desc = tensor.desc();
    return text(tensor.storage().id(), '+', tensor.offset(), desc.shape(), desc.strides());
  };
  std::unordered_map<std::string, std::string> paths;
  for (ParameterSlot& slot : parameter_slots(block)) {
    if (slot.value) paths.try_emplace(view_of(real(context, *slot.value)), std::move(slot.path));
  }
  Graph& graph = capture.graph;
  capture.literal_names.resize(graph.literals.size());
  for (Edge& edge : graph.edges) {
    if (edge.source != Edge::Source::kParameter) continue;
    const TensorRef& parameter = trace.parameters()[edge.index];
    edge = {edge.desc, Edge::Source::kLiteral, static_cast<int>(graph.literals.size())};
    graph.literals.push_back(parameter);
    capture.literal_names.push_back(paths[view_of(*parameter)]);
  }
}

// The host may change exposed memory, so that is copied.
void make_literals_constant(Context& context, Graph& graph) {
  for (TensorRef& literal : graph.literals) {
    literal = for_saving(context, *literal);
    literal->storage().mark_constant();
  }
  for (Edge& edge : graph.edges) {
    if (edge.source != Edge::Source::kLiteral) continue;
    edge.desc = &graph.literals[edge.index]->desc();
    edge.is_constant = true;
  }
  graph.find_constants();
}

// Adds to the results the tensors whose extents are needed, even if their elements are not.
void add_measured_edges(Graph& graph, const SizeTracer& sizes) {
  std::set<EdgeId> needed(graph.results.begin(), graph.results.end());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto is_needed = [&](EdgeId output) { return needed.contains(output); };
    if (node->is_pure() && std::ranges::none_of(node->outputs, is_needed)) continue;
    const int64_t known = std::ssize(graph.results);
    sizes.add_sources(node->sizes, graph.results);
    needed.insert(graph.results.begin() + known, graph.results.end());
    needed.insert(node->inputs.begin(), node->inputs.end());
  }
}

}  // namespace

Capture capture(Context& context, Block& block, std::span<const od_value> arguments,
                std::span<const DescriptorRef> stand_ins, const Capture::Options& options) {
  stop_tracing(context, "it traces a block itself");
  const Leaves given(arguments);
  std::vector<TensorRef> tensors;
  std::vector<Tensor*> leaves;
  for (size_t i = 0; i < stand_ins.size(); ++i) {
    // A trace that cannot be abandoned never reads them.
    tensors.push_back(
        stand_ins[i] ? make_ref<Tensor>(stand_ins[i], Storage::wrap(context.runtime(), nullptr), 0)
                     : for_saving(context, *given.tensors()[i]));
    leaves.push_back(tensors.back().get());
  }
  const Override paused(context.recording, false);
  Context::BlockFrame frame{&block, context.block_frame, given.device()};
  const Override inside(context.block_frame, &frame);
  Guard guard(context, arguments, leaves);
  Dependencies dependencies(block);
  dependencies.watch(block);

  Capture capture;
  std::optional<BlockTrace> trace(std::in_place, context, leaves, guard, dependencies);
  trace->make_strict(options.keeps);
  trace->is_for_export = options.is_for_export;
  if (options.shows_lengths) trace->show_lengths();
  if (options.follows_sizes) trace->follow_sizes(block.inputs().shapes());
  try {
    std::vector<TensorRef> operands = trace->arguments();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!stand_ins[i]) operands[i] = tensors[i];
    }
    const OwnedValue tuple(copy_value(tuple_of(arguments), operands));
    const OwnedValue result(block.forward(context, {tuple.get().as.items, arguments.size()}));
    const Leaves results({&result.get(), 1});
    std::vector<TensorRef> none(results.tensors().size());
    capture.result = OwnedValue(copy_value(result.get(), none));
    trace->set_results(results.tensors());
  } catch (const Error& error) {
    const bool has_cause = std::string_view(error.what()).find(trace->cause()) != std::string::npos;
    if (!trace->is_abandoned() || has_cause) throw_located(context, error);
  }
  // Forward may have caught that error, or turned it into one of its own.
  if (trace->is_abandoned()) trace->abandon(trace->cause());
  if (trace->has_effects())
    trace->abandon("it sets a parameter, or keeps a tensor beyond the call");
  capture.holds_at_any_size = trace->holds_at_any_size();
  capture.sizes = trace->sizes().segment().terms;
  const size_t result_count = trace->graph().results.size();
  add_measured_edges(trace->graph(), trace->sizes());
  capture.graph = std::move(trace->graph());
  turn_parameters_into_literals(context, block, *trace, capture);
  trace.reset();
  make_literals_constant(context, capture.graph);
  drop_dead(capture.graph);
  capture.graph.results.resize(result_count);
  return capture;
}

}  // namespace opdock::core
