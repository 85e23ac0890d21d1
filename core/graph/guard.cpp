#include "core/graph/guard.hpp"

#include "core/graph/trace.hpp"
#include "core/room.hpp"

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
  std::unordered_map<const Tensor*, size_t> firsts;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const size_t first = leaves.size() <= kMostToSearch
                             ? std::ranges::find(leaves, leaves[i]) - leaves.begin()
                             : firsts.try_emplace(leaves[i], i).first->second;
    if (!visit(i, first)) return false;
  }
  return true;
}

}  // namespace

Guard::Guard(const Context& context, std::span<const od_value> arguments, Inputs leaves)
    : dispatcher_(context.shared_dispatcher()), training_(context.training) {
  std::vector<TensorRef> none(leaves.size());
  arguments_ = OwnedValue(copy_value(tuple_of(arguments), none));
  for_each_first_same(leaves, [&](size_t i, size_t first) {
    leaves_.push_back({&leaves[i]->desc(), first});
    return true;
  });
}

bool Guard::admits_contents(Inputs leaves) const {
  return std::ranges::equal(leaves_, leaves, [](const Leaf& leaf, const Tensor* tensor) {
    return (!leaf.room_axis || leaf.room_axis == room_axis_of(*tensor)) &&
           (leaf.elements.empty() ||
            std::memcmp(leaf.elements.data(), tensor->data(), leaf.elements.size()) == 0);
  });
}

bool Guard::admits_aliasing(Inputs leaves) const {
  return for_each_first_same(
      leaves, [&](size_t i, size_t first) { return leaves_[i].first_same == first; });
}

void Guard::require_elements(size_t leaf, const Tensor& tensor) {
  is_narrowed_ = true;
  leaves_[leaf].elements.assign(tensor.data(), tensor.data() + tensor.desc().span_bytes());
}

void Guard::require_room(size_t leaf, const Tensor& tensor) {
  is_narrowed_ = true;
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

int Dependencies::add_parameter(Block& block, std::string_view path, const Device* device,
                                const Tensor& now) {
  parameters_.push_back(
      {&block, std::string(path), device, &now.desc(), now.storage().is_exposed()});
  return static_cast<int>(parameters_.size() - 1);
}

std::optional<std::vector<TensorRef>> Dependencies::current_parameters(Context& context) const {
  if (root_->parameter_device() != device_) return std::nullopt;
  for (const auto& [block, watched] : watched_) {
    if (block->structure() != watched.structure) return std::nullopt;
  }
  std::vector<TensorRef> tensors;
  for (const Parameter& parameter : parameters_) {
    TensorRef now = parameter.block->parameter_on(context, parameter.path, parameter.device);
    if (!now->desc().equals(*parameter.desc) ||
        real(context, *parameter.block->parameter(parameter.path)).storage().is_exposed() !=
            parameter.exposed) {
      return std::nullopt;
    }
    tensors.push_back(std::move(now));
  }
  return tensors;
}

}  // namespace opdock::core
