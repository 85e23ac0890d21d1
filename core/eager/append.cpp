#include "core/eager/append.hpp"

#include "core/eager/call.hpp"
#include "core/memory/room.hpp"
#include "core/reports/explain.hpp"

namespace opdock::core {
namespace {

// Null if the attributes are wrong, which the shape rule then reports.
std::optional<int> axis_of(Attributes attributes, int rank) {
  int64_t axis = 0;
  if (!attributes.empty()) {
    const od_value& value = attributes[0];
    if (attributes.size() > 1 || std::strcmp(value.key, "axis") != 0) return std::nullopt;
    if (value.kind != OD_INT && value.kind != OD_NONE) return std::nullopt;
    if (value.kind == OD_INT) axis = value.as.integer;
  }
  if (axis < -rank || axis >= rank) return std::nullopt;
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

// What the operands after the first add along `axis`, if they fit it without a cast.
std::optional<int64_t> added_extent(Inputs inputs, int axis) {
  const Descriptor& first = inputs[0]->desc();
  int64_t added = 0;
  for (const Tensor* input : inputs.subspan(1)) {
    const Descriptor& desc = input->desc();
    if (desc.dtype() != first.dtype() || desc.rank() != first.rank() ||
        desc.device()->processor() != first.device() ||
        !agree_off_axis(desc.shape(), first.shape(), axis) ||
        __builtin_add_overflow(added, desc.extent(axis), &added)) {
      return std::nullopt;
    }
  }
  return added <= INT64_MAX / 4 - first.extent(axis) ? std::optional(added) : std::nullopt;
}

TensorRef append(Context& context, const Room& room, Inputs inputs, Attributes attributes,
                 int64_t added) {
  const Tensor& first = *inputs[0];
  const std::optional<int64_t> end = appendable_end(first, room, added);
  if (!end) return nullptr;
  const int64_t extent = first.desc().extent(room.axis);

  const Inputs rest = inputs.subspan(1);
  const DescriptorRef added_desc = window_desc(room, added);
  const Descriptor* required = added_desc.get();
  Request request(*context.runtime().ops().concat, rest, attributes);
  request.call.outputs = {&required, 1};
  const SelectionRef selection = context.select_if_any(request.call);
  TensorRef result =
      selection ? claim(first, *end, added, window_desc(room, extent + added)) : nullptr;
  if (!result) return nullptr;

  const int64_t offset = room.whole->offset(room.axis, *end) * size_of(room.whole->dtype());
  TensorRef window = make_ref<Tensor>(added_desc, &first.storage(), offset);
  run_selection(context, selection, rest, {&window, 1});
  count(context.counters().appends);
  if (context.is_observed()) explain_append(context, *selection, inputs, result);
  return result;
}

// Copies all the operands into the window that make() gives. Null if no kernel can, or it gives
// null.
template <class Make>
TensorRef concat_into(Context& context, const DescriptorRef& desc, Inputs inputs,
                      Attributes attributes, const Make& make) {
  const Descriptor* required = desc.get();
  Request request(*context.runtime().ops().concat, inputs, attributes);
  request.call.outputs = {&required, 1};
  const SelectionRef selection = context.select_if_any(request.call);
  TensorRef result = selection ? make() : nullptr;
  if (!result) return nullptr;
  run_selection(context, selection, inputs, {&result, 1});
  if (context.is_observed()) explain_selection(context, *selection, inputs, {&result, 1});
  return result;
}

// To the start of the same storage, where the old window leaves room, or else to new storage with
// room to spare.
TensorRef move_window(Context& context, const Room& old, Inputs inputs, Attributes attributes,
                      int64_t added) {
  const Tensor& first = *inputs[0];
  const int64_t extent = first.desc().extent(old.axis) + added;
  if (window_start(first, old) >= extent) {
    const DescriptorRef desc = window_desc(old, extent);
    if (TensorRef result = concat_into(context, desc, inputs, attributes,
                                       [&] { return wrap_around(first, desc); }))
      return result;
  }

  const Layout old_layout = old.whole->layout();
  const Room room =
      room_for(first.desc(), first.desc().matches(old_layout) ? old_layout : first.desc().layout(),
               old.axis, extent);
  if (room.whole->is_empty()) return nullptr;
  const DescriptorRef desc = window_desc(room, extent);
  return concat_into(context, desc, inputs, attributes, [&]() -> TensorRef {
    try {
      StorageRef storage = context.allocate_storage(first.device(), room.whole->span_bytes());
      storage->annex().room = room;
      return Tensor::seated(desc, std::move(storage));
    } catch (const Error& error) {
      if (error.code() != OD_OUT_OF_MEMORY) throw;
      return nullptr;  // the result alone may still fit
    }
  });
}

}  // namespace

TensorRef concat(Context& context, Inputs inputs, Attributes attributes) {
  const std::optional<int> axis =
      inputs.empty() ? std::nullopt : axis_of(attributes, inputs[0]->desc().rank());
  const Room* room = inputs.size() > 1 ? room_of(*inputs[0]) : nullptr;
  if (room != nullptr && room->axis == axis) {
    if (const std::optional<int64_t> added = added_extent(inputs, *axis)) {
      TensorRef result = append(context, *room, inputs, attributes, *added);
      if (!result) result = move_window(context, *room, inputs, attributes, *added);
      if (result) return result;
    }
  }

  TensorRef result;
  dispatch(context, *context.runtime().ops().concat, inputs, attributes, {&result, 1});
  // No room yet: most results are never appended to. The next concat onto this one will make some.
  if (axis && result->desc().span_begin() == 0 && !result->desc().is_opaque()) {
    result->storage().annex().room = {*axis, &result->desc(), result->desc().extent(*axis)};
  }
  return result;
}

}  // namespace opdock::core
