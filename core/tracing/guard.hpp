// When a trace may stand in for a call.
#pragma once

#include "core/blocks/block.hpp"
#include "core/memory/values.hpp"

namespace opdock::core {

// The part of a signature that the call itself brings.
class Guard {
 public:
  Guard(const Context& context, std::span<const od_value> arguments, Inputs leaves);

  size_t leaf_count() const { return leaf_count_; }

  // Fills `leaves` with the arguments' tensors on the way. The arguments need not have been
  // checked: what it admits is like those that were.
  [[gnu::always_inline]] bool admits(const Context& context, std::span<const od_value> arguments,
                                     Tensor** leaves) const {
    if (!is_under_policy_of(context) || training_ != context.training ||
        recording_ != context.recording || arguments_.get().count != std::ssize(arguments)) {
      return false;
    }
    const od_value* known = arguments_.get().as.items;
    size_t found = 0;
    for (const od_value& argument : arguments) {
      if (is_bare_tensor(*known) && is_bare_tensor(argument)) [[likely]] {
        if (!admits_tensor(argument, leaves, found++)) return false;
      } else if (found = match(*known, argument, leaves, found); found == kNoMatch) {
        return false;
      }
      ++known;
    }
    return !has_conditions_ || admits_contents({leaves, found});
  }
  bool is_under_policy_of(const Context& context) const {
    return dispatcher_ == context.shared_dispatcher();
  }

  // The first leaf that is the same tensor.
  size_t first_same(size_t leaf) const { return leaves_[leaf].first_same; }

  // These narrow it: to calls whose leaf has the same elements (it is dense, on the host), or has
  // storage with room along the same axis.
  void require_elements(size_t leaf, const Tensor& tensor);
  void require_room(size_t leaf, const Tensor& tensor);

 private:
  struct Leaf {
    DescriptorRef desc;
    size_t first_same;
    bool is_tracked;
    std::optional<int> room_axis{};
    std::vector<std::byte> elements{};
  };

  static constexpr size_t kNoMatch = SIZE_MAX;

  [[gnu::always_inline]] bool admits_tensor(const od_value& value, Tensor** leaves,
                                            size_t index) const {
    Tensor* tensor = leaves[index] = static_cast<Tensor*>(value.as.tensor);
    return tensor != nullptr && tensor->placeholder() == nullptr &&
           leaves_[index].desc->equals(tensor->desc());
  }
  // Gives how many leaves have been `found` after `value`.
  size_t match(const od_value& known, const od_value& value, Tensor** leaves, size_t found) const;
  bool admits_contents(Inputs leaves) const;

  std::shared_ptr<Dispatcher> dispatcher_;
  size_t leaf_count_;
  bool training_;
  bool recording_;
  bool has_conditions_;   // beyond the descriptors
  OwnedValue arguments_;  // a tuple, with null tensors
  std::vector<Leaf> leaves_;
};

// What a trace read from blocks.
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
