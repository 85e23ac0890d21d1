#include "onnx/datum.hpp"

namespace opdock::onnx {
namespace {

// A broadcast view can be of any length at no cost, but reading it cannot.
constexpr int64_t kLongestRead = 1 << 20;

template <class T>
Tensor array_of(const Small& small) {
  const std::vector<T> values(small.values.begin(), small.values.end());
  return small.is_scalar ? array(values, IntList()) : array(values);
}

template <class T>
Shape values_of(const Tensor& tensor) {
  const std::vector<T> values = tensor.to_vector<T>();
  return {values.begin(), values.end()};
}

}  // namespace

Datum Datum::constant(Tensor tensor, std::optional<DType> stated) {
  Datum datum{.tensor = std::move(tensor), .stated = stated};
  const DescView desc = datum.tensor.desc();
  if (Small::holds(desc.dtype()) && desc.rank() <= 1 && desc.elements() <= Small::kLongest) {
    datum.small = to_small(datum.tensor);
  }
  return datum;
}

Tensor to_tensor(const Small& small) {
  if (small.dtype == DType::kBool) return array_of<bool>(small);
  return small.dtype == DType::kInt32 ? array_of<int32_t>(small) : array_of<int64_t>(small);
}

Small to_small(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (!Small::holds(dtype) || tensor.rank() > 1 || tensor.elements() > kLongestRead) {
    fail(OD_INVALID_ARGUMENT, "expected a short list of int32 or int64, but got ", name_of(dtype),
         ' ', tensor.shape());
  }
  return {dtype == DType::kBool    ? values_of<bool>(tensor)
          : dtype == DType::kInt32 ? values_of<int32_t>(tensor)
                                   : values_of<int64_t>(tensor),
          tensor.rank() == 0, dtype};
}

}  // namespace opdock::onnx
