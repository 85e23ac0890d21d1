// When a trace may stand in for a call.
#pragma once

#include "core/memory/values.hpp"
#include "core/runtime/context.hpp"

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
      } else if (found = match(*known, argument, leaves, found, false); found == kNoMatch) {
        return false;
      }
      ++known;
    }
    return !has_conditions_ || admits_contents({leaves, found}, false);
  }
  // The same, but for the extents and strides of tensors, and their room.
  bool admits_at_any_size(const Context& context, std::span<const od_value> arguments,
                          Tensor** leaves) const;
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
  size_t match(const od_value& known, const od_value& value, Tensor** leaves, size_t found,
               bool at_any_size) const;
  bool admits_contents(Inputs leaves, bool at_any_size) const;
  bool resembles(const od_value& value, Tensor** leaves, size_t index) const;

  std::shared_ptr<Dispatcher> dispatcher_;
  size_t leaf_count_;
  bool training_;
  bool recording_;
  bool has_conditions_;   // beyond the descriptors
  OwnedValue arguments_;  // a tuple, with null tensors
  std::vector<Leaf> leaves_;
};

}  // namespace opdock::core
