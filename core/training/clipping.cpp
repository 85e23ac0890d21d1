#include "core/training/clipping.hpp"

#include <cmath>

#include "opdock/cpp/numeric.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::core {
namespace {

opdock::Tensor wrapper_of(Tensor& tensor) {
  return opdock::Tensor::retained(od_get_api(), &tensor);
}
TensorRef unwrapped(opdock::Tensor tensor) {
  return {static_cast<Tensor*>(tensor.release()), false};
}

}  // namespace

double clip_norm(Context& context, std::vector<TensorRef>& gradients, double most) {
  constexpr double kSlack = 1e-6;  // PyTorch's
  const ContextScope scope(od_get_api(), &context);
  // A device is waited for only once all are enqueued.
  std::vector<opdock::Tensor> squares;
  for (const TensorRef& gradient : gradients) {
    if (!gradient) continue;
    const DType dtype = gradient->desc().dtype();
    const opdock::Tensor wide =
        cast(wrapper_of(*gradient), size_of(dtype) == 2 ? DType::kFloat32 : dtype);
    squares.push_back(cast(sum(wide * wide), DType::kFloat64));
  }
  double total = 0;
  for (const opdock::Tensor& each : squares) total += each.item<double>();
  const double length = std::sqrt(total);
  if (length + kSlack <= most) return length;
  std::vector<TensorRef> scaled = gradients;
  for (TensorRef& gradient : scaled) {
    if (gradient) gradient = unwrapped(wrapper_of(*gradient) * (most / (length + kSlack)));
  }
  gradients.swap(scaled);
  return length;
}

TensorRef clipped_and_decayed(Context& context, Tensor& gradient, double most, Tensor& parameter,
                              double decay) {
  const ContextScope scope(od_get_api(), &context);
  opdock::Tensor result = wrapper_of(gradient);
  if (most > 0) result = clip(result, -most, most);
  if (decay > 0) result += wrapper_of(parameter).detach() * decay;
  return unwrapped(std::move(result));
}

}  // namespace opdock::core
