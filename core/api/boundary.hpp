// What the C functions share: handles become objects, and exceptions become errors.
#pragma once

#include "core/blocks/block.hpp"
#include "core/memory/values.hpp"

namespace opdock::core {

inline Runtime& unwrap(od_runtime* runtime) {
  return *static_cast<Runtime*>(given(runtime, "the runtime"));
}
inline Context& unwrap(od_context* context) {
  return *static_cast<Context*>(given(context, "the context"));
}
inline Tensor& unwrap(od_tensor* tensor) {
  return *static_cast<Tensor*>(given(tensor, "a tensor"));
}
inline Block& unwrap(od_block* block) { return *static_cast<Block*>(given(block, "the block")); }
inline const Operator& unwrap(const od_operator* op) {
  return *static_cast<const Operator*>(given(op, "the operator"));
}

template <class Body>
od_error* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_error(od_get_api());
  }
}

// Runs body(context) as one call on it.
template <class Body>
od_error* entering(od_context* context, const Body& body) noexcept {
  return guarded([&] {
    const Context::Entry entry(unwrap(context));
    body(unwrap(context));
  });
}

// Before a plugin gets them.
inline void check_options(const od_value* options, int32_t count) {
  const od_value map{nullptr, OD_MAP, count, {.items = options}};
  for (const od_value& option : given(options, count, "the options")) {
    given(option.key, "an option's key");
  }
  checked_value(&map, "the options");
}

// Checked before the work is done, so that nothing leaks.
template <class T>
T& result_slot(T* slot) {
  return *given(slot, "the place for the result");
}

}  // namespace opdock::core
