#include "native/values.hpp"

#include "native/exchange.hpp"

namespace opdock::python {
namespace {

// As the runtime's own limit. It also stops at a list that contains itself.

nb::object string_of(const char* text) {
  return checked(PyUnicode_DecodeUTF8(text, std::ssize(std::string_view(text)), "replace"));
}

}  // namespace

// Null for a string that C cannot hold.
const char* Lent::lend_string(nb::handle string) {
  Py_ssize_t size = 0;
  const char* text =
      PyUnicode_CheckExact(string.ptr()) ? PyUnicode_AsUTF8AndSize(string.ptr(), &size) : nullptr;
  PyErr_Clear();
  if (text == nullptr || std::ssize(std::string_view(text)) != size) return nullptr;
  rest().strings.push_back(nb::borrow(string));
  return text;
}

std::optional<od_value> Lent::lend_number(nb::handle number) {
  PyObject* raw = number.ptr();
  if (PyFloat_CheckExact(raw)) {
    return od_value{nullptr, OD_FLOAT, 0, {.real = PyFloat_AS_DOUBLE(raw)}};
  }
  if (!PyLong_CheckExact(raw) && !PyBool_Check(raw)) return std::nullopt;
  int is_huge = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(raw, &is_huge);
  if (is_huge != 0) return std::nullopt;
  return od_value{nullptr, PyBool_Check(raw) ? OD_FLAG : OD_INT, 0, {.integer = integer}};
}

std::optional<od_value> Lent::lend_container(nb::handle container, int depth) {
  const od_kind kind = PyList_CheckExact(container.ptr())    ? OD_LIST
                       : PyTuple_CheckExact(container.ptr()) ? OD_TUPLE
                       : PyDict_CheckExact(container.ptr())  ? OD_MAP
                                                             : OD_NONE;
  if (kind == OD_NONE) return std::nullopt;
  if (depth >= kMostNesting) {
    fail(OD_INVALID_ARGUMENT, "a value is nested more than ", kMostNesting, " deep");
  }
  // A copy, since converting an item may run code that changes the container.
  const nb::object copy =
      checked(kind == OD_MAP ? PyDict_Items(container.ptr()) : PySequence_Tuple(container.ptr()));
  std::vector<od_value> items(PySequence_Fast_GET_SIZE(copy.ptr()));
  for (size_t i = 0; i < items.size(); ++i) {
    PyObject* item = PySequence_Fast_GET_ITEM(copy.ptr(), i);
    const char* key = kind == OD_MAP ? lend_string(PyTuple_GET_ITEM(item, 0)) : nullptr;
    if (kind == OD_MAP && key == nullptr) return std::nullopt;
    items[i] = lend(kind == OD_MAP ? PyTuple_GET_ITEM(item, 1) : item, depth + 1);
    items[i].key = key;
  }
  const std::vector<od_value>& kept = rest().containers.emplace_back(std::move(items));
  return od_value{nullptr, kind, static_cast<int32_t>(kept.size()), {.items = kept.data()}};
}

od_value Lent::lend(nb::handle object, int depth) {
  if (is_tensor(object)) return lend(tensor_of(object));
  if (object.is_none()) return {};
  if (const std::optional<od_value> number = lend_number(object)) return *number;
  if (const std::optional<od_value> container = lend_container(object, depth)) return *container;
  if (const char* string = lend_string(object)) return {nullptr, OD_STRING, 0, {.string = string}};
  if (const std::optional<nb::object> number = as_number(object)) {
    const bool is_float = PyFloat_Check(number->ptr());
    const nb::object exact = is_float ? nb::float_(PyFloat_AS_DOUBLE(number->ptr())) : *number;
    if (const std::optional<od_value> value = lend_number(exact)) return *value;
  } else if (is_array(object)) {
    Tensor tensor = arrays_ == Arrays::kBorrow ? rest().loans.borrow(object) : copy_array(object);
    if (tensor) return lend(std::move(tensor));
  }
  rest().objects.push_back(nb::borrow(object));
  return {nullptr, OD_OBJECT, 0, {.object = object.ptr()}};
}

void Lent::add_keywords(nb::handle dict) {
  for (const nb::handle pair : checked(PyDict_Items(dict.ptr()))) {
    const char* key = lend_string(PyTuple_GET_ITEM(pair.ptr(), 0));
    if (key == nullptr) fail(OD_WRONG_TYPE, nb::repr(pair[0]).c_str(), " cannot be a keyword");
    add(PyTuple_GET_ITEM(pair.ptr(), 1), key);
  }
}

nb::object to_python(const od_value& value, const Loans& loans) {
  switch (value.kind) {
    case OD_TENSOR:
      od_tensor_retain(value.as.tensor);
      return loans.result(value.as.tensor);
    case OD_FLAG:
      return nb::bool_(value.as.integer != 0);
    case OD_INT:
      return nb::int_(value.as.integer);
    case OD_FLOAT:
      return nb::float_(value.as.real);
    case OD_STRING:
      return string_of(value.as.string);
    case OD_OBJECT:
      return nb::borrow(static_cast<PyObject*>(value.as.object));
    case OD_MAP: {
      nb::dict map;
      for (const od_value& item : std::span(value.as.items, value.count)) {
        // In a file, a string of the metadata may have the name of a tensor before it.
        nb::object key = string_of(item.key);
        while (item.kind == OD_STRING && map.contains(key)) key = nb::str("__metadata__.") + key;
        map[key] = to_python(item, loans);
      }
      return map;
    }
    case OD_INTS:
    case OD_FLOATS:
    case OD_LIST:
    case OD_TUPLE: {
      nb::list list;
      for (int32_t i = 0; i < value.count; ++i) {
        list.append(value.kind == OD_INTS     ? nb::int_(value.as.integers[i])
                    : value.kind == OD_FLOATS ? nb::float_(value.as.reals[i])
                                              : to_python(value.as.items[i], loans));
      }
      return value.kind == OD_LIST ? nb::object(list) : nb::tuple(list);
    }
    default:
      return nb::none();
  }
}

void store(Thread& thread, nb::handle object, od_value* result) {
  if (is_tensor(object)) [[likely]] {
    *result = {nullptr, OD_TENSOR, 0, {.tensor = tensor_of(object).release()}};
    return;
  }
  Lent lent(Lent::Arrays::kCopy);
  lent.add(object);
  for (const nb::object& foreign : lent.objects()) thread.keep(foreign);
  thread.check(od_value_copy(lent.data(), result));
}

}  // namespace opdock::python
