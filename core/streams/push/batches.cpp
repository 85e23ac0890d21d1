#include "core/streams/push/batches.hpp"

#include "core/graph/batching.hpp"

namespace opdock::core {
namespace {

// The stage writes the end of a loop's window itself. A batch joins that to the history instead.
void close_loops(Context& context, const StreamModel& model, const Stage& stage, Graph& graph) {
  for (size_t sink = 0; sink < stage.sinks.size(); ++sink) {
    const auto source = std::ranges::find(stage.sources, stage.sinks[sink].ring, &Source::ring);
    if (source == stage.sources.end()) continue;
    const int index = static_cast<int>(source - stage.sources.begin());
    const auto is_window = [&](const Edge& edge) {
      return edge.source == Edge::Source::kArgument && edge.index == index;
    };
    const Ring& ring = model.rings[source->ring];
    const EdgeId history = graph.add_edge(
        {ring.window(stage.sinks[sink].history, model.runtime->cpu()), Edge::Source::kNode, index});
    const int writer = graph.producers()[graph.results[sink]];
    const std::vector<int> uses = graph.uses();
    for (EdgeId edge = 0; edge < history; ++edge) {
      if (!is_window(graph.edges[edge]) || uses[edge] == 0) continue;
      graph.edges[edge].source = Edge::Source::kNode;
      graph.nodes.insert(graph.nodes.begin() + writer + 1, {context.runtime().ops().concat,
                                                            {history, graph.results[sink]},
                                                            {named("axis", ring.signal.axis)},
                                                            graph.nodes[writer].site,
                                                            {edge}});
    }
    graph.edges[history].source = Edge::Source::kArgument;
  }
}

std::vector<DescriptorRef> dense_arguments(const StreamModel& model, const Stage& stage,
                                           int64_t units) {
  std::vector<DescriptorRef> descs;
  for (const Source& source : stage.sources) {
    const Ring& ring = model.rings[source.ring];
    const Shape shape =
        ring.signal.shape_with(source.is_loop ? -source.offset : source.frames(units));
    descs.push_back(Descriptor::make(Desc::dense(ring.signal.dtype, shape, ring.dense_layout()),
                                     &model.runtime->cpu()));
  }
  for (const int cell : stage.cells) descs.emplace_back(&model.cells[cell].first->desc());
  for (const Control& control : model.controls) descs.emplace_back(&control.first->desc());
  return descs;
}

std::optional<Batch> plan_batch(Context& context, const StreamModel& model, const Stage& stage,
                                const SizedStage& size, int64_t width, Folds& folds) {
  // A launch costs about as much as copying so many bytes.
  constexpr int64_t kLaunchBytes = 1024;
  const std::vector<DescriptorRef> arguments = dense_arguments(model, stage, size.units);
  std::vector<int64_t> pitches;
  pitches.reserve(arguments.size());
  for (const DescriptorRef& desc : arguments) pitches.push_back(desc->bytes());
  for (const EdgeId result : size.graph->results)
    pitches.push_back(size.graph->desc(result).bytes());
  const int64_t saved = size.plan.constant_bytes() / 2 +
                        kLaunchBytes * static_cast<int64_t>(size.plan.kernel_count());
  if (saved < std::accumulate(pitches.begin(), pitches.end(), int64_t{0})) return std::nullopt;

  const Planning planning(context, model.dispatcher);
  try {
    Graph single = *size.graph;
    close_loops(context, model, stage, single);
    const Graph graph = batched(context, std::move(single), arguments, width);
    Batch batch{width, StagePlan(context, graph, arguments.size(),
                                 std::vector<StagePlan::Alias>(graph.results.size()),
                                 model.parameters, folds)};
    batch.work_bytes = Allocator::aligned(batch.plan.work_bytes());
    for (const int64_t pitch : pitches)
      batch.offsets.push_back(
          std::exchange(batch.work_bytes, Allocator::end_of(batch.work_bytes, width * pitch)));
    batch.pitches = std::move(pitches);
    return batch;
  } catch (const Error& error) {
    if (is_interruption(error)) throw;
    return std::nullopt;
  }
}

}  // namespace

const Batch* Batches::find(Context& context, const StreamModel& model, const Stage& stage,
                           const SizedStage& size, int64_t width) {
  const std::lock_guard lock(mutex_);
  auto known = known_.find({size.index, width});
  if (known == known_.end())
    known = known_
                .emplace(std::pair(size.index, width),
                         plan_batch(context, model, stage, size, width, folds_))
                .first;
  return known->second ? &*known->second : nullptr;
}

}  // namespace opdock::core
