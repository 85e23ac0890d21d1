// One run of one node: where its inputs are, and where its outputs go.
#pragma once

#include <forward_list>
#include <functional>

#include "onnx/device.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::onnx {

inline constexpr int kNoSlot = -1;

// A constant, the value in a slot, or an optional input that is left out.
struct Source {
  std::shared_ptr<const Datum> constant{};
  int slot = kNoSlot;
  bool dies = false;   // an earlier node computed it, and nothing else reads it from here on
  int parameter = -1;  // the one that it is, or is a conversion or a view of

  explicit operator bool() const { return constant != nullptr || slot != kNoSlot; }
  // Makes the tensor of a value that has only the small form.
  const Tensor& tensor(std::span<Datum> slots) const;
  const Datum& datum(std::span<Datum> slots) const { return constant ? *constant : slots[slot]; }
};

// What all the nodes of one call of a model share.
struct ModelCall {
  const Block* model = nullptr;  // null while it is being loaded
  bool is_steering = false;      // within a node that runs between two segments of the plan
  // Where it stands in the noise of the nodes that have a seed.
  Tensor seeded_calls{};  // how many came before this one
  uint64_t draws = 0;
  std::string device{};  // empty for the CPU
};

class NodeCall {
 public:
  NodeCall(std::span<const Source> inputs, std::span<const int> outputs, std::span<Datum> slots,
           ModelCall& model_call)
      : inputs_(inputs),
        outputs_(outputs),
        slots_(slots),
        model_call_(model_call),
        is_on_device_(!model_call.device.empty() &&
                      std::ranges::any_of(inputs, [&](const Source& input) {
                        return input && needs_device(input.datum(slots));
                      })) {}

  ModelCall& model_call() const { return model_call_; }

  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return outputs_.size(); }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }

  // These need has(input).
  const Datum& datum(size_t input) const { return inputs_[input].datum(slots_); }
  const Tensor& tensor(size_t input) const {
    return is_on_device_ ? tensor_on_device(input) : inputs_[input].tensor(slots_);
  }
  // In the model, where a 16-bit float is still one after it has been widened.
  DType dtype(size_t input) const {
    const Datum& own = datum(input);
    return own.stated.value_or(own.small ? own.small->dtype : tensor(input).dtype());
  }
  bool dies(size_t input) const { return inputs_[input].dies; }
  // Hands over the graph's own handle if the input dies, so that `update` can write in place. The
  // input must not be used again.
  Tensor take(size_t input);

  // An input as integers, which last as long as this call. Empty if it is left out.
  Ints ints(size_t input);
  // The same for an input of one element, which must be there.
  int64_t integer(size_t input);
  // Those two for an input that may differ from one size to the next.
  const Sizes& sizes(size_t input);
  Size size(size_t input);

  bool wants(size_t output) const {
    return output < outputs_.size() && outputs_[output] != kNoSlot;
  }
  void give(Datum datum, size_t output = 0) {
    if (!wants(output)) return;
    datum.copies.reset();
    slots_[outputs_[output]] = std::move(datum);
  }
  void give(Tensor tensor, size_t output = 0) { give(Datum{std::move(tensor)}, output); }
  void give(Small small, size_t output = 0) { give(Datum{{}, std::move(small)}, output); }
  // For a result whose dtype need not be that of the first float input.
  void give_as(DType dtype, const Tensor& tensor, size_t output = 0);

 private:
  const Tensor& tensor_on_device(size_t input) const;

  std::span<const Source> inputs_;
  std::span<const int> outputs_;
  std::span<Datum> slots_;
  ModelCall& model_call_;
  bool is_on_device_;
  std::vector<Shape> read_;
  std::forward_list<Sizes> read_sizes_;
  mutable std::map<size_t, Tensor> brought_;
};

// What a node does, with its attributes bound. Many threads may run one at once.
using Step = std::function<void(NodeCall& io)>;
// Runs a step as a part of the node `io`, on inputs of its own. One without a tensor is left out.
std::vector<Datum> run_within(const NodeCall& io, const Step& step, std::vector<Datum> inputs,
                              size_t output_count = 1);

// A Step for when every input is Small. It gives nothing in any case that is not plain shape
// arithmetic, mistakes included; the Step then runs.
using HostStep = std::function<std::optional<Small>(NodeCall& io)>;

}  // namespace opdock::onnx
