// The vector loops of losses and optimizers, for float32 and float64.
#pragma once

#include <array>

#include "opdock/cpp/dtype.hpp"

namespace opdock::simd {

// The operands of an optimizer's step. An output may be the very memory of the same input.
struct UpdateOperands {
  std::array<const std::byte*, 3> inputs{};  // the parameter, then its moments
  std::array<std::byte*, 3> outputs{};
  const std::byte* gradient = nullptr;
  const double* settings = nullptr;
};

struct TrainingKernels {
  // Updates the elements from `begin` up to `end`.
  using Update = void (*)(const UpdateOperands& operands, int64_t begin, int64_t end);

  // By the number of moments: plain descent, descent with momentum, and AdamW.
  std::array<Update, 3> update;
  // Of one sample. The gradient is scaled by `weight`.
  double (*cross_entropy)(const std::byte* logits, int64_t classes, int64_t label);
  void (*cross_entropy_gradient)(const std::byte* logits, int64_t classes, int64_t label,
                                 double weight, std::byte* gradient);
};

TrainingKernels find_training_kernels(DType dtype);

}  // namespace opdock::simd
