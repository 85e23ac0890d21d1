// The hooks of one block. Thread-safe.
#pragma once

#include <map>

#include "core/memory/values.hpp"
#include "core/runtime/context.hpp"

namespace opdock::core {

class Hooks {
 public:
  bool any() const { return any_.load(std::memory_order_relaxed); }
  int64_t add(const od_hook_def& definition);
  void remove(int64_t id);

  // Gives what `call` does, with the hooks around it.
  OwnedValue around(Context& context, od_block* block, std::span<const od_value> arguments,
                    const std::function<od_value()>& call) const;

 private:
  struct Hook : od_hook_def {
    Hook() = default;
    Hook(const Hook&) = delete;
    Hook& operator=(const Hook&) = delete;
    ~Hook() {
      if (destroy != nullptr) destroy(state);
    }
  };
  // By id. A call keeps its own copy, so a hook may remove itself.
  using List = std::map<int64_t, std::shared_ptr<const Hook>>;

  mutable std::mutex mutex_;
  List list_;
  int64_t last_id_ = 0;
  std::atomic<bool> any_{false};
};

}  // namespace opdock::core
