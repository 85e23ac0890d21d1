#include "native/operator.hpp"

#include <structmember.h>

#include "native/exchange.hpp"

namespace opdock::python {
namespace {

using Objects = std::span<PyObject* const>;

// An operator that is looked up when it is first called.
struct Callee {
  const od_operator* get(const Thread& thread) {
    if (found == nullptr) [[unlikely]] {
      found = thread.op(name);
    }
    return found;
  }

  const char* name;
  const od_operator* found = nullptr;
  bool gives_several = false;  // so far
};

nb::object call_into(Callee& op, const Operands& inputs, const Keywords& keywords) {
  Handles outputs;
  if (PyTuple_Check(keywords.out.ptr())) {
    for (const nb::handle output : keywords.out) outputs.add(destination(output));
  } else {
    outputs.add(destination(keywords.out));
  }
  Thread& thread = Thread::current();
  thread.check(od_call_into(thread.get(), op.get(thread), inputs.handles.data(),
                            inputs.handles.count(), keywords.data(), keywords.count(),
                            outputs.data(), outputs.count()));
  return nb::borrow(keywords.out);
}

// `failure` is that of a call for one result, if one was made.
[[gnu::noinline]] nb::object call_for_any_count(Callee& op, const Operands& inputs,
                                                const Keywords& keywords, od_error* failure) {
  Thread& thread = Thread::current();
  thread.relock();
  int32_t count = 0;
  od_error* refusal =
      od_call_result_count(thread.get(), op.get(thread), inputs.handles.data(),
                           inputs.handles.count(), keywords.data(), keywords.count(), &count);
  if (failure != nullptr && (refusal != nullptr || count == 1)) std::swap(failure, refusal);
  od_error_release(failure);
  thread.check(refusal);
  op.gives_several = true;

  Handles outputs;
  outputs.resize(count, nullptr);
  thread.check(od_call(thread.get(), op.get(thread), inputs.handles.data(), inputs.handles.count(),
                       keywords.data(), keywords.count(), outputs.data(), count));
  nb::list results;
  for (od_tensor*& output : outputs) {
    results.append(inputs.loans.result(std::exchange(output, nullptr)));
  }
  return count == 1 ? nb::object(results[0]) : nb::tuple(results);
}

[[gnu::always_inline]] inline nb::object call(Callee& op, Objects objects,
                                              const Keywords& keywords = {}) {
  Thread& thread = Thread::current();
  const Operands inputs(objects);
  if (keywords.out.is_valid()) return call_into(op, inputs, keywords);
  if (op.gives_several) return call_for_any_count(op, inputs, keywords, nullptr);
  Tensor result(thread.api(), nullptr);
  if (od_error* failure =
          od_call(thread.get(), op.get(thread), inputs.handles.data(), inputs.handles.count(),
                  keywords.data(), keywords.count(), result.slot(), 1)) {
    return call_for_any_count(op, inputs, keywords, failure);
  }
  thread.check(nullptr);
  return inputs.loans.result(result.release());
}

nb::object update(Callee& op, Objects objects, const Keywords& keywords = {}) {
  if (objects.empty() || !is_tensor(objects[0]) || keywords.out.is_valid()) {
    fail(OD_WRONG_TYPE, op.name, ": an update takes the tensor to change first, and no `out`");
  }
  const Thread& thread = Thread::current();
  const Operands others(objects.subspan(1), tensor_of(objects[0]).get());
  const od_operator* found = op.get(thread);
  modify(objects[0], [&](Tensor& target) {
    check(thread.api(), od_call_update(thread.get(), found, target.slot(), 1, others.handles.data(),
                                       others.handles.count(), keywords.data(), keywords.count()));
  });
  return nb::borrow(objects[0]);
}

// NOLINTBEGIN(google-explicit-constructor,modernize-avoid-c-arrays)
template <size_t kSize>
struct Name {
  constexpr Name(const char (&name)[kSize]) { std::ranges::copy(name, letters); }
  char letters[kSize]{};
};
// NOLINTEND(google-explicit-constructor,modernize-avoid-c-arrays)

template <Name kName>
constinit Callee standard{kName.letters};

PyObject* binary_slot(Callee& op, PyObject* a, PyObject* b) {
  return slot([&] {
    PyObject* other = is_tensor(a) ? b : a;
    if (!is_tensor(other) && !is_operand(other)) return nb::borrow(Py_NotImplemented);
    return call(op, std::array{a, b});
  });
}

PyObject* update_slot(Callee& op, PyObject* a, PyObject* b) {
  return slot([&] {
    return is_operand(b) ? update(op, std::array{a, b}) : nb::borrow(Py_NotImplemented);
  });
}

PyObject* unary_slot(Callee& op, PyObject* x) {
  return slot([&] { return call(op, std::array{x}); });
}

template <Name kName>
PyObject* unary(PyObject* x) {
  return unary_slot(standard<kName>, x);
}

template <Name kName>
PyObject* binary(PyObject* a, PyObject* b) {
  return binary_slot(standard<kName>, a, b);
}

template <Name kName>
PyObject* in_place(PyObject* a, PyObject* b) {
  return update_slot(standard<kName>, a, b);
}

template <binaryfunc kPower>
PyObject* without_modulus(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? kPower(a, b) : Py_NewRef(Py_NotImplemented);
}

PyObject* positive(PyObject* x) {
  return slot([&] { return to_python(tensor_of(x)); });
}

PyObject* compare(PyObject* a, PyObject* b, int relation) {
  static std::array<Callee, 6> relations{
      {{"less"}, {"less_equal"}, {"equal"}, {"not_equal"}, {"greater"}, {"greater_equal"}}};
  return binary_slot(relations[relation - Py_LT], a, b);
}

struct OperatorObject {
  PyObject base;
  vectorcallfunc vectorcall;
  PyObject* name;
  Callee callee;
};

OperatorObject& own(PyObject* self) { return *reinterpret_cast<OperatorObject*>(self); }

PyObject* vectorcall(PyObject* self, PyObject* const* arguments, size_t flagged, PyObject* names) {
  Callee& op = own(self).callee;
  const Objects inputs(arguments, PyVectorcall_NARGS(flagged));
  return slot([&] { return call(op, inputs, {op.name, arguments + inputs.size(), names}); });
}

PyObject* over(PyObject* self, PyObject* const* arguments, Py_ssize_t count, PyObject* names) {
  Callee& op = own(self).callee;
  return slot([&] {
    if (count != 1) fail(OD_WRONG_TYPE, op.name, ": the operands must come as one sequence");
    const nb::object tuple = checked(PySequence_Tuple(arguments[0]));
    const Objects inputs(&PyTuple_GET_ITEM(tuple.ptr(), 0), PyTuple_GET_SIZE(tuple.ptr()));
    return call(op, inputs, {op.name, arguments + 1, names});
  });
}

PyObject* update_method(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                        PyObject* names) {
  Callee& op = own(self).callee;
  return slot([&] {
    return update(op, Objects(arguments, count), {op.name, arguments + count, names});
  });
}

PyObject* create_operator(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  return slot([&] {
    static std::array<const char*, 2> names{"name", nullptr};
    PyObject* name = nullptr;
    if (PyArg_ParseTupleAndKeywords(arguments, keywords, "U", const_cast<char**>(names.data()),
                                    &name) == 0 ||
        PyUnicode_AsUTF8(name) == nullptr) {
      throw nb::python_error();
    }
    nb::object self = checked(type->tp_alloc(type, 0));
    OperatorObject& op = own(self.ptr());
    op.vectorcall = vectorcall;
    op.name = Py_NewRef(name);
    op.callee = {PyUnicode_AsUTF8(name)};
    return self;
  });
}

void deallocate_operator(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_XDECREF(own(self).name);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* represent(PyObject* self) {
  return PyUnicode_FromFormat("<operator %U>", own(self).name);
}

PyObject* documentation(PyObject* self, void* /*closure*/) {
  return slot([&] { return from_package("_catalog", "_describe")(nb::handle(own(self).name)); });
}

PyObject* reduce(PyObject* self, PyObject* /*unused*/) {
  return Py_BuildValue("O(O)", Py_TYPE(self), own(self).name);
}

template <class Function>
PyMethodDef fast_method(const char* name, Function* function, const char* doc) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

}  // namespace

std::vector<PyType_Slot> arithmetic_slots() {
  return {
      type_slot(Py_nb_add, binary<"add">),
      type_slot(Py_nb_subtract, binary<"subtract">),
      type_slot(Py_nb_multiply, binary<"multiply">),
      type_slot(Py_nb_true_divide, binary<"divide">),
      type_slot(Py_nb_floor_divide, binary<"floor_divide">),
      type_slot(Py_nb_remainder, binary<"remainder">),
      type_slot(Py_nb_power, without_modulus<binary<"pow">>),
      type_slot(Py_nb_matrix_multiply, binary<"matmul">),
      type_slot(Py_nb_and, binary<"bitwise_and">),
      type_slot(Py_nb_or, binary<"bitwise_or">),
      type_slot(Py_nb_xor, binary<"bitwise_xor">),
      type_slot(Py_nb_lshift, binary<"bitwise_left_shift">),
      type_slot(Py_nb_rshift, binary<"bitwise_right_shift">),
      type_slot(Py_nb_inplace_add, in_place<"add">),
      type_slot(Py_nb_inplace_subtract, in_place<"subtract">),
      type_slot(Py_nb_inplace_multiply, in_place<"multiply">),
      type_slot(Py_nb_inplace_true_divide, in_place<"divide">),
      type_slot(Py_nb_inplace_floor_divide, in_place<"floor_divide">),
      type_slot(Py_nb_inplace_remainder, in_place<"remainder">),
      type_slot(Py_nb_inplace_power, without_modulus<in_place<"pow">>),
      type_slot(Py_nb_inplace_matrix_multiply, in_place<"matmul">),
      type_slot(Py_nb_inplace_and, in_place<"bitwise_and">),
      type_slot(Py_nb_inplace_or, in_place<"bitwise_or">),
      type_slot(Py_nb_inplace_xor, in_place<"bitwise_xor">),
      type_slot(Py_nb_inplace_lshift, in_place<"bitwise_left_shift">),
      type_slot(Py_nb_inplace_rshift, in_place<"bitwise_right_shift">),
      type_slot(Py_nb_negative, unary<"negative">),
      type_slot(Py_nb_absolute, unary<"abs">),
      type_slot(Py_nb_invert, unary<"bitwise_invert">),
      type_slot(Py_nb_positive, positive),
      type_slot(Py_tp_richcompare, compare),
  };
}

void add_operator_type(nb::module_& module) {
  static std::array members{
      PyMemberDef{"__vectorcalloffset__", T_PYSSIZET, offsetof(OperatorObject, vectorcall),
                  READONLY, nullptr},
      PyMemberDef{"__name__", T_OBJECT, offsetof(OperatorObject, name), READONLY, nullptr},
      PyMemberDef{}};
  static std::array properties{PyGetSetDef{"__doc__", documentation, nullptr, nullptr, nullptr},
                               PyGetSetDef{}};
  static std::array methods{
      fast_method("_over", over, "Calls it on the operands in one sequence."),
      fast_method(
          "_update", update_method,
          "Makes the first operand the result, in place if no other tensor could see that."),
      PyMethodDef{"__reduce__", reduce, METH_NOARGS, nullptr}, PyMethodDef{}};
  std::array<PyType_Slot, 8> slots{{type_slot(Py_tp_new, create_operator),
                                    type_slot(Py_tp_dealloc, deallocate_operator),
                                    type_slot(Py_tp_call, PyVectorcall_Call),
                                    type_slot(Py_tp_repr, represent),
                                    {Py_tp_members, members.data()},
                                    {Py_tp_getset, properties.data()},
                                    {Py_tp_methods, methods.data()}}};
  PyType_Spec spec{"opdock._native.Operator", sizeof(OperatorObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE,
                   slots.data()};
  module.attr("Operator") = checked(PyType_FromSpec(&spec));
}

}  // namespace opdock::python
