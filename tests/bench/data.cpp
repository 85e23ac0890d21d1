#include "bench/data.hpp"

#include <cmath>
#include <random>

namespace opdock::bench {
namespace {

int64_t plain_offset(Ints shape, Ints index) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return offset;
}

}  // namespace

float Noise::operator()(Ints index) const { return (*this)[plain_offset(shape, index)]; }

std::vector<float> Noise::values() const {
  std::vector<float> all(element_count(shape));
  const int64_t count = std::ssize(all);
#pragma omp parallel for if (count > 100'000)
  for (int64_t i = 0; i < count; ++i) all[i] = (*this)[i];
  return all;
}

Tensor Noise::tensor(const std::string& layout) const {
  return array(values(), shape).to_layout(layout);
}

void verify(const Tensor& result, const Shape& shape,
            const std::function<double(const Shape& index)>& expected, double tolerance) {
  constexpr int64_t kSample = 20'000;
  if (result.shape() != shape) fail(OD_FAILED, "the shape is ", result.shape(), ", not ", shape);
  const od_operand memory = result.expose();
  const float* first = static_cast<const float*>(memory.buffer) + memory.offset / sizeof(float);
  const DescView desc = result.desc();
  const int64_t count = desc.elements();
  std::mt19937_64 engine(count);
  Shape index(shape.size());
  for (int64_t i = 0; i < std::min(count, kSample); ++i) {
    int64_t rest = count <= kSample || i == 0 ? count - 1 - i : engine() % count;
    int64_t offset = 0;
    for (int axis = desc.rank() - 1; axis >= 0; rest /= shape[axis--]) {
      index[axis] = rest % shape[axis];
      offset += desc.offset(axis, index[axis]);
    }
    const double wanted = expected(index);
    if (!(std::abs(first[offset] - wanted) <= tolerance)) {
      fail(OD_FAILED, "element ", index, " is ", first[offset], ", not ", wanted);
    }
  }
}

void verify(const Tensor& result, const Tensor& expected, double tolerance) {
  const Shape shape = expected.shape();
  const std::vector<float> values = expected.to_vector<float>();
  verify(
      result, shape, [&](const Shape& index) { return values[plain_offset(shape, index)]; },
      tolerance);
}

}  // namespace opdock::bench
