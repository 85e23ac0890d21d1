// Recording calls, and asking for gradients. Tensor has attach_grad, backward, grad and detach.
#pragma once

#include "opdock/cpp/call.hpp"

namespace opdock {

// While it lives, this thread's calls are recorded for gradients, and are in training mode.
class Record {
 public:
  explicit Record(bool training = true) : Record(true, training) {}
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;
  ~Record() {
    context_.set_recording(was_recording_);
    context_.set_training(was_training_);
  }

 protected:
  Record(bool recording, bool training) {
    context_.set_recording(recording);
    context_.set_training(training);
  }

 private:
  const ContextScope& context_ = ContextScope::current();
  bool was_recording_ = context_.recording();
  bool was_training_ = context_.training();
};

// While it lives, they are not recorded. The training mode stays.
class Pause : Record {
 public:
  Pause() : Record(false, ContextScope::current().training()) {}
};

// See od_gradients. `upstream` is empty, or has a tensor or a null one for each output.
inline std::vector<Tensor> grad(const Tensors& outputs, const Tensors& inputs,
                                const Tensors& upstream = {}, bool keep_record = false) {
  if (upstream.count() != 0 && upstream.count() != outputs.count()) {
    fail(OD_INVALID_ARGUMENT, "grad: there are ", outputs.count(), " outputs, but ",
         upstream.count(), " upstream gradients");
  }
  const ContextScope& context = ContextScope::current();
  std::vector<od_tensor*> raw(inputs.count());
  std::vector<Tensor> results;
  results.reserve(raw.size());
  check(context.api(), context.api()->gradients(context.get(), outputs.data(),
                                                upstream.count() != 0 ? upstream.data() : nullptr,
                                                outputs.count(), inputs.data(), inputs.count(),
                                                keep_record ? OD_KEEP_RECORD : 0, raw.data()));
  for (od_tensor* tensor : raw) results.emplace_back(context.api(), tensor);
  return results;
}

}  // namespace opdock
