// Resampling along some axes, as of images.
#include "core/ops/resize.hpp"

#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/layers.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/reduce.hpp"
#include "opdock/cpp/resize_taps.hpp"

namespace opdock::ops {
namespace {

// A kernel may keep a table with a row for each index of an axis.
constexpr int64_t kLongestAxis = int64_t{1} << 26U;
// The decomposition computes this many indices and weights at a time, before they become tensors.
constexpr int64_t kTableEntries = 1 << 16;
// More taps than this are gathered several at a time.
constexpr int64_t kMostSingleTaps = 64;

void require_one_of(const Signature& call, const char* name,
                    std::initializer_list<std::string_view> choices) {
  if (std::ranges::count(choices, call.string(name)) > 0) return;
  std::string list;
  for (const std::string_view choice : choices) list += text(list.empty() ? "" : ", ", choice);
  fail(OD_INVALID_ARGUMENT, name, " is \"", call.string(name), "\", but must be one of ", list);
}

void check_size(const Signature& call, int64_t axis, int64_t size, double scale) {
  const int64_t extent = call.input(0).extent(static_cast<int>(axis));
  if (size < 0 || (extent == 0 && size > 0)) {
    fail(OD_INVALID_ARGUMENT, "axis ", axis, " of shape ", call.input(0).shape(),
         " cannot be resized to ", size);
  }
  if (std::max(size, call.flag("antialias") ? extent : 0) > kLongestAxis) {
    fail(OD_UNSUPPORTED, "axis ", axis, " would go from ", extent, " to ", size,
         " elements, but the limit is ", kLongestAxis);
  }
  // With antialias a window spans 1 / scale elements, so no rounding may hide a tiny scale.
  const double least = call.flag("antialias") && size > 0 ? 0.25 : 0;
  if (scale != 0 &&
      !(scale > 0 && scale * extent >= least && std::abs(scale * extent - size) < 1)) {
    fail(OD_INVALID_ARGUMENT, "a scale of ", scale, " does not take axis ", axis, " of shape ",
         call.input(0).shape(), " to ", size);
  }
}

void infer_resize(Inference& call) {
  require_one_of(call, "mode", {"nearest", "linear", "cubic"});
  require_one_of(call, "coordinates",
                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                  "asymmetric", "tf_half_pixel_for_nn"});
  require_one_of(call, "rounding", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const DescView x = call.input(0);
  const Ints sizes = call.ints("sizes");
  Shape last = first_axes(static_cast<int>(sizes.size()));
  for (int64_t& axis : last) axis -= std::ssize(sizes);
  Shape axes = resolve_axes(call.has("axes") ? call.ints("axes") : last, x.rank(), x.shape());
  if (axes.size() != sizes.size()) {
    fail(OD_INVALID_ARGUMENT, "sizes ", sizes, " must have an entry for each of axes ", axes);
  }
  if (call.has("scales") && call.reals("scales").size() != axes.size()) {
    fail(OD_INVALID_ARGUMENT, "scales must have an entry for each of axes ", axes);
  }
  Shape shape = copy_of(x.shape());
  std::vector<double> scales(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    shape[axes[i]] = sizes[i];
    if (call.has("scales")) scales[axes[i]] = call.reals("scales")[i];
    check_size(call, axes[i], sizes[i], scales[axes[i]]);
  }
  std::ranges::sort(axes);
  Shape sorted_sizes;
  std::vector<double> sorted_scales;
  for (const int64_t axis : axes) {
    sorted_sizes.push_back(shape[axis]);
    sorted_scales.push_back(scales[axis]);
  }
  call.canonicalize({"axes", axes});
  call.canonicalize({"sizes", sorted_sizes});
  if (call.has("scales")) call.canonicalize({"scales", sorted_scales});
  const bool only_picks = call.string("mode") == "nearest";
  call.add_output(only_picks ? x.dtype() : unify(call, Domain::kFloats), shape);
}

// What taps `first` to `first` + `count` add to these samples.
Tensor weighted_taps(const Tensor& x, int axis, const ResizeAxis& taps,
                     std::span<const ResizeAxis::Sample> samples, int64_t first, int64_t count) {
  Shape indices;
  std::vector<double> weights;
  for (const ResizeAxis::Sample& sample : samples) {
    for (int64_t tap = first; tap < first + count; ++tap) {
      indices.push_back(taps.index(sample, tap));
      weights.push_back(taps.weight(sample, tap));
    }
  }
  Tensor terms = gather(x, beside(x, array(indices)), axis);
  if (taps.taps() == 1) return terms;
  const Tensor factors = along(beside(x, cast(array(weights), x.dtype())), axis, x.rank());
  terms *= factors;
  // A tap of weight zero adds nothing, even if its element is not finite.
  if (std::ranges::count(weights, 0.0) > 0) terms = where(equal(factors, 0), 0, terms);
  if (count == 1) return terms;
  Shape shape = terms.shape();
  shape[axis] = count;
  shape.insert(shape.begin() + axis, std::ssize(samples));
  return sum(reshape(terms, shape), axis + 1);
}

Tensor resample(const Tensor& x, int axis, const ResizeAxis& taps) {
  std::vector<Tensor> pieces;
  for (int64_t begin = 0; begin < taps.size(); begin += kTableEntries) {
    std::vector<ResizeAxis::Sample> samples(std::min(kTableEntries, taps.size() - begin));
    for (int64_t i = 0; i < std::ssize(samples); ++i) samples[i] = taps.sample(begin + i);
    const int64_t at_once = taps.taps() > kMostSingleTaps ? kTableEntries / std::ssize(samples) : 1;
    Tensor total;
    for (int64_t tap = 0; tap < taps.taps(); tap += at_once) {
      Tensor term =
          weighted_taps(x, axis, taps, samples, tap, std::min(at_once, taps.taps() - tap));
      if (total) term += total;
      total = std::move(term);
    }
    pieces.push_back(std::move(total));
  }
  return pieces.size() == 1 ? pieces[0] : concat(pieces, axis);
}

Results decompose_resize(const Signature& call, const Results& inputs) {
  if (call.output().elements() == 0) return {filled(call, inputs[0], 0)};
  Tensor y = call.string("mode") == "nearest" ? inputs[0] : widened(inputs[0]);
  const Ints axes = call.ints("axes");
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    y = resample(y, static_cast<int>(*axis), ResizeAxis(call, static_cast<int>(*axis)));
  }
  return {cast(y, call.output().dtype())};
}

}  // namespace

void add_resize(Registrar& registrar) {
  const ResizeOptions usual;
  add_operator(registrar, {.name = "resize",
                           .summary = "Resamples some axes to other sizes",
                           .attributes = {AttributeDef::required("sizes", OD_INTS),
                                          {"axes", OD_INTS},
                                          {"mode", OD_STRING, usual.mode},
                                          {"coordinates", OD_STRING, usual.coordinates},
                                          {"rounding", OD_STRING, usual.rounding},
                                          {"scales", OD_FLOATS},
                                          {"cubic_a", OD_FLOAT, usual.cubic_a},
                                          {"antialias", OD_FLAG, usual.antialias},
                                          {"exclude_outside", OD_FLAG, usual.exclude_outside}},
                           .infer = infer_resize,
                           .decompose = decompose_resize});
}

}  // namespace opdock::ops
