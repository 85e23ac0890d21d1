#include "native/block.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "native/bytes.hpp"
#include "native/exchange.hpp"
#include "native/members.hpp"
#include "native/watch.hpp"

namespace opdock::python {
namespace {

struct Parts {
  explicit Parts(PyObject* object) : self(std::make_shared<PyObject*>(object)) {}

  Block block;  // made on first use, unless a plugin's block takes its place
  Self self;
  nb::set parameter_names;
  Watch watch{block};
  Members members{self};
};

struct BlockObject {
  PyObject base;
  Parts* parts;
};

PyTypeObject* block_type = nullptr;

Parts& parts_of(PyObject* self) { return *reinterpret_cast<BlockObject*>(self)->parts; }

Parts& checked_parts(nb::handle object) {
  if (!is_block(object)) {
    fail(OD_WRONG_TYPE, "expected a block, but got ", Py_TYPE(object.ptr())->tp_name);
  }
  return parts_of(object.ptr());
}

const Block& own_block(PyObject* self) {
  Parts& parts = parts_of(self);
  if (!parts.block) [[unlikely]] {
    parts.block = define_block(Py_TYPE(self)->tp_name, parts.self);
  }
  return parts.block;
}

PyObject* create(PyTypeObject* type, PyObject* /*arguments*/, PyObject* /*keywords*/) {
  return slot([&] {
    nb::object self = checked(type->tp_alloc(type, 0));
    reinterpret_cast<BlockObject*>(self.ptr())->parts =
        std::make_unique<Parts>(self.ptr()).release();
    return self;
  });
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (const std::unique_ptr<Parts> parts{reinterpret_cast<BlockObject*>(self)->parts}) {
    *parts->self = nullptr;
  }
  type->tp_free(self);
  Py_DECREF(type);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const Parts* parts = reinterpret_cast<BlockObject*>(self)->parts;
  return parts != nullptr ? parts->watch.traverse(visit, arg) : 0;
}

int clear(PyObject* self) {
  return slot([&] { parts_of(self).watch.invalidate(); });
}

// Brings the runtime up to date with what the block holds, for a call. Gives the watch that is in
// charge of the call: within a trace, that is the one that was before.
Watch* prepare_call(Thread& thread, Parts& parts) {
  Members::catch_up();
  if (thread.callback_depth > 0 && thread.is_tracing()) return thread.called;
  parts.watch.check();
  return &parts.watch;
}

// Lets go of the objects that the forwards of one call have returned.
class Keeping {
 public:
  explicit Keeping(Thread& thread) : thread_(thread), count_(thread.kept.size()) {}
  Keeping(const Keeping&) = delete;
  Keeping& operator=(const Keeping&) = delete;
  ~Keeping() {
    // One at a time, since a finalizer may call a block.
    while (thread_.kept.size() > count_) {
      const nb::object last = std::move(thread_.kept.back());
      thread_.kept.pop_back();
    }
  }

 private:
  Thread& thread_;
  size_t count_;
};

PyObject* call(PyObject* self, PyObject* positional, PyObject* keywords) {
  return slot([&] {
    Thread& thread = Thread::current();
    const Keeping keeping(thread);
    const Assigned called(thread.called, prepare_call(thread, parts_of(self)));
    Lent arguments(Lent::Arrays::kBorrow);
    arguments.add_arguments(positional, keywords);
    OwnedValue result;
    thread.check(od_block_call(thread.get(), own_block(self).get(), arguments.data(),
                               arguments.count(), &result));
    if (result.kind != OD_TENSOR || result.key != nullptr) {
      return to_python(result, arguments.loans());
    }
    result.kind = OD_NONE;
    return arguments.loans().result(result.as.tensor);
  });
}

void call_into(nb::handle self, const nb::list& targets, const nb::tuple& positional,
               const nb::dict& keywords) {
  Thread& thread = Thread::current();
  const Keeping keeping(thread);
  const Assigned called(thread.called, prepare_call(thread, checked_parts(self)));
  Handles outputs;
  for (const nb::handle target : targets) outputs.add(destination(target));
  Lent arguments(Lent::Arrays::kBorrow);
  arguments.add_arguments(positional.ptr(), keywords.ptr());
  thread.check(od_block_call_into(thread.get(), block_of(self).get(), arguments.data(),
                                  arguments.count(), outputs.data(), outputs.count()));
}

nb::object summary(nb::handle self, const nb::tuple& positional, const nb::dict& keywords) {
  Thread& thread = Thread::current();
  const Keeping keeping(thread);
  Lent arguments(Lent::Arrays::kBorrow);
  arguments.add_arguments(positional.ptr(), keywords.ptr());
  OwnedValue text;
  const od_value tuple{nullptr, OD_TUPLE, arguments.count(), {.items = arguments.data()}};
  thread.check(od_block_summary(thread.get(), block_of(self).get(),
                                tuple.count > 0 ? &tuple : nullptr, &text));
  return to_python(text);
}

nb::object trace(nb::handle self, const nb::tuple& positional, const nb::dict& keywords) {
  Thread& thread = Thread::current();
  const Keeping keeping(thread);
  Lent arguments(Lent::Arrays::kBorrow);
  arguments.add_arguments(positional.ptr(), keywords.ptr());
  const Assigned unwatched(thread.called, nullptr);
  OwnedValue graph;
  thread.check(od_block_trace(thread.get(), block_of(self).get(), arguments.data(),
                              arguments.count(), nullptr, &graph));
  return to_python(graph);
}

void save(nb::handle self, const nb::bytes& path, const nb::tuple& positional,
          const nb::dict& keywords) {
  Thread& thread = Thread::current();
  const Keeping keeping(thread);
  Lent arguments(Lent::Arrays::kBorrow);
  arguments.add_arguments(positional.ptr(), keywords.ptr());
  const Assigned unwatched(thread.called, nullptr);
  Py_CLEAR(thread.raised);
  thread.check(od_block_save(thread.get(), block_of(self).get(), path.c_str(), arguments.data(),
                             arguments.count(), nullptr, 0));
  Py_CLEAR(thread.raised);  // a format may try other arguments, and pass over their errors
}

// A write through it sets the parameter too.
nb::object parameter(nb::handle self, const nb::str& name) {
  const Block& block = block_of(self);
  const std::string path = name.c_str();
  nb::object tensor = to_python(in_runtime([&] { return block.parameter(path); }));
  as_tensor_object(tensor).owner = Block(block).release();
  as_tensor_object(tensor).name = Py_NewRef(name.ptr());
  return tensor;
}

// Sets a parameter, whatever is being traced, and gives a live tensor of it.
nb::object bind_parameter(nb::handle self, const nb::str& name, const Tensor& value) {
  const Block& block = block_of(self);
  check(block.api(), od_block_set_parameter(nullptr, block.get(), name.c_str(), value.get()));
  nb::object tensor = adopt(nullptr);
  TensorObject& live = as_tensor_object(tensor);
  live.owner = Block(block).release();
  live.name = Py_NewRef(name.ptr());
  live.made_in = 0;
  live.is_live = true;
  return tensor;
}

void note_use(nb::handle self, nb::handle name) {
  const Thread* thread = Thread::current_if_any();
  if (thread != nullptr && thread->traced_forward != nullptr && thread->is_tracing()) [[unlikely]] {
    thread->traced_forward->note(self, name);
  }
}

nb::object attributes_of(nb::handle self) {
  return checked(PyObject_GenericGetDict(self.ptr(), nullptr));
}

// Takes over `value`, the attribute's container.
PyObject* hand_out(PyObject* self, PyObject* name, PyObject* value) {
  return slot([&] {
    nb::object container = nb::steal(value);
    const bool is_own = PyDict_GetItem(attributes_of(self).ptr(), name) == value;
    if (!is_own || !parts_of(self).members.note(name, container)) return container;
    return checked(PyObject_GenericGetAttr(self, name));  // a tuple has been replaced
  });
}

PyObject* get_attribute(PyObject* self, PyObject* name) {
  const int is_parameter = PySet_Contains(parts_of(self).parameter_names.ptr(), name);
  if (is_parameter > 0) return slot([&] { return parameter(self, nb::borrow<nb::str>(name)); });
  if (is_parameter < 0 || slot([&] { note_use(self, name); }) != 0) return nullptr;
  PyObject* value = PyObject_GenericGetAttr(self, name);
  return value != nullptr && is_container(value) ? hand_out(self, name, value) : value;
}

void take_over(nb::handle self, Block block) {
  Parts& parts = checked_parts(self);
  if (parts.block) {
    fail(OD_WRONG_TYPE, Py_TYPE(self.ptr())->tp_name,
         " must call super().__init__ once, before it sets parameters or children");
  }
  parts.block = std::move(block);
}

void make(nb::handle self, const std::string& type, const nb::dict& options) {
  Thread& thread = Thread::current();
  Lent lent(Lent::Arrays::kCopy);
  lent.add_keywords(options);
  Block block(thread.api(), nullptr);
  thread.check(od_block_make(thread.get(), type.c_str(), lent.data(), lent.count(), block.slot()));
  take_over(self, std::move(block));
}

void set_parameters(nb::handle self, const nb::dict& map, uint32_t flags) {
  Thread& thread = Thread::current();
  Lent lent(Lent::Arrays::kCopy);
  lent.add(map);
  thread.check(od_block_set_parameters(thread.get(), block_of(self).get(), lent.data(), flags));
}

template <class Function, class... Extra>
void add_method(const char* name, Function function, const Extra&... extra) {
  nb::cpp_function_def(function, nb::scope(reinterpret_cast<PyObject*>(block_type)), nb::name(name),
                       nb::is_method(), extra...);
}

void add_parameter_methods() {
  add_method("_parameter_names",
             [](nb::handle self) { return checked_parts(self).parameter_names; });
  add_method("_parameter", parameter);
  add_method(
      "_set_parameter",
      [](nb::handle self, const std::string& name, const std::optional<Tensor>& tensor) {
        const Block& block = block_of(self);
        in_runtime([&] { block.set_parameter(name, tensor.value_or(Tensor())); });
      },
      nb::arg(), nb::arg().none());
  add_method(
      "_defer_parameter",
      [](nb::handle self, const std::string& name, const std::optional<Shape>& shape,
         od_dtype dtype) {
        block_of(self).defer_parameter(
            {name, dtype != 0 ? std::optional(static_cast<DType>(dtype)) : std::nullopt, shape});
      },
      nb::arg(), nb::arg().none(), nb::arg());
  add_method("_init_parameter", [](nb::handle self, const char* name, const Tensor& tensor) {
    Thread& thread = Thread::current();
    thread.check(od_block_init_parameter(thread.get(), block_of(self).get(), name, tensor.get()));
  });
  add_method("_attach", [](nb::handle self, const std::string& name, od_grad_mode mode) {
    block_of(self).attach_grad(name, static_cast<GradMode>(mode));
  });
  add_method("_set_parameters", set_parameters);
  add_method("_load_parameters", [](nb::handle self, const nb::bytes& path, uint32_t flags) {
    Thread& thread = Thread::current();
    thread.check(od_block_load_parameters(thread.get(), block_of(self).get(), path.c_str(), flags));
  });
  add_method("_save_parameters", [](nb::handle self, const nb::bytes& path) {
    Thread& thread = Thread::current();
    thread.check(od_block_save_parameters(thread.get(), block_of(self).get(), path.c_str()));
  });
}

void add_structure_methods() {
  add_method("_make", make);
  add_method("_load", [](nb::handle self, const nb::bytes& path, const nb::dict& options) {
    const std::string file = path.c_str();
    Lent lent(Lent::Arrays::kBorrow);
    lent.add(options);
    const Value all(od_get_api(), *lent.data());
    take_over(self, in_runtime([&] { return load(file, all.items()); }));
  });
  add_method("_load_bytes", [](nb::handle self, const FileInMemory& model,
                               const std::string& format, const nb::dict& others,
                               const nb::dict& options) {
    std::vector<FileInMemory> held;
    std::vector<std::pair<std::string, std::span<const std::byte>>> files;
    for (const auto& [name, file] : others) {
      files.emplace_back(nb::cast<std::string>(name),
                         bytes_of(held.emplace_back(nb::cast<FileInMemory>(file))));
    }
    Lent lent(Lent::Arrays::kBorrow);
    lent.add(options);
    const Value all(od_get_api(), *lent.data());
    take_over(self, in_runtime([&] { return load(bytes_of(model), format, files, all.items()); }));
  });
  add_method("_become_child", [](nb::handle self, nb::handle parent, const std::string& name) {
    take_over(self, block_of(parent).child(name));
    watch_of(parent).set_child(name, &watch_of(self));
  });
  add_method("_become_copy", [](nb::handle self, nb::handle original) {
    take_over(self, block_of(original).copy());
  });
  add_method(
      "_set_child",
      [](nb::handle self, const std::string& name, nb::handle child) {
        block_of(self).set_child(name, child.is_none() ? Block() : block_of(child));
        watch_of(self).set_child(name, child.is_none() ? nullptr : &watch_of(child));
      },
      nb::arg(), nb::arg().none());
  add_method("_report", [](nb::handle self) { return to_python(block_of(self).report()); });
  add_method("_hybridize", [](nb::handle self, bool active) { block_of(self).hybridize(active); });
  add_method("_set_inference_mode",
             [](nb::handle self, bool active) { block_of(self).set_inference_mode(active); });
  add_method("_configure", [](nb::handle self, const nb::bytes& path, const std::string& text) {
    const Block& block = block_of(self);
    const std::string file = path.c_str();
    in_runtime([&] { file.empty() ? block.configure_text(text) : block.configure(file); });
  });
  add_method("_invalidate", [](nb::handle self) { watch_of(self).invalidate(); });
  add_method("_add_hook", [](nb::handle self, int64_t key, bool before, bool after) {
    return add_hook(block_of(self), checked_parts(self).self, key, before, after);
  });
  add_method("_remove_hook", [](nb::handle self, int64_t id) { block_of(self).remove_hook(id); });
}

void add_attribute_methods() {
  // Unlike `vars`, this does not count as a use of them all.
  add_method("_attributes", attributes_of);
  add_method("_note_use", [](nb::handle self, const nb::str& name) { note_use(self, name); });
  add_method(
      "_holds_members",
      [](nb::handle self, nb::handle value) {
        return is_container(value) && members_of(self).are_in(value);
      },
      nb::arg().none());
  add_method("_may_take", [](nb::handle self, nb::handle value) {
    return is_tensor(value) && members_of(self).may_take(value);
  });
  add_method("_note_container", [](nb::handle self, const nb::str& name, nb::handle value) {
    if (is_container(value)) members_of(self).note(name, value);
  });
  add_method("_bind_parameter", bind_parameter);
}

}  // namespace

bool is_block(nb::handle object) { return PyObject_TypeCheck(object.ptr(), block_type) != 0; }

Watch& watch_of(nb::handle object) { return checked_parts(object).watch; }

Members& members_of(nb::handle object) { return checked_parts(object).members; }

const Block& block_of(nb::handle object) {
  checked_parts(object);
  return own_block(object.ptr());
}

void add_block_type(nb::module_& module) {
  std::array<PyType_Slot, 7> slots{
      {type_slot(Py_tp_new, create), type_slot(Py_tp_dealloc, deallocate),
       type_slot(Py_tp_traverse, traverse), type_slot(Py_tp_clear, clear),
       type_slot(Py_tp_call, call), type_slot(Py_tp_getattro, get_attribute)}};
  PyType_Spec spec{"opdock._native.BlockBase", sizeof(BlockObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots.data()};
  const nb::handle type = checked(PyType_FromSpec(&spec)).release();
  block_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("BlockBase") = type;
  add_method("_call_into", call_into);
  add_method("_summary", summary);
  add_method("_trace", trace);
  add_method("_save", save);
  add_parameter_methods();
  add_structure_methods();
  add_attribute_methods();
  module.def("catch_up", Members::catch_up);
  module.def("is_in_callback", [] { return Thread::current_callback_id() != 0; });
}

}  // namespace opdock::python
