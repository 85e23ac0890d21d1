// A block's parameters as a trainer sees them: each tensor once, however many names it has.
#pragma once

#include "core/blocks/block.hpp"

namespace opdock::core {

struct Weight {
  struct Place {
    BlockRef owner;
    std::string name;
    bool operator==(const Place&) const = default;
  };

  bool is_deferred() const { return !desc; }

  TensorRef value() const { return places.front().owner->parameter(places.front().name); }
  // Lends the blocks' one reference, so that `change` can write in place. Ties are kept.
  void update(const std::function<void(TensorRef&)>& change) const;

  std::string path;  // its first
  std::vector<Place> places;
  DescriptorRef desc;
  bool is_tracked;
};

// Depth first. They hold no tensor.
std::vector<Weight> weights_of(Block& block);

// The values of `tensor` on the device of `like`, and in its layout.
TensorRef placed_like(Context& context, Tensor& tensor, const Descriptor& like);
TensorRef zeros_like(Context& context, const Descriptor& like, DType dtype);

}  // namespace opdock::core
