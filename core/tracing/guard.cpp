#include "core/tracing/guard.hpp"

#include "core/memory/room.hpp"

namespace opdock::core {
namespace {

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

bool Guard::admits_at_any_size(const Context& context, std::span<const od_value> arguments,
                               Tensor** leaves) const {
  return is_under_policy_of(context) && training_ == context.training &&
         recording_ == context.recording &&
         match(arguments_.get(), tuple_of(arguments), leaves, 0, true) != kNoMatch &&
         admits_contents({leaves, leaf_count_}, true);
}

bool Guard::resembles(const od_value& value, Tensor** leaves, size_t index) const {
  if (admits_tensor(value, leaves, index)) return true;
  const Tensor* tensor = leaves[index];
  if (tensor == nullptr || tensor->placeholder() != nullptr) return false;
  const Descriptor& known = *leaves_[index].desc;
  const Descriptor& desc = tensor->desc();
  return leaves_[index].elements.empty() && desc.dtype() == known.dtype() &&
         desc.rank() == known.rank() && desc.device() == known.device() &&
         in_same_layout(desc, known);
}

size_t Guard::match(const od_value& known, const od_value& value, Tensor** leaves, size_t found,
                    bool at_any_size) const {
  const bool same_key = known.key == nullptr || value.key == nullptr
                            ? known.key == value.key
                            : std::strcmp(known.key, value.key) == 0;
  if (known.kind != value.kind || !same_key) return kNoMatch;
  if (known.kind == OD_TENSOR) {
    const bool fits =
        at_any_size ? resembles(value, leaves, found) : admits_tensor(value, leaves, found);
    return fits ? found + 1 : kNoMatch;
  }
  if (!is_container(known.kind)) {
    checked_items(value, 0);
    return registry::same_content(known, value) ? found : kNoMatch;
  }
  if (known.count != value.count || (known.count > 0 && value.as.items == nullptr)) return kNoMatch;
  for (int32_t i = 0; i < known.count && found != kNoMatch; ++i) {
    found = match(known.as.items[i], value.as.items[i], leaves, found, at_any_size);
  }
  return found;
}

bool Guard::admits_contents(Inputs leaves, bool at_any_size) const {
  return for_each_first_same(leaves, [&](size_t i, size_t first) {
    const Leaf& leaf = leaves_[i];
    return leaf.first_same == first &&
           (!recording_ || leaf.is_tracked == leaves[i]->is_tracked()) &&
           (at_any_size || !leaf.room_axis || leaf.room_axis == room_axis_of(*leaves[i])) &&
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
