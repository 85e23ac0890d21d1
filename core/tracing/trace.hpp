// Turning one call of a forward, which gets placeholders instead of tensors, into a graph.
//
// A trace can be abandoned at any point: it then computes the graph so far, the placeholders stand
// for those results, and the same forward carries on eagerly. So forward never runs twice for one
// call, and whatever works eagerly works here.
//
// An open trace also records how its graph follows from the extents of its arguments. Where data
// decides a size, it has the segment so far run, and goes on with the results.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "core/graph/evaluate.hpp"
#include "core/runtime/tracer.hpp"
#include "core/tracing/guard.hpp"
#include "core/tracing/segment.hpp"
#include "core/tracing/size_tracer.hpp"

namespace opdock::core {

class Trace : public Tracer {
 public:
  // The context traces until this is finished, abandoned or destroyed. `leaves` must outlive it.
  Trace(Context& context, Inputs leaves, Guard& guard);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  virtual ~Trace();

  // From now on it throws where it would be abandoned, and reads no leaf. See `capture`.
  using Keeps = std::function<bool(const Operator& op)>;
  void make_strict(Keeps keeps) {
    is_strict_ = true;
    keeps_ = std::move(keeps);
  }
  // Whether its graph leaves the runtime, so that no policy has a say in it.
  bool is_for_export = false;

  // What hides how a result follows from the length of a signal is then recorded as it is called:
  // ranges and constants that are spread out, and padding in every mode.
  void show_lengths() { shows_lengths_ = true; }

  // None, or for each leaf its extents that never vary.
  using Declared = std::vector<std::optional<Shape>>;
  // Makes it open. Before `arguments`.
  void follow_sizes(Declared declared) { declared_ = std::move(declared); }
  // Plans and runs a segment and its cut, which adds to `carried`. It gives what the cut gave.
  using RunSegment = std::function<OwnedValue(Segment segment)>;
  void allow_cuts(Carried& carried, RunSegment run);
  // From now on it reads no elements of an argument unless it must, since they change on each call.
  void distrust_arguments() { trusts_arguments_ = false; }

  // One placeholder for each leaf.
  std::vector<TensorRef> arguments();

  bool add_call(const Operator& op, Inputs inputs, Attributes attributes, Outputs outputs) final;
  TensorRef to(Tensor& tensor, const Device* device, const char* layout) final;
  TensorRef read(Tensor& tensor) final;
  bool is_traced(Tensor& tensor) const final;
  TensorRef placeholder(EdgeId edge, Link link) final;
  TensorRef save(Tensor& tensor) final;
  void note_decomposition(const Operator& op, Inputs inputs, Attributes attributes) final;
  void note_recording() final { has_recorded_ = true; }
  std::shared_ptr<const Site> site() final;
  std::vector<TensorRef> abandon(std::string cause) final;

  // These are the functions of the ABI that have the same names.
  od_size tensor_size(Tensor& tensor, int axis);
  void tensor_read_sizes(Tensor& tensor, std::span<od_size> sizes);
  bool tensor_is_readable(Tensor& tensor);
  SizeTracer& sizes() { return sizes_; }

  // The traced sizes among the attributes of the call that the host is making.
  struct SizedCall {
    const od_value* attributes = nullptr;
    std::span<const SizeUse> uses{};
  };
  SizedCall sized_call;

  bool may_cut() const;
  // Ends the segment. Gives what `run` makes of `operands`, with placeholders for its tensors.
  OwnedValue cut(Inputs operands, decltype(Cut::run) run);

  void set_results(Inputs results);
  // Whether it has done what shows beyond the call: a handle to a placeholder exists outside the
  // trace, or a parameter is to be set.
  bool has_effects() const { return has_escapes() || !assignments_.empty(); }
  // Once the results are set: why the graph cannot stand in for the call, or null.
  const char* obstacle() const;
  // Once the results are set, and there is no obstacle. It takes the graph.
  Segment last_segment();
  bool has_cuts() const { return cuts_ > 0; }
  // Whether what it has done so far, it would do at any size.
  bool holds_at_any_size();
  bool is_open() const { return declared_.has_value(); }
  // The leaves that the operands of the last call that a shape rule refused follow from.
  const std::vector<int>& leaves_behind_error() const { return leaves_behind_error_; }

  bool is_abandoned() const { return !cause_.empty(); }
  const std::string& cause() const { return cause_; }
  Graph& graph() { return graph_; }
  const std::vector<TensorRef>& parameters() const { return parameters_; }

 protected:
  static constexpr const char* kKeepsTensor = "it keeps a tensor beyond the call";

  // A tensor that is to be stored somewhere once it has values.
  struct Assignment {
    EdgeId edge;
    Link link;
    std::function<void(TensorRef)> store;
  };

  EdgeId edge_of(Tensor& tensor);
  // With a gate, if `outside` is tracked.
  EdgeId add_source(const Tensor& outside, Edge::Source source, size_t index, bool is_constant);
  TensorRef source_placeholder(EdgeId edge);
  // Of the results, then of the assignments.
  std::vector<Link> links() const;

  Context& context_;
  Inputs leaves_;
  Graph graph_;
  std::vector<TensorRef> parameters_;
  std::vector<Assignment> assignments_;
  std::map<EdgeId, Ref<TapeEntry>> gates_;
  const bool began_recording_;

 private:
  bool needs_decomposition(const Call& call, const registry::Inference& inference);
  void add_node(Node node, Outputs outputs);
  void cut_at_call(const Node& node, Inputs inputs, Outputs outputs);
  void note_error(const Node& node);

  // What it takes to compute an edge from literals, and from arguments that a guard can hold.
  struct Recipe {
    std::set<int> nodes;
    std::set<int> arguments;
    bool has_sizes = false;
  };
  std::optional<Recipe> recipe_of(EdgeId edge) const;
  TensorRef guarded_value(EdgeId edge);
  // Null unless `tensor` follows from traced sizes and literals alone, on the CPU. Then `device`
  // computes it too, which takes no transfer.
  TensorRef remade_on(const Device& device, Tensor& tensor);

  bool is_own(const Tensor& tensor) const {
    return tensor.placeholder() != nullptr && tensor.placeholder()->trace == this;
  }
  bool varies(EdgeId edge) const { return edge < std::ssize(varies_) && varies_[edge]; }
  void mark_varying(EdgeId edge);
  // Null if the leaf may have any shape.
  const Shape* declared_shape(int leaf) const;
  void guard_described();
  std::vector<Tensor*> operands() const;
  bool has_escapes() const;
  // Whether the tape behind the results and assignments was all recorded in this trace.
  bool has_closed_tape() const;

  Guard& guard_;
  std::vector<TensorRef> placeholders_;
  std::vector<TensorRef> saved_;
  std::vector<Link> result_links_;
  const uint64_t first_order_;  // no tape entry of this trace has a lower one
  bool has_recorded_ = false;
  bool is_strict_ = false;
  bool shows_lengths_ = false;
  Keeps keeps_;
  std::unordered_map<const Tensor*, EdgeId> literal_edges_;
  std::vector<int> producers_;  // of each edge
  std::shared_ptr<const Site> last_site_;
  std::string cause_;

  SizeTracer sizes_;
  Carried* carried_ = nullptr;  // null unless it may be cut
  RunSegment run_segment_;
  std::optional<Declared> declared_;
  bool trusts_arguments_ = true;
  std::vector<bool> varies_;  // of each edge, up to the last that does
  size_t first_node_ = 0;     // of this segment
  size_t cuts_ = 0;
  Slots live_slots_;  // what earlier segments gave, and may still be read
  OwnedValue given_;  // by the last cut, with null tensors
  bool has_effect_nodes_ = false;
  bool has_failed_cut_ = false;
  std::vector<int> leaves_behind_error_;
};

}  // namespace opdock::core
