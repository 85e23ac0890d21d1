#include "core/streams/analysis/timing.hpp"

#include <cmath>

#include "core/eager/numbers.hpp"
#include "core/streams/push/stage_plan.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

using Kind = Timing::Kind;

// Exporters write one of several large numbers for the open end of a slice.
constexpr int64_t kNoBound = 999'999'999;

// Their results keep the time axis only if they leave it alone.
constexpr std::array<std::string_view, 13> kSafeByShape{
    "copy", "transpose", "expand_dims", "stack",  "matmul",          "sum", "mean", "prod",
    "max",  "min",       "argmax",      "argmin", "quantized_matmul"};
// They work along their "axis" or "axes", and treat the others alike.
constexpr std::array<std::string_view, 9> kSafeOffAxes{"concat",  "split",   "gather",
                                                       "scatter", "softmax", "log_softmax",
                                                       "cumsum",  "argsort", "layer_norm"};

constexpr std::array<std::string_view, 20> kWithOwnRule{
    "rnn",     "unfold",       "rfft",           "irfft",    "attention",
    "arange",  "conv",         "conv_transpose", "max_pool", "avg_pool",
    "slice",   "slice_axis",   "slice_update",   "pad",      "reshape",
    "squeeze", "broadcast_to", "lstm",           "gru",      "resize"};

bool is_one_of(const Operator& op, std::span<const std::string_view> names) {
  return std::ranges::count(names, std::string_view(op.name)) > 0;
}

class Timer {
 public:
  Timer(Context& context, const Graph& graph, const Node& node, std::span<const int> axes)
      : context_(context),
        graph_(graph),
        node_(node),
        axes_(axes),
        call_(graph, node),
        inference_(call_.infer(context)),
        axis_(axes[node.inputs[0]]),
        timed_{{Kind::kPerFrame}, node} {}

  TimedNode run(const std::function<TensorRef(EdgeId)>& constant) {
    if (is_recurrent(node_)) return recurrent();
    if (axes_[node_.outputs[0]] == kNone) {
      refuse(node_.is("slice") || node_.is("slice_axis") || node_.is("gather")
                 ? "it keeps a fixed part of the signal"
                 : "its result depends on the whole signal, as a mean or a norm over time does");
    }
    if (node_.is("conv") || node_.is("max_pool") || node_.is("avg_pool")) {
      slide();
    } else if (node_.is("conv_transpose")) {
      spread();
    } else if (node_.is("slice") || node_.is("slice_update") || node_.is("slice_axis")) {
      cut();
    } else if (node_.is("pad")) {
      pad(constant);
    } else if (node_.is("reshape") || node_.is("squeeze") || node_.is("broadcast_to")) {
      reshape();
    } else if (node_.is("unfold")) {
      const Timing window{Kind::kWindow, attribute("step")->as.integer,
                          attribute("size")->as.integer};
      if (is_time(attribute("axis")->as.integer)) timed_.timing = window;
    } else if (node_.is("rfft") || node_.is("irfft")) {
      if (axis_ >= input().rank() - (node_.is("rfft") ? 1 : 2))
        refuse("it transforms the whole signal, not frames of it");
    } else if (node_.is("attention")) {
      if (std::max(axes_[node_.inputs[1]], axes_[node_.inputs[2]]) >= input().rank() - 2 ||
          (flag("causal") && axis_ == input().rank() - 2))
        refuse("it attends over the whole signal; attention streams over a window of frames");
    } else if (node_.is("resize")) {
      resize();
    } else if (node_.is("cumsum") && is_time(attribute("axis")->as.integer)) {
      timed_.timing.kind = Kind::kRecurrent;
    } else if (is_one_of(*node_.op, kSafeOffAxes)) {
      if (node_.is("concat")) axis_ = axes_[node_.outputs[0]];
      check_axes();
    } else if (!has_time_rule(*node_.op)) {
      refuse("no rule says which frames it needs");
    }
    return std::move(timed_);
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    refuse_node(*node_.site, node_.op->name, why);
  }

  const od_value* attribute(std::string_view name) const {
    const auto found = std::ranges::find(inference_.attributes(), name, &od_value::key);
    return found != inference_.attributes().end() && found->kind != OD_NONE ? &*found : nullptr;
  }
  Shape ints(std::string_view name) const { return to_shape(canonical_ints(inference_, name)); }
  bool flag(std::string_view name) const {
    return attribute(name) && attribute(name)->as.integer != 0;
  }
  void set(const char* name, Value value) {
    std::erase_if(timed_.node.attributes, [&](const Value& old) { return old.key() == name; });
    timed_.node.attributes.push_back(named(name, std::move(value)));
  }
  const Descriptor& input(size_t index = 0) const { return graph_.desc(node_.inputs[index]); }
  const Descriptor& output() const { return graph_.desc(node_.outputs[0]); }
  bool is_time(int64_t axis) const { return (axis < 0 ? axis + input().rank() : axis) == axis_; }

  void require_constant(size_t first, const char* what) const {
    for (const EdgeId edge : std::span(node_.inputs).subspan(first)) {
      if (axes_[edge] != kNone) refuse(text("its ", what, " change with time"));
    }
  }

  void check_axes() const {
    const bool hits =
        attribute("axis") != nullptr
            ? is_time(attribute("axis")->as.integer)
            : attribute("axes") == nullptr ||
                  std::ranges::any_of(ints("axes"), [&](int64_t axis) { return is_time(axis); });
    if (hits) refuse("it works along the time axis, so a frame may need any other");
  }

  void reshape() {
    const int axis = axes_[node_.outputs[0]];
    const auto outside = [](const Descriptor& desc, int at) {
      return element_count(desc.shape().first(at));
    };
    const int64_t from = input().extent(axis_);
    const int64_t to = output().extent(axis);
    const bool is_apart =
        node_.is("broadcast_to") ? from == to : outside(output(), axis) == outside(input(), axis_);
    if (!is_apart || std::min(from, to) == 0 || (to % from != 0 && from % to != 0)) {
      refuse(text("it mixes the time axis with another, from ", input().shape(), " to ",
                  output().shape()));
    }
    // The axes after time may become several frames, or several frames those axes.
    if (to > from) timed_.timing = {Kind::kSpread, to / from, to / from};
    if (to < from) timed_.timing = {Kind::kWindow, from / to, from / to};
    // A squeeze might drop the time axis of a single frame.
    if (node_.is("squeeze")) timed_.node.op = &context_.runtime().op("reshape");
    Shape shape = to_shape(output().shape());
    shape[axis] = std::max<int64_t>(to / from, 1);
    timed_.node.attributes = {named("shape", shape)};
    timed_.shape_axis = axis;
  }

  // Whether a whole factor makes that many copies of each frame.
  bool only_repeats() const {
    const auto is = [&](std::string_view name, std::string_view start) {
      return std::string_view(attribute(name)->as.string).starts_with(start);
    };
    const bool floors = is("coordinates", "asymmetric") || is("coordinates", "tf_half_pixel");
    return is("mode", "nearest") && !is("coordinates", "align_corners") &&
           is("rounding", floors ? "floor" : "round");
  }

  void resize() {
    const Shape axes = ints("axes");
    const auto at = static_cast<int>(std::ranges::find(axes, axis_) - axes.begin());
    if (at == std::ssize(axes)) return;
    Shape sizes = ints("sizes");
    const int64_t frames = input().extent(axis_);
    const bool is_whole = frames > 0 && sizes[at] > 0 && sizes[at] % frames == 0;
    const bool is_ratio = attribute("scales") == nullptr || attribute("scales")->as.reals[at] == 0;
    if (!is_whole || !is_ratio || !(only_repeats() || sizes[at] == frames))
      refuse(
          "along time, upsampling streams only by a whole factor, to the nearest frame or "
          "linearly, and without align_corners");
    sizes[at] /= frames;
    if (sizes[at] > 1) timed_.timing = {Kind::kSpread, sizes[at], sizes[at]};
    set("axes", axes);
    set("sizes", sizes);
    std::swap(timed_.node.attributes.front(), timed_.node.attributes.back());
    timed_.shape_axis = at;
  }

  // Takes the time axis out of the node's padding.
  Timing window(Kind kind, int64_t taps) {
    const int at = axis_ - 2;
    Shape padding = ints("padding");
    const Timing timing{kind, ints("stride")[at], (taps - 1) * ints("dilation")[at] + 1,
                        std::exchange(padding[at], 0),
                        std::exchange(padding[at + padding.size() / 2], 0)};
    set("padding", padding);
    return timing;
  }

  void slide() {
    require_constant(1, "weights");
    if (axis_ < 2) return;
    const bool pools = !node_.is("conv");
    Timing timing =
        window(Kind::kWindow, pools ? ints("window")[axis_ - 2] : input(1).extent(axis_));
    timing.rounds_up = pools && flag("ceil_mode") && timing.stride > 1;
    if (node_.is("max_pool")) timing.padding = -INFINITY;
    const bool is_padded = timing.before > 0 || timing.after > 0;
    if (node_.is("avg_pool") && (timing.rounds_up || (is_padded && !flag("count_padding"))))
      refuse("its divisor changes at the ends of the signal");
    if (timing.stride > 1 || timing.span > 1 || is_padded) timed_.timing = timing;
  }

  // From a window with `overlap` frames before them, it gives a stride for each new frame.
  void spread() {
    require_constant(1, "weights");
    if (axis_ < 2) return;
    Timing timing = window(Kind::kSpread, input(1).extent(axis_));
    Shape extra = ints("output_padding");
    extra.resize(input().rank() - 2, extra[0]);
    timing.after -= extra[axis_ - 2];
    extra[axis_ - 2] = std::max<int64_t>(timing.stride - timing.span, 0);
    Shape padding = timed_.node.attributes.back().ints();
    padding[axis_ - 2] = timing.overlap() * timing.stride;
    padding[axis_ - 2 + padding.size() / 2] = std::max<int64_t>(timing.span - timing.stride, 0);
    set("padding", padding);
    set("output_padding", extra);
    if (timing != Timing{Kind::kSpread}) timed_.timing = timing;
  }

  void cut() {
    if (axis_ == kNone) refuse("it writes the signal into a constant");
    const bool is_single = node_.is("slice_axis");
    const auto list = [&](const char* name, int64_t otherwise, size_t count) {
      const od_value* value = attribute(name);
      return value == nullptr ? Shape(count, otherwise)
             : is_single      ? Shape{value->as.integer}
                              : ints(name);
    };
    Shape begin = list("begin", 0, 1);
    Shape end = list("end", INT64_MAX, 1);
    Shape step = list("step", 1, begin.size());
    Shape axes = list(is_single ? "axis" : "axes", 0, begin.size());
    if (!is_single && attribute("axes") == nullptr) std::iota(axes.begin(), axes.end(), 0);

    const int64_t extent = input().extent(axis_);
    const auto bound = [&](int64_t index) {
      return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent);
    };
    Timing timing{Kind::kShift};
    for (size_t i = 0; i < axes.size(); ++i) {
      // In canonical attributes, an end below 0 lies before the first element.
      if (!inference_.gives_views() && !is_single && end[i] < 0) end[i] = INT64_MIN;
      if (!is_time(axes[i])) continue;
      if (step[i] < 0) refuse("it reverses time");
      for (const int64_t index : {begin[i], end[i]}) {
        if ((index > extent && index < kNoBound) || (index < -extent && index > -kNoBound))
          timed_.far_bound = index;
      }
      timing.before = bound(std::exchange(begin[i], 0));
      timing.after = extent - bound(std::exchange(end[i], INT64_MAX));
      timing.stride = step[i];
    }
    if (is_single) timed_.node.op = context_.runtime().ops().slice;
    timed_.node.attributes = {named("begin", begin), named("end", end), named("step", step),
                              named("axes", axes)};
    if (timing == Timing{Kind::kShift}) return;
    if (node_.is("slice_update")) refuse("it replaces a part of the signal");
    timed_.timing = timing.stride == 1
                        ? timing
                        : Timing{Kind::kWindow, timing.stride, 1, -timing.before, -timing.after};
  }

  void pad(const std::function<TensorRef(EdgeId)>& constant) {
    Shape before = ints("before");
    Shape after = ints("after");
    if (before[axis_] == 0 && after[axis_] == 0) return;
    const std::string_view mode = attribute("mode")->as.string;
    if (mode == "wrap") refuse("its circular padding needs the end of the signal at its start");
    if (!graph_.edges[node_.inputs[1]].is_constant)
      refuse("it pads with a value that is no constant");
    timed_.timing = {Kind::kWindow, 1, 1, std::exchange(before[axis_], 0),
                     std::exchange(after[axis_], 0)};
    if (mode == "constant") {
      timed_.timing.padding = Numbers(context_, *constant(node_.inputs[1]))[0];
    } else {
      timed_.timing.border = mode == "edge" ? Border::kEdge : Border::kReflect;
    }
    set("before", before);
    set("after", after);
    if (before == Shape(before.size()) && after == before) timed_.node.op = nullptr;
  }

  TimedNode recurrent() {
    if (axis_ == 1) return std::move(timed_);  // time is its batch
    require_constant(1, "weights or first states");
    for (const EdgeId state : std::span(node_.inputs).last(node_.outputs.size() - 1)) {
      if (!graph_.edges[state].is_constant) refuse("its first state follows from a control");
    }
    if (axis_ != 0) refuse("time is not the axis of its steps");
    if (flag("reverse")) refuse("it runs backwards in time, as half of a bidirectional layer does");
    timed_.timing.kind = Kind::kRecurrent;
    return std::move(timed_);
  }

  Context& context_;
  const Graph& graph_;
  const Node& node_;
  std::span<const int> axes_;
  NodeCall call_;
  registry::Inference inference_;
  int axis_;  // of the first operand
  TimedNode timed_;
};

}  // namespace

bool has_time_rule(const Operator& op) {
  return op.has_flag(OD_OP_ELEMENTWISE) || is_one_of(op, kSafeByShape) ||
         is_one_of(op, kSafeOffAxes) || is_one_of(op, kWithOwnRule);
}

TimedNode time_node(Context& context, const Graph& graph, const Node& node, const TimeAxes& time,
                    const std::function<TensorRef(EdgeId)>& constant) {
  if (!node.is_pure()) refuse_node(*node.site, node.op->name, "it is random or has effects");
  if (time.from_signal[node.outputs[0]]) {
    for (const EdgeId input : node.inputs) {
      if (time.axes[input] == kNone && time.from_signal[input])
        refuse_node(*node.site, node.op->name,
                    "it uses a last state, which needs the whole signal");
    }
    return Timer(context, graph, node, time.axes).run(constant);
  }
  return {{}, node};
}

}  // namespace opdock::core
