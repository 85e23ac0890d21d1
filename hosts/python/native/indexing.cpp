#include "native/indexing.hpp"

#include "native/exchange.hpp"
#include "native/operands.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::python {
namespace {

using List = boost::container::small_vector<int64_t, 6>;

Ints ints(const List& list) { return {list.data(), list.size()}; }

bool is_integer_key(PyObject* item) {
  if (PyLong_Check(item)) return !PyBool_Check(item);
  return PyIndex_Check(item) != 0 && !is_array(item);
}

// A key of integers, slices, None and Ellipsis, as a slice, a squeeze and an expand_dims.
class Selection {
 public:
  Selection() = default;
  // Moving a small vector may allocate too, so there is only a copy.
  Selection(const Selection&) = default;

  static std::optional<Selection> of(nb::handle key, const DescView& x) {
    PyObject* single = key.ptr();
    const auto items = PyTuple_Check(single)
                           ? std::span(&PyTuple_GET_ITEM(single, 0), PyTuple_GET_SIZE(single))
                           : std::span(&single, 1);
    int indexed = 0;
    int ellipses = 0;
    for (PyObject* item : items) {
      if (item == Py_Ellipsis) {
        ++ellipses;
      } else if (PySlice_Check(item) || is_integer_key(item)) {
        ++indexed;
      } else if (item != Py_None) {
        return std::nullopt;
      }
    }
    if (ellipses > 1) fail(OD_OUT_OF_RANGE, "an index may hold only one ellipsis");
    if (indexed > x.rank()) {
      fail(OD_OUT_OF_RANGE, "there are ", indexed, " indices, but the shape is ", x.shape());
    }
    Selection selection;
    for (PyObject* item : items) selection.add(item, x, x.rank() - indexed);
    selection.skip(x, x.rank() - selection.axis_);
    return selection;
  }

  Tensor select(Tensor x) const {
    if (!axes_.empty()) x = call("slice", {x}, bounds());
    if (!dropped_.empty()) x = squeeze(x, ints(dropped_));
    return added_.empty() ? x : expand_dims(x, ints(added_));
  }

  // The value, as one that broadcasts to the slice before its axes are dropped and added.
  Tensor fit(Tensor value) const {
    while (value.rank() > std::ssize(shape_) && value.extent(0) == 1) value = squeeze(value, 0);
    if (value.rank() == 0) return value;
    value = broadcast_to(value, ints(shape_));
    if (!added_.empty()) value = squeeze(value, ints(added_));
    return dropped_.empty() ? value : expand_dims(value, ints(dropped_));
  }

  Attributes bounds() const {
    return {
        {"begin", ints(begin_)}, {"end", ints(end_)}, {"step", ints(step_)}, {"axes", ints(axes_)}};
  }

 private:
  void add(PyObject* item, const DescView& x, int unindexed) {
    if (item == Py_Ellipsis) return skip(x, unindexed);
    if (item == Py_None) {
      added_.push_back(std::ssize(shape_));
      shape_.push_back(1);
      return;
    }
    const int64_t extent = x.extent(axis_);
    Py_ssize_t begin = 0;
    Py_ssize_t end = 0;
    Py_ssize_t step = 1;
    if (PySlice_Check(item)) {
      if (PySlice_Unpack(item, &begin, &end, &step) != 0) throw nb::python_error();
      std::array adjusted{begin, end};
      shape_.push_back(PySlice_AdjustIndices(extent, adjusted.data(), &adjusted[1], step));
    } else {
      begin = PyNumber_AsSsize_t(item, PyExc_IndexError);
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      if (begin < -extent || begin >= extent) {
        fail(OD_OUT_OF_RANGE, "index ", begin, " is outside axis ", axis_, " of shape ", x.shape());
      }
      begin += begin < 0 ? extent : 0;
      end = begin + 1;
      dropped_.push_back(axis_);
    }
    begin_.push_back(begin);
    end_.push_back(end);
    step_.push_back(step);
    axes_.push_back(axis_++);
  }

  void skip(const DescView& x, int count) {
    for (int i = 0; i < count; ++i) shape_.push_back(x.extent(axis_++));
  }

  int axis_ = 0;
  List begin_, end_, step_, axes_;
  List dropped_;  // axes of the tensor
  List added_;    // axes of the result
  List shape_;
};

}  // namespace

nb::object get_item(nb::handle self, nb::handle key) {
  const Tensor x = tensor_of(self);
  const std::optional<Selection> selection = Selection::of(key, x.desc());
  if (!selection) return from_package("_indexing", "select")(self, key);
  return to_python(in_runtime([&] { return selection->select(x); }));
}

void set_item(nb::handle self, nb::handle key, nb::handle value) {
  const std::optional<Selection> selection = Selection::of(key, tensor_of(self).desc());
  if (!selection) {
    from_package("_indexing", "assign")(self, key, value);
    return;
  }
  const Operands source(std::array{value.ptr()}, tensor_of(self).get());
  modify(self, [&](Tensor& x) {
    update(x, "slice_update", {selection->fit(Tensor::retained(x.api(), source.handles[0]))},
           selection->bounds());
  });
}

}  // namespace opdock::python
