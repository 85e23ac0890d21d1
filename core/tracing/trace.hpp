// Recording one call of a block's forward, which gets placeholders instead of tensors.
//
// A trace can be abandoned at any point: it then computes what it has recorded, the placeholders
// stand for those results, and the same forward carries on eagerly. So forward never runs twice for
// one call, and whatever works eagerly works here.
#pragma once

#include <functional>
#include <map>

#include "core/graph/evaluate.hpp"
#include "core/tracing/guard.hpp"

namespace opdock::core {

class Trace {
 public:
  // The context traces until this is finished, abandoned or destroyed. `leaves` must outlive it.
  Trace(Context& context, Inputs leaves, Guard& guard, Dependencies& dependencies);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // From now on it throws where it would be abandoned, and reads no leaf. See `capture`.
  using Keeps = std::function<bool(const Operator& op)>;
  void make_strict(Keeps keeps) {
    is_strict_ = true;
    keeps_ = std::move(keeps);
  }

  // One placeholder for each leaf.
  std::vector<TensorRef> arguments();
  TensorRef parameter(Block& block, std::string_view path);
  // Has each call set the parameter. False if the caller is to set it now: it is new or changes its
  // shape, or the trace has just been abandoned.
  bool write(Block& block, std::string_view path, Tensor& tensor);
  void watch(Block& block);
  void accept_init(const Block& block) { dependencies_.accept_init(block); }

  // These two give false or null if the caller is to do it eagerly: because every input is a
  // constant, or because the trace has just been abandoned.
  bool record(const Operator& op, Inputs inputs, Attributes attributes, Outputs outputs);
  TensorRef to(Tensor& tensor, const Device* device, const char* layout);

  // A real tensor with those elements. It narrows the guard, or else abandons the trace.
  TensorRef read(Tensor& tensor);

  // Whether its values may differ from call to call.
  bool is_traced(Tensor& tensor) const;
  TensorRef placeholder(EdgeId edge, Link link = {});
  // A placeholder for the tape to keep, which does not count as an escape.
  TensorRef save(Tensor& tensor);
  void note_recording() { has_recorded_ = true; }
  std::shared_ptr<const Site> site();

  void set_results(Inputs results);
  // Whether it has done what shows beyond the call: a handle to a placeholder exists outside the
  // trace, or a parameter is to be set.
  bool has_effects() const { return has_escapes() || !writes_.empty(); }
  // Once the results are set: why the graph cannot stand in for the call, or null.
  const char* obstacle() const;
  // Computes the results, and all that escaped placeholders stand for.
  std::vector<TensorRef> abandon(std::string cause);

  bool is_abandoned() const { return !cause_.empty(); }
  const std::string& cause() const { return cause_; }
  Graph& graph() { return graph_; }
  const std::vector<TensorRef>& parameters() const { return parameters_; }

 private:
  friend class Extras;

  using Slot = std::pair<Block*, std::string>;  // a block, and the name of a parameter of its own
  struct Write {
    EdgeId edge;
    Link link;
  };

  EdgeId edge_of(Tensor& tensor);
  // With a gate, if `outside` is tracked.
  EdgeId add_source(const Tensor& outside, Edge::Source source, size_t index, bool is_constant);
  TensorRef source_placeholder(EdgeId edge);
  bool needs_decomposition(const Call& call, const registry::Inference& inference);
  TensorRef guarded_value(EdgeId edge);
  bool has_escapes() const;
  // Of the results, then of the writes.
  std::vector<Link> links() const;

  Context& context_;
  Inputs leaves_;
  Guard& guard_;
  Dependencies& dependencies_;
  Graph graph_;
  std::vector<TensorRef> parameters_;
  std::vector<TensorRef> placeholders_;
  std::vector<TensorRef> saved_;
  std::map<std::pair<Slot, const Device*>, EdgeId> parameter_edges_;
  std::map<Slot, Write> writes_;
  std::map<EdgeId, Ref<Step>> gates_;
  std::vector<Link> result_links_;
  const uint64_t first_order_;  // no step of this trace has a lower one
  const bool began_recording_;
  bool has_recorded_ = false;
  bool is_strict_ = false;
  Keeps keeps_;
  std::unordered_map<const Tensor*, EdgeId> literal_edges_;
  std::vector<int> producers_;  // of each edge
  std::shared_ptr<const Site> last_site_;
  std::string cause_;
};

Tensor& resolve(Context& context, Tensor& placeholder);

// The tensor itself, or what a placeholder stands for. One of the context's own trace abandons
// that.
inline Tensor& real(Context& context, Tensor& tensor) {
  return tensor.placeholder() == nullptr ? tensor : resolve(context, tensor);
}

inline void stop_tracing(Context& context, const char* cause) {
  if (context.trace != nullptr) context.trace->abandon(cause);
}

}  // namespace opdock::core
