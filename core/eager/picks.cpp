#include "core/eager/picks.hpp"

#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/ops/rules.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

// Finding a place here takes about as long as a kernel takes to copy so many elements.
constexpr int64_t kElementsPerPick = 16;
constexpr int64_t kFewestElements = 4096;

// The indices for each element of `shape`.
Shape read_indices(Context& context, Tensor* indices, Ints shape) {
  const od_value wide = Attribute("dtype", DType::kInt64);
  const od_value whole = Attribute("shape", shape);
  const CoreOperators& ops = context.runtime().ops();
  const TensorRef all = call_eagerly(context, *ops.broadcast_to, *indices, {&whole, 1});
  Shape values(element_count(shape));
  read(context, *call_eagerly(context, *ops.cast, *all, {&wide, 1}),
       std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace

std::optional<Picks> find_picks(Context& context, const Operator& op, Inputs inputs,
                                Attributes attributes) {
  const size_t others = &op == context.runtime().ops().index ? 1 : 2;
  if (inputs.size() <= others || !attributes.empty()) return std::nullopt;
  const Tensor& x = *inputs[0];
  const Descriptor& desc = x.desc();
  if (inputs.size() - others != static_cast<size_t>(desc.rank()) || !x.device().is_host() ||
      desc.is_opaque() || desc.elements() < kFewestElements) {
    return std::nullopt;
  }
  const registry::Inference checked(od_get_api(), Request(op, inputs, attributes).call,
                                    context.runtime().cpu(), context.dispatcher().machine());
  Shape shape;
  for (const Tensor* indices : inputs.subspan(1, desc.rank()))
    shape = ops::broadcast(shape, indices->desc().shape()).value();
  const int64_t count = element_count(shape);
  if (count == 0 || count > desc.elements() / kElementsPerPick) return std::nullopt;

  const int64_t size = size_of(desc.dtype());
  Shape places(count, -desc.span_begin() / size);
  for (int axis = 0; axis < desc.rank(); ++axis) {
    const int64_t extent = desc.extent(axis);
    const Shape indices = read_indices(context, inputs[1 + axis], shape);
    for (int64_t i = 0; i < count; ++i) {
      if (indices[i] < -extent || indices[i] >= extent) return std::nullopt;
      places[i] += desc.offset(axis, indices[i] < 0 ? indices[i] + extent : indices[i]);
    }
  }
  const Shape length{desc.span_bytes() / size};
  return Picks{view_of(*inputs[0], plain_descriptor(raw(desc.dtype()), length, x.device()),
                       desc.span_begin()),
               create(context, OD_INT64, shape, places.data())};
}

}  // namespace opdock::core
