#include "core/memory/values.hpp"

#include "registry/limits.hpp"

namespace opdock::core {
namespace {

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
void copy_into(const od_value& value, od_value& copy, int depth, TensorRef** tensors) {
  const std::span<const od_value> items = checked_items(value, depth);
  if (value.key != nullptr) copy.key = duplicate(value.key);
  copy.as = value.as;
  if (value.kind == OD_STRING) copy.as.string = duplicate(value.as.string);
  if (value.kind == OD_INTS) copy.as.integers = duplicate(Ints(value.as.integers, value.count));
  if (value.kind == OD_FLOATS) copy.as.reals = duplicate(Reals(value.as.reals, value.count));
  if (value.kind == OD_TENSOR && tensors != nullptr) {
    copy.as.tensor = (*tensors)++->detach();
  } else if (value.kind == OD_TENSOR) {
    od_tensor_retain(given(value.as.tensor, "a value's tensor"));
  }
  od_value* copies = nullptr;
  if (is_container(value.kind))
    copy.as.items = copies = std::make_unique<od_value[]>(items.size()).release();
  copy.kind = value.kind;
  const bool is_numbers = value.kind == OD_INTS || value.kind == OD_FLOATS;
  copy.count = is_numbers ? value.count : static_cast<int32_t>(items.size());
  for (const od_value& item : items) copy_into(item, *copies++, depth + 1, tensors);
}

od_value copy_whole(const od_value& value, TensorRef** tensors) {
  od_value copy{};
  try {
    copy_into(value, copy, 0, tensors);
  } catch (...) {
    clear_value(copy);
    throw;
  }
  return copy;
}

}  // namespace

std::span<const od_value> checked_items(const od_value& value, int depth) {
  if (depth > registry::kMaxValueNesting) {
    fail(OD_INVALID_ARGUMENT, "a value is nested more than ", registry::kMaxValueNesting, " deep");
  }
  if (value.kind > OD_OBJECT) fail(OD_WRONG_TYPE, "a value has the unknown kind ", value.kind);
  if (value.kind == OD_STRING) given(value.as.string, "a string");
  if (value.kind == OD_INTS) given(value.as.integers, value.count, "a value's integers");
  if (value.kind == OD_FLOATS) given(value.as.reals, value.count, "a value's floats");
  if (!is_container(value.kind)) return {};
  const auto items = given(value.as.items, value.count, "a value's items");
  for (const od_value& item : items) {
    if (value.kind == OD_MAP) given(item.key, "the key of a map's entry");
  }
  return items;
}

bool holds_object(std::span<const od_value> values) {
  return std::ranges::any_of(values, [](const od_value& value) {
    return is_container(value.kind) ? holds_object(std::span(value.as.items, value.count))
                                    : value.kind == OD_OBJECT;
  });
}

od_value copy_value(const od_value& value) { return copy_whole(value, nullptr); }

od_value copy_value(const od_value& value, Outputs tensors) {
  TensorRef* next = tensors.data();
  return copy_whole(value, &next);
}

void clear_value(od_value& value) noexcept {
  if (value.kind == OD_TENSOR) {
    od_tensor_release(value.as.tensor);
  } else if (value.kind == OD_STRING) {
    discard(value.as.string);
  } else if (value.kind == OD_INTS) {
    discard(value.as.integers);
  } else if (value.kind == OD_FLOATS) {
    discard(value.as.reals);
  } else if (is_container(value.kind)) {
    for (od_value item : std::span(value.as.items, value.count)) clear_value(item);
    discard(value.as.items);
  }
  if (value.key != nullptr) discard(value.key);
  value = {};
}

}  // namespace opdock::core
