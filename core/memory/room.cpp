#include "core/memory/room.hpp"

namespace opdock::core {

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

DescriptorRef window_desc(const Room& room, int64_t extent) {
  Few<int64_t, 8> shape(room.whole->shape().begin(), room.whole->shape().end());
  shape[room.axis] = extent;
  od_desc desc = *room.whole->get();
  desc.shape = shape.data();
  return Descriptor::make(&desc, room.whole->device());
}

std::optional<int64_t> appendable_end(const Tensor& first, const Room& room, int64_t added) {
  const std::optional<int64_t> start = window_start(first, room);
  if (!start || first.storage().is_exposed()) return std::nullopt;
  const int64_t end = *start + first.desc().extent(room.axis);
  const bool fits =
      end % room.whole->block(room.axis) == 0 && added <= room.whole->extent(room.axis) - end;
  return fits ? std::optional(end) : std::nullopt;
}

TensorRef claim(const Tensor& first, int64_t end, int64_t added, DescriptorRef result_desc) {
  Storage& storage = first.storage();
  Annex& annex = storage.annex();
  const std::lock_guard lock(annex.mutex);
  if (annex.room.mark != end || end + added > annex.room.barrier) {
    // With no other view left, all that lies behind this one is unreachable.
    if (!storage.has_one_owner()) return nullptr;
    storage.raise_version();
    annex.room.barrier = INT64_MAX;
  }
  // Made under the lock, so that a second thread with the same tensor is no longer the one owner.
  TensorRef result = make_ref<Tensor>(std::move(result_desc), &storage, first.offset());
  annex.room.mark = end + added;
  return result;
}

TensorRef wrap_around(const Tensor& first, DescriptorRef result_desc) {
  Storage& storage = first.storage();
  Annex& annex = storage.annex();
  const std::lock_guard lock(annex.mutex);
  const int64_t extent = result_desc->extent(annex.room.axis);
  const std::optional<int64_t> start = window_start(first, annex.room);
  if (!start || *start < extent || !storage.has_one_owner() || storage.is_exposed()) return nullptr;
  storage.raise_version();
  TensorRef result = make_ref<Tensor>(std::move(result_desc), &storage, 0);
  annex.room.mark = extent;
  annex.room.barrier = *start;
  return result;
}

bool agree_off_axis(Ints a, Ints b, int axis) {
  for (int i = 0; i < std::ssize(a); ++i) {
    if (i != axis && a[i] != b[i]) return false;
  }
  return true;
}

}  // namespace opdock::core
