#include "core/streams/analysis/splitting.hpp"

#include <cmath>
#include <random>

#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/eager/numbers.hpp"
#include "core/streams/analysis/timing.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

// Of all the results in the longest call.
constexpr double kMostTrialBytes = 1 << 30;

// The axis on which an edge is longer for two granules than for one, and by how much.
struct Growth {
  Growth(const Descriptor& one, const Descriptor& two) {
    for (int at = 0; frames <= 0 && at < std::min(one.rank(), two.rank()); ++at) {
      axis = at;
      frames = two.extent(at) - one.extent(at);
    }
  }

  int axis = 0;
  int64_t frames = 0;
};

// What a node takes from before or after the frames of a call.
struct Reach {
  int64_t frames = 0;
  const char* suspicion = nullptr;  // unless that surely comes from the state
};

Reach reach_of(const Context& context, const Graph& graph, const Node& node, int axis) {
  const NodeCall call(graph, node);
  const registry::Inference inference = call.infer(context);
  const auto is_constant = [&](EdgeId edge) { return graph.edges[edge].is_constant; };
  const int64_t added = graph.desc(node.outputs[0]).extent(axis);
  if (axis >= 2 && (node.is("conv") || node.is("max_pool") || node.is("avg_pool"))) {
    const Ints padding = canonical_ints(inference, "padding");
    const int64_t frames = padding[axis - 2] + padding[axis - 2 + padding.size() / 2];
    if (frames > 0) return {frames, "it is padded along time, where it needs the other frames"};
  } else if (axis >= 2 && node.is("conv_transpose")) {
    const int64_t span = (graph.desc(node.inputs[1]).extent(axis) - 1) *
                         canonical_ints(inference, "dilation")[axis - 2];
    if (span >= canonical_ints(inference, "stride")[axis - 2])
      return {span, "it spreads each frame into those of the next call"};
  } else if (node.is("pad") && added > graph.desc(node.inputs[0]).extent(axis)) {
    return {added, "it pads along time, where the other frames are needed"};
  } else if (node.is("concat") && canonical(inference, "axis").as.integer == axis) {
    const bool pads = std::ranges::any_of(node.inputs, is_constant);
    return {added, pads ? "it pads along time, where the other frames are needed" : nullptr};
  } else if (node.is("cumsum") && canonical(inference, "axis").as.integer == axis) {
    return {1, "it sums along time"};
  } else if (axis == 0 && is_recurrent(node) &&
             std::ranges::any_of(std::span(node.inputs).last(node.outputs.size() - 1),
                                 is_constant)) {
    return {1, "it starts from a constant state"};
  }
  return {};
}

class SplitTrial {
 public:
  SplitTrial(Context& context, const StreamRequest& request, const StreamModel& model,
             const ResultRoles& roles, const Graph& unit)
      : context_(context), request_(request), model_(model), roles_(roles), unit_(unit) {}

  void run() {
    const std::optional<Graph> two = traced(2);
    if (!two || !std::ranges::all_of(unit_.nodes, &Node::is_pure)) return;
    require_shares(*two);
    const int64_t reach = survey(*two);
    // With calls of one size alone, whatever a model does once for each call is well defined.
    const int64_t most = request_.fixed_frames() ? 1 : model_.largest_push / model_.granule;
    if ((most == 1 && suspect_ == nullptr) || !has_any_share(*two, 2)) return;
    for (int64_t half = std::max(reach + 1, std::min<int64_t>(most, 64)); half > 0; half /= 2) {
      const std::optional<Graph> whole = traced(2 * half + 1);
      if (!whole || (half > 1 && bytes_of(*whole) > kMostTrialBytes)) continue;
      const std::optional<Graph> part = traced(half);
      if (!part || !can_follow(*part)) continue;
      if (differs(*whole, *part, half)) refuse();
      return;
    }
    if (differs(*two, unit_, 1, /*has_middle=*/false)) refuse();
  }

 private:
  std::optional<Graph> traced(int64_t units) const {
    try {
      Graph graph = request_.trace(units * model_.granule, {{has_time_rule}, true}).graph;
      if (graph.results.size() == unit_.results.size()) return graph;
    } catch (const Error& error) {
      if (is_interruption(error)) throw;
    }
    return std::nullopt;
  }

  static double bytes_of(const Graph& graph) {
    double bytes = 0;
    for (const Node& node : graph.nodes) {
      if (node.op->has_flag(OD_OP_VIEW)) continue;
      for (const EdgeId edge : node.outputs) bytes += static_cast<double>(graph.desc(edge).bytes());
    }
    return bytes;
  }

  const Descriptor& output_of(const Graph& graph, size_t index) const {
    return graph.desc(graph.results[roles_.outputs[index]]);
  }
  bool has_share(const Graph& graph, size_t index, int64_t units) const {
    const StreamPort& port = model_.outputs[index];
    return std::ranges::equal(output_of(graph, index).shape(),
                              port.signal.shape_with(port.frames * units));
  }
  bool has_any_share(const Graph& graph, int64_t units) const {
    for (size_t i = 0; i < roles_.outputs.size(); ++i) {
      if (has_share(graph, i, units)) return true;
    }
    return false;
  }
  bool can_follow(const Graph& graph) const {
    return std::ranges::all_of(roles_.next_states, [&](size_t result) {
      return std::ranges::equal(graph.desc(graph.results[result]).shape(),
                                unit_.desc(unit_.results[result]).shape());
    });
  }

  // A model that declares its frames, or gives one result for them, works window by window.
  void require_shares(const Graph& two) const {
    for (size_t i = 0; !request_.fixed_frames() && i < roles_.outputs.size(); ++i) {
      const StreamPort& port = model_.outputs[i];
      const Growth growth(output_of(unit_, i), output_of(two, i));
      if (port.frames == 1 || growth.frames <= 0 || growth.axis != port.signal.axis ||
          growth.frames == port.frames) {
        continue;
      }
      fail(OD_UNSUPPORTED, "output \"", port.name, "\" has ", port.frames, " frames for ",
           model_.granule, ", but ", port.frames + growth.frames, " for ", 2 * model_.granule,
           ", so it lacks the history between two calls");
    }
  }

  // Finds the first suspect. Gives the granules that a frame may take to show in an output.
  int64_t survey(const Graph& two) {
    int64_t units = 0;
    for (size_t i = 0; i < std::min(unit_.nodes.size(), two.nodes.size()); ++i) {
      const Node& node = unit_.nodes[i];
      if (node.op != two.nodes[i].op) break;
      if (node.outputs.empty() || unit_.edges[node.outputs[0]].is_constant) continue;
      const Growth growth(unit_.desc(node.outputs[0]), two.desc(two.nodes[i].outputs[0]));
      if (growth.frames <= 0) continue;
      const Reach reach = reach_of(context_, unit_, node, growth.axis);
      units += ceil_div(reach.frames, growth.frames);
      // A sum is what a model with a total as state has too, so any other suspect is likelier.
      if (reach.suspicion != nullptr && (suspect_ == nullptr || suspect_->is("cumsum"))) {
        suspect_ = &node;
        suspicion_ = reach.suspicion;
      }
    }
    return units;
  }

  [[noreturn]] void refuse() const {
    const std::string fault = text("its results depend on how the signal is split");
    if (suspect_ == nullptr) fail(OD_UNSUPPORTED, fault);
    refuse_node(*suspect_->site, suspect_->op->name, text(suspicion_, ", so ", fault));
  }

  // Floats from `least` to 1. Any other dtype gets 0 and 1, which are valid indices too.
  std::vector<TensorRef> noise(int64_t units, float least) const {
    std::mt19937 bits(1);  // NOLINT(cert-msc51-cpp): the same verdict on every run
    std::vector<TensorRef> signals;
    for (const StreamPort& port : model_.inputs) {
      const Shape shape = port.signal.shape_with(port.frames * units);
      std::vector<float> values(element_count(shape));
      for (float& value : values) {
        const float fraction = static_cast<float>(bits() >> 8U) * 0x1p-24F;
        value = is_float(port.signal.dtype) ? least + (1 - least) * fraction : std::round(fraction);
      }
      const od_value dtype = Attribute("dtype", port.signal.dtype);
      signals.push_back(call_eagerly(context_, *context_.runtime().ops().cast,
                                     *create(context_, OD_FLOAT32, shape, values.data()),
                                     {&dtype, 1}));
    }
    return signals;
  }

  TensorRef cut(Tensor& tensor, const StreamPort& port, int64_t first, int64_t units) const {
    const std::array<od_value, 3> range{Attribute("axis", port.signal.axis),
                                        Attribute("begin", first * port.frames),
                                        Attribute("end", (first + units) * port.frames)};
    return call_eagerly(context_, context_.runtime().op("slice_axis"), tensor, range);
  }

  // One call on those granules of the signals. Gives the outputs, and moves `states` on.
  std::vector<TensorRef> results_of(const Graph& graph, const std::vector<TensorRef>& signals,
                                    int64_t first, int64_t units,
                                    std::vector<TensorRef>& states) const {
    std::vector<TensorRef> arguments;
    for (size_t i = 0; i < signals.size(); ++i)
      arguments.push_back(cut(*signals[i], model_.inputs[i], first, units));
    arguments.insert(arguments.end(), states.begin(), states.end());
    std::vector<Tensor*> lent(arguments.size());
    std::ranges::transform(arguments, lent.begin(), &TensorRef::get);
    EdgeValues values = source_values(graph, lent, {});
    evaluate(context_, graph.nodes, values, graph.results);
    for (size_t i = 0; i < states.size(); ++i)
      states[i] = values[graph.results[roles_.next_states[i]]];
    std::vector<TensorRef> outputs;
    for (const size_t result : roles_.outputs) outputs.push_back(values[graph.results[result]]);
    return outputs;
  }

  // As a share of the largest element.
  double rounding() const {
    const bool is_coarse = std::ranges::any_of(unit_.edges, [](const Edge& edge) {
      return !edge.is_constant && edge.desc->dtype() != DType::kBool &&
             size_of(edge.desc->dtype()) <= 2;
    });
    return is_coarse ? 5e-2 : 2e-4;
  }

  // Compares `whole` with a call of `part`, one of a single granule, and another of `part`.
  bool differs(const Graph& whole, const Graph& part, int64_t half, bool has_middle = true) const {
    const int64_t total = 2 * half + (has_middle ? 1 : 0);
    std::vector<TensorRef> first_states;
    for (const StreamRequest::Input& state : request_.states())
      first_states.push_back(state.example);
    const Override unobserved(context_.observer, nullptr);
    try {
      // A model that takes magnitudes may give NaN for noise with both signs.
      for (const float least : {-1.0F, 0.1F}) {
        const std::vector<TensorRef> signals = noise(total, least);
        std::vector<TensorRef> states = first_states;
        const std::vector<TensorRef> expected = results_of(whole, signals, 0, total, states);
        states = first_states;
        bool has_nan = false;
        for (int64_t first = 0, units = 0; first < total; first += units) {
          units = has_middle && first == half ? 1 : half;
          const Graph& graph = units == 1 ? unit_ : part;
          const std::vector<TensorRef> got = results_of(graph, signals, first, units, states);
          for (size_t i = 0; i < got.size(); ++i) {
            if (!has_share(whole, i, total) || !has_share(graph, i, units)) continue;
            const Numbers all(context_, *expected[i]);
            const Numbers due(context_, *cut(*expected[i], model_.outputs[i], first, units));
            const double tolerance = rounding() * all.largest_finite_magnitude();
            if (due.count_unlike(Numbers(context_, *got[i]), tolerance) > 0) return true;
            for (int64_t at = 0; at < due.size(); ++at) has_nan = has_nan || std::isnan(due[at]);
          }
        }
        if (!has_nan) break;
      }
    } catch (const Error& error) {
      // The model takes no noise, or planning it will give the same error.
      if (is_interruption(error)) throw;
    }
    return false;
  }

  Context& context_;
  const StreamRequest& request_;
  const StreamModel& model_;
  const ResultRoles& roles_;
  const Graph& unit_;
  const Node* suspect_ = nullptr;
  const char* suspicion_ = nullptr;
};

}  // namespace

void require_any_split(Context& context, const StreamRequest& request, const StreamModel& model,
                       const ResultRoles& roles, const Graph& unit) {
  SplitTrial(context, request, model, roles, unit).run();
}

}  // namespace opdock::core
