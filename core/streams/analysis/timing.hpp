// What each operator does along time: which frames of its input a frame of its result needs.
#pragma once

#include "core/graph/graph.hpp"
#include "core/streams/push/signal.hpp"

namespace opdock::core {

struct Timing {
  enum class Kind {
    kSteady,  // no signal leads to it
    kPerFrame,
    kShift,      // drops `before` frames at the start, and `after` at the end
    kWindow,     // frame i needs `span` frames from i * stride - before on, padded at both ends
    kSpread,     // each frame adds to `span`, a stride on from the last; the ends are then cut
    kRecurrent,  // its last operands are state, which its further results replace; or cumsum
  };

  bool operator==(const Timing&) const = default;

  Kind kind = Kind::kSteady;
  int64_t stride = 1;
  int64_t span = 1;
  int64_t before = 0;
  int64_t after = 0;  // of kSpread: may be negative
  double padding = 0;
  bool rounds_up = false;
  Border border = Border::kConstant;

  // Of kSpread: the frames before its own that reach into a frame's stride.
  int64_t overlap() const { return (span - 1) / stride; }
};

// A node that works on a window of the signal, with no padding of its own along time.
struct TimedNode {
  Timing timing;
  Node node;  // with a null operator if it does nothing else
  // If its first attribute depends on the frames, the entry that counts them. It is for one unit.
  int shape_axis = kNone;
  // Of a slice: a bound that lies outside this signal, but would cut a longer one.
  int64_t far_bound = 0;
};

// An operator without one is best traced as its decomposition.
bool has_time_rule(const Operator& op);

inline bool is_recurrent(const Node& node) {
  return node.is("lstm") || node.is("gru") || node.is("rnn");
}

// Of each edge of a graph.
struct TimeAxes {
  static constexpr int kPaired = -2;  // it has two

  std::vector<int> axes;          // kNone without one
  std::vector<bool> from_signal;  // otherwise it follows from constants and controls
};

// `constant` gives an edge's value. Throws, naming the operator and the reason, if the node cannot
// stream.
TimedNode time_node(Context& context, const Graph& graph, const Node& node, const TimeAxes& time,
                    const std::function<TensorRef(EdgeId)>& constant);

}  // namespace opdock::core
