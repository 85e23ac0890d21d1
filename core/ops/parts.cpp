#include "core/ops/parts.hpp"

#include "core/ops/index_list.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {

Tensor widened(const Tensor& x) {
  return cast(x, x.dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32);
}

Tensor beside(const Tensor& x, const Tensor& constant) {
  const bool is_host = (x.desc().device()->flags & OD_DEVICE_HOST) != 0;
  return is_host ? constant : constant.to_device(x.device());
}

Tensor counting(const Tensor& x, int64_t count, int64_t step) {
  Shape values = index_list(count);
  for (int64_t i = 0; i < count; ++i) values[i] = i * step;
  return beside(x, array(values));
}

Tensor along(const Tensor& vector, int64_t axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = vector.elements();
  return reshape(vector, shape);
}

Tensor filled(const Signature& call, const Tensor& x, double value) {
  return beside(x, full(call.output().shape(), value, call.output().dtype()));
}

void pass_through(Derivation& call) { call.set(0, call.upstream()); }

Layout gradient_layout(const DescView& x) {
  return x.has_layout() ? x.layout() : Layout::plain(x.rank());
}

Tensor zeros_for(const DescView& x, const Tensor& like) {
  const Layout layout = gradient_layout(x);
  const std::string tag = layout == Layout::plain(x.rank()) ? "plain" : layout.tag();
  return call("copy", {broadcast_to(scalar(0, like), x.shape())}, {{"layout", tag.c_str()}});
}

Tensor attains(const Tensor& x, const Tensor& extreme) {
  return logical_or(equal(x, extreme), isnan(x));
}

}  // namespace opdock::ops
