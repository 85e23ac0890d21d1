// Turning one call of a forward, which gets placeholders instead of tensors, into a graph.
//
// A trace can be abandoned at any point: it then computes the graph so far, the placeholders stand
// for those results, and the same forward carries on eagerly. So forward never runs twice for one
// call, and whatever works eagerly works here.
#pragma once

#include <functional>
#include <map>

#include "core/graph/evaluate.hpp"
#include "core/runtime/tracer.hpp"
#include "core/tracing/guard.hpp"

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

  // One placeholder for each leaf.
  std::vector<TensorRef> arguments();

  bool add_call(const Operator& op, Inputs inputs, Attributes attributes, Outputs outputs) final;
  TensorRef to(Tensor& tensor, const Device* device, const char* layout) final;
  TensorRef read(Tensor& tensor) final;
  bool is_traced(Tensor& tensor) const final;
  TensorRef placeholder(EdgeId edge, Link link) final;
  TensorRef save(Tensor& tensor) final;
  void note_recording() final { has_recorded_ = true; }
  std::shared_ptr<const Site> site() final;
  std::vector<TensorRef> abandon(std::string cause) final;

  void set_results(Inputs results);
  // Whether it has done what shows beyond the call: a handle to a placeholder exists outside the
  // trace, or a parameter is to be set.
  bool has_effects() const { return has_escapes() || !assignments_.empty(); }
  // Once the results are set: why the graph cannot stand in for the call, or null.
  const char* obstacle() const;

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
  TensorRef guarded_value(EdgeId edge);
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
  Keeps keeps_;
  std::unordered_map<const Tensor*, EdgeId> literal_edges_;
  std::vector<int> producers_;  // of each edge
  std::shared_ptr<const Site> last_site_;
  std::string cause_;
};

}  // namespace opdock::core
