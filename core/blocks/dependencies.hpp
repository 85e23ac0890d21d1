// What a trace read from blocks, and whether that still holds.
#pragma once

#include "core/blocks/block.hpp"

namespace opdock::core {

class Dependencies {
 public:
  // `root` owns this, and is not kept alive by it.
  explicit Dependencies(const Block& root) : root_(&root), device_(root.parameter_device()) {}

  // False for a block that contains the root: to keep that alive would make a cycle.
  bool can_watch(const Block& block) const {
    return &block == root_ || watched_.contains(&block) || !block.contains(*root_);
  }

  // A change to the structure of `block` or a descendant ends the trace's validity.
  void watch(Block& block);
  // The traced call has itself given a deferred parameter of `block` its value.
  void accept_init(const Block& block);
  // `block` is watched, and `name` is that of a parameter of its own. Returns the parameter's
  // index.
  int add_parameter(Block& block, std::string_view name, const Device* device, const Tensor& now);
  // That parameter changes from call to call, so it is read for each rather than folded.
  void make_live(int index) { parameters_[index].is_live = true; }

  // These give none if a new trace is needed. The first has null for the live parameters, and the
  // second just those.
  std::optional<std::vector<TensorRef>> current_parameters(Context& context) const;
  std::optional<std::vector<TensorRef>> live_parameters(Context& context) const;

 private:
  struct Watched {
    uint64_t structure;
    BlockRef kept;
  };
  struct Parameter {
    Block* block;
    std::string name;
    const Device* device;
    DescriptorRef desc;
    bool is_exposed;
    bool is_tracked;
    bool is_live = false;

    // Null if it is no longer like this.
    TensorRef read(Context& context) const;
  };

  const Block* root_;
  const Device* device_;  // of a call without tensors
  std::unordered_map<const Block*, Watched> watched_;
  std::vector<Parameter> parameters_;
};

}  // namespace opdock::core
