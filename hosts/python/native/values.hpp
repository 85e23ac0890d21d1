// Python objects as the arguments and results of blocks, and back.
#pragma once

#include "native/operands.hpp"

namespace opdock::python {

inline constexpr int kMostNesting = 64;  // the runtime's own limit

// A C value that is cleared when it goes.
struct OwnedValue : od_value {
  OwnedValue() : od_value{} {}
  OwnedValue(const OwnedValue&) = delete;
  OwnedValue& operator=(const OwnedValue&) = delete;
  ~OwnedValue() {
    if (kind != OD_NONE) od_value_clear(this);
  }
};

// C values that stand for Python objects, whatever other threads then do to those.
class Lent {
 public:
  enum class Arrays { kBorrow, kCopy };
  explicit Lent(Arrays arrays) : arrays_(arrays) {}

  // The caller keeps `object` and `key` alive.
  void add(nb::handle object, const char* key = nullptr) {
    values_.push_back(is_tensor(object) ? lend(tensor_of(object)) : lend(object, 0));
    values_.back().key = key;
  }
  // The arguments of a call. `keywords` may be null.
  void add_arguments(PyObject* tuple, PyObject* keywords) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); ++i) add(PyTuple_GET_ITEM(tuple, i));
    if (keywords != nullptr) add_keywords(keywords);
  }
  void add_keywords(nb::handle dict);

  const od_value* data() const { return values_.data(); }
  int32_t count() const { return static_cast<int32_t>(values_.size()); }
  const Loans& loans() const { return rest_ ? rest_->loans : kNoLoans; }
  // Those that are lent as OD_OBJECT.
  std::span<const nb::object> objects() const {
    return rest_ ? rest_->objects : std::span<const nb::object>();
  }

 private:
  // What a call with only tensors and numbers never needs.
  struct Rest {
    Loans loans;
    std::vector<std::vector<od_value>> containers;
    std::vector<nb::object> strings;
    std::vector<nb::object> objects;
  };
  static inline const Loans kNoLoans{};

  Rest& rest() { return *(rest_ ? rest_ : rest_ = std::make_unique<Rest>()); }
  od_value lend(Tensor tensor) {
    return {nullptr, OD_TENSOR, 0, {.tensor = tensors_.add(std::move(tensor))}};
  }
  od_value lend(nb::handle object, int depth);
  std::optional<od_value> lend_number(nb::handle number);
  std::optional<od_value> lend_container(nb::handle container, int depth);
  const char* lend_string(nb::handle string);

  Arrays arrays_;
  Handles tensors_;
  boost::container::small_vector<od_value, 4> values_;
  std::unique_ptr<Rest> rest_;
};

nb::object to_python(const od_value& value, const Loans& loans = {});
inline nb::object to_python(const Value& value) { return to_python(*LentValues(value).data()); }

// An owned value, for the runtime.
void store(Thread& thread, nb::handle object, od_value* result);

}  // namespace opdock::python
