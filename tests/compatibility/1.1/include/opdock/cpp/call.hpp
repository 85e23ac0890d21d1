// Calling any operator by name.
#pragma once

#include "opdock/cpp/tensor.hpp"

namespace opdock {

// An attribute as an argument. It borrows its name and any string or list.
struct Attribute : od_value {
  Attribute(const char* name, std::nullopt_t /*none*/) : od_value{name, OD_NONE, 0, {}} {}
  template <std::integral Integer>
  Attribute(const char* name, Integer integer)
      : od_value{name, std::is_same_v<Integer, bool> ? OD_FLAG : OD_INT, 0, {}} {
    as.integer = static_cast<int64_t>(integer);
  }
  Attribute(const char* name, double real) : od_value{name, OD_FLOAT, 0, {}} { as.real = real; }
  Attribute(const char* name, const char* string) : od_value{name, OD_STRING, 0, {}} {
    as.string = string;
  }
  Attribute(const char* name, Ints ints)
      : od_value{name, OD_INTS, static_cast<int32_t>(ints.size()), {}} {
    as.integers = ints.data();
  }
  Attribute(const char* name, Reals reals)
      : od_value{name, OD_FLOATS, static_cast<int32_t>(reals.size()), {}} {
    as.reals = reals.data();
  }
  Attribute(const char* name, const Size& size) : Attribute(name, size.example) {
    if (size.is_traced()) static_cast<od_value&>(*this) = {name, OD_SIZE, 0, {.sizes = &size}};
  }
  template <std::same_as<Size> Item>
  Attribute(const char* name, const std::vector<Item>& sizes)
      : od_value{name, OD_SIZES, static_cast<int32_t>(sizes.size()), {.sizes = sizes.data()}} {}
  Attribute(const char* name, DType dtype) : Attribute(name, raw(dtype)) {}
  // Left out when it is empty.
  template <class T>
  Attribute(const char* name, const std::optional<T>& value)
      : Attribute(value ? Attribute(name, *value) : Attribute(name, std::nullopt)) {}
};

namespace detail {

// Gathers `Item`s into a C array of `Raw`, which is on the stack unless it is long.
template <class Raw, class Item>
class Gathered {
 public:
  Gathered() {}  // NOLINT(modernize-use-equals-default): leaves the array uninitialized
  // NOLINTBEGIN(google-explicit-constructor)
  Gathered(std::initializer_list<Item> list) { gather(list); }
  template <std::ranges::sized_range List>
  Gathered(const List& list) {
    gather(list);
  }
  // NOLINTEND(google-explicit-constructor)

  const Raw* data() const { return many_.empty() ? few_.data() : many_.data(); }
  int32_t count() const { return count_; }

 private:
  static od_tensor* raw_of(const Tensor& tensor) { return tensor.get(); }
  static const od_value& raw_of(const od_value& value) { return value; }

  template <class List>
  void gather(const List& list) {
    if (list.size() > few_.size()) many_.resize(list.size());
    Raw* slots = many_.empty() ? few_.data() : many_.data();
    for (const auto& item : list) slots[count_++] = raw_of(item);
  }

  std::array<Raw, 6> few_;
  std::vector<Raw> many_;
  int32_t count_ = 0;
};

struct BorrowedTensor {
  // NOLINTBEGIN(google-explicit-constructor)
  BorrowedTensor(const Tensor& borrowed) : tensor(borrowed) {}
  operator const Tensor&() const { return tensor; }
  // NOLINTEND(google-explicit-constructor)
  const Tensor& tensor;
};

}  // namespace detail

// Tensors or attributes as an argument: a braced list, a vector or a span. These borrow.
using Tensors = detail::Gathered<od_tensor*, detail::BorrowedTensor>;
using Attributes = detail::Gathered<od_value, Attribute>;

inline Tensor call(const char* op, const Tensors& inputs, const Attributes& attributes = {}) {
  const od_operator* found = ContextScope::current().op(op);
  return Tensor::made_by([&](const od_api* api, od_context* context, od_tensor** result) {
    return api->call(context, found, inputs.data(), inputs.count(), attributes.data(),
                     attributes.count(), result, 1);
  });
}

// For an operator with `count` results.
inline std::vector<Tensor> call_many(const char* op, size_t count, const Tensors& inputs,
                                     const Attributes& attributes = {}) {
  const ContextScope& context = ContextScope::current();
  std::vector<od_tensor*> raw(count);
  std::vector<Tensor> results;
  results.reserve(count);
  check(context.api(), context.api()->call(context.get(), context.op(op), inputs.data(),
                                           inputs.count(), attributes.data(), attributes.count(),
                                           raw.data(), static_cast<int32_t>(count)));
  for (od_tensor* tensor : raw) results.emplace_back(context.api(), tensor);
  return results;
}

// Writes the results into wrapped or exposed tensors.
inline void call_into(const Tensors& outputs, const char* op, const Tensors& inputs,
                      const Attributes& attributes = {}) {
  const ContextScope& context = ContextScope::current();
  check(context.api(), context.api()->call_into(
                           context.get(), context.op(op), inputs.data(), inputs.count(),
                           attributes.data(), attributes.count(), outputs.data(), outputs.count()));
}

// targets... = op(targets..., others...), for an operator with a result for each.
inline void update(std::initializer_list<Tensor*> targets, const char* op,
                   const Tensors& others = {}, const Attributes& attributes = {}) {
  const ContextScope& context = ContextScope::current();
  std::vector<od_tensor*> raw;
  for (const Tensor* target : targets) raw.push_back(target->get());
  check(context.api(),
        context.api()->call_update(context.get(), context.op(op), raw.data(),
                                   static_cast<int32_t>(raw.size()), others.data(), others.count(),
                                   attributes.data(), attributes.count()));
  for (auto next = raw.begin(); Tensor * target : targets) *target->slot() = *next++;
}

// target = op(target, others...), in place if no other tensor could see that.
inline Tensor& update(Tensor& target, const char* op, const Tensors& others = {},
                      const Attributes& attributes = {}) {
  const ContextScope& context = ContextScope::current();
  check(context.api(),
        context.api()->call_update(context.get(), context.op(op), target.slot(), 1, others.data(),
                                   others.count(), attributes.data(), attributes.count()));
  return target;
}

}  // namespace opdock
