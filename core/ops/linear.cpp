// Matrix products, convolution and pooling.
#include "opdock/cpp/linear.hpp"

#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

void infer_matmul(Inference& call) {
  const Ints a = call.input(0).shape();
  const Ints b = call.input(1).shape();
  const auto refuse = [&](const auto&... why) {
    fail(OD_INVALID_ARGUMENT, "operand 0 has shape ", a, " and operand 1 has ", b, ", but ",
         why...);
  };
  if (a.empty() || b.empty()) refuse("neither may be a scalar");
  const int64_t depth = b.size() == 1 ? b[0] : b[b.size() - 2];
  if (a.back() != depth)
    refuse("the axes to multiply, ", a.back(), " and ", depth, ", must be equal");
  const auto batch = [](Ints shape) { return shape.first(std::max<size_t>(shape.size(), 2) - 2); };
  std::optional<Shape> shape = broadcast(batch(a), batch(b));
  if (!shape) refuse("their batch axes must broadcast");
  if (a.size() > 1) shape->push_back(a[a.size() - 2]);
  if (b.size() > 1) shape->push_back(b.back());
  call.set_decomposes(a.size() == 1 || b.size() == 1);
  call.add_output(unify(call, Domain::kNumbers), *shape);
}

// A vector becomes a matrix of one row or column.
Results decompose_matmul(const Signature& /*call*/, const Results& inputs) {
  const Tensor& a = inputs[0];
  const Tensor& b = inputs[1];
  Shape added;
  if (a.rank() == 1) added.push_back(-2);
  if (b.rank() == 1) added.push_back(-1);
  return {squeeze(
      matmul(a.rank() == 1 ? expand_dims(a, 0) : a, b.rank() == 1 ? expand_dims(b, 1) : b), added)};
}

int spatial_rank(const DescView& x) {
  if (x.rank() < 3 || x.rank() > 5) {
    fail(OD_INVALID_ARGUMENT, "operand 0 has shape ", x.shape(),
         ", but must have a batch axis, a channel axis and 1 to 3 spatial axes");
  }
  return x.rank() - 2;
}

// The attribute, repeated to `length` entries, which kernels then get.
Shape per_axis(Inference& call, const char* name, Ints values, size_t length, int64_t least) {
  const size_t spatial = spatial_rank(call.input(0));
  if ((values.size() != 1 && values.size() != spatial && values.size() != length) ||
      std::ranges::min(values) < least || std::ranges::max(values) > INT32_MAX) {
    fail(OD_INVALID_ARGUMENT, name, " is ", values, ", but for shape ", call.input(0).shape(),
         " it takes 1 or ", spatial, length == spatial ? "" : text(" or ", length),
         " entries from ", least, " to ", INT32_MAX);
  }
  Shape repeated(length);
  for (size_t i = 0; i < length; ++i) repeated[i] = values[i % values.size()];
  call.canonicalize({name, repeated});
  return repeated;
}

struct Sliding {
  Sliding(Inference& call, Ints extents, Ints strides)
      : window(copy_of(extents)),
        stride(per_axis(call, "stride", strides, window.size(), 1)),
        dilation(per_axis(call, "dilation", call.ints("dilation"), window.size(), 1)),
        padding(per_axis(call, "padding", call.ints("padding"), 2 * window.size(), 0)) {}

  int64_t reach(size_t axis) const { return checked_product(window[axis] - 1, dilation[axis]) + 1; }

  Shape output_shape(const DescView& x, int64_t channels, bool ceil_mode) const {
    Shape shape{x.extent(0), channels};
    for (size_t axis = 0; axis < window.size(); ++axis) {
      const int64_t to_end = checked_sum(x.extent(axis + 2), padding[axis]);
      const int64_t padded = checked_sum(to_end, padding[axis + window.size()]);
      const int64_t slack = padded - reach(axis);
      int64_t count = slack < 0 ? 0 : slack / stride[axis] + 1;
      const bool ends_flush = slack >= 0 && slack % stride[axis] == 0;
      if (ceil_mode && !ends_flush && slack > -stride[axis] && count * stride[axis] < to_end)
        ++count;
      if (count == 0) {
        fail(OD_INVALID_ARGUMENT, "the window spans ", reach(axis), " on axis ", axis + 2,
             ", but operand 0, of shape ", x.shape(), ", has only ", padded,
             " there with its padding");
      }
      shape.push_back(count);
    }
    return shape;
  }

  Shape window, stride, dilation, padding;
};

void check_bias(const Inference& call, int64_t filters) {
  if (call.input_count() > 2 && !std::ranges::equal(call.input(2).shape(), Shape{filters})) {
    fail(OD_INVALID_ARGUMENT, "the bias has shape ", call.input(2).shape(), ", but must have ",
         Shape{filters}, ", one value for each filter");
  }
}

[[noreturn]] void refuse_weight(const Inference& call, const std::string& why) {
  const int64_t groups = call.integer("groups");
  fail(OD_INVALID_ARGUMENT, "the weight has shape ", call.input(1).shape(),
       ", but for an input of shape ", call.input(0).shape(),
       groups == 1 ? "" : text(" in ", groups, " groups"), ' ', why);
}

void infer_conv(Inference& call) {
  const DescView x = call.input(0);
  const DescView weight = call.input(1);
  const int64_t groups = call.integer("groups");
  const auto refuse = [&](const auto&... why) { refuse_weight(call, text(why...)); };
  if (weight.rank() != spatial_rank(x) + 2) refuse("it must have ", x.rank(), " axes");
  if (groups < 1 || x.extent(1) % groups != 0 || weight.extent(0) % groups != 0) {
    refuse("both the channels and the filters must divide into the groups");
  }
  if (weight.extent(1) != x.extent(1) / groups) refuse("its axis 1 must be ", x.extent(1) / groups);
  if (std::ranges::min(weight.shape().subspan(2)) < 1)
    refuse("it needs a tap on every spatial axis");
  check_bias(call, weight.extent(0));
  const Sliding sliding(call, weight.shape().subspan(2), call.ints("stride"));
  call.add_output(unify(call, Domain::kFloats), sliding.output_shape(x, weight.extent(0), false));
}

void infer_conv_transpose(Inference& call) {
  const DescView x = call.input(0);
  const DescView weight = call.input(1);
  const int64_t groups = call.integer("groups");
  const auto refuse = [&](const auto&... why) { refuse_weight(call, text(why...)); };
  const int spatial = spatial_rank(x);
  if (weight.rank() != x.rank()) refuse("it must have ", x.rank(), " axes");
  if (groups < 1 || x.extent(1) % groups != 0) refuse("the channels must divide into the groups");
  if (weight.extent(0) != x.extent(1)) refuse("its axis 0 must be ", x.extent(1));
  if (std::ranges::min(weight.shape().subspan(2)) < 1)
    refuse("it needs a tap on every spatial axis");
  Shape shape{x.extent(0), checked_product(weight.extent(1), groups)};
  check_bias(call, shape[1]);

  const Sliding sliding(call, weight.shape().subspan(2), call.ints("stride"));
  const Shape extra = per_axis(call, "output_padding", call.ints("output_padding"), spatial, 0);
  for (int axis = 0; axis < spatial; ++axis) {
    if (extra[axis] >= std::max(sliding.stride[axis], sliding.dilation[axis])) {
      fail(OD_INVALID_ARGUMENT, "output_padding ", extra, " must be less than the stride, ",
           sliding.stride, ", or the dilation, ", sliding.dilation);
    }
    const int64_t last_start = checked_product(x.extent(axis + 2) - 1, sliding.stride[axis]);
    const int64_t whole = checked_sum(checked_sum(last_start, sliding.reach(axis)), extra[axis]);
    shape.push_back(whole - sliding.padding[axis] - sliding.padding[axis + spatial]);
    if (x.extent(axis + 2) == 0 || shape.back() < 1) {
      fail(OD_INVALID_ARGUMENT, "operand 0, of shape ", x.shape(), ", with padding ",
           sliding.padding, " leaves nothing on axis ", axis + 2);
    }
  }
  call.add_output(unify(call, Domain::kFloats), shape);
}

// Those of the convolution that reads what a transposed one writes. Without groups, it is a view.
Tensor mirrored_weight(const Tensor& weight, int64_t groups) {
  Shape shape = weight.shape();
  Shape split = shape;
  split[0] /= groups;
  split.insert(split.begin(), groups);
  Shape axes(split.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[1], axes[2]);
  shape[0] = groups * split[2];
  shape[1] = split[1];
  std::vector<Range> backwards(shape.size(), {.step = -1});
  backwards[0] = backwards[1] = {};
  return slice(reshape(transpose(reshape(weight, split), axes), shape), backwards);
}

// A convolution over the input with zeros between its elements.
Results decompose_conv_transpose(const Signature& call, const Results& inputs) {
  const DType dtype = call.output().dtype();
  const Tensor x = cast(inputs[0], dtype);
  const int spatial = x.rank() - 2;
  const Ints stride = call.ints("stride");
  const Ints padding = call.ints("padding");
  Shape spread = x.shape();
  std::vector<Range> elements(x.rank());
  std::vector<Range> kept(x.rank());
  for (int i = 0, axis = 2; i < spatial; ++i, ++axis) {
    const int64_t margin = (inputs[1].extent(axis) - 1) * call.ints("dilation")[i];
    const int64_t end = margin + (x.extent(axis) - 1) * stride[i] + 1;
    spread[axis] = checked_sum(end, margin + call.ints("output_padding")[i]);
    elements[axis] = {margin, end, stride[i]};
    kept[axis] = {padding[i], spread[axis] - padding[i + spatial]};
  }
  Tensor canvas = broadcast_to(scalar(0, x), spread);
  assign(canvas, elements, x);
  const int64_t groups = call.integer("groups");
  return {conv(slice(canvas, kept), mirrored_weight(inputs[1], groups),
               inputs.size() > 2 ? inputs[2] : Tensor(),
               {.dilation = copy_of(call.ints("dilation")), .groups = groups})};
}

void infer_pool(Inference& call) {
  const DescView x = call.input(0);
  const Shape window = per_axis(call, "window", call.ints("window"), spatial_rank(x), 1);
  const bool has_stride = call.has("stride") && !call.ints("stride").empty();
  const Sliding sliding(call, window, has_stride ? call.ints("stride") : Ints(window));
  for (size_t i = 0; i < sliding.padding.size(); ++i) {
    if (sliding.padding[i] >= sliding.reach(i % window.size())) {
      fail(OD_INVALID_ARGUMENT, "padding ", sliding.padding, " must be narrower than the window, ",
           window);
    }
  }
  call.add_output(unify(call, Domain::kFloats),
                  sliding.output_shape(x, x.extent(1), call.flag("ceil_mode")));
}

}  // namespace

void add_linear(Registrar& registrar) {
  const AttributeDef padding{"padding", OD_INTS, Shape{0}};
  const AttributeDef dilation{"dilation", OD_INTS, Shape{1}};
  add_operator(registrar, {.name = "matmul",
                           .summary = "The matrix product, over batches that broadcast",
                           .min_inputs = 2,
                           .weights = 0b10,
                           .infer = infer_matmul,
                           .decompose = decompose_matmul});
  add_operator(
      registrar,
      {.name = "conv",
       .summary = "Cross-correlation over 1 to 3 spatial axes, with an optional bias",
       .min_inputs = 2,
       .max_inputs = 3,
       .attributes = {{"stride", OD_INTS, Shape{1}}, padding, dilation, {"groups", OD_INT, 1}},
       .weights = 0b110,
       .infer = infer_conv});
  add_operator(registrar, {.name = "conv_transpose",
                           .summary = "The transpose of conv: spreads each element over a window",
                           .min_inputs = 2,
                           .max_inputs = 3,
                           .attributes = {{"stride", OD_INTS, Shape{1}},
                                          padding,
                                          dilation,
                                          {"groups", OD_INT, 1},
                                          {"output_padding", OD_INTS, Shape{0}}},
                           .weights = 0b110,
                           .infer = infer_conv_transpose,
                           .decompose = decompose_conv_transpose});

  OperatorDef pool{.name = "max_pool",
                   .summary = "The greatest element of each window",
                   .attributes = {AttributeDef::required("window", OD_INTS),
                                  {"stride", OD_INTS},
                                  padding,
                                  dilation,
                                  {"ceil_mode", OD_FLAG, false}},
                   .infer = infer_pool};
  add_operator(registrar, pool);
  pool.name = "avg_pool";
  pool.summary = "The mean of each window";
  pool.attributes.push_back({"count_padding", OD_FLAG, false});
  add_operator(registrar, pool);
}

}  // namespace opdock::ops
