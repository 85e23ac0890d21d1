#include "core/blocks/block_trace.hpp"

#include "core/gradients/tape.hpp"

namespace opdock::core {

BlockTrace* BlockTrace::of(const Context& context) {
  return context.trace != nullptr && context.trace->is_of_block()
             ? static_cast<BlockTrace*>(context.trace)
             : nullptr;
}

void BlockTrace::watch(Block& block) {
  if (dependencies_.can_watch(block)) return dependencies_.watch(block);
  abandon("it uses a block that contains it");
}

TensorRef BlockTrace::parameter(Block& block, std::string_view path) {
  const Device* device = &call_device(context_);
  const BlockRef owner = block.owner_of(path);
  const Slot slot{owner.get(), path};
  if (const auto assigned = assigned_.find(slot); assigned != assigned_.end()) {
    const auto& [edge, link, store] = assignments_[assigned->second];
    const bool gets_leaf =
        !link.entry && is_float(graph_.desc(edge).dtype()) && wants_gradient(owner->mode_of(path));
    if (!began_recording_ || !gets_leaf) return placeholder(edge, link);
    abandon("it takes the gradient of a parameter that it has just set");
  }
  TensorRef now = owner->parameter_on(context_, path, device);
  if (!is_abandoned()) watch(block);
  const TensorRef source = owner->parameter(path);
  if (!is_abandoned() && real(context_, *source).storage().is_exposed() &&
      !now->storage().is_exposed()) {
    abandon("a parameter is exposed memory on another device");
  }
  if (is_abandoned()) return now;
  const auto [known, is_new] = parameter_edges_.try_emplace({slot, device});
  if (is_new) {
    const int index = dependencies_.add_parameter(*owner, path, device, *now);
    known->second = add_source(*now, Edge::Source::kParameter, index, !now->storage().is_exposed());
    parameters_.push_back(now);
  } else if (const Tensor& first = *parameters_[graph_.edges[known->second].index];
             &first.storage() != &now->storage() || first.offset() != now->offset() ||
             !first.desc().equals(now->desc())) {
    abandon("it sets a parameter that it has read");
    return now;
  }
  return source_placeholder(known->second);
}

bool BlockTrace::assign(Block& block, std::string_view path, Tensor& tensor) {
  const BlockRef owner = block.owner_of(path);
  const TensorRef old = owner->own_parameter(path);
  const Descriptor& desc = tensor.desc();
  if (!old || old->desc().dtype() != desc.dtype() ||
      !std::ranges::equal(old->desc().shape(), desc.shape())) {
    if (tensor.placeholder() != nullptr || !assignments_.empty()) abandon(kKeepsTensor);
    return false;
  }
  watch(block);
  if (is_abandoned()) return false;
  const Link link = wants_gradient(owner->mode_of(path)) ? tensor.link() : Link();
  const Slot slot{owner.get(), path};
  // The dependencies keep the owner alive.
  Assignment assignment{edge_of(tensor), link, [slot](TensorRef value) {
                          slot.first->set_parameter(slot.second, std::move(value));
                        }};
  if (const auto earlier = assigned_.find(slot); earlier != assigned_.end()) {
    assignments_[earlier->second] = std::move(assignment);
  } else {
    assignments_.push_back(std::move(assignment));
    assigned_.emplace(slot, assignments_.size() - 1);
  }
  return true;
}

}  // namespace opdock::core
