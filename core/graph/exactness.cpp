#include "core/graph/exactness.hpp"

#include <bit>
#include <cmath>

#include "core/graph/evaluate.hpp"
#include "core/memory/stowage.hpp"

namespace opdock::core {
namespace {

// These two give the bits that would be lost, if any. They have no branch, so loops vectorize.
uint32_t lost_in_bfloat16(float x) { return std::bit_cast<uint32_t>(x) & 0xFFFFU; }

uint32_t lost_in_float16(float x) {
  constexpr uint32_t kLeastNormal = std::bit_cast<uint32_t>(0x1p-14F);
  constexpr uint32_t kLargest = std::bit_cast<uint32_t>(65504.0F);
  const auto bits = std::bit_cast<uint32_t>(std::abs(x));
  // The last place of a half is that of float16's subnormal numbers.
  const auto rounded = std::bit_cast<uint32_t>(std::abs(x) + 0.5F - 0.5F);
  return (bits & 0x1FFFU) | (bits > kLargest ? 1U : 0U) |
         (bits < kLeastNormal ? bits ^ rounded : 0U);
}

template <class Fault>
bool has_none(std::span<const float> values, const Fault& fault) {
  constexpr size_t kAtOnce = 256;
  for (; values.size() >= kAtOnce; values = values.subspan(kAtOnce)) {
    uint32_t found = 0;
    for (size_t i = 0; i < kAtOnce; ++i) found |= fault(values[i]);
    if (found != 0) return false;
  }
  return std::ranges::none_of(values, fault);
}

std::span<const float> floats_of(const Tensor& weight) {
  const Descriptor& desc = weight.desc();
  return {reinterpret_cast<const float*>(weight.data() + desc.span_begin()),
          desc.span_bytes() / sizeof(float)};
}

std::optional<DType> scan(const Tensor& weight) {
  const std::span<const float> values = floats_of(weight);
  if (has_none(values, [](float x) { return lost_in_bfloat16(x); })) return DType::kBFloat16;
  if (has_none(values, [](float x) { return lost_in_float16(x); })) return DType::kFloat16;
  return std::nullopt;
}

}  // namespace

// A view's gaps count too, which at worst leaves it wide. A thin slice is not worth reading them.
std::optional<DType> exact_16_bit_dtype(const Tensor& weight) {
  constexpr int64_t kMostSpread = 8;
  const Descriptor& desc = weight.desc();
  if (desc.is_opaque() || desc.span_bytes() > kMostSpread * desc.bytes()) return std::nullopt;
  const Loan loan(weight.storage());
  if (!loan.has_effect() || desc.span_bytes() != weight.storage().bytes()) return scan(weight);
  if (!loan.exact_dtype()) loan.exact_dtype().emplace(scan(weight));
  return *loan.exact_dtype();
}

bool is_below(const Tensor& weight, float limit) {
  const Loan loan(weight.storage());
  return has_none(floats_of(weight), [limit](float x) { return std::abs(x) < limit ? 0U : ~0U; });
}

bool allow_narrowed_weights(Context& context, const Graph& graph,
                            std::span<const TensorRef> parameters) {
  return std::ranges::all_of(graph.narrowed, [&](const std::pair<EdgeId, EdgeId>& weight) {
    const EdgeValues values =
        evaluate_constants(context, graph, graph.folded, parameters, {weight.first});
    return exact_16_bit_dtype(*values[weight.first]) == graph.desc(weight.second).dtype();
  });
}

}  // namespace opdock::core
