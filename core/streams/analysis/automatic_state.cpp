// Cutting a stateless model into stages. Going backwards from the outputs, a stage takes in every
// node that only it needs, and for the same frames, and stops behind the operators that read
// windows. So a convolution, its activation and a residual join are one stage, and only layers have
// rings.
#include <set>

#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/gradients/host_call.hpp"
#include "core/streams/analysis/analysis.hpp"
#include "core/streams/analysis/running_sum.hpp"
#include "core/streams/analysis/timeline.hpp"

namespace opdock::core {
namespace {

using Kind = Timing::Kind;

// A stage's unit `i` needs frame i + offset.
struct Need {
  int stage;
  int64_t offset;

  auto operator<=>(const Need&) const = default;  // NOLINT(modernize-use-nullptr)
};

std::vector<Tensor*> borrowed(std::span<const TensorRef> tensors) {
  std::vector<Tensor*> raw(tensors.size());
  std::ranges::transform(tensors, raw.begin(), &TensorRef::get);
  return raw;
}

class AutomaticState {
 public:
  AutomaticState(Context& context, const StreamRequest& request, StreamModel& model,
                 ParameterBook& book)
      : context_(context),
        model_(model),
        book_(book),
        line_(trace_timeline(context, request, model, book)),
        producers_(line_.graph.producers()),
        needs_(line_.axes.size()),
        rings_(line_.axes.size()) {
    add_outputs();
    for (int i = static_cast<int>(line_.nodes.size()) - 1; i >= 0; --i) {
      if (line_.nodes[i].timing.kind != Kind::kSteady) place(i);
    }
    add_inputs();
    std::ranges::reverse(model.stages);
    std::ranges::reverse(stage_nodes_);
    for (Stage& stage : model.stages) stage.may_overrun = stage.cells.empty();
    const bool has_lines = is_thin();
    for (Ring& ring : model.rings) ring.has_lines = has_lines;
  }

  const Timeline& timeline() const { return line_; }

  Graph graph_for(size_t index, int64_t units) const;

 private:
  // A node in a stage.
  struct Member {
    int node;
    int64_t offset;
    int window = kNone;  // the source that is its first operand
    size_t first_cell = 0;
  };
  struct StageNodes {
    std::vector<Member> members;  // the last first
    std::map<std::pair<EdgeId, int64_t>, int>
        sources{};  // of the edges that it reads frame by frame
    EdgeIds sinks{};
  };

  // The placeholders of a stage that is being traced.
  struct Values {
    std::vector<TensorRef>
        operands;  // the sources, each cell as it is now, the controls and parameters
    std::map<EdgeId, TensorRef> steady{};
    std::span<const TensorRef> controls{};
    std::map<std::pair<EdgeId, int64_t>, TensorRef> edges{};
  };

  void record(const Member& member, int64_t units, size_t first_cell, Values& values) const;
  // What no signal leads to is computed in each stage that needs it, from parameters and controls.
  Tensor& steady(EdgeId id, Values& values) const;

  // With few channels and many frames, vectors are best filled along time.
  bool is_thin() const {
    constexpr int64_t kMostChannels = 16;
    constexpr int64_t kFewestFrames = 16;
    const auto is_thin_ring = [&](const Ring& ring) {
      const auto& [dtype, shape, axis] = ring.signal;
      return dtype == DType::kFloat32 && shape.size() == 3 && axis == 2 && shape[0] == 1 &&
             shape[1] > 0 && shape[1] <= kMostChannels;
    };
    const auto keeps_lines = [&](const TimedNode& timed) {
      const Node& node = timed.node;
      if (timed.timing.kind == Kind::kSteady || node.op == nullptr) return true;
      if (node.is("conv"))
        return line_.graph.desc(node.inputs[1]).extent(1) ==
                   line_.graph.desc(node.inputs[0]).extent(1) &&
               line_.graph.desc(node.inputs[1]).extent(0) <= 2 * kMostChannels;
      return node.op->has_flag(OD_OP_ELEMENTWISE) || node.is("slice") || node.is("split") ||
             node.is("concat");
    };
    return model_.largest_push >= kFewestFrames && model_.period == 1 &&
           std::ranges::all_of(model_.rings, is_thin_ring) &&
           std::ranges::all_of(line_.nodes, keeps_lines);
  }

  void add_outputs() {
    for (size_t i = 0; i < line_.output_names.size(); ++i) {
      const EdgeId edge = line_.graph.results[i];
      const std::string& name = line_.output_names[i];
      if (line_.axes[edge] == kNone || !line_.from_signal[edge])
        fail(OD_UNSUPPORTED, "output \"", name, "\" has no time axis; if it is state, name it so");
      model_.outputs.push_back({name, signal_of(edge), {ring_of(edge)}});
    }
    if (model_.outputs.empty()) fail(OD_INVALID_ARGUMENT, "it gives no tensor");
  }

  void add_inputs() {
    for (EdgeId edge = 0; edge < std::ssize(rings_); ++edge) {
      if (line_.graph.edges[edge].source != Edge::Source::kArgument || !line_.from_signal[edge])
        continue;
      serve_from_ring(edge);
      model_.inputs[line_.graph.edges[edge].index].rings = rings_[edge];
    }
  }

  Signal signal_of(EdgeId edge) const { return {line_.graph.desc(edge), line_.axes[edge]}; }

  int add_ring(EdgeId edge) {
    model_.rings.push_back({signal_of(edge)});
    return static_cast<int>(model_.rings.size() - 1);
  }

  // Readers share a ring, unless they pad with different values.
  int ring_of(EdgeId edge, int64_t before = 0, int64_t after = 0, double value = 0,
              Border border = Border::kConstant) {
    const bool pads = before > 0 || after > 0;
    std::vector<std::byte> padding;
    if (pads && border == Border::kConstant) {
      const DescriptorRef desc =
          plain_descriptor(raw(line_.graph.desc(edge).dtype()), {}, context_.runtime().cpu());
      const TensorRef number = create(context_, raw(DType::kFloat64), {}, &value);
      const od_value dtype{"dtype", OD_INT, 0, {.integer = raw(desc->dtype())}};
      const TensorRef element =
          call_eagerly(context_, *context_.runtime().ops().cast, *number, {&dtype, 1});
      padding.assign(element->data(), element->data() + desc->bytes());
    }
    auto found = std::ranges::find_if(rings_[edge], [&](int ring) {
      const Ring& own = model_.rings[ring];
      return !pads || (own.before == 0 && own.after == 0) ||
             (own.padding == padding && own.border == border);
    });
    if (found == rings_[edge].end()) found = rings_[edge].insert(found, add_ring(edge));
    Ring& ring = model_.rings[*found];
    ring.before = std::max(ring.before, before);
    ring.after = std::max(ring.after, after);
    if (pads) std::tie(ring.padding, ring.border) = std::tie(padding, border);
    return *found;
  }

  int add_source(int stage, Source source) {
    model_.stages[stage].sources.push_back(source);
    return static_cast<int>(model_.stages[stage].sources.size() - 1);
  }

  int add_stage(int length) {
    model_.stages.emplace_back().length = length;
    stage_nodes_.emplace_back();
    return static_cast<int>(stage_nodes_.size() - 1);
  }

  void serve_from_ring(EdgeId edge) {
    for (const Need& need : needs_[edge])
      stage_nodes_[need.stage].sources[{edge, need.offset}] =
          add_source(need.stage, {ring_of(edge), need.offset});
  }

  // The stage that computes the node, and for which frames. None if nothing needs it.
  std::optional<Need> home_of(const Node& node, const Timing& timing) {
    std::set<Need> needs;
    bool has_ring = false;
    for (const EdgeId output : node.outputs) {
      needs.insert(needs_[output].begin(), needs_[output].end());
      has_ring = has_ring || !rings_[output].empty();
    }
    if (!has_ring && needs.empty()) return std::nullopt;
    if (!has_ring && needs.size() == 1 &&
        (timing.kind != Kind::kRecurrent || needs.begin()->offset == 0))
      return *needs.begin();
    const int stage = add_stage(line_.lengths[node.outputs[0]]);
    for (const EdgeId output : node.outputs) {
      serve_from_ring(output);
      for (const int ring : rings_[output]) {
        model_.stages[stage].sinks.push_back({ring});
        stage_nodes_[stage].sinks.push_back(output);
      }
    }
    return Need{stage, 0};
  }

  void place(int index) {
    const Node& node = line_.graph.nodes[index];
    const Timing& timing = line_.nodes[index].timing;
    const std::optional<Need> home = home_of(node, timing);
    if (!home) return;
    if (timing.kind == Kind::kSpread) return place_spread(index, *home);
    Member member{index, home->offset};
    if (timing.kind == Kind::kWindow) {
      member.window = add_source(home->stage, window_source(node.inputs[0], timing, home->offset));
    } else {
      const int64_t offset = home->offset + (timing.kind == Kind::kShift ? timing.before : 0);
      for (const EdgeId input : node.inputs) {
        if (line_.axes[input] != kNone) needs_[input].insert({home->stage, offset});
      }
    }
    if (timing.kind == Kind::kRecurrent)
      member.first_cell = add_cells(node, model_.stages[home->stage]);
    stage_nodes_[home->stage].members.push_back(member);
  }

  // A pad right before a window is the ring's to give.
  Source window_source(EdgeId edge, const Timing& timing, int64_t offset) {
    Timing ends = timing;
    ends.after += timing.rounds_up ? timing.stride - 1 : 0;
    if (const int pad = producers_[edge]; pad != kNone && line_.nodes[pad].node.op == nullptr &&
                                          ends.before == 0 && ends.after == 0) {
      ends = line_.nodes[pad].timing;
      edge = line_.graph.nodes[pad].inputs[0];
    }
    return {ring_of(edge, ends.before, ends.after, ends.padding, ends.border),
            offset * timing.stride - ends.before, timing.stride, timing.span};
  }

  // It gives a whole stride for each unit, so it has a stage of its own, and a ring that is not
  // cut.
  void place_spread(int index, const Need& home) {
    const Node& node = line_.graph.nodes[index];
    const Timing& timing = line_.nodes[index].timing;
    const int uncut = add_ring(node.outputs[0]);
    stage_nodes_[home.stage].sources[{node.outputs[0], home.offset}] =
        add_source(home.stage, {uncut, home.offset + timing.before});

    model_.lengths.push_back(
        {line_.lengths[node.outputs[0]], timing.before - 1, timing.stride, 1, 1});
    const int stage = add_stage(static_cast<int>(model_.lengths.size() - 1));
    const int64_t tail = std::max<int64_t>(timing.span - timing.after - 1, 0) / timing.stride;
    const int window = add_source(stage, {ring_of(node.inputs[0], timing.overlap(), tail),
                                          -timing.overlap(), 1, timing.overlap() + 1});
    model_.stages[stage].sinks.push_back({uncut, timing.stride});
    stage_nodes_[stage] = {{{index, 0, window}}, {}, {node.outputs[0]}};
  }

  size_t add_cells(const Node& node, Stage& stage) {
    const size_t first = stage.cells.size();
    const auto add = [&](TensorRef value) {
      stage.cells.push_back(static_cast<int>(model_.cells.size()));
      model_.cells.push_back({text(model_.cells.size()), std::move(value)});
    };
    if (node.is("cumsum"))
      add(first_total(context_, line_.graph.desc(node.outputs[0]), line_.axes[node.outputs[0]]));
    for (const EdgeId edge : std::span(node.inputs).last(node.outputs.size() - 1))
      add(to(context_, *(*line_.constants)(edge), nullptr, "plain"));
    return first;
  }

  Context& context_;
  StreamModel& model_;
  ParameterBook& book_;
  Timeline line_;
  std::vector<int> producers_;
  // Of each edge.
  std::vector<std::set<Need>> needs_;
  std::vector<std::vector<int>> rings_;
  std::vector<StageNodes> stage_nodes_;  // of each stage
};

// It is traced, so that an operator that no kernel takes is decomposed.
Graph AutomaticState::graph_for(size_t index, int64_t units) const {
  const Stage& stage = model_.stages[index];
  const StageNodes& nodes = stage_nodes_[index];
  Runtime& runtime = context_.runtime();
  std::vector<TensorRef> stand_ins;
  const auto stand_in = [&](const DescriptorRef& desc) {
    stand_ins.push_back(make_ref<Tensor>(desc, Storage::wrap(runtime, nullptr), 0));
  };
  for (const Source& source : stage.sources)
    stand_in(model_.rings[source.ring].window(source.frames(units), runtime.cpu()));
  for (const int cell : stage.cells) stand_in(&model_.cells[cell].first->desc());
  for (const Control& control : model_.controls) stand_in(&control.first->desc());
  const size_t first_parameter = stand_ins.size();
  std::set<EdgeId> needed;
  for (const Member& member : nodes.members) {
    for (const EdgeId input : line_.graph.nodes[member.node].inputs) {
      if (!line_.from_signal[input])
        std::ranges::copy(line_.constants->parameters_behind(input),
                          std::inserter(needed, needed.end()));
    }
  }
  const EdgeIds parameters(needed.begin(), needed.end());
  for (const EdgeId edge : parameters) stand_in(line_.graph.edges[edge].desc);
  const std::vector<Tensor*> leaves = borrowed(stand_ins);
  Guard guard(context_, {}, leaves);
  Trace trace(context_, leaves, guard);
  trace.make_strict({});

  Values values{trace.arguments()};
  for (size_t i = 0; i < parameters.size(); ++i)
    values.steady[parameters[i]] = values.operands[first_parameter + i];
  values.controls = std::span(values.operands).first(first_parameter).last(model_.controls.size());
  for (const auto& [key, source] : nodes.sources) values.edges[key] = values.operands[source];
  for (auto member = nodes.members.rbegin(); member != nodes.members.rend(); ++member)
    record(*member, units, stage.sources.size(), values);

  std::vector<TensorRef> results;
  const AtSite at(context_, *line_.graph.nodes[producers_[nodes.sinks[0]]].site);
  const auto add_result = [&](Tensor& tensor, const Layout& layout) {
    results.push_back(trace.to(tensor, nullptr, layout.tag().c_str()));
  };
  for (size_t i = 0; i < nodes.sinks.size(); ++i)
    add_result(*values.edges.at({nodes.sinks[i], 0}),
               model_.rings[stage.sinks[i].ring].dense_layout());
  for (const TensorRef& cell :
       std::span(values.operands).subspan(stage.sources.size(), stage.cells.size()))
    add_result(*cell, Layout::plain(cell->desc().rank()));
  trace.set_results(borrowed(results));
  Graph graph = std::move(trace.graph());
  for (Edge& edge : graph.edges) {
    if (edge.source != Edge::Source::kArgument || edge.index < static_cast<int>(first_parameter))
      continue;
    const EdgeId own = parameters[edge.index - first_parameter];
    const TensorRef& value = line_.graph.literals[line_.graph.edges[own].index];
    edge = {edge.desc, Edge::Source::kParameter,
            book_.index_of(line_.constants->name_of(own), value), true};
  }
  graph.find_constants();
  return graph;
}

Tensor& AutomaticState::steady(EdgeId id, Values& values) const {
  if (const auto known = values.steady.find(id); known != values.steady.end())
    return *known->second;
  const Edge& edge = line_.graph.edges[id];
  if (edge.source == Edge::Source::kArgument)
    return *values.controls[edge.index - model_.inputs.size()];
  if (edge.is_constant && line_.constants->parameters_behind(id).empty())
    return *(values.steady[id] = (*line_.constants)(id));
  const Node& node = line_.graph.nodes[producers_[id]];
  Few<Tensor*> inputs;
  for (const EdgeId input : node.inputs) inputs.push_back(&steady(input, values));
  std::vector<TensorRef> outputs(node.outputs.size());
  const AtSite at(context_, *node.site);
  call_or_record(context_, *node.op, span_of(inputs),
                 {LentValues(node.attributes).data(), node.attributes.size()}, outputs);
  for (size_t i = 0; i < outputs.size(); ++i) values.steady[node.outputs[i]] = outputs[i];
  return *values.steady[id];
}

void AutomaticState::record(const Member& member, int64_t units, size_t first_cell,
                            Values& values) const {
  const auto& [timing, node, shape_axis, far_bound] = line_.nodes[member.node];
  const size_t count = timing.kind == Kind::kRecurrent ? node.outputs.size() - 1 : 0;
  const Outputs cells = std::span(values.operands).subspan(first_cell + member.first_cell, count);
  const int64_t offset = member.offset + (timing.kind == Kind::kShift ? timing.before : 0);
  Few<Tensor*> inputs;
  for (const EdgeId edge : std::span(node.inputs).first(node.inputs.size() - count)) {
    inputs.push_back(inputs.empty() && member.window != kNone ? values.operands[member.window].get()
                     : line_.from_signal[edge] ? values.edges.at({edge, offset}).get()
                                               : &steady(edge, values));
  }
  for (const TensorRef& cell : cells) inputs.push_back(cell.get());

  std::vector<Value> attributes = node.attributes;
  if (shape_axis != kNone) {
    Shape shape = attributes[0].ints();
    shape[shape_axis] *= units;
    attributes[0] = named(attributes[0].key(), shape);
  }
  std::vector<TensorRef> outputs(node.outputs.size());
  if (node.op == nullptr) {
    outputs[0] = inputs[0];
  } else if (timing.kind == Kind::kRecurrent && node.is("cumsum")) {
    const AtSite at(context_, *node.site);
    outputs[0] = running_sum(context_, *inputs[0], line_.axes[node.outputs[0]],
                             line_.graph.desc(node.outputs[0]).dtype(),
                             values.operands[first_cell + member.first_cell]);
  } else {
    const AtSite at(context_, *node.site);
    call_or_record(context_, *node.op, span_of(inputs),
                   {LentValues(attributes).data(), attributes.size()}, outputs);
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    values.edges[{node.outputs[i], member.offset}] = outputs[i];
  std::ranges::copy(std::span(outputs).last(count), cells.begin());
}

}  // namespace

Analysis with_automatic_state(Context& context, const StreamRequest& request, StreamModel& model,
                              ParameterBook& book) {
  const auto state = std::make_shared<const AutomaticState>(context, request, model, book);
  const Timeline& line = state->timeline();
  return {
      .graph_of = [state](size_t stage, int64_t units) { return state->graph_for(stage, units); },
      .printed = {line.graph, line.literal_names, line.nodes},
      .lengths = {line.frames, 2 * line.frames},
      .tracing = along_time()};
}

}  // namespace opdock::core
