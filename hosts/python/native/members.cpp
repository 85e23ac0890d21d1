#include "native/members.hpp"

#include <unordered_set>

#include "native/block.hpp"

namespace opdock::python {
namespace {

// Whether `is_sought` holds for one of the first `most` items, at any depth.
template <class IsSought>
bool any_item(PyObject* container, int64_t most, const IsSought& is_sought) {
  boost::container::small_vector<PyObject*, 8> open{container};
  std::unordered_set<PyObject*> seen;
  const auto ends_search = [&](PyObject* item) {
    if (--most < 0) return true;
    if (!is_container(item)) return is_sought(item);
    if (seen.insert(item).second) open.push_back(item);
    return false;
  };
  while (!open.empty()) {
    PyObject* next = open.back();
    open.pop_back();
    if (PyDict_Check(next)) {
      PyObject* value = nullptr;
      for (Py_ssize_t at = 0; PyDict_Next(next, &at, nullptr, &value) != 0;) {
        if (ends_search(value)) return most >= 0;
      }
    } else if (std::ranges::any_of(std::span(PySequence_Fast_ITEMS(next), Py_SIZE(next)),
                                   ends_search)) {
      return most >= 0;
    }
  }
  return false;
}

}  // namespace

Members::Members(Self self) : self_(std::move(self)), made_in_(Thread::current_callback_id()) {}

bool Members::may_take(nb::handle tensor) const {
  const uint64_t made_in = as_tensor_object(tensor).made_in;
  return made_in == 0 || made_in == made_in_;
}

bool Members::are_in(nb::handle container) const {
  return any_item(container.ptr(), INT64_MAX, [&](PyObject* item) {
    return is_tensor(item) ? may_take(item) : PyObject_IS_GC(item) != 0 && is_block(item);
  });
}

bool Members::note(nb::handle name, nb::handle container) {
  const uint64_t callback = Thread::current_callback_id();
  if (callback != 0 && callback != made_in_) return false;
  if (std::string_view(nb::str(name).c_str()).starts_with("_Block__")) return false;
  if (noted_.empty()) waiting_.push_back(self_);
  noted_.add(name);

  // At once where that is cheap, so that an item is a parameter as soon as it can be reached.
  constexpr int64_t kMostItems = 256;
  const bool has_new_tensor = any_item(container.ptr(), kMostItems, [&](PyObject* item) {
    return is_tensor(item) && !as_tensor_object(item).is_live && may_take(item);
  });
  if (has_new_tensor) nb::handle(*self_).attr("_mirror")(name);
  return has_new_tensor;
}

void Members::mirror_waiting() {
  while (!waiting_.empty()) {
    PyObject* raw = *waiting_.back();
    waiting_.pop_back();
    if (raw == nullptr || Py_REFCNT(raw) == 0) continue;
    const nb::object block = nb::borrow(raw);
    for (const nb::handle name : std::exchange(members_of(block).noted_, nb::set())) {
      block.attr("_mirror")(name);
    }
  }
}

}  // namespace opdock::python
