#include "core/streams/analysis/running_sum.hpp"

#include "core/eager/host_data.hpp"
#include "core/gradients/host_call.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {

TensorRef first_total(Context& context, const Descriptor& result, int axis) {
  Shape shape(result.shape().begin(), result.shape().end());
  shape[axis] = 1;
  const DType dtype = is_float(result.dtype()) ? DType::kFloat64 : result.dtype();
  return create(context, plain_descriptor(raw(dtype), shape, context.runtime().cpu()),
                [](std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{}); });
}

// Each round doubles how far back a sum reaches, with operators that are safe for real time.
TensorRef running_sum(Context& context, Tensor& frames, int axis, DType dtype, TensorRef& total) {
  const auto apply = [&](const char* op, std::initializer_list<Tensor*> inputs,
                         std::initializer_list<od_value> attributes) {
    TensorRef result;
    call_or_record(context, context.runtime().op(op), {inputs.begin(), inputs.size()},
                   {attributes.begin(), attributes.size()}, {&result, 1});
    return result;
  };
  const Attribute along("axis", int64_t{axis});
  const auto part = [&](const TensorRef& tensor, int64_t begin, int64_t end) {
    return apply("slice_axis", {tensor.get()},
                 {along, Attribute("begin", begin), Attribute("end", end)});
  };
  const int64_t count = frames.desc().extent(axis);
  TensorRef sums =
      call_or_record(context, "cast", frames, Attribute("dtype", total->desc().dtype()));
  for (int64_t reach = 1; reach < count; reach *= 2) {
    const TensorRef later =
        apply("add", {part(sums, reach, count).get(), part(sums, 0, count - reach).get()}, {});
    sums = apply("concat", {part(sums, 0, reach).get(), later.get()}, {along});
  }
  sums = apply("add", {sums.get(), total.get()}, {});
  total = part(sums, count - 1, count);
  return call_or_record(context, "cast", *sums, Attribute("dtype", dtype));
}

}  // namespace opdock::core
