#include "core/tracing/guard.hpp"

#include "core/memory/room.hpp"

namespace opdock::core {
namespace {

int room_axis_of(const Tensor& tensor) {
  const Room* room = room_of(tensor);
  return room != nullptr ? room->axis : -1;
}

// Calls visit(i, first), where leaf `first` is the first that is the same tensor, while it holds.
template <class Visit>
bool for_each_first_same(Inputs leaves, const Visit& visit) {
  constexpr size_t kMostToSearch = 32;
  std::optional<std::unordered_map<const Tensor*, size_t>> firsts;
  if (leaves.size() > kMostToSearch) firsts.emplace();
  for (size_t i = 0; i < leaves.size(); ++i) {
    const size_t first = firsts ? firsts->try_emplace(leaves[i], i).first->second
                                : std::ranges::find(leaves, leaves[i]) - leaves.begin();
    if (!visit(i, first)) return false;
  }
  return true;
}

}  // namespace

Guard::Guard(const Context& context, std::span<const od_value> arguments, Inputs leaves)
    : dispatcher_(context.shared_dispatcher()),
      leaf_count_(leaves.size()),
      training_(context.training),
      recording_(context.recording),
      has_conditions_(leaves.size() > 1 || recording_) {
  std::vector<TensorRef> none(leaves.size());
  arguments_ = OwnedValue(copy_value(tuple_of(arguments), none));
  for_each_first_same(leaves, [&](size_t i, size_t first) {
    leaves_.push_back({&leaves[i]->desc(), first, leaves[i]->is_tracked()});
    return true;
  });
}

size_t Guard::match(const od_value& known, const od_value& value, Tensor** leaves,
                    size_t found) const {
  const bool same_key = known.key == nullptr || value.key == nullptr
                            ? known.key == value.key
                            : std::strcmp(known.key, value.key) == 0;
  if (known.kind != value.kind || !same_key) return kNoMatch;
  if (known.kind == OD_TENSOR) return admits_tensor(value, leaves, found) ? found + 1 : kNoMatch;
  if (!is_container(known.kind)) {
    checked_items(value, 0);
    return registry::same_content(known, value) ? found : kNoMatch;
  }
  if (known.count != value.count || (known.count > 0 && value.as.items == nullptr)) return kNoMatch;
  for (int32_t i = 0; i < known.count && found != kNoMatch; ++i) {
    found = match(known.as.items[i], value.as.items[i], leaves, found);
  }
  return found;
}

bool Guard::admits_contents(Inputs leaves) const {
  return for_each_first_same(leaves, [&](size_t i, size_t first) {
    const Leaf& leaf = leaves_[i];
    return leaf.first_same == first &&
           (!recording_ || leaf.is_tracked == leaves[i]->is_tracked()) &&
           (!leaf.room_axis || leaf.room_axis == room_axis_of(*leaves[i])) &&
           (leaf.elements.empty() ||
            std::memcmp(leaf.elements.data(), leaves[i]->data(), leaf.elements.size()) == 0);
  });
}

void Guard::require_elements(size_t leaf, const Tensor& tensor) {
  has_conditions_ = true;
  leaves_[leaf].elements.assign(tensor.data(), tensor.data() + tensor.desc().span_bytes());
}

void Guard::require_room(size_t leaf, const Tensor& tensor) {
  has_conditions_ = true;
  leaves_[leaf].room_axis = room_axis_of(tensor);
}

}  // namespace opdock::core
