// Attributes that hold sizes, as the plain ones that an operator gets.
#pragma once

#include "core/blocks/block_trace.hpp"

namespace opdock::core {

inline bool is_sized(const od_value& value) {
  return value.kind == OD_SIZE || value.kind == OD_SIZES;
}

// While it lives, the context's trace knows which of their integers it follows.
class SizedAttributes {
 public:
  SizedAttributes(Context& context, Attributes all);
  SizedAttributes(const SizedAttributes&) = delete;
  SizedAttributes& operator=(const SizedAttributes&) = delete;

  Attributes plain() const { return span_of(plain_); }

 private:
  Few<od_value, 6> plain_;
  Few<int64_t, 16> integers_;
  Few<SizeUse> uses_;
  std::optional<Override<Trace::SizedCall>> noted_;
};

}  // namespace opdock::core
