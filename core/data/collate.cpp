#include "core/data/collate.hpp"

#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/memory/leaves.hpp"
#include "core/runtime/tracer.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

// Calls an operator that copies. Between the host's spaces, it writes straight into the target's.
TensorRef copied_by(Context& context, const char* name, Inputs inputs, const Device* device) {
  const Operator& op = context.runtime().op(name);
  TensorRef result;
  if (device != nullptr && device != device->processor() && inputs[0]->device().is_host()) {
    const Descriptor& desc = *context.select(Request(op, inputs, {}).call)->results[0];
    result = context.allocate(plain_descriptor(raw(desc.dtype()), desc.shape(), *device));
  }
  dispatch(context, op, inputs, {}, {&result, 1});
  // A decomposition may give a view of a single sample, whose memory the host is about to reuse.
  if (result->storage().is_exposed()) {
    result = call_eagerly(context, *context.runtime().ops().copy, *result, {});
  }
  return device != nullptr ? to(context, *result, device, nullptr) : result;
}

template <class Take>
OwnedValue from_each(const od_value& arrays, const Take& take) {
  const Leaves leaves({&arrays, 1});
  Few<TensorRef> batches;
  for (Tensor* array : leaves.tensors()) batches.push_back(take(*array));
  return OwnedValue(copy_value(arrays, {batches.data(), batches.size()}));
}

bool is_number(od_kind kind) { return kind == OD_FLAG || kind == OD_INT || kind == OD_FLOAT; }
bool is_numeric(od_kind kind) {
  return kind == OD_TENSOR || kind == OD_INTS || kind == OD_FLOATS || is_number(kind);
}
bool is_sequence(od_kind kind) { return kind == OD_LIST || kind == OD_TUPLE; }

// What each sample has at one place of their common nesting.
class Column {
 public:
  Column(Context& context, std::span<const od_value> samples, Ints indices, const Device* device)
      : context_(context), indices_(indices), device_(device) {
    values_.reserve(samples.size());
    for (const od_value& sample : samples) values_.push_back(&sample);
  }

  Value collated() const {
    const od_value& first = *values_[0];
    for (size_t i = 1; i < values_.size(); ++i) check_kind(i);
    if (is_container(first.kind)) return nested();
    if (is_numeric(first.kind)) return opdock::Tensor(od_get_api(), joined().detach());
    if (first.kind == OD_NONE && !path_.empty()) return {};
    if (first.kind != OD_STRING) {
      fail(OD_WRONG_TYPE, sample(0), " is ", Value::name_of_kind(first.kind),
           ", which cannot be batched");
    }
    Value strings = Value::list();
    for (const od_value* value : values_) strings.push_back(value->as.string);
    return strings;
  }

 private:
  std::string sample(size_t i) const {
    return text(path_.empty() ? "" : text("item ", path_, " of "), "sample ", indices_[i]);
  }

  template <class Got, class Wanted>
  [[noreturn]] void refuse(size_t i, od_code code, const char* verb, const Got& got,
                           const Wanted& wanted) const {
    fail(code, sample(i), verb, got, ", but ", path_.empty() ? "" : "that of ", "sample ",
         indices_[0], verb, wanted);
  }

  void check_kind(size_t i) const {
    const od_value& first = *values_[0];
    const od_value& other = *values_[i];
    if (other.kind != first.kind && !(is_numeric(other.kind) && is_numeric(first.kind)) &&
        !(is_sequence(other.kind) && is_sequence(first.kind))) {
      refuse(i, OD_WRONG_TYPE, " is ", Value::name_of_kind(other.kind),
             Value::name_of_kind(first.kind));
    }
    if (is_container(first.kind) && other.count != first.count) {
      refuse(i, OD_INVALID_ARGUMENT, " has length ", other.count, first.count);
    }
  }

  const od_value& entry(size_t i, std::string_view key, int32_t likely) const {
    const std::span items(values_[i]->as.items, values_[i]->count);
    if (items[likely].key == key) return items[likely];
    for (const od_value& item : items) {
      if (item.key == key) return item;
    }
    fail(OD_INVALID_ARGUMENT, sample(i), " lacks the key \"", key, "\" of sample ", indices_[0]);
  }

  Value nested() const {
    const od_value& first = *values_[0];
    const bool is_map = first.kind == OD_MAP;
    Value batch = is_map ? Value::map() : first.kind == OD_LIST ? Value::list() : Value::tuple();
    Column inner = *this;
    for (int32_t at = 0; at < first.count; ++at) {
      const char* key = first.as.items[at].key;
      inner.path_ = is_map ? text(path_, "[\"", key, "\"]") : text(path_, '[', at, ']');
      for (size_t i = 0; i < values_.size(); ++i) {
        inner.values_[i] = is_map ? &entry(i, key, at) : &values_[i]->as.items[at];
      }
      batch.push_back(is_map ? named(key, inner.collated()) : inner.collated());
    }
    return batch;
  }

  TensorRef joined() const {
    const auto is_plain_number = [](const od_value* value) { return is_number(value->kind); };
    if (!std::ranges::all_of(values_, is_plain_number)) return stacked();
    const auto any_is = [&](od_kind kind) {
      return std::ranges::find(values_, kind, &od_value::kind) != values_.end();
    };
    const TensorRef batch = any_is(OD_FLOAT) ? numbers<float>()
                            : any_is(OD_INT) ? numbers<int64_t>()
                                             : numbers<bool>();
    return to(context_, *batch, device_, nullptr);
  }

  template <class T>
  TensorRef numbers() const {
    const int64_t count = std::ssize(values_);
    TensorRef batch = context_.allocate(context_.intern(
        plain_descriptor(raw(dtype_of<T>()), {&count, 1}, context_.runtime().cpu())));
    std::ranges::transform(values_, reinterpret_cast<T*>(batch->data()), [](const od_value* value) {
      return value->kind == OD_FLOAT ? static_cast<T>(value->as.real)
                                     : static_cast<T>(value->as.integer);
    });
    return batch;
  }

  TensorRef tensor_from(const od_value& value) const {
    if (value.kind == OD_FLOATS) {
      const std::vector<float> floats(value.as.reals, value.as.reals + value.count);
      return create(context_, OD_FLOAT32, Shape{value.count}, floats.data());
    }
    if (value.kind != OD_INTS) return scalar(context_, value, nullptr);
    return create(context_, OD_INT64, Shape{value.count}, value.as.integers);
  }

  TensorRef stacked() const {
    std::vector<TensorRef> made;
    std::vector<Tensor*> tensors(values_.size());
    for (size_t i = 0; i < values_.size(); ++i) {
      const od_value& value = *values_[i];
      tensors[i] = value.kind == OD_TENSOR ? &real(context_, *static_cast<Tensor*>(value.as.tensor))
                                           : made.emplace_back(tensor_from(value)).get();
      const Descriptor& first = tensors[0]->desc();
      const Descriptor& desc = tensors[i]->desc();
      if (&desc == &first) continue;
      if (!std::ranges::equal(desc.shape(), first.shape())) {
        refuse(i, OD_INVALID_ARGUMENT, " has shape ", desc.shape(), first.shape());
      }
      if (desc.device()->processor() != first.device()->processor()) {
        refuse(i, OD_INVALID_ARGUMENT, " is on ", desc.device()->name, first.device()->name);
      }
    }
    return copied_by(context_, "stack", tensors, device_);
  }

  Context& context_;
  Ints indices_;
  const Device* device_;
  std::vector<const od_value*> values_;
  std::string path_;
};

}  // namespace

OwnedValue collate(Context& context, std::span<const od_value> samples, Ints indices,
                   const Device* device) {
  return OwnedValue(to_owned(Column(context, samples, indices, device).collated()));
}

OwnedValue gather_samples(Context& context, const od_value& arrays, Ints indices,
                          const Device* device) {
  const int64_t count = std::ssize(indices);
  const TensorRef picks = create(context, OD_INT64, {&count, 1}, indices.data());
  return from_each(arrays, [&](Tensor& array) {
    const TensorRef near =
        array.device().is_host() ? picks : to(context, *picks, &array.device(), nullptr);
    return copied_by(context, "gather", std::array{&array, near.get()}, device);
  });
}

OwnedValue slice_samples(Context& context, const od_value& arrays, Stretch stretch,
                         const Device* device) {
  const int64_t end = stretch.begin + stretch.count;
  const std::array<od_value, 2> range{Attribute("begin", Ints(&stretch.begin, 1)),
                                      Attribute("end", Ints(&end, 1))};
  return from_each(arrays, [&](Tensor& array) {
    const TensorRef view = call_eagerly(context, *context.runtime().ops().slice, array, range);
    return to(context, *view, device, nullptr);
  });
}

}  // namespace opdock::core
