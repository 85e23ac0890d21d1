// Pooling, and its gradients.
#include <cmath>

#include "core/ops/parts.hpp"
#include "core/ops/sliding.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

Shape pooled_shape(Inference& call, const DescView& x) {
  const Shape window = per_axis(call, "window", call.ints("window"), spatial_rank(x), 1);
  const bool has_stride = call.has("stride") && !call.ints("stride").empty();
  const Sliding sliding(call, window, has_stride ? call.ints("stride") : Ints(window));
  for (size_t i = 0; i < sliding.padding.size(); ++i) {
    if (sliding.padding[i] >= sliding.reach(i % window.size())) {
      fail(OD_INVALID_ARGUMENT, "padding ", sliding.padding, " must be narrower than the window, ",
           window);
    }
  }
  return sliding.output_shape(x, x.extent(1), call.flag("ceil_mode"));
}

void infer_pool(Inference& call) {
  const Shape shape = pooled_shape(call, call.input(0));
  call.add_output(unify(call, Domain::kFloats), shape);
}

void infer_max_gradient(Inference& call) {
  require_upstream(call, 1, pooled_shape(call, call.input(0)));
  call.add_output(unify(call, Domain::kFloats), call.input(0).shape());
}

void infer_average_gradient(Inference& call) {
  const Ints shape = call.ints("shape");
  if (std::ssize(shape) != spatial_rank(call.input(0)) + 2 || std::ranges::min(shape) < 0) {
    fail(OD_INVALID_ARGUMENT, "shape ", shape, " is not one that pools to ", call.input(0).shape());
  }
  const DType dtype = unify(call, Domain::kFloats);
  require_upstream(call, 0, pooled_shape(call, Desc(dtype, shape)));
  call.add_output(dtype, shape);
}

// The input of a pooling, with margins for all that its windows reach.
class Canvas {
 public:
  Canvas(const Signature& gradient, const Tensor& dy)
      : before(dy.rank()), after(dy.rank()), call_(gradient), dy_(dy) {
    for (int axis = 2; axis < dy.rank(); ++axis) {
      before[axis] = call_.ints("padding")[axis - 2];
      const int64_t end = *under(axis, call_.ints("window")[axis - 2] - 1).end;
      after[axis] = std::max<int64_t>(end - before[axis] - call_.output().extent(axis), 0);
    }
  }

  // Adds up share(ranges) over the taps in plain order, each in the ranges that it reads.
  template <class Share>
  Tensor spread(const Share& share) const {
    Shape shape = copy_of(call_.output().shape());
    std::vector<Range> inside(shape.size());
    for (size_t axis = 2; axis < shape.size(); ++axis) {
      inside[axis] = {before[axis], before[axis] + shape[axis]};
      shape[axis] += before[axis] + after[axis];
    }
    Tensor total = broadcast_to(scalar(0, dy_), shape);
    const Ints window = call_.ints("window");
    for (int64_t tap = 0; tap < element_count(window); ++tap) {
      std::vector<Range> ranges(shape.size());
      int64_t rest = tap;
      for (int axis = dy_.rank() - 1; axis >= 2; rest /= window[axis - 2], --axis) {
        ranges[axis] = under(axis, rest % window[axis - 2]);
      }
      const Tensor sum = slice(total, ranges) + share(ranges);
      assign(total, ranges, sum);
    }
    return cast(slice(total, inside), call_.output().dtype());
  }

  // What one tap reads along `axis`, over all windows.
  Range under(int axis, int64_t tap) const {
    const int64_t first = tap * call_.ints("dilation")[axis - 2];
    const int64_t stride = call_.ints("stride")[axis - 2];
    return {first, first + (dy_.extent(axis) - 1) * stride + 1, stride};
  }

  Shape before, after;

 private:
  const Signature& call_;
  Tensor dy_;
};

Results decompose_max_gradient(const Signature& gradient, const Results& inputs) {
  const Tensor x = cast(inputs[0], gradient.output().dtype());
  Tensor unclaimed = widened(inputs[1]);
  const Canvas canvas(gradient, unclaimed);
  const Tensor greatest = call("max_pool", {x}, gradient.attributes());
  // NaN equals nothing, so the padding claims no gradient. A NaN of the input is the greatest.
  const Tensor padded = pad(x, canvas.before, canvas.after, "constant", scalar(NAN, x));
  const Tensor nans = pad(call("isnan", {x}), canvas.before, canvas.after);
  return {canvas.spread([&](const std::vector<Range>& ranges) {
    const Tensor wins =
        call("logical_or", {equal(slice(padded, ranges), greatest), slice(nans, ranges)});
    Tensor share = where(wins, unclaimed, 0);
    unclaimed = where(wins, 0, unclaimed);
    return share;
  })};
}

// How many taps of each window count along `axis`.
Shape divisors(const Signature& call, int axis) {
  const int i = axis - 2;
  const Ints padding = call.ints("padding");
  const bool counts_padding = call.flag("count_padding");
  const int64_t low = counts_padding ? -padding[i] : 0;
  const int64_t high =
      call.output().extent(axis) + (counts_padding ? padding[i + padding.size() / 2] : 0);
  Shape counts(call.input(0).extent(axis));
  for (int64_t index = 0; index < std::ssize(counts); ++index) {
    const auto taps_before = [&](int64_t bound) {
      const int64_t start = index * call.ints("stride")[i] - padding[i];
      return std::clamp<int64_t>(ceil_div(bound - start, call.ints("dilation")[i]), 0,
                                 call.ints("window")[i]);
    };
    counts[index] = taps_before(high) - taps_before(low);
  }
  return counts;
}

Results decompose_average_gradient(const Signature& gradient, const Results& inputs) {
  const Tensor dy = widened(inputs[0]);
  Tensor count = scalar(1, dy);
  for (int axis = 2; axis < dy.rank(); ++axis) {
    count = count * along(beside(dy, array(divisors(gradient, axis))), axis, dy.rank());
  }
  const Tensor share = dy / count;
  return {Canvas(gradient, dy).spread([&](const std::vector<Range>& /*ranges*/) -> const Tensor& {
    return share;
  })};
}

void derive_max_pool(Derivation& pool) {
  pool.set(0, call("max_pool_gradient", {pool.saved_input(0), pool.upstream()}, pool.attributes()));
}

void derive_avg_pool(Derivation& pool) {
  std::vector<od_value> attributes(pool.attributes().begin(), pool.attributes().end());
  attributes.push_back(Attribute("shape", pool.input(0).shape()));
  pool.set(0, call("avg_pool_gradient", {pool.upstream()}, attributes));
}

}  // namespace

void add_pools(Registrar& registrar) {
  std::vector<AttributeDef> attributes{AttributeDef::required("window", OD_INTS),
                                       {"stride", OD_INTS},
                                       {"padding", OD_INTS, Shape{0}},
                                       {"dilation", OD_INTS, Shape{1}},
                                       {"ceil_mode", OD_FLAG, false}};
  add_operator(registrar, {.name = "max_pool",
                           .summary = "The greatest element of each window",
                           .attributes = attributes,
                           .infer = infer_pool,
                           .gradient = derive_max_pool,
                           .saves = {saves_input(0)}});
  add_operator(registrar, {.name = "max_pool_gradient",
                           .summary = "The gradient of max_pool, from its input and upstream",
                           .min_inputs = 2,
                           .attributes = attributes,
                           .infer = infer_max_gradient,
                           .decompose = decompose_max_gradient});
  attributes.push_back({"count_padding", OD_FLAG, false});
  add_operator(registrar, {.name = "avg_pool",
                           .summary = "The mean of each window",
                           .attributes = attributes,
                           .infer = infer_pool,
                           .gradient = derive_avg_pool,
                           .saves = {kSavesNothing}});
  attributes.push_back(AttributeDef::required("shape", OD_INTS));
  add_operator(registrar, {.name = "avg_pool_gradient",
                           .summary = "The gradient of avg_pool, from its upstream",
                           .attributes = attributes,
                           .infer = infer_average_gradient,
                           .decompose = decompose_average_gradient});
}

}  // namespace opdock::ops
