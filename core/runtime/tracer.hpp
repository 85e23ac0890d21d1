// What a call needs of the trace that its context may be making.
#pragma once

#include "core/runtime/site.hpp"

namespace opdock::core {

class Tracer {
 public:
  // These two give false or null if the caller is to do it eagerly: because every input is a
  // constant, or because the trace has just been abandoned.
  virtual bool add_call(const Operator& op, Inputs inputs, Attributes attributes,
                        Outputs outputs) = 0;
  virtual TensorRef to(Tensor& tensor, const Device* device, const char* layout) = 0;

  // A real tensor with those elements. It narrows the guard, or else abandons the trace.
  virtual TensorRef read(Tensor& tensor) = 0;
  // Whether its values may differ from call to call.
  virtual bool is_traced(Tensor& tensor) const = 0;

  virtual TensorRef placeholder(int32_t edge, Link link) = 0;
  // A placeholder for the tape to keep, which does not count as an escape.
  virtual TensorRef save(Tensor& tensor) = 0;
  // The call is about to be replaced by its decomposition, which is shown plain numbers.
  virtual void note_decomposition(const Operator& op, Inputs inputs, Attributes attributes) = 0;
  virtual void note_recording() = 0;
  virtual std::shared_ptr<const Site> site() = 0;
  virtual bool is_of_block() const { return false; }

  // Computes the results, if they are set, and all that escaped placeholders stand for.
  virtual std::vector<TensorRef> abandon(std::string cause) = 0;

 protected:
  ~Tracer() = default;
};

Tensor& resolve(Context& context, Tensor& placeholder);

// The tensor itself, or what a placeholder stands for. One of the context's own trace abandons
// that.
inline Tensor& real(Context& context, Tensor& tensor) {
  return tensor.placeholder() == nullptr ? tensor : resolve(context, tensor);
}

inline std::vector<TensorRef> real_tensors(Context& context, Inputs tensors) {
  std::vector<TensorRef> reals;
  for (Tensor* tensor : tensors) reals.emplace_back(&real(context, *tensor));
  return reals;
}

inline void stop_tracing(Context& context, const char* cause) {
  if (context.trace != nullptr) context.trace->abandon(cause);
}

}  // namespace opdock::core
