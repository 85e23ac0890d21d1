// Defining an operator. operator.h has the full contract.
#pragma once

#include <functional>

#include "opdock/cpp/call.hpp"
#include "opdock/cpp/signature.hpp"
#include "opdock/cpp/value.hpp"

namespace opdock {

// What a shape rule reads and answers. An error that the rule throws gets the operator's name.
class Inference : public Signature {
 public:
  Inference(const od_api* api, const od_signature* call, od_inference* inference)
      : Signature(call), api_(api), inference_(inference) {}

  // In a layout of the kernel's choice.
  void add_output(DType dtype, Ints shape) {
    auto desc = sized<od_desc>();
    desc.dtype = raw(dtype);
    desc.rank = static_cast<int32_t>(shape.size());
    desc.shape = shape.data();
    add_output(&desc);
  }
  void add_output(const DescView& desc) { api_->inference_output(inference_, desc.get()); }
  void add_view(const DescView& desc, int64_t offset = 0) {
    api_->inference_view(inference_, desc.get(), offset);
  }
  void cast_input(int index, DType dtype) {
    if (input(index).dtype() != dtype) api_->inference_cast(inference_, index, raw(dtype));
  }
  // The rule itself goes on seeing the caller's value.
  void canonicalize(const Attribute& attribute) {
    api_->inference_attribute(inference_, &attribute);
  }
  // See od_inference_reuse. It gives the first result.
  DescView reuse(const char* op, std::initializer_list<int32_t> inputs) {
    const od_desc* result =
        api_->inference_reuse(inference_, op, inputs.begin(), static_cast<int32_t>(inputs.size()));
    if (result == nullptr) fail(OD_INVALID_ARGUMENT, "the shape rule of ", op, " refuses the call");
    return result;
  }
  // Otherwise a call decomposes only if no kernel accepts it.
  void set_decomposes(bool always) { api_->inference_decomposes(inference_, always ? 1 : 0); }

 private:
  const od_api* api_;
  od_inference* inference_;
};

// What a gradient rule reads and answers; see od_derivation. The Signature has the descriptors.
class Derivation : public Signature {
 public:
  Derivation(const od_api* api, const od_derivation* raw, od_tensor** gradients)
      : Signature(raw->call), api_(api), raw_(raw), gradients_(gradients) {}

  bool wants(int input) const { return input < input_count() && raw_->wanted[input] != 0; }
  Tensor saved_input(int index) const { return saved(raw_->inputs[index], "input ", index); }
  Tensor saved_output(int index = 0) const { return saved(raw_->outputs[index], "output ", index); }
  // Null for zeros.
  Tensor upstream(int output = 0) const { return Tensor::retained(api_, raw_->upstream[output]); }

  // Makes the gradient of an input with make(), if it is wanted.
  template <std::invocable Make>
  void set(int input, const Make& make) {
    if (wants(input)) set(input, Tensor(make()));
  }
  void set(int input, Tensor gradient) {
    if (wants(input)) api_->tensor_release(std::exchange(gradients_[input], gradient.release()));
  }

 private:
  Tensor saved(od_tensor* tensor, const char* kind, int index) const {
    if (tensor == nullptr) fail(OD_FAILED, "its rule reads ", kind, index, ", which `saves` omits");
    return Tensor::retained(api_, tensor);
  }

  const od_api* api_;
  const od_derivation* raw_;
  od_tensor** gradients_;
};

// Entries for OperatorDef::saves, to be joined with |.
inline constexpr uint64_t kSavesNothing = 0;
constexpr uint64_t saves_input(int index) { return OD_SAVE_INPUT(index); }
constexpr uint64_t saves_output(int index = 0) { return OD_SAVE_OUTPUT(index); }

struct AttributeDef {
  std::string name;
  od_kind kind = OD_INT;
  Value fallback{};
  uint32_t flags = 0;
  uint32_t since = 1;

  static AttributeDef required(std::string name, od_kind kind) {
    return {std::move(name), kind, {}, OD_ATTRIBUTE_REQUIRED};
  }
};

struct OperatorDef {
  std::string name;
  std::string summary{};
  int min_inputs = 1;
  int max_inputs = min_inputs;
  std::vector<AttributeDef> attributes{};
  uint32_t flags = 0;
  uint64_t weights = 0;
  uint32_t version = 1;
  std::function<void(Inference&)> infer{};
  std::function<std::vector<Tensor>(const Signature&, const std::vector<Tensor>&)> decompose{};
  std::function<void(Derivation&)> gradient{};
  std::vector<uint64_t> saves{};
};

}  // namespace opdock
