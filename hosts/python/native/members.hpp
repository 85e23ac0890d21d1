// Finds the tensors and blocks in a block's lists, tuples and dicts, which opdock._mirrors then
// makes its parameters and children. Those containers stay Python's own, and tell nobody of a
// change, so one that has been in the user's hands is looked at before the next call.
#pragma once

#include "native/callbacks.hpp"

namespace opdock::python {

inline bool is_container(nb::handle object) {
  return PyType_FastSubclass(Py_TYPE(object.ptr()), Py_TPFLAGS_LIST_SUBCLASS |
                                                        Py_TPFLAGS_TUPLE_SUBCLASS |
                                                        Py_TPFLAGS_DICT_SUBCLASS);
}

// Of one block. The interpreter's lock guards all of it.
class Members {
 public:
  explicit Members(Self self);

  // What a forward makes and puts away is its state, unless it has made the block as well.
  bool may_take(nb::handle tensor) const;
  // Whether there is such a tensor, or a block, at any depth.
  bool are_in(nb::handle container) const;

  // The attribute's container has been assigned or handed out. True if it has been mirrored anew.
  bool note(nb::handle name, nb::handle container);
  // Mirrors the containers that have been noted, of all blocks.
  static void catch_up() {
    if (!waiting_.empty()) [[unlikely]] {
      mirror_waiting();
    }
  }

 private:
  static void mirror_waiting();

  static inline std::vector<Self>& waiting_ = *std::make_unique<std::vector<Self>>().release();
  Self self_;
  uint64_t made_in_;  // see Thread::callback_id
  nb::set noted_;
};

}  // namespace opdock::python
