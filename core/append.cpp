#include "core/append.hpp"

#include "core/call.hpp"
#include "core/record.hpp"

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

bool agree_off_axis(Ints a, Ints b, int axis) {
  for (int i = 0; i < std::ssize(a); ++i) {
    if (i != axis && a[i] != b[i]) return false;
  }
  return true;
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

// A range of `extent` along the room's axis.
DescriptorRef window_desc(const Room& room, int64_t extent) {
  Few<int64_t, 8> shape(room.whole->shape().begin(), room.whole->shape().end());
  shape[room.axis] = extent;
  od_desc desc = *room.whole->get();
  desc.shape = shape.data();
  return Descriptor::make(&desc, room.whole->device());
}

// Where `tensor` starts along the room's axis, if it is such a range.
std::optional<int64_t> window_start(const Tensor& tensor, const Room& room) {
  const Descriptor& desc = tensor.desc();
  const Descriptor& whole = *room.whole;
  const int axis = room.axis;
  if (desc.is_empty() || desc.dtype() != whole.dtype() || desc.rank() != whole.rank() ||
      !std::ranges::equal(desc.tiles(), whole.tiles()) ||
      !agree_off_axis(desc.shape(), whole.shape(), axis) ||
      !agree_off_axis(desc.strides(), whole.strides(), axis) ||
      (desc.outer_extent(axis) > 1 && desc.stride(axis) != whole.stride(axis))) {
    return std::nullopt;
  }
  const int64_t step = whole.stride(axis) * size_of(whole.dtype());
  if (step == 0 || tensor.offset() % step != 0) return std::nullopt;
  return tensor.offset() / step * whole.block(axis);
}

// Takes the room from `end` on for `result_desc`, a longer view from where `first` starts.
TensorRef claim(Annex& annex, const Tensor& first, int64_t end, int64_t added,
                DescriptorRef result_desc) {
  Storage& storage = first.storage();
  const std::lock_guard lock(annex.mutex);
  if (annex.room.mark != end) {
    // With no other view left, what lies between this one's end and the mark is unreachable.
    if (end > annex.room.mark || !storage.has_one_owner()) return nullptr;
    storage.raise_version();
  }
  // Made under the lock, so that a second thread with the same tensor is no longer the one owner.
  TensorRef result = make_ref<Tensor>(std::move(result_desc), &storage, first.offset());
  annex.room.mark = end + added;
  return result;
}

TensorRef append(Context& context, Annex& annex, Inputs inputs, Attributes attributes,
                 int64_t added) {
  const Room& room = annex.room;
  const Tensor& first = *inputs[0];
  const std::optional<int64_t> start = window_start(first, room);
  if (!start) return nullptr;
  const int64_t extent = first.desc().extent(room.axis);
  const int64_t end = *start + extent;
  if (end % room.whole->block(room.axis) != 0 || added > room.whole->extent(room.axis) - end) {
    return nullptr;
  }

  const Inputs rest = inputs.subspan(1);
  const DescriptorRef tail_desc = window_desc(room, added);
  const Descriptor* required = tail_desc.get();
  Request request(*context.runtime().ops().concat, rest, attributes);
  request.call.outputs = {&required, 1};
  const PlanRef plan = context.plan_if_any(request.call);
  TensorRef result =
      plan ? claim(annex, first, end, added, window_desc(room, extent + added)) : nullptr;
  if (!result) return nullptr;

  const int64_t offset = room.whole->offset(room.axis, end) * size_of(room.whole->dtype());
  TensorRef tail = make_ref<Tensor>(tail_desc, &first.storage(), offset);
  execute(context, plan, rest, {&tail, 1});
  count(context.counters().appends);
  if (context.is_observed()) record_append(context, *plan, inputs, result);
  return result;
}

// Twice the result, less a little where that would put every row in the same cache sets.
Room room_for(const Descriptor& first, const Layout& layout, int axis, int64_t extent) {
  constexpr int64_t kCacheWay = 4096;
  Shape shape(first.shape().begin(), first.shape().end());
  shape[axis] = 2 * extent;
  const Desc doubled = Desc::dense(first.dtype(), shape, layout);
  const int64_t step = doubled.stride(axis) * size_of(first.dtype());
  if (step > 0 && step < kCacheWay && step * doubled.outer_extent(axis) % kCacheWay == 0) {
    const int64_t skew = ceil_div(Allocator::kAlignment, step) * doubled.block(axis);
    if (4 * skew <= extent) shape[axis] -= skew;
  }
  return {axis, Descriptor::make(Desc::dense(first.dtype(), shape, layout), first.device()),
          extent};
}

// Copies all the operands to new storage with room to spare.
TensorRef grow(Context& context, const Room& old, Inputs inputs, Attributes attributes,
               int64_t added) {
  const Descriptor& first = inputs[0]->desc();
  const Layout old_layout = old.whole->layout();
  const Room room = room_for(first, first.matches(old_layout) ? old_layout : first.layout(),
                             old.axis, first.extent(old.axis) + added);
  if (room.whole->is_empty()) return nullptr;
  const DescriptorRef desc = window_desc(room, room.mark);
  const Descriptor* required = desc.get();
  Request request(*context.runtime().ops().concat, inputs, attributes);
  request.call.outputs = {&required, 1};
  const PlanRef plan = context.plan_if_any(request.call);
  if (!plan) return nullptr;

  StorageRef storage;
  try {
    storage = context.allocate_storage(*first.device(), room.whole->span_bytes());
  } catch (const Error& error) {
    if (error.code() != OD_OUT_OF_MEMORY) throw;
    return nullptr;  // the result alone may still fit
  }
  storage->annex().room = room;
  TensorRef result = make_ref<Tensor>(desc, std::move(storage), 0);
  execute(context, plan, inputs, {&result, 1});
  if (context.is_observed()) record_plan(context, *plan, inputs, {&result, 1});
  return result;
}

}  // namespace

TensorRef concat(Context& context, Inputs inputs, Attributes attributes) {
  const std::optional<int> axis =
      inputs.empty() ? std::nullopt : axis_of(attributes, inputs[0]->desc().rank());
  Annex* annex = inputs.size() > 1 ? inputs[0]->storage().annex_if_any() : nullptr;
  if (annex != nullptr && annex->room.whole && annex->room.axis == axis) {
    if (const std::optional<int64_t> added = added_extent(inputs, *axis)) {
      TensorRef result;
      if (!inputs[0]->storage().is_exposed())
        result = append(context, *annex, inputs, attributes, *added);
      if (!result) result = grow(context, annex->room, inputs, attributes, *added);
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
