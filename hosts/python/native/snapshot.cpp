#include "native/snapshot.hpp"

#include <cstring>

#include "native/block.hpp"
#include "native/exchange.hpp"

namespace opdock::python {
namespace {

// Past this, a check would take longer than most plans save.
constexpr size_t kMostCheckedBytes = 4 << 20;
constexpr size_t kBytesForAnObject = 256;

// It changes with any write to the dict. Later Pythons have none, and give 0.
uint64_t version_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030C0000
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#else
  return 0;
#endif
}

PyTypeObject* as_type(nb::handle type) { return reinterpret_cast<PyTypeObject*>(type.ptr()); }

bool descends_from(PyObject* object, std::string_view name) {
  for (PyTypeObject* type = Py_TYPE(object); type != nullptr; type = type->tp_base) {
    if (type->tp_name == name) return true;
  }
  return false;
}

// Whether there is nothing in it to watch.
bool is_sealed(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  if (PyType_Check(object)) {
    return !PyType_HasFeature(as_type(object), Py_TPFLAGS_HEAPTYPE) ||
           PyType_HasFeature(as_type(object), Py_TPFLAGS_IMMUTABLETYPE);
  }
  if (PyObject_IS_GC(object) == 0) {
    const bool is_value =
        type->tp_hash != PyBaseObject_Type.tp_hash && type->tp_hash != PyObject_HashNotImplemented;
    return is_value || type->tp_call != nullptr || type->tp_basicsize == sizeof(PyObject);
  }
  const bool is_function = type->tp_descr_get != nullptr && !PyMethod_Check(object) &&
                           !descends_from(object, "functools.partial");
  // A logger leads to every stream of the program, and is no more state than `print` is.
  return is_function || is_block(object) || descends_from(object, "Logger");
}

// Whether one could stand for the other. Either may be null.
bool is_same(PyObject* a, PyObject* b, int depth = 0) {
  constexpr int kMostDepth = 8;
  if (a == b) return true;
  if (a == nullptr || b == nullptr || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_CheckExact(a)) {
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  if (PyLong_CheckExact(a) || PyUnicode_CheckExact(a)) {
    return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
  }
  if (!PyTuple_CheckExact(a) || Py_SIZE(a) != Py_SIZE(b) || depth == kMostDepth) return false;
  for (Py_ssize_t i = 0; i < Py_SIZE(a); ++i) {
    if (!is_same(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i), depth + 1)) return false;
  }
  return true;
}

// Calls visit(referent) while it gives true, and tells whether it always did.
template <class Visit>
bool all_referents(PyObject* object, Visit visit) {
  if (PyDict_Check(object)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value) != 0;) {
      if (!visit(key) || !visit(value)) return false;
    }
  }
  if (PyDict_CheckExact(object) || PyObject_IS_GC(object) == 0) return true;
  const auto stops = [](PyObject* referent, void* raw) {
    return (*static_cast<Visit*>(raw))(referent) ? 0 : 1;
  };
  return Py_TYPE(object)->tp_traverse(object, stops, &visit) == 0;
}

// The state of a type that is written in C, such as an iterator's place or a random generator's.
std::string_view fields_of(PyObject* object) {
  const size_t first = PyDict_Check(object)   ? sizeof(PyDictObject)
                       : PyList_Check(object) ? sizeof(PyListObject)
                                              : sizeof(PyObject);
  return {reinterpret_cast<const char*>(object) + first, Py_TYPE(object)->tp_basicsize - first};
}

// Adds the values of `attributes` that the function closes over, and so uses without asking.
void add_captured(PyObject* function, PyObject* attributes, std::vector<nb::object>& objects) {
  PyObject* cells = PyFunction_GET_CLOSURE(function);
  for (Py_ssize_t i = 0; cells != nullptr && i < PyTuple_GET_SIZE(cells); ++i) {
    const PyObject* captured = PyCell_GET(PyTuple_GET_ITEM(cells, i));
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(attributes, &at, nullptr, &value) != 0;) {
      if (value == captured) objects.push_back(nb::borrow(value));
    }
  }
}

// The shape and the elements of an object that offers a buffer.
class Elements {
 public:
  explicit Elements(PyObject* object)
      : is_open_(PyObject_GetBuffer(object, &view_, PyBUF_STRIDES) == 0) {
    if (!is_open_) PyErr_Clear();
  }
  Elements(const Elements&) = delete;
  Elements& operator=(const Elements&) = delete;
  ~Elements() {
    if (is_open_) PyBuffer_Release(&view_);
  }

  bool is_open() const { return is_open_; }
  size_t size() const { return shape().size() + view_.len; }

  std::string copy() {
    std::string bytes(shape());
    bytes.resize(size());
    if (PyBuffer_ToContiguous(bytes.data() + shape().size(), &view_, view_.len, 'C') != 0) {
      throw nb::python_error();
    }
    return bytes;
  }

  bool equal(std::string_view bytes) {
    if (!is_open_ || bytes.size() != size()) return false;
    if (PyBuffer_IsContiguous(&view_, 'C') == 0) return copy() == bytes;
    return bytes.starts_with(shape()) &&
           bytes.ends_with(std::string_view(static_cast<const char*>(view_.buf), view_.len));
  }

 private:
  std::string_view shape() const {
    return {reinterpret_cast<const char*>(view_.shape), view_.ndim * sizeof(Py_ssize_t)};
  }

  Py_buffer view_{};
  bool is_open_;
};

}  // namespace

bool Snapshot::Attributes::is_current() {
  PyTypeObject* kind = as_type(type);
  if (dict_version != 0 && dict_version == version_of(dict.ptr()) && type_version != 0 &&
      type_version == kind->tp_version_tag) [[likely]] {
    return true;
  }
  for (const Attribute& attribute : list) {
    PyObject* name = attribute.name.ptr();
    if (!is_same(attribute.own.ptr(), PyDict_GetItem(dict.ptr(), name)) ||
        !is_same(attribute.inherited.ptr(), _PyType_Lookup(kind, name))) {
      return false;
    }
  }
  dict_version = version_of(dict.ptr());
  type_version = kind->tp_version_tag;
  return true;
}

bool Snapshot::Attributes::has(nb::handle name) const {
  return std::ranges::any_of(
      list, [&](const Attribute& known) { return is_same(known.name.ptr(), name.ptr()); });
}

bool Snapshot::Object::is_current() {
  PyObject* raw = object.ptr();
  if (version != 0 && version == version_of(raw)) return true;
  if (is_tensor(object)) return as_tensor_object(object).handle == handle.get();
  if (PyList_CheckExact(raw)) {
    if (PyList_GET_SIZE(raw) != std::ssize(referents)) return false;
    const void* items = reinterpret_cast<PyListObject*>(raw)->ob_item;
    const void* known = referents.data();
    if (referents.empty() || std::memcmp(items, known, referents.size() * sizeof(void*)) == 0) {
      return true;
    }
    return std::ranges::all_of(referents, [&, at = 0](const nb::object& item) mutable {
      return is_same(item.ptr(), PyList_GET_ITEM(raw, at++));
    });
  }
  size_t at = 0;
  const auto is_next = [&](PyObject* referent) {
    return at < referents.size() && is_same(referents[at++].ptr(), referent);
  };
  if (!all_referents(raw, is_next) || at != referents.size()) return false;
  if (version != 0) version = version_of(raw);
  return PyObject_CheckBuffer(raw) != 0 ? Elements(raw).equal(bytes) : fields_of(raw) == bytes;
}

bool Snapshot::is_current() {
  return std::ranges::all_of(blocks_, &Attributes::is_current) &&
         std::ranges::all_of(objects_, &Object::is_current);
}

Snapshot::Attributes& Snapshot::attributes_in(const nb::object& dict, nb::handle type) {
  const auto [place, is_new] = block_places_.try_emplace(dict.ptr(), blocks_.size());
  if (is_new) blocks_.push_back({dict, nb::borrow(type)});
  return blocks_[place->second];
}

void Snapshot::add_attribute(nb::handle block, nb::handle name) {
  const nb::object dict = checked(PyObject_GenericGetDict(block.ptr(), nullptr));
  Attributes& attributes = attributes_in(dict, block.type());
  if (attributes.has(name)) return;
  const Attribute attribute{nb::borrow(name), nb::borrow(PyDict_GetItem(dict.ptr(), name.ptr())),
                            nb::borrow(_PyType_Lookup(Py_TYPE(block.ptr()), name.ptr()))};
  attributes.list.push_back(attribute);
  attributes.dict_version = 0;
  if (PyUnicode_CompareWithASCIIString(name.ptr(), "__dict__") == 0) {
    add_all_from(dict, name, dict);
  } else if (attribute.own.is_valid()) {
    add_all_from(attribute.own, name, dict);
  } else if (attribute.inherited.is_valid()) {
    if (!Py_IS_TYPE(attribute.inherited.ptr(), &PyMemberDescr_Type)) {
      return add_all_from(attribute.inherited, name, dict);
    }
    // One of `__slots__`, which are the fields of the block itself.
    if (seen_.insert(block.ptr()).second) record(block, name);
    const nb::object value = nb::steal(PyObject_GenericGetAttr(block.ptr(), name.ptr()));
    value.is_valid() ? add_all_from(value, name, dict) : PyErr_Clear();
  }
}

void Snapshot::add_all_from(nb::handle root, nb::handle name, nb::handle attributes) {
  for (std::vector<nb::object> open{nb::borrow(root)}; !open.empty() && obstacle_.empty();) {
    const nb::object next = std::move(open.back());
    open.pop_back();
    if (PyFunction_Check(next.ptr()) && seen_.insert(next.ptr()).second) {
      add_captured(next.ptr(), attributes.ptr(), open);
    }
    if (is_sealed(next.ptr()) || !seen_.insert(next.ptr()).second) continue;
    for (nb::object& referent : add(next, name)) open.push_back(std::move(referent));
  }
}

std::vector<nb::object> Snapshot::add(nb::handle object, nb::handle name) {
  PyObject* raw = object.ptr();
  std::vector<nb::object> next;
  if (PyTuple_CheckExact(raw)) {
    for (const nb::handle item : object) next.push_back(nb::borrow(item));
  } else if (PyModule_Check(raw)) {
    record(PyModule_GetDict(raw), name);  // and no deeper, or that would be the whole program
  } else if (PyType_Check(raw)) {
    const std::vector<nb::object>& members = record(as_type(object)->tp_dict, name).referents;
    for (size_t i = 0; i + 1 < members.size(); i += 2) {
      const bool is_public = PyUnicode_Check(members[i].ptr()) &&
                             !std::string_view(nb::str(members[i]).c_str()).starts_with('_');
      if (is_public) next.push_back(members[i + 1]);
    }
    next.push_back(nb::borrow(as_type(object)->tp_bases));
  } else {
    // An instance makes its dict when first asked for it, which must not look like a change.
    const bool has_dict = Py_TYPE(raw)->tp_dictoffset != 0;
    const nb::object dict = has_dict ? checked(PyObject_GenericGetDict(raw, nullptr)) : nb::none();
    next = record(object, name).referents;
    next.push_back(dict);
  }
  return next;
}

const Snapshot::Object& Snapshot::record(nb::handle object, nb::handle name) {
  PyObject* raw = object.ptr();
  Object& entry = objects_.emplace_back(Object{nb::borrow(object)});
  const auto refuse = [&](const std::string& what) {
    obstacle_ = text("its attribute \"", nb::str(name).c_str(), "\" holds ", what);
  };
  const auto refuse_type = [&] {
    refuse(text("a ", Py_TYPE(raw)->tp_name, ", whose changes cannot be seen"));
  };
  if (PyList_CheckExact(raw)) {
    for (const nb::handle item : nb::borrow<nb::list>(object)) {
      entry.referents.push_back(nb::borrow(item));
    }
  } else {
    all_referents(raw, [&](PyObject* referent) {
      entry.referents.push_back(nb::borrow(referent));
      return true;
    });
  }
  if (PyDict_CheckExact(raw)) entry.version = version_of(raw);
  cost_ += kBytesForAnObject + (entry.version != 0 ? 0 : entry.referents.size() * sizeof(void*));

  if (is_tensor(object)) {
    entry.handle = Tensor::retained(od_get_api(), as_tensor_object(object).handle);
  } else if (PyObject_CheckBuffer(raw) != 0) {
    Elements elements(raw);
    cost_ += elements.size();
    if (!elements.is_open()) {
      refuse_type();
    } else if (cost_ <= kMostCheckedBytes) {
      entry.bytes = elements.copy();
    }
  } else if (PyGen_Check(raw) || is_array(object)) {
    refuse_type();
  } else {
    entry.bytes = fields_of(raw);
  }
  if (cost_ > kMostCheckedBytes) {
    refuse(
        "too much to check for changes on each call; keep large arrays as tensors, and what "
        "forward does not need under another attribute");
  }
  return entry;
}

void Snapshot::merge(Snapshot&& other) {
  for (Attributes& theirs : other.blocks_) {
    Attributes& ours = attributes_in(theirs.dict, theirs.type);
    for (Attribute& attribute : theirs.list) {
      if (!ours.has(attribute.name)) ours.list.push_back(std::move(attribute));
    }
    ours.dict_version = 0;
  }
  for (Object& entry : other.objects_) {
    if (seen_.insert(entry.object.ptr()).second) objects_.push_back(std::move(entry));
  }
}

int Snapshot::traverse(visitproc visit, void* arg) const {
  for (const Attributes& attributes : blocks_) {
    Py_VISIT(attributes.dict.ptr());
    Py_VISIT(attributes.type.ptr());
    for (const Attribute& attribute : attributes.list) {
      Py_VISIT(attribute.own.ptr());
      Py_VISIT(attribute.inherited.ptr());
    }
  }
  for (const Object& entry : objects_) {
    Py_VISIT(entry.object.ptr());
    for (const nb::object& referent : entry.referents) Py_VISIT(referent.ptr());
  }
  return 0;
}

}  // namespace opdock::python
