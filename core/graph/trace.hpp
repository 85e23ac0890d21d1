// Recording one call of a block's forward, which gets placeholders instead of tensors.
//
// A trace can be abandoned at any point: it then computes what it has recorded, the placeholders
// stand for those results, and the same forward carries on eagerly. So forward never runs twice for
// one call, and whatever works eagerly works here.
#pragma once

#include <map>

#include "core/graph/evaluate.hpp"
#include "core/graph/guard.hpp"

namespace opdock::core {

class Trace {
 public:
  // The context traces until this is finished, abandoned or destroyed. `leaves` must outlive it.
  Trace(Context& context, Inputs leaves, Guard& guard, Dependencies& dependencies);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // One placeholder for each leaf.
  std::vector<TensorRef> arguments();
  TensorRef parameter(Block& block, std::string_view path);
  void watch(Block& block);
  void accept_init(const Block& block) { dependencies_.accept_init(block); }

  // These two give false or null if the caller is to do it eagerly: because every input is a
  // constant, or because the trace has just been abandoned.
  bool record(const Operator& op, Inputs inputs, Attributes attributes, Outputs outputs);
  TensorRef to(Tensor& tensor, const Device* device, const char* layout);

  // A real tensor with those elements. It narrows the guard, or else abandons the trace.
  TensorRef read(Tensor& tensor);

  void set_results(Inputs results);
  // Whether a handle to a placeholder exists outside the trace.
  bool has_escapes() const;
  // Computes the results, and all that escaped placeholders stand for.
  std::vector<TensorRef> abandon(std::string cause);

  bool is_abandoned() const { return !cause_.empty(); }
  const std::string& cause() const { return cause_; }
  Graph& graph() { return graph_; }
  const std::vector<TensorRef>& parameters() const { return parameters_; }

 private:
  bool is_traced(Tensor& tensor) const;
  EdgeId edge_of(Tensor& tensor);
  TensorRef placeholder(EdgeId edge);
  std::shared_ptr<const Site> site();
  TensorRef guarded_value(EdgeId edge);

  Context& context_;
  Inputs leaves_;
  Guard& guard_;
  Dependencies& dependencies_;
  Graph graph_;
  std::vector<TensorRef> parameters_;
  std::vector<TensorRef> placeholders_;
  std::map<std::tuple<const Block*, std::string, const Device*>, EdgeId> parameter_edges_;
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
