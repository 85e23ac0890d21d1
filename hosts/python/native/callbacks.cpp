#include "native/callbacks.hpp"

#include "native/block.hpp"
#include "native/watch.hpp"

namespace opdock::python {
namespace {

struct State {
  Self self;
  int64_t key = 0;

  static void destroy(void* raw) { std::unique_ptr<State>(static_cast<State*>(raw)).reset(); }
};

// The arguments of a vectorcall.
class Arguments {
 public:
  explicit Arguments(std::span<const od_value> values) {
    objects_.emplace_back();  // which lets a bound method put its object there
    for (const od_value& value : values) {
      objects_.push_back(to_python(value));
      if (value.key == nullptr) ++positional_;
    }
    if (positional_ == values.size()) return;
    nb::list names;
    for (const od_value& value : values.subspan(positional_)) {
      if (value.key == nullptr) fail(OD_INVALID_ARGUMENT, "keyword arguments must come last");
      names.append(value.key);
    }
    names_ = nb::tuple(names);
  }

  nb::object pass_to(nb::handle function) {
    return pass(function, 1, positional_ | PY_VECTORCALL_ARGUMENTS_OFFSET);
  }

  // Making a bound method would be a tenth of an eager call, so a plain one is called unbound.
  nb::object pass_to_method(const nb::object& self, nb::handle name) {
    const nb::object attributes = checked(PyObject_GenericGetDict(self.ptr(), nullptr));
    const nb::object function = nb::borrow(_PyType_Lookup(Py_TYPE(self.ptr()), name.ptr()));
    if (!function.is_valid() || !PyFunction_Check(function.ptr()) ||
        PyDict_Contains(attributes.ptr(), name.ptr()) != 0) {
      return pass_to(checked(PyObject_GenericGetAttr(self.ptr(), name.ptr())));
    }
    objects_.front() = self;
    return pass(function, 0, positional_ + 1);
  }

 private:
  nb::object pass(nb::handle function, size_t first, size_t count) {
    return checked(unless_ended([&] {
      auto* objects = reinterpret_cast<PyObject**>(objects_.data());
      return PyObject_Vectorcall(function.ptr(), objects + first, count, names_.ptr());
    }));
  }

  boost::container::small_vector<nb::object, 4> objects_;
  size_t positional_ = 0;
  nb::object names_;
};

// Runs body(thread, object, key) for a C callback. The object is null if it is gone.
template <class Body>
od_error* enter(void* raw, od_context* context, const Body& body) noexcept {
  const State& state = *static_cast<State*>(raw);
  return guard(od_get_api(), [&] {
    const InCallback callback(context);
    od_error* error = nullptr;
    try {
      PyObject* self = *state.self;
      const bool is_alive = self != nullptr && Py_REFCNT(self) > 0;
      body(callback.thread(), nb::borrow(is_alive ? self : nullptr), state.key);
    } catch (...) {
      error = carry_current(callback.thread());
    }
    check(callback.thread().api(), error);
  });
}

// A callback may have changed what a hybridized block holds that the runtime calls next.
void check_again(const Thread& thread) {
  if (thread.called != nullptr) thread.called->check();
}

nb::object call_forward(const nb::object& self, std::span<const od_value> arguments) {
  static const nb::handle name = PyUnicode_InternFromString("forward");
  return Arguments(arguments).pass_to_method(self, name);
}

[[gnu::noinline]] nb::object trace_forward(Thread& thread, const nb::object& self,
                                           std::span<const od_value> arguments) {
  TracedForward run(thread, watch_of(self), thread.traced_forward, arguments);
  nb::object result;
  {
    const Assigned noting(thread.traced_forward, &run);
    result = call_forward(self, arguments);
  }
  run.finish();
  return result;
}

od_error* forward(void* raw, od_context* context, od_block* /*block*/, const od_value* arguments,
                  int32_t count, od_value* result) {
  return enter(raw, context, [&](Thread& thread, const nb::object& self, int64_t /*key*/) {
    if (!self.is_valid()) fail(OD_FAILED, "the Python object of this block is gone");
    const std::span values(arguments, count);
    // An export or a stream stands for a single call, so there is nothing to watch.
    if (thread.called != nullptr && thread.is_tracing()) [[unlikely]] {
      return store(thread, trace_forward(thread, self, values), result);
    }
    const nb::object given = call_forward(self, values);
    if (thread.called != &watch_of(self)) check_again(thread);
    store(thread, given, result);
  });
}

od_error* before(void* raw, od_context* context, od_block* /*block*/, const od_value* arguments,
                 int32_t count) {
  return enter(raw, context, [&](Thread& thread, const nb::object& self, int64_t key) {
    if (self.is_valid()) Arguments(std::span(arguments, count)).pass_to(self.attr("_before")(key));
    check_again(thread);
  });
}

od_error* after(void* raw, od_context* context, od_block* /*block*/, const od_value* arguments,
                int32_t count, od_value* result) {
  return enter(raw, context, [&](Thread& thread, const nb::object& self, int64_t key) {
    if (!self.is_valid()) return;
    const nb::object hook = self.attr("_after")(key, to_python(*result));
    const nb::object replacement = Arguments(std::span(arguments, count)).pass_to(hook);
    check_again(thread);
    if (replacement.is_none()) return;
    OwnedValue fresh;
    store(thread, replacement, &fresh);
    std::swap<od_value>(fresh, *result);
  });
}

}  // namespace

Block define_block(const char* type, const Self& self) {
  auto state = std::make_unique<State>(State{self});
  auto definition = sized<od_block_def>();
  definition.type = type;
  definition.state = state.get();
  definition.forward = forward;
  definition.destroy = State::destroy;
  Block block(od_get_api(), nullptr);
  check(block.api(), od_block_create(runtime().get(), &definition, block.slot()));
  static_cast<void>(state.release());
  return block;
}

int64_t add_hook(const Block& block, const Self& self, int64_t key, bool has_before,
                 bool has_after) {
  auto state = std::make_unique<State>(State{self, key});
  auto definition = sized<od_hook_def>();
  definition.state = state.get();
  definition.before = has_before ? before : nullptr;
  definition.after = has_after ? after : nullptr;
  definition.destroy = State::destroy;
  int64_t id = 0;
  check(block.api(), od_block_add_hook(block.get(), &definition, &id));
  static_cast<void>(state.release());
  return id;
}

}  // namespace opdock::python
