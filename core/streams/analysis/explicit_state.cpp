// A model that takes its state and gives the next one is a single stage. Its unit is the fewest
// frames for which it gives its share of every output.
#include "core/graph/passes/passes.hpp"
#include "core/streams/analysis/analysis.hpp"
#include "core/streams/analysis/loops.hpp"
#include "core/streams/analysis/splitting.hpp"

namespace opdock::core {
namespace {

using Input = StreamRequest::Input;

EdgeId argument_edge(const Graph& graph, size_t index) {
  const auto found = std::ranges::find_if(graph.edges, [&](const Edge& edge) {
    return edge.source == Edge::Source::kArgument && edge.index == static_cast<int>(index);
  });
  return static_cast<EdgeId>(found - graph.edges.begin());
}

class ExplicitState {
 public:
  ExplicitState(Context& context, const StreamRequest& request, StreamModel& model,
                ParameterBook& book)
      : context_(context), request_(request), model_(model), book_(book) {
    const int64_t frames = request.fixed_frames().value_or(model.largest_push);
    if (model.largest_push % frames != 0 && !request.fixes_latency()) {
      fail(OD_INVALID_ARGUMENT, "the example has ", model.largest_push,
           " frames, but it takes a whole multiple of ", frames);
    }
    StreamTrace whole = request.trace(frames, {});
    sort_outputs(whole, frames);
    unit_ = with_parameters(std::move(whole));
    model.period = model.granule = frames;
    if (!request.fixed_frames()) find_granule();
    StreamTrace written = request.trace(model.granule, {{has_time_rule}, true});
    try {
      require_any_split(context, request, model, roles_, written.graph);
    } catch (const Error& error) {
      if (error.code() != OD_UNSUPPORTED) throw;
      throw HiddenHistory(error);
    }
    printed_ = {std::move(written.graph), std::move(written.literal_names)};
    lay_stage();
    if (request.fixes_latency()) take_any_push();
  }

  const Printed& printed() const { return printed_; }

  std::optional<Graph> graph_for(int64_t units) const {
    if (units > 1 && request_.fixed_frames()) return std::nullopt;
    std::optional<Graph> graph = units == 1 ? unit_ : traced(units * model_.period);
    return graph && rewrite(*graph, units) ? graph : std::nullopt;
  }

 private:
  Graph with_parameters(StreamTrace trace) const {
    Graph& graph = trace.graph;
    for (EdgeId id = 0; id < std::ssize(graph.edges); ++id) {
      const std::string name = parameter_name(graph, trace.literal_names, id);
      if (name.empty()) continue;
      Edge& edge = graph.edges[id];
      edge = {edge.desc, Edge::Source::kParameter,
              book_.index_of(name, std::exchange(graph.literals[edge.index], nullptr)), true};
    }
    return std::move(graph);
  }

  // Frames then wait in their rings until there is enough for a call.
  void take_any_push() {
    int64_t common = model_.granule;
    for (const StreamPort& input : model_.inputs) common = std::gcd(common, input.frames);
    for (StreamPort& input : model_.inputs) input.frames /= common;
    model_.granule /= common;
    model_.whole_multiple = model_.period;
  }

  void sort_outputs(const StreamTrace& whole, int64_t frames) {
    const std::vector<std::string>& names = whole.output_names;
    for (const Input& state : request_.states()) {
      const size_t index = std::ranges::find(names, state.next) - names.begin();
      const Descriptor& next = whole.graph.desc(whole.graph.results[index]);
      if (!fits(next, state)) {
        fail(OD_INVALID_ARGUMENT, "output \"", state.next, "\" is ", name_of(next.dtype()), ' ',
             next.shape(), ", so it cannot be the next \"", state.name, "\", which is ",
             name_of(state.example->desc().dtype()), ' ', state.example->desc().shape());
      }
      roles_.next_states.push_back(index);
    }
    for (size_t i = 0; i < names.size(); ++i) {
      if (std::ranges::count(roles_.next_states, i) > 0) continue;
      const Descriptor& desc = whole.graph.desc(whole.graph.results[i]);
      const int axis =
          request_.output_axis(names[i], desc).value_or(request_.signals()[0].signal->axis);
      if (axis >= desc.rank() || desc.is_empty()) {
        fail(OD_INVALID_ARGUMENT, "output \"", names[i], "\" has shape ", desc.shape(),
             ", with no frames on axis ", axis,
             "; give its time axis, or an input for it as state");
      }
      model_.outputs.push_back({names[i], Signal(desc, axis), {}, desc.extent(axis)});
      roles_.outputs.push_back(i);
    }
    if (model_.outputs.empty()) fail(OD_INVALID_ARGUMENT, "all of its outputs are state");
    for (const Input& input : request_.signals()) {
      if (input.frames() * frames % model_.largest_push != 0)
        fail(OD_INVALID_ARGUMENT, "the frames of \"", input.name,
             "\" do not divide among its calls");
      model_.inputs.push_back(
          {input.name, *input.signal, {}, input.frames() * frames / model_.largest_push});
    }
  }

  static bool fits(const Descriptor& next, const Input& state) {
    return next.dtype() == state.example->desc().dtype() &&
           std::ranges::equal(next.shape(), state.example->desc().shape());
  }

  // None unless the model takes that many frames, and gives their share.
  std::optional<Graph> traced(int64_t frames) const {
    Graph graph;
    try {
      graph = with_parameters(request_.trace(frames, {}));
    } catch (const Error& error) {
      if (is_interruption(error)) throw;
      return std::nullopt;
    }
    if (graph.results.size() != unit_.results.size()) return std::nullopt;
    for (size_t i = 0; i < roles_.next_states.size(); ++i) {
      if (!fits(graph.desc(graph.results[roles_.next_states[i]]), request_.states()[i]))
        return std::nullopt;
    }
    for (size_t i = 0; i < roles_.outputs.size(); ++i) {
      const StreamPort& output = model_.outputs[i];
      const Shape share = output.signal.shape_with(output.frames * frames / model_.period);
      if (!std::ranges::equal(graph.desc(graph.results[roles_.outputs[i]]).shape(), share))
        return std::nullopt;
    }
    return graph;
  }

  void find_granule() {
    int64_t common = 0;
    for (const auto* ports : {&model_.inputs, &model_.outputs}) {
      for (const StreamPort& port : *ports) common = std::gcd(common, port.frames);
    }
    for (int64_t parts = common; parts > 1; --parts) {
      std::optional<Graph> graph =
          common % parts == 0 ? traced(model_.granule / parts) : std::nullopt;
      if (!graph) continue;
      unit_ = std::move(*graph);
      model_.period = model_.granule /= parts;
      for (auto* ports : {&model_.inputs, &model_.outputs}) {
        for (StreamPort& port : *ports) port.frames /= parts;
      }
      return;
    }
  }

  std::vector<Loop> loops_of(const Graph& graph, size_t state) const {
    return find_loops(context_, graph, argument_edge(graph, model_.inputs.size() + state),
                      graph.results[roles_.next_states[state]]);
  }

  int add_ring(Ring ring) {
    model_.rings.push_back(std::move(ring));
    return static_cast<int>(model_.rings.size() - 1);
  }

  void lay_stage() {
    Stage& stage = model_.stages.emplace_back();
    for (StreamPort& input : model_.inputs) {
      input.rings = {add_ring({input.signal})};
      stage.sources.push_back({input.rings[0], 0, input.frames, input.frames});
    }
    for (size_t i = 0; i < request_.states().size(); ++i) {
      Cell& cell =
          model_.cells.emplace_back(Cell{request_.states()[i].name, request_.states()[i].example});
      for (const Loop& loop : loops_of(unit_, i)) {
        const int64_t history = loop.view->extent(loop.axis);
        const int64_t added = unit_.desc(unit_.nodes[loop.concat].inputs[1]).extent(loop.axis);
        const int ring = add_ring({.signal = Signal(*loop.view, loop.axis), .before = history});
        cell.parts.push_back({ring, loop.view, loop.offset});
        stage.sources.push_back({ring, -history, added, history + added, true});
        stage.sinks.push_back({ring, added, history});
      }
      if (cell.parts.empty()) stage.cells.push_back(static_cast<int>(i));
    }
    for (StreamPort& output : model_.outputs) {
      output.rings = {add_ring({output.signal})};
      stage.sinks.push_back({output.rings[0], output.frames});
    }
  }

  // The concat's result becomes a window of the ring, and in its place the new frames are put
  // there.
  bool open_loop(Graph& graph, const Loop& loop, const Cell::Part& part, int source, int64_t units,
                 EdgeIds& results) const {
    const Source& window = model_.stages[0].sources[source];
    const Signal& signal = model_.rings[part.ring].signal;
    const Node concat = graph.nodes[loop.concat];
    Edge& joined = graph.edges[concat.outputs[0]];
    if (loop.offset != part.offset || !loop.view->equals(*part.view) ||
        !std::ranges::equal(joined.desc->shape(), signal.shape_with(window.frames(units)))) {
      return false;
    }
    joined = {signal.window(window.frames(units), context_.runtime().cpu()),
              Edge::Source::kArgument, source};
    results.push_back(graph.emit(
        context_, in_layout(context_, concat.inputs[1], signal.by_frames(), concat.site)));
    graph.nodes[loop.concat] = std::move(graph.nodes.back());
    graph.nodes.pop_back();
    return true;
  }

  // Gives the graph the stage's operands. False if its loops are not those of a single unit.
  bool rewrite(Graph& graph, int64_t units) const {
    const Stage& stage = model_.stages[0];
    std::vector<std::vector<Loop>> loops(model_.cells.size());
    EdgeIds states;
    for (size_t i = 0; i < loops.size(); ++i) {
      if (!model_.cells[i].parts.empty()) loops[i] = loops_of(graph, i);
      if (loops[i].size() != model_.cells[i].parts.size()) return false;
      states.push_back(argument_edge(graph, model_.inputs.size() + i));
    }
    for (Edge& edge : graph.edges) {  // the controls come last
      if (edge.source == Edge::Source::kArgument &&
          edge.index >= std::ssize(model_.inputs) + std::ssize(states))
        edge.index += static_cast<int>(std::ssize(stage.sources) + std::ssize(stage.cells) -
                                       std::ssize(model_.inputs) - std::ssize(states));
    }
    for (size_t i = 0; i < states.size(); ++i) {
      if (!loops[i].empty())
        graph.edges[states[i]].source = Edge::Source::kNode;  // nothing will read it
    }
    EdgeIds results;
    int source = static_cast<int>(model_.inputs.size());
    for (size_t i = 0; i < loops.size(); ++i) {
      for (size_t j = 0; j < loops[i].size(); ++j) {
        if (!open_loop(graph, loops[i][j], model_.cells[i].parts[j], source++, units, results))
          return false;
      }
    }
    const auto site = std::make_shared<const Site>(Site{model_.type, ""});
    const auto add_result = [&](size_t index, const Layout& layout) {
      results.push_back(
          graph.emit(context_, in_layout(context_, graph.results[index], layout, site)));
    };
    for (size_t i = 0; i < roles_.outputs.size(); ++i)
      add_result(roles_.outputs[i], model_.outputs[i].signal.by_frames());
    for (const int cell : stage.cells) {
      graph.edges[states[cell]].index = source++;
      add_result(roles_.next_states[cell], Layout::plain(graph.desc(states[cell]).rank()));
    }
    graph.results = std::move(results);
    drop_dead(graph);
    return true;
  }

  Context& context_;
  const StreamRequest& request_;
  StreamModel& model_;
  ParameterBook& book_;
  Printed printed_;
  Graph unit_;
  ResultRoles roles_;
};

}  // namespace

Analysis with_explicit_state(Context& context, const StreamRequest& request, StreamModel& model,
                             ParameterBook& book) {
  const auto state = std::make_shared<const ExplicitState>(context, request, model, book);
  Shape lengths{model.period};
  if (!request.fixed_frames() && model.largest_push != model.period)
    lengths.push_back(model.largest_push);
  return {.graph_of = [state](size_t /*stage*/, int64_t units) { return state->graph_for(units); },
          .printed = state->printed(),
          .lengths = std::move(lengths),
          .tracing = {}};
}

}  // namespace opdock::core
