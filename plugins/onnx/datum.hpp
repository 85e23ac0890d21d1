// What flows along a graph's edges.
#pragma once

#include "opdock/cpp/tensor.hpp"

namespace opdock::onnx {

constexpr bool is_16_bit_float(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

// A scalar or a short list of int64, int32 or bool. Shapes, axes and bounds take this form, so
// working with them runs no kernel and never waits for a device.
struct Small {
  static constexpr int64_t kLongest = 64;
  static constexpr bool holds(DType dtype) {
    return dtype == DType::kInt64 || dtype == DType::kInt32 || dtype == DType::kBool;
  }

  bool is_traced() const { return std::ranges::any_of(values, &Size::is_traced); }

  Sizes values;
  bool is_scalar = false;
  DType dtype = DType::kInt64;
};

class DeviceCopies;

// A tensor in either form or in both, or else a sequence of tensors.
struct Datum {
  // In both forms where it can be, so that no call has to convert it.
  static Datum constant(Tensor tensor, std::optional<DType> stated = {});

  Tensor tensor{};
  std::optional<Small> small{};
  std::shared_ptr<const std::vector<Tensor>> sequence{};
  // The dtype in the model of a float32, which may stand for a 16-bit float; see precision.hpp.
  std::optional<DType> stated{};
  const std::string* parameter = nullptr;  // the name of the one that it is
  int bits = 8;                            // 4 if its bytes are known to hold integers of 4 bits
  std::shared_ptr<DeviceCopies> copies{};  // only in a Source's constant
};

Tensor to_tensor(const Small& small);
// Throws unless it is a scalar or a list, of a dtype that Small holds.
void check_list(const Tensor& tensor);
Shape read_list(const Tensor& tensor);

// Whether it has elements already, rather than standing for those of a traced call.
inline bool is_real(const Tensor& tensor) { return tensor.storage_id() != 0; }

// A number from an attribute, as an operand. Its float32 tensor is made once, at load.
class Coefficient {
 public:
  explicit Coefficient(double value) : value_(value), usual_(scalar(value)) {}

  double value() const { return value_; }
  Tensor beside(const Tensor& x) const {
    const DescView desc = x.outline();
    const bool is_usual =
        desc.dtype() == DType::kFloat32 && desc.device() == usual_.desc().device();
    return is_usual ? usual_ : scalar(value_, x);
  }

 private:
  double value_;
  Tensor usual_;
};

}  // namespace opdock::onnx
