// The C functions of traced sizes.
#include "core/api/boundary.hpp"
#include "core/api/sized_attributes.hpp"

using namespace opdock::core;

SizedAttributes::SizedAttributes(Context& context, Attributes all)
    : plain_(all.begin(), all.end()) {
  const auto sizes_in = [](const od_value& value) {
    return given(value.as.sizes, value.kind == OD_SIZE ? 1 : value.count, "an attribute's sizes");
  };
  size_t count = 0;
  for (const od_value& value : all) count += is_sized(value) ? sizes_in(value).size() : 0;
  integers_.reserve(count);

  BlockTrace* trace = BlockTrace::of(context);
  for (int attribute = 0; attribute < std::ssize(all); ++attribute) {
    if (!is_sized(all[attribute])) continue;
    const int64_t* first = integers_.data() + integers_.size();
    for (int element = 0; const od_size size : sizes_in(all[attribute])) {
      const SizeRef known = trace != nullptr ? trace->sizes().resolve(size) : SizeRef{size.example};
      integers_.push_back(known.value);
      if (known.id != kNone) uses_.push_back({attribute, element, known.id});
      ++element;
    }
    od_value& value = plain_[attribute];
    value = value.kind == OD_SIZE ? od_value{value.key, OD_INT, 0, {.integer = *first}}
                                  : od_value{value.key, OD_INTS, value.count, {.integers = first}};
  }
  if (trace != nullptr)
    noted_.emplace(trace->sized_call, Trace::SizedCall{plain_.data(), span_of(uses_)});
}

od_error* od_tensor_size(od_context* context, od_tensor* tensor, int32_t axis, od_size* size) {
  return entering(context, [&](Context& own) {
    od_size& slot = result_slot(size);
    const Descriptor& desc = unwrap(tensor).desc();
    if (axis < 0 || axis >= desc.rank())
      opdock::fail(OD_OUT_OF_RANGE, "shape ", desc.shape(), " has no axis ", axis);
    BlockTrace* trace = BlockTrace::of(own);
    slot = trace != nullptr ? trace->tensor_size(unwrap(tensor), axis)
                            : od_size{od_tensor_desc(tensor)->shape[axis], 0};
  });
}

od_error* od_tensor_read_sizes(od_context* context, od_tensor* tensor, od_size* sizes,
                               int64_t count) {
  return entering(context, [&](Context& own) {
    using opdock::DType;
    const std::span<od_size> slots = given(sizes, count, "the place for the sizes");
    const Descriptor& desc = unwrap(tensor).desc();
    const DType dtype = desc.dtype();
    if (dtype != DType::kInt64 && dtype != DType::kInt32 && dtype != DType::kBool)
      opdock::fail(OD_WRONG_TYPE, "sizes are int64, int32 or bool, not ", name_of(dtype));
    if (count != desc.elements())
      opdock::fail(OD_INVALID_ARGUMENT, "shape ", desc.shape(), " does not hold ", count, " sizes");
    if (BlockTrace* trace = BlockTrace::of(own))
      return trace->tensor_read_sizes(unwrap(tensor), slots);
    std::ranges::transform(read_integers(own, real(own, unwrap(tensor))), slots.begin(),
                           [](int64_t value) {
                             return od_size{value, 0};
                           });
  });
}

int32_t od_tensor_is_readable(od_context* context, od_tensor* tensor) {
  bool is_readable = false;
  od_error_release(entering(context, [&](Context& own) {
    BlockTrace* trace = BlockTrace::of(own);
    Tensor& asked = unwrap(tensor);
    is_readable = trace == nullptr || trace->tensor_is_readable(asked);
  }));
  return is_readable ? 1 : 0;
}

od_error* od_size_compute(od_context* context, od_size_op op, od_size a, od_size b,
                          od_size* result) {
  return entering(context, [&](Context& own) {
    od_size& slot = result_slot(result);
    if (op > OD_SIZE_LESS) opdock::fail(OD_INVALID_ARGUMENT, "there is no size operation ", op);
    const std::optional<int64_t> value = opdock::compute_size(op, a.example, b.example);
    if (!value) opdock::fail(OD_INVALID_ARGUMENT, "a size of ", a.example, " is divided by zero");
    BlockTrace* trace = BlockTrace::of(own);
    slot = trace != nullptr ? trace->sizes().compute(op, a, b, *value) : od_size{*value, 0};
  });
}

od_error* od_size_value(od_context* context, od_size size, int64_t* value) {
  return entering(context, [&](Context& own) {
    int64_t& slot = result_slot(value);
    if (BlockTrace* trace = BlockTrace::of(own)) trace->sizes().guard(size);
    slot = size.example;
  });
}
