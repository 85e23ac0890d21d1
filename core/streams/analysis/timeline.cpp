#include "core/streams/analysis/timeline.hpp"

#include "core/streams/analysis/idioms.hpp"
#include "core/streams/analysis/likeness.hpp"

namespace opdock::core {
namespace {

using Kind = Timing::Kind;

// Placeholders have no memory, so a long signal costs nothing to trace. The shortest is a multiple
// of the strides of most models.
constexpr int64_t kFirstLength = 960;
constexpr int64_t kLastLength = int64_t{1} << 24;
constexpr int64_t kLongestPeriod = int64_t{1} << 20;

// Frames for each frame pushed.
struct Rate {
  int64_t frames = 1;
  int64_t pushed = 1;

  bool operator==(const Rate&) const = default;
  Rate times(int64_t up, int64_t down) const {
    const Rate product{checked_product(frames, up), checked_product(pushed, down)};
    const int64_t common = std::gcd(product.frames, product.pushed);
    return {product.frames / common, product.pushed / common};
  }
};

class Reader {
 public:
  Reader(Context& context, const StreamRequest& request, StreamModel& model, ParameterBook& book)
      : context_(context), request_(request), model_(model), book_(book) {}

  Timeline run() {
    Graph second = understand(trace_long_enough());
    // What a model pads or cuts by the length is alike only for lengths in step with its strides.
    if (frames_ % model_.period != 0) {
      frames_ = ceil_div(frames_, model_.period) * model_.period;
      second = understand(trace(frames_));
    }
    require_same_constants(second);
    require_same_timing(second);
    require_lengths(second, 2 * frames_);
    if (model_.period > model_.granule &&
        !(holds_for(frames_ + model_.granule) && holds_for(2 * frames_ - model_.granule))) {
      model_.whole_multiple = model_.period;
    }
    line_.frames = frames_;
    return std::move(line_);
  }

 private:
  StreamTrace trace(int64_t frames) const { return request_.trace(frames, along_time()); }
  const Graph& graph() const { return line_.graph; }
  [[noreturn]] static void refuse(const Node& node, std::string_view why) {
    refuse_node(*node.site, node.op->name, why);
  }

  // Whether the node's stride steps over all that its operand gains in the `longer` graph. Its
  // result is then the same size in both, as if it had no time axis.
  bool hides_time(const Node& node, const Graph& longer) const {
    if (node.inputs.empty() || node.outputs.empty()) return false;
    const auto gain = [&](EdgeId edge) {
      const Ints own = graph().desc(edge).shape();
      const Ints theirs = longer.desc(edge).shape();
      const auto [from, to] = std::ranges::mismatch(own, theirs);
      return from != own.end() && to != theirs.end() ? *to - *from : 0;
    };
    const int64_t gained = gain(node.inputs[0]);
    if (gained <= 0 || gain(node.outputs[0]) != 0) return false;
    const NodeCall call(graph(), node);
    const registry::Inference inference = call.infer(context_);
    return std::ranges::any_of(inference.attributes(), [&](const od_value& attribute) {
      const std::string_view key = attribute.key;
      if (attribute.kind == OD_INT && key == "step") return attribute.as.integer > gained;
      return attribute.kind == OD_INTS && (key == "stride" || key == "step") &&
             std::ranges::any_of(canonical_ints(inference, key),
                                 [&](int64_t stride) { return stride > gained; });
    });
  }

  // The graph for twice `frames_`, which first doubles for as long as a stride hides time.
  StreamTrace trace_second() {
    while (true) {
      StreamTrace longer = trace(2 * frames_);
      Graph& second = longer.graph;
      require_same_nodes(graph(), second);
      const auto hides = [&](const Node& node) { return hides_time(node, second); };
      if (frames_ > kLongestPeriod || std::ranges::none_of(graph().nodes, hides)) return longer;
      line_.graph = std::move(second);
      line_.literal_names = std::move(longer.literal_names);
      frames_ *= 2;
    }
  }

  // Fills in the timeline from the trace for `frames_`, and gives the graph for twice as many.
  Graph understand(StreamTrace first) {
    line_ = {};
    line_.output_names = std::move(first.output_names);
    line_.graph = std::move(first.graph);
    line_.literal_names = std::move(first.literal_names);
    StreamTrace longer = trace_second();
    written_ = graph();
    written_time_ = find_axes(longer.graph);

    IdiomRewriting rewriting(context_, {context_, written_, line_.literal_names, book_},
                             written_time_);
    line_.graph = rewriting.run();
    if (rewriting.wants_longer_signal()) {
      frames_ *= 2;
      return understand(std::move(longer));
    }
    Graph second = rewritten(std::move(longer));
    require_same_nodes(graph(), second);
    static_cast<TimeAxes&>(line_) = find_axes(second);
    refuse_pairs();
    line_.constants.emplace(context_, graph(), line_.literal_names, book_);
    for (const Node& node : graph().nodes) line_.nodes.push_back(timed(graph(), node));
    count_frames();
    return second;
  }

  Graph rewritten(StreamTrace traced) const {
    return IdiomRewriting(
               context_,
               {context_, std::move(traced.graph), std::move(traced.literal_names), book_},
               written_time_)
        .run();
  }

  // A mask comes before the scores that it is for.
  void refuse_pairs() const {
    for (const bool is_signal : {true, false}) {
      for (const Node& node : graph().nodes) {
        const auto is_paired = [&](EdgeId edge) {
          return line_.axes[edge] == TimeAxes::kPaired && line_.from_signal[edge] == is_signal;
        };
        if (std::ranges::any_of(node.outputs, is_paired))
          refuse(node,
                 "it pairs each frame with every other; attention streams if its mask leaves each "
                 "frame the same window of others");
      }
    }
  }

  // A model fails, or gives nothing, on a signal that is shorter than its reach. With few frames
  // left, a slice might be clamped.
  StreamTrace trace_long_enough() {
    std::optional<Error> first_error;
    for (const int64_t start : {std::lcm(kFirstLength, model_.granule), 16 * model_.largest_push}) {
      for (frames_ = start; frames_ <= kLastLength; frames_ *= 4) {
        try {
          const StreamTrace shorter = trace(frames_);
          const auto is_empty = [&](EdgeId edge) { return shorter.graph.desc(edge).is_empty(); };
          if (std::ranges::none_of(shorter.graph.results, is_empty)) return trace(frames_ *= 2);
        } catch (const Error& error) {
          if (error.code() == OD_UNSUPPORTED || error.code() == OD_NOT_FOUND ||
              is_interruption(error))
            throw;
          if (!first_error) first_error = error;
        }
      }
    }
    if (!first_error) fail(OD_UNSUPPORTED, "an output is empty however long the signal is");
    if (first_error->code() == OD_FAILED) throw Error(*first_error);
    fail(first_error->code(), "it takes no long signal; for ",
         std::lcm(kFirstLength, model_.granule), " frames: ", first_error->what());
  }

  static void require_same_nodes(const Graph& first, const Graph& other) {
    const auto [own, theirs] = std::ranges::mismatch(first.nodes, other.nodes, same_wiring);
    if (own != first.nodes.end() || theirs != other.nodes.end()) {
      refuse(own != first.nodes.end() ? *own : *theirs,
             "from here on, the operators depend on the length of the signal");
    }
    if (first.results != other.results || first.edges.size() != other.edges.size())
      fail(OD_UNSUPPORTED, "its results depend on the length of the signal");
  }

  TimeAxes find_axes(const Graph& other) const {
    TimeAxes time{std::vector<int>(graph().edges.size(), kNone),
                  std::vector<bool>(graph().edges.size())};
    for (EdgeId id = 0; id < std::ssize(time.axes); ++id) {
      const Ints own = graph().desc(id).shape();
      const Ints theirs = other.desc(id).shape();
      int& found = time.axes[id];
      if (own.size() != theirs.size()) found = TimeAxes::kPaired;
      for (int axis = 0; found != TimeAxes::kPaired && axis < std::ssize(own); ++axis) {
        if (own[axis] != theirs[axis]) found = found == kNone ? axis : TimeAxes::kPaired;
      }
      time.from_signal[id] = is_input(graph().edges[id]);
    }
    for (const Node& node : graph().nodes) {
      const bool from_signal = std::ranges::any_of(
          node.inputs, [&](EdgeId edge) { return bool{time.from_signal[edge]}; });
      for (const EdgeId output : node.outputs) time.from_signal[output] = from_signal;
    }
    return time;
  }

  bool is_input(const Edge& edge) const {
    return edge.source == Edge::Source::kArgument && edge.index < std::ssize(model_.inputs);
  }

  void require_same_constants(const Graph& other) const {
    for (const Node& node : graph().nodes) {
      for (const EdgeId input : node.inputs) {
        const Edge& edge = graph().edges[input];
        const bool differs = edge.source == Edge::Source::kLiteral
                                 ? !same_values(context_, *graph().literals[edge.index],
                                                *other.literals[other.edges[input].index])
                                 : !line_.from_signal[input] && line_.axes[input] != kNone;
        if (differs)
          refuse(node,
                 "it uses a constant that depends on the length of the signal, such as a table of "
                 "positions; one that is computed from a range streams");
      }
    }
  }

  TimedNode timed(const Graph& owner, const Node& node) const {
    return time_node(context_, owner, node, line_, std::cref(*line_.constants));
  }

  void require_same_timing(const Graph& other) const {
    for (size_t i = 0; i < other.nodes.size(); ++i) {
      const TimedNode theirs = timed(other, other.nodes[i]);
      if (theirs.timing != line_.nodes[i].timing ||
          !same_attributes(theirs.node, line_.nodes[i].node))
        refuse(other.nodes[i], "what it does depends on the length of the signal");
      if (theirs.far_bound != 0 && theirs.far_bound == line_.nodes[i].far_bound)
        refuse(other.nodes[i], "it keeps a fixed part of the signal");
    }
  }

  int add(Length length, Rate rate) {
    model_.lengths.push_back(length);
    rates_.push_back(rate);
    model_.period = std::lcm(model_.period, rate.pushed);
    if (model_.period > kLongestPeriod)
      fail(OD_UNSUPPORTED, "its strides multiply to more than ", kLongestPeriod);
    return static_cast<int>(rates_.size() - 1);
  }

  // That of the node's operands, which is the least of theirs.
  int joined_length(const Node& node) {
    int joined = kNone;
    for (const EdgeId input : node.inputs) {
      const int own = line_.lengths[input];
      if (own == kNone || own == joined) continue;
      if (joined != kNone && rates_[own] != rates_[joined])
        refuse(node, "its operands have different rates");
      joined = joined == kNone ? own : add({.parent = joined, .bound = own}, rates_[own]);
    }
    return joined;
  }

  int length_after(const Timing& timing, int input) {
    const auto& [kind, stride, span, before, after, padding, rounds_up, border] = timing;
    if (kind == Kind::kShift) return add({input, -before - after}, rates_[input]);
    if (kind == Kind::kSpread)
      return add({input, -1, 1, stride, span - before - after}, rates_[input].times(stride, 1));
    if (kind != Kind::kWindow) return input;
    const Rate rate = rates_[input].times(1, stride);
    // A last, partial window counts only if it starts before the padding.
    const int bound = rounds_up ? add({input, before - 1, stride, 1, 1}, rate) : kNone;
    return add({input, before + after - span + (rounds_up ? stride - 1 : 0), stride, 1, 1, bound},
               rate);
  }

  void count_frames() {
    line_.lengths.assign(graph().edges.size(), kNone);
    model_.lengths.clear();
    rates_.clear();
    model_.period = model_.granule;
    const int pushed = add({}, {});
    for (size_t edge = 0; edge < line_.lengths.size(); ++edge) {
      if (!is_input(graph().edges[edge])) continue;
      const int64_t share = model_.inputs[graph().edges[edge].index].frames;
      line_.lengths[edge] = share == model_.granule ? pushed
                                                    : add({pushed, 0, model_.granule, share},
                                                          Rate().times(share, model_.granule));
    }
    for (size_t i = 0; i < line_.nodes.size(); ++i) {
      const Node& node = graph().nodes[i];
      if (line_.nodes[i].timing.kind == Kind::kSteady) continue;
      const int length = length_after(line_.nodes[i].timing, joined_length(node));
      for (const EdgeId output : node.outputs) {
        if (line_.axes[output] != kNone) line_.lengths[output] = length;
      }
    }
  }

  void require_lengths(const Graph& other, int64_t frames) const {
    Progress progress(model_);
    progress.update(model_, frames, true);
    for (const Node& node : other.nodes) {
      const EdgeId edge = node.outputs[0];
      if (line_.lengths[edge] != kNone &&
          progress.lengths[line_.lengths[edge]] != other.desc(edge).extent(line_.axes[edge]))
        refuse(node, "it changes the number of frames in a way that has no rule");
    }
  }

  // Whether the model does the same for a signal of that length.
  bool holds_for(int64_t frames) const {
    std::optional<Graph> other;
    try {
      StreamTrace traced = trace(frames);
      require_same_nodes(written_, traced.graph);
      other = rewritten(std::move(traced));
      require_same_nodes(graph(), *other);
      require_same_constants(*other);
      require_same_timing(*other);
      require_lengths(*other, frames);
      return true;
    } catch (const Error& error) {
      if (is_interruption(error)) throw;
      return false;
    }
  }

  Context& context_;
  const StreamRequest& request_;
  StreamModel& model_;
  ParameterBook& book_;
  Timeline line_;
  // Before its idioms were rewritten.
  Graph written_;
  TimeAxes written_time_;
  int64_t frames_ = 0;
  std::vector<Rate> rates_;  // of each length
};

}  // namespace

Timeline trace_timeline(Context& context, const StreamRequest& request, StreamModel& model,
                        ParameterBook& book) {
  int64_t granules = 0;
  for (const auto& input : request.signals()) granules = std::gcd(granules, input.frames());
  model.granule = model.largest_push / granules;
  for (const auto& input : request.signals())
    model.inputs.push_back({input.name, *input.signal, {}, input.frames() / granules});
  return Reader(context, request, model, book).run();
}

}  // namespace opdock::core
