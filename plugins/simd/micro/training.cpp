#include "simd/micro/training.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/training.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE Vec<T> rounded(double value) {
  return splat(static_cast<T>(value));
}

template <class T, bool kHasMomentum>
void sgd(const UpdateOperands& operands, int64_t begin, int64_t end) {
  const UpdateOperands at = operands;  // a copy, which no store can alias
  const Vec<T> rate = rounded<T>(at.settings[0]);
  const Vec<T> decay = rounded<T>(at.settings[1]);
  const Vec<T> momentum = rounded<T>(at.settings[2]);
  const bool looks_ahead = at.settings[3] != 0;
  for_each_vector<T>(begin, end, [&](auto place) HWY_ATTR {
    const Vec<T> parameter = place.load(at.inputs[0]);
    Vec<T> direction = hn::MulAdd(decay, parameter, place.load(at.gradient));
    if (kHasMomentum) {
      const Vec<T> velocity = hn::MulAdd(momentum, place.load(at.inputs[1]), direction);
      place.store(velocity, at.outputs[1]);
      direction = looks_ahead ? hn::MulAdd(momentum, velocity, direction) : velocity;
    }
    place.store(hn::NegMulAdd(rate, direction, parameter), at.outputs[0]);
  });
}

template <class T>
void adamw(const UpdateOperands& operands, int64_t begin, int64_t end) {
  const UpdateOperands at = operands;
  const double rate = at.settings[0];
  const double beta1 = at.settings[2];
  const double beta2 = at.settings[3];
  const double step = at.settings[5];
  const Vec<T> kept = rounded<T>(1 - rate * at.settings[1]);
  const Vec<T> stride = rounded<T>(rate / (1 - std::pow(beta1, step)));
  const Vec<T> unbias = rounded<T>(1 / std::sqrt(1 - std::pow(beta2, step)));
  const Vec<T> epsilon = rounded<T>(at.settings[4]);
  const Vec<T> old_mean = rounded<T>(beta1);
  const Vec<T> new_mean = rounded<T>(1 - beta1);
  const Vec<T> old_variance = rounded<T>(beta2);
  const Vec<T> new_variance = rounded<T>(1 - beta2);
  for_each_vector<T>(begin, end, [&](auto place) HWY_ATTR {
    const Vec<T> gradient = place.load(at.gradient);
    const Vec<T> mean = hn::MulAdd(old_mean, place.load(at.inputs[1]), hn::Mul(new_mean, gradient));
    const Vec<T> variance = hn::MulAdd(old_variance, place.load(at.inputs[2]),
                                       hn::Mul(hn::Mul(new_variance, gradient), gradient));
    const Vec<T> direction = hn::Div(mean, hn::MulAdd(hn::Sqrt(variance), unbias, epsilon));
    const Vec<T> decayed = hn::Mul(kept, place.load(at.inputs[0]));
    place.store(hn::NegMulAdd(stride, direction, decayed), at.outputs[0]);
    place.store(mean, at.outputs[1]);
    place.store(variance, at.outputs[2]);
  });
}

template <class T>
double cross_entropy(const std::byte* logits, int64_t classes, int64_t label) {
  const Spread spread = spread_of<T>(logits, classes, nullptr);
  return std::log(spread.total) + (spread.largest - reinterpret_cast<const T*>(logits)[label]);
}

template <class T>
void cross_entropy_gradient(const std::byte* logits, int64_t classes, int64_t label, double weight,
                            std::byte* gradient) {
  const double total = spread_of<T>(logits, classes, gradient).total;
  T& labelled = reinterpret_cast<T*>(gradient)[label];
  const double own = weight * (labelled / total - 1);
  const Vec<T> scale = rounded<T>(weight / total);
  for_each_vector<T>(0, classes, [&](auto place) HWY_ATTR {
    place.store(hn::Mul(place.load(gradient), scale), gradient);
  });
  labelled = static_cast<T>(own);
}

template <class T>
TrainingKernels kernels_of() {
  return {{sgd<T, false>, sgd<T, true>, adamw<T>}, cross_entropy<T>, cross_entropy_gradient<T>};
}

TrainingKernels training_kernels(DType dtype) {
  return dtype == DType::kFloat32 ? kernels_of<float>() : kernels_of<double>();
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(training_kernels);

TrainingKernels find_training_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(training_kernels)(dtype);
}

}  // namespace opdock::simd
#endif
