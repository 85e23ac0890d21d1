// The spare room in storage that a concat made, and how a later concat claims it.
#pragma once

#include "core/memory/tensor.hpp"

namespace opdock::core {

// Null unless a concat made the tensor's storage.
inline const Room* room_of(const Tensor& tensor) {
  const Annex* annex = tensor.storage().annex_if_any();
  return annex != nullptr && annex->room.whole ? &annex->room : nullptr;
}

// -1 without room.
inline int room_axis_of(const Tensor& tensor) {
  const Room* room = room_of(tensor);
  return room != nullptr ? room->axis : -1;
}

// For a result of `extent`: twice that, less a little where rows would share their cache sets.
Room room_for(const Descriptor& first, const Layout& layout, int axis, int64_t extent);

// A range of `extent` along the room's axis.
DescriptorRef window_desc(const Room& room, int64_t extent);

// Where `tensor` starts along that axis, if it is such a range.
std::optional<int64_t> window_start(const Tensor& tensor, const Room& room);

// Where `first` ends, if it is such a range and `added` more would fit behind it.
std::optional<int64_t> appendable_end(const Tensor& first, const Room& room, int64_t added);

// Takes that room and gives the longer view, or null if another tensor may cover it.
TensorRef claim(const Tensor& first, int64_t end, int64_t added, DescriptorRef result_desc);

// For a window that has slid to the end of its room: takes the start of the same storage for the
// longer tensor, if `first` is the only one there and lies clear of it. Otherwise null.
TensorRef wrap_around(const Tensor& first, DescriptorRef result_desc);

bool agree_off_axis(Ints a, Ints b, int axis);

}  // namespace opdock::core
