#include "core/tracing/guard.hpp"

#include "core/memory/room.hpp"
#include "core/tracing/trace.hpp"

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

void Dependencies::watch(Block& block) {
  if (watched_.contains(&block)) return;
  watched_.emplace(&block, Watched{block.structure(), &block == root_ ? nullptr : &block});
  for (const auto& child : block.children()) watch(*child.second);
}

void Dependencies::accept_init(const Block& block) {
  if (const auto watched = watched_.find(&block); watched != watched_.end()) {
    ++watched->second.structure;
  }
  device_ = root_->parameter_device();
}

int Dependencies::add_parameter(Block& block, std::string_view name, const Device* device,
                                const Tensor& now) {
  parameters_.push_back({&block, std::string(name), device, &now.desc(), now.storage().is_exposed(),
                         now.is_tracked()});
  return static_cast<int>(parameters_.size() - 1);
}

std::optional<std::vector<TensorRef>> Dependencies::current_parameters(Context& context) const {
  if (root_->parameter_device() != device_) return std::nullopt;
  for (const auto& [block, watched] : watched_) {
    if (block->structure() != watched.structure) return std::nullopt;
  }
  std::vector<TensorRef> tensors(parameters_.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (parameters_[i].is_live) continue;
    tensors[i] = parameters_[i].read(context);
    const TensorRef source = parameters_[i].block->parameter(parameters_[i].name);
    if (!tensors[i] || real(context, *source).storage().is_exposed() != parameters_[i].is_exposed)
      return std::nullopt;
  }
  return tensors;
}

std::optional<std::vector<TensorRef>> Dependencies::live_parameters(Context& context) const {
  std::vector<TensorRef> tensors;
  tensors.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) {
    if (parameter.is_live && !tensors.emplace_back(parameter.read(context))) return std::nullopt;
  }
  return tensors;
}

TensorRef Dependencies::Parameter::read(Context& context) const {
  TensorRef now = block->parameter_on(context, name, device);
  const bool is_alike =
      now->desc().equals(*desc) && (!context.recording || now->is_tracked() == is_tracked);
  return is_alike ? now : nullptr;
}

}  // namespace opdock::core
