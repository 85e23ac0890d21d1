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

  static std::optional<Selection> of(nb::handle key, const Tensor& x) {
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
    selection.skip(x.rank() - selection.axis_);
    return selection;
  }

  Tensor select(Tensor x) const {
    if (!axes_.empty()) x = call("slice", {x}, bounds());
    if (!dropped_.empty()) x = squeeze(x, ints(dropped_));
    return added_.empty() ? x : expand_dims(x, ints(added_));
  }

  // The value, as one that broadcasts to the slice before its axes are dropped and added.
  Tensor fit(Tensor value, const Tensor& x) const {
    while (value.rank() > rank_ && value.size(0) == 1) value = squeeze(value, 0);
    if (value.rank() == 0) return value;
    value = broadcast_to(value, shape_in(x));
    if (!added_.empty()) value = squeeze(value, ints(added_));
    return dropped_.empty() ? value : expand_dims(value, ints(dropped_));
  }

  Attributes bounds() const {
    return {
        {"begin", ints(begin_)}, {"end", ints(end_)}, {"step", ints(step_)}, {"axes", ints(axes_)}};
  }

 private:
  // Of what it selects, as Python's slices count.
  Sizes shape_in(const Tensor& x) const {
    Sizes shape = x.sizes();
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Size extent = shape[axes_[i]];
      const int64_t least = step_[i] < 0 ? -1 : 0;
      const auto place = [&](int64_t bound) {
        return minimum(maximum(bound < 0 ? extent + bound : bound, least), extent + least);
      };
      const Size span =
          step_[i] < 0 ? place(begin_[i]) - place(end_[i]) : place(end_[i]) - place(begin_[i]);
      shape[axes_[i]] = less(0, span) * ((span - 1) / std::abs(step_[i]) + 1);
    }
    for (auto axis = dropped_.rbegin(); axis != dropped_.rend(); ++axis)
      shape.erase(shape.begin() + *axis);
    for (const int64_t axis : added_) shape.insert(shape.begin() + axis, 1);
    return shape;
  }

  void add(PyObject* item, const Tensor& x, int unindexed) {
    if (item == Py_Ellipsis) return skip(unindexed);
    if (item == Py_None) return added_.push_back(rank_++);
    Py_ssize_t begin = 0;
    Py_ssize_t end = 0;
    Py_ssize_t step = 1;
    if (PySlice_Check(item)) {
      if (PySlice_Unpack(item, &begin, &end, &step) != 0) throw nb::python_error();
      ++rank_;
    } else {
      begin = PyNumber_AsSsize_t(item, PyExc_IndexError);
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      if (const Size extent = x.size(axis_); begin < 0 ? begin < -extent : begin >= extent) {
        fail(OD_OUT_OF_RANGE, "index ", begin, " is outside axis ", axis_, " of shape ", x.shape());
      }
      end = begin == -1 ? INT64_MAX : begin + 1;
      dropped_.push_back(axis_);
    }
    begin_.push_back(begin);
    end_.push_back(end);
    step_.push_back(step);
    axes_.push_back(axis_++);
  }

  void skip(int count) {
    axis_ += count;
    rank_ += count;
  }

  int axis_ = 0;
  int rank_ = 0;  // of the result
  List begin_, end_, step_, axes_;
  List dropped_;  // axes of the tensor
  List added_;    // axes of the result
};

}  // namespace

nb::object get_item(nb::handle self, nb::handle key) {
  const Tensor x = tensor_of(self);
  const std::optional<Selection> selection = Selection::of(key, x);
  if (!selection) return from_package("_indexing", "select")(self, key);
  return to_python(in_runtime([&] { return selection->select(x); }));
}

void set_item(nb::handle self, nb::handle key, nb::handle value) {
  const std::optional<Selection> selection = Selection::of(key, tensor_of(self));
  if (!selection) {
    from_package("_indexing", "assign")(self, key, value);
    return;
  }
  const Operands source(std::array{value.ptr()}, tensor_of(self).get());
  modify(self, [&](Tensor& x) {
    update(x, "slice_update", {selection->fit(Tensor::retained(x.api(), source.handles[0]), x)},
           selection->bounds());
  });
}

}  // namespace opdock::python
