#include "core/training/weights.hpp"

#include "core/blocks/parameters.hpp"
#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"

namespace opdock::core {
namespace {

using Change = std::function<void(TensorRef&)>;

// Locks each place's block in turn. The earlier ones go without the tensor until it has changed.
void change_all(std::span<const Weight::Place* const> places, const Change& change) {
  places.front()->owner->update_parameter(places.front()->name, [&](TensorRef& own) {
    if (places.size() == 1) return change(own);
    change_all(places.subspan(1), [&](TensorRef& last) {
      own = nullptr;
      try {
        change(last);
      } catch (...) {
        own = last;
        throw;
      }
      own = last;
    });
  });
}

}  // namespace

void Weight::update(const Change& change) const {
  if (places.size() == 1) return places[0].owner->update_parameter(places[0].name, change);
  // One place in each block, and always in the same order, so that no two threads deadlock.
  std::vector<const Place*> lockable;
  for (const Place& place : places) lockable.push_back(&place);
  std::ranges::sort(lockable, {}, [](const Place* place) { return place->owner.get(); });
  const auto share_a_block = [](const Place* a, const Place* b) { return a->owner == b->owner; };
  lockable.erase(std::unique(lockable.begin(), lockable.end(), share_a_block), lockable.end());
  change_all(lockable, change);
  if (lockable.size() == places.size()) return;
  const TensorRef changed = lockable[0]->owner->parameter(lockable[0]->name);
  for (const Place& place : places) place.owner->set_parameter(place.name, changed);
}

std::vector<Weight> weights_of(Block& block) {
  std::vector<Weight> weights;
  std::unordered_map<const Tensor*, size_t> seen;
  for (ParameterSlot& slot : parameter_slots(block)) {
    // Frozen tensors may be one by chance, as two running means that start from the same zeros.
    const bool is_tracked = slot.value && slot.value->is_tracked();
    const size_t index = is_tracked
                             ? seen.try_emplace(slot.value.get(), weights.size()).first->second
                             : weights.size();
    if (index == weights.size()) {
      weights.push_back(
          {std::move(slot.path), {}, slot.value ? &slot.value->desc() : nullptr, is_tracked});
    }
    std::vector<Weight::Place>& places = weights[index].places;
    Weight::Place place{std::move(slot.owner), std::move(slot.port.name)};
    if (std::ranges::count(places, place) == 0) places.push_back(std::move(place));
  }
  return weights;
}

TensorRef placed_like(Context& context, Tensor& tensor, const Descriptor& like) {
  return to(context, tensor, like.device(), like.is_opaque() ? nullptr : like.tag().c_str());
}

TensorRef zeros_like(Context& context, const Descriptor& like, DType dtype) {
  return placed_like(context, *create(context, raw(dtype), like.shape(), nullptr), like);
}

}  // namespace opdock::core
