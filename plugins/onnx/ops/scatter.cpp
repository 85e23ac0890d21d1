// Operators that read and write at indices for several axes.
#include "onnx/errors.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/lattice.hpp"
#include "opdock/cpp/indexing.hpp"

namespace opdock::onnx {
namespace {

std::string reduction_of(NodeReader& node) {
  const std::string_view name = node.string("reduction").value_or("none");
  if (name == "mul") return "multiply";
  if (name != "none" && name != "add" && name != "max" && name != "min") {
    fail(OD_UNSUPPORTED, "attribute \"reduction\" has the unknown value ", quote(name));
  }
  return std::string(name);
}

// 0, 1, ..., along `axis` of `like`, with its rank.
Tensor positions(const Tensor& like, int axis) {
  Sizes shape(like.rank(), 1);
  shape[axis] = like.size(axis);
  return reshape(arange(scalar(0, like), scalar(1, like), shape[axis]), shape);
}

Sizes leading_sizes(const Tensor& x, int64_t count) {
  Sizes sizes = x.sizes();
  sizes.resize(count);
  return sizes;
}

// The last axis of `indices` has the coordinates of axes of `x`, after the first `batch`.
std::vector<Tensor> coordinates(const Tensor& x, const Tensor& indices, int64_t batch = 0) {
  const int64_t count = indices.rank() > 0 ? indices.extent(-1) : 0;
  if (count < 1 || batch >= indices.rank() || batch + count > x.rank() ||
      leading_sizes(x, batch) != leading_sizes(indices, batch)) {
    fail(OD_INVALID_ARGUMENT, "indices of shape ", indices.shape(), " do not go with shape ",
         x.shape(), batch > 0 ? text(" and ", batch, " batch axes") : "");
  }
  std::vector<Tensor> all = split(indices, Shape(count, 1), -1);
  for (Tensor& each : all) each = squeeze(each, -1);
  for (int axis = 0; axis < batch; ++axis)
    all.insert(all.begin() + axis, positions(all.back(), axis));
  return all;
}

// The slice that constant coordinates fill, in plain order.
struct Box {
  static std::optional<Box> of(const Tensor* indices) {
    if (indices == nullptr || indices->rank() == 0 || indices->elements() == 0) return std::nullopt;
    if (indices->extent(-1) > Small::kLongest) return std::nullopt;  // no tensor has so many axes
    Box box;
    int next = 0;  // the axes of the indices before this one are accounted for
    const auto skip_single_axes = [&] {
      while (next < indices->rank() - 1 && indices->extent(next) == 1) ++next;
    };
    for (int64_t i = 0; i < indices->shape().back(); ++i) {
      const Tensor coordinate = slice_axis(*indices, -1, i, i + 1);
      const std::optional<Lattice> lattice = Lattice::of(&coordinate);
      if (!lattice) return std::nullopt;
      skip_single_axes();
      const int64_t step = lattice->steps[next];
      const auto moving = std::ssize(lattice->steps) - std::ranges::count(lattice->steps, 0);
      if (moving != (step > 0 ? 1 : 0) || lattice->last() == INT64_MAX) return std::nullopt;
      box.ranges.push_back({lattice->origin, lattice->last() + 1, std::max<int64_t>(step, 1)});
      box.shape.push_back(step > 0 ? indices->extent(next++) : 1);
    }
    skip_single_axes();
    return next == indices->rank() - 1 ? std::optional(box) : std::nullopt;
  }

  bool lies_in(const Tensor& x) const {
    for (int axis = 0; axis < std::ssize(ranges); ++axis) {
      if (axis >= x.rank() || *ranges[axis].end > x.size(axis)) return false;
    }
    return true;
  }

  std::vector<Range> ranges;
  Shape shape;
};

// `leading`, and then the axes of `x` that `indices` have no coordinate for.
Sizes with_rest(Sizes shape, const Tensor& x, const Tensor& indices) {
  for (auto axis = static_cast<int>(indices.extent(-1)); axis < x.rank(); ++axis)
    shape.push_back(x.size(axis));
  return shape;
}

Sizes selected_shape(const Tensor& x, const Tensor& indices) {
  if (indices.rank() == 0) fail(OD_INVALID_ARGUMENT, "the indices need at least one axis");
  return with_rest(leading_sizes(indices, indices.rank() - 1), x, indices);
}

void require_updates(const Tensor& updates, const Sizes& shape) {
  if (updates.sizes() != shape) {
    fail(OD_INVALID_ARGUMENT, "the updates have shape ", updates.shape(), ", not ",
         examples_of(shape));
  }
}

// For the operators on elements, whose indices stand for one axis and their places for the others.
std::vector<Tensor> element_coordinates(const Tensor& x, const Tensor& indices, int64_t axis) {
  if (indices.rank() != x.rank()) {
    fail(OD_INVALID_ARGUMENT, "indices of shape ", indices.shape(), " must have the rank of ",
         x.shape());
  }
  std::vector<Tensor> all(x.rank(), indices);
  for (int other = 0, own = axis_in(axis, x); other < x.rank(); ++other) {
    if (other != own) all[other] = positions(indices, other);
  }
  return all;
}

}  // namespace

Step gather_elements_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis").value_or(0)](NodeCall& io) {
    io.give(index(io.tensor(0), element_coordinates(io.tensor(0), io.tensor(1), axis)));
  };
}

Step scatter_elements_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.integer("axis").value_or(0), reduction = reduction_of(node)](NodeCall& io) {
    require_updates(io.tensor(2), io.tensor(1).sizes());
    io.give(index_update(io.tensor(0), element_coordinates(io.tensor(0), io.tensor(1), axis),
                         io.tensor(2), {}, reduction.c_str()));
  };
}

Step gather_nd_step(NodeReader& node, const char* /*op*/) {
  const int64_t batch = node.integer("batch_dims").value_or(0);
  if (batch < 0)
    fail(OD_BAD_FILE, "attribute \"batch_dims\" is ", batch, ", but must be 0 or more");
  return [batch, box = Box::of(batch == 0 ? node.constant(1) : nullptr)](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    io.give(box && box->lies_in(x) ? reshape(slice(x, box->ranges), selected_shape(x, io.tensor(1)))
                                   : index(x, coordinates(x, io.tensor(1), batch)));
  };
}

Step scatter_nd_step(NodeReader& node, const char* /*op*/) {
  const std::string reduction = reduction_of(node);
  return
      [reduction, box = Box::of(reduction == "none" ? node.constant(1) : nullptr)](NodeCall& io) {
        const Tensor indices = io.tensor(1);
        const Tensor updates = io.tensor(2);
        Tensor x = io.take(0);
        require_updates(updates, selected_shape(x, indices));
        if (!box || !box->lies_in(x)) {
          return io.give(index_update(x, coordinates(x, indices), updates, {}, reduction.c_str()));
        }
        assign(x, box->ranges, reshape(updates, with_rest(sizes_of(box->shape), x, indices)));
        io.give(std::move(x));
      };
}

}  // namespace opdock::onnx
