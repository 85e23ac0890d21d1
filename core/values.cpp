#include "core/values.hpp"

#include "core/tensor.hpp"
#include "registry/limits.hpp"

namespace opdock::core {
namespace {

bool is_container(od_kind kind) { return kind == OD_LIST || kind == OD_TUPLE || kind == OD_MAP; }

template <class T>
const T* duplicate(std::span<const T> items) {
  auto copy = std::make_unique<T[]>(items.size());
  std::ranges::copy(items, copy.get());
  return copy.release();
}

const char* duplicate(const char* string) {
  return duplicate<char>({string, std::strlen(string) + 1});
}

template <class T>
void discard(const T* items) {
  std::default_delete<const T[]>()(items);
}

// `copy` is fit to be cleared at every point.
void copy_into(const od_value& value, od_value& copy, int depth) {
  if (depth > registry::kMaxValueNesting) {
    fail(OD_INVALID_ARGUMENT, "a value is nested more than ", registry::kMaxValueNesting, " deep");
  }
  if (value.kind > OD_MAP) fail(OD_WRONG_TYPE, "a value has the unknown kind ", value.kind);
  if (value.key != nullptr) copy.key = duplicate(value.key);
  copy.as = value.as;
  if (value.kind == OD_STRING) copy.as.string = duplicate(given(value.as.string, "a string"));
  if (value.kind == OD_INTS) {
    copy.as.integers = duplicate(given(value.as.integers, value.count, "a value's integers"));
    copy.count = value.count;
  }
  if (value.kind == OD_TENSOR) od_tensor_retain(given(value.as.tensor, "a value's tensor"));
  if (!is_container(value.kind)) {
    copy.kind = value.kind;
    return;
  }
  const auto items = given(value.as.items, value.count, "a value's items");
  od_value* copies = std::make_unique<od_value[]>(items.size()).release();
  copy = {copy.key, value.kind, value.count, {.items = copies}};
  for (const od_value& item : items) {
    if (value.kind == OD_MAP) given(item.key, "the key of a map's entry");
    copy_into(item, *copies++, depth + 1);
  }
}

}  // namespace

od_value copy_value(const od_value& value) {
  od_value copy{};
  try {
    copy_into(value, copy, 0);
  } catch (...) {
    clear_value(copy);
    throw;
  }
  return copy;
}

void clear_value(od_value& value) noexcept {
  if (value.kind == OD_TENSOR) {
    od_tensor_release(value.as.tensor);
  } else if (value.kind == OD_STRING) {
    discard(value.as.string);
  } else if (value.kind == OD_INTS) {
    discard(value.as.integers);
  } else if (is_container(value.kind)) {
    for (od_value item : std::span(value.as.items, value.count)) clear_value(item);
    discard(value.as.items);
  }
  if (value.key != nullptr) discard(value.key);
  value = {};
}

}  // namespace opdock::core
