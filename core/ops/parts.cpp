#include "core/ops/parts.hpp"

#include "core/ops/index_list.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/numeric.hpp"

namespace opdock::ops {

Tensor widened(const Tensor& x) {
  return cast(x, x.dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32);
}

Tensor beside(const Tensor& x, const Tensor& constant) {
  return x.is_on_host() ? constant : constant.to_device(x.device());
}

Tensor counting(const Tensor& x, const Size& count, const Size& step) {
  if (count.is_traced() || step.is_traced())
    return beside(x, arange(scalar(0), reshape(integers({step}), {}), count));
  Shape values = index_list(count.example);
  for (int64_t i = 0; i < count.example; ++i) values[i] = i * step.example;
  return beside(x, array(values));
}

Tensor scalar_of(const Size& size, const Tensor& x) {
  if (!size.is_traced()) return scalar(size.example, x);
  return beside(x, cast(reshape(integers({size}), {}), x.dtype()));
}

Tensor along(const Tensor& vector, int64_t axis, int rank) {
  Sizes shape(rank, 1);
  shape[axis] = product_of(vector.sizes());
  return reshape(vector, shape);
}

Tensor filled(const Signature& call, const Tensor& x, double value) {
  x.desc();  // a trace now holds only for these extents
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

// The lookup would take a negative label as counting from the end, so those are moved out of range.
Tensor checked_labels(const Tensor& labels, int64_t count) {
  const Tensor wide = cast(labels, DType::kInt64);
  return gather(counting(wide, count), where(wide < 0, wide - count, wide));
}

Tensor attains(const Tensor& x, const Tensor& extreme) {
  return logical_or(equal(x, extreme), isnan(x));
}

}  // namespace opdock::ops
