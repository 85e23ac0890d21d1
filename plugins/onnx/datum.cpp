#include "onnx/datum.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::onnx {
namespace {

// A broadcast view can be of any length at no cost, but reading it cannot.
constexpr int64_t kLongestRead = 1 << 20;

template <class T>
Tensor array_of(const Small& small) {
  const Shape numbers = examples_of(small.values);
  const std::vector<T> values(numbers.begin(), numbers.end());
  return small.is_scalar ? array(values, IntList()) : array(values);
}

template <class T>
Shape elements_of(const Tensor& tensor) {
  const std::vector<T> values = tensor.to_vector<T>();
  return {values.begin(), values.end()};
}

}  // namespace

Datum Datum::constant(Tensor tensor, std::optional<DType> stated) {
  Datum datum{.tensor = std::move(tensor), .stated = stated};
  if (!is_real(datum.tensor) || !datum.tensor.is_on_host()) return datum;
  const DescView desc = datum.tensor.desc();
  if (Small::holds(desc.dtype()) && desc.rank() <= 1 && desc.elements() <= Small::kLongest) {
    datum.small = Small{sizes_of(read_list(datum.tensor)), desc.rank() == 0, desc.dtype()};
  }
  return datum;
}

Tensor to_tensor(const Small& small) {
  if (small.is_traced()) {
    const Tensor list = cast(integers(small.values), small.dtype);
    return small.is_scalar ? reshape(list, {}) : list;
  }
  if (small.dtype == DType::kBool) return array_of<bool>(small);
  return small.dtype == DType::kInt32 ? array_of<int32_t>(small) : array_of<int64_t>(small);
}

void check_list(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (!Small::holds(dtype) || tensor.rank() > 1 || tensor.elements() > kLongestRead) {
    fail(OD_INVALID_ARGUMENT, "expected a short list of int32 or int64, but got ", name_of(dtype),
         ' ', tensor.shape());
  }
}

Shape read_list(const Tensor& tensor) {
  check_list(tensor);
  return tensor.dtype() == DType::kBool    ? elements_of<bool>(tensor)
         : tensor.dtype() == DType::kInt32 ? elements_of<int32_t>(tensor)
                                           : elements_of<int64_t>(tensor);
}

}  // namespace opdock::onnx
