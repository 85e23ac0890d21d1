#include "core/eager/numbers.hpp"

#include <cmath>

#include "core/eager/host_data.hpp"
#include "opdock/cpp/half.hpp"

namespace opdock::core {
namespace {

// The least magnitude that rounds to infinity.
double first_overflowing(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1.ffep15;
  if (dtype == DType::kBFloat16) return 0x1.ffp127;
  return dtype == DType::kFloat32 ? 0x1.ffffffp127 : INFINITY;
}

}  // namespace

double number_at(DType dtype, const std::byte* elements, int64_t index) {
  const auto element = [&]<class T>(T) { return reinterpret_cast<const T*>(elements)[index]; };
  switch (dtype) {
    case DType::kFloat32:
      return element(float{});
    case DType::kFloat64:
      return element(double{});
    case DType::kFloat16:
      return from_float16(element(uint16_t{}));
    case DType::kBFloat16:
      return from_bfloat16(element(uint16_t{}));
    default:
      break;
  }
  const int64_t size = size_of(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, elements + index * size, size);
  if (!is_signed_integer(dtype)) return static_cast<double>(bits);
  const int64_t spare = 64 - 8 * size;
  return static_cast<double>(static_cast<int64_t>(bits << spare) >> spare);
}

Numbers::Numbers(Context& context, Tensor& tensor) : plain_(&tensor) {
  const Descriptor& desc = tensor.desc();
  if (tensor.device().is_host() && desc.is_plain()) return;
  plain_ =
      create(context, plain_descriptor(raw(desc.dtype()), desc.shape(), context.runtime().cpu()),
             [&](std::span<std::byte> bytes) { read(context, tensor, bytes); });
}

double Numbers::largest_finite_magnitude() const {
  double largest = 0;
  for (int64_t i = 0, count = size(); i < count; ++i) {
    const double magnitude = std::abs((*this)[i]);
    if (magnitude > largest && std::isfinite(magnitude)) largest = magnitude;
  }
  return largest;
}

int64_t Numbers::count_unlike(const Numbers& other, double tolerance) const {
  const int64_t count = size();
  if (count != other.size()) return std::max(count, other.size());
  int64_t unlike = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double own = (*this)[i];
    const double theirs = other[i];
    const bool is_alike = own == theirs || std::abs(own - theirs) <= tolerance ||
                          (std::isnan(own) && std::isnan(theirs));
    unlike += is_alike ? 0 : 1;
  }
  return unlike;
}

std::string overflow_in(Context& context, Tensor& tensor, DType dtype) {
  const double limit = first_overflowing(dtype);
  if (!is_float(tensor.desc().dtype()) || first_overflowing(tensor.desc().dtype()) <= limit)
    return "";
  const double largest = Numbers(context, tensor).largest_finite_magnitude();
  if (largest < limit) return "";
  return text("has a number of magnitude ", largest, ", which ", name_of(dtype), " cannot hold");
}

}  // namespace opdock::core
