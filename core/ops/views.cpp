// Operators that only rearrange a descriptor. Where a layout allows no view, the rule just gives
// the shape, and the core tries again on a plain copy.
#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

constexpr int64_t kNew = -1;

// The same elements without the outermost tile, where that tile does not break up its axis.
std::optional<Desc> without_outer_tile(const DescView& x) {
  const od_tile tile = x.tiles().front();
  const int64_t inner = x.block_elements() / tile.size;
  if (x.block(tile.axis) != tile.size ||
      (x.outer_extent(tile.axis) > 1 && x.stride(tile.axis) != x.block_elements())) {
    return std::nullopt;
  }
  Shape strides = copy_of(x.strides());
  strides[tile.axis] = inner;
  return Desc(x.dtype(), copy_of(x.shape()), std::move(strides), x.tiles().subspan(1));
}

// Axis i of the result is axis sources[i] of `x`, or kNew to repeat everything. The axes of `x`
// that are left out have extent 1.
std::optional<Desc> rearranged(const DescView& x, Ints sources, const Shape& shape) {
  if (x.is_opaque()) return std::nullopt;
  Shape strides(shape.size());
  for (size_t i = 0; i < shape.size(); ++i)
    strides[i] = sources[i] == kNew ? 0 : x.stride(sources[i]);
  std::vector<od_tile> tiles;
  for (const od_tile tile : x.tiles()) {
    const auto target = std::ranges::find(sources, tile.axis);
    if (target != sources.end()) {
      tiles.push_back({static_cast<int32_t>(target - sources.begin()), tile.size});
    } else if (!tiles.empty()) {
      return std::nullopt;  // the tiles outside it would need gaps between their lanes
    }
  }
  return Desc(x.dtype(), shape, std::move(strides), tiles);
}

void add_result(Inference& call, const std::optional<Desc>& view, const Shape& shape) {
  view ? call.add_view(*view) : call.add_output(call.input(0).dtype(), shape);
}

// For results whose axes have the extent of their source, or 1.
void add_rearranged(Inference& call, const Shape& sources) {
  Shape shape(sources.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    shape[i] = sources[i] == kNew ? 1 : call.input(0).extent(sources[i]);
  }
  add_result(call, rearranged(call.input(0), sources, shape), shape);
}

void infer_transpose(Inference& call) {
  const DescView x = call.input(0);
  Shape axes(x.rank());
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (call.has("axes")) axes = resolve_axes(call.ints("axes"), x.rank(), x.shape());
  if (std::ssize(axes) != x.rank()) {
    fail(OD_INVALID_ARGUMENT, "axes ", axes, " must name every axis of shape ", x.shape());
  }
  add_rearranged(call, axes);
}

void derive_transpose(Derivation& call) {
  if (!call.has("axes")) return call.set(0, transpose(call.upstream()));
  const Ints axes = call.ints("axes");
  Shape back(axes.size());
  for (int i = 0; i < std::ssize(axes); ++i) back[resolve_axis(axes[i], call.input(0).shape())] = i;
  call.set(0, transpose(call.upstream(), back));
}

void infer_expand_dims(Inference& call) {
  const DescView x = call.input(0);
  Shape sources(x.rank() + call.ints("axes").size());
  for (const int64_t axis : resolve_axes(call.ints("axes"), std::ssize(sources), x.shape())) {
    sources[axis] = kNew;
  }
  int64_t next = 0;
  for (int64_t& source : sources) source = source == kNew ? kNew : next++;
  add_rearranged(call, sources);
}

void derive_expand_dims(Derivation& call) {
  call.set(0, squeeze(call.upstream(), call.ints("axes")));
}

void infer_squeeze(Inference& call) {
  const DescView x = call.input(0);
  const bool all = !call.has("axes");
  const Shape axes = all ? Shape() : resolve_axes(call.ints("axes"), x.rank(), x.shape());
  Shape sources;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool named = std::ranges::find(axes, axis) != axes.end();
    if (named && x.extent(axis) != 1) {
      fail(OD_INVALID_ARGUMENT, "axis ", axis, " of shape ", x.shape(), " must have extent 1");
    }
    if (x.extent(axis) != 1 || !(all || named)) sources.push_back(axis);
  }
  add_rearranged(call, sources);
}

void derive_squeeze(Derivation& call) {
  if (call.has("axes")) return call.set(0, expand_dims(call.upstream(), call.ints("axes")));
  Shape axes = first_axes(call.input(0).rank());
  std::erase_if(axes, [&](int64_t axis) { return call.input(0).shape()[axis] != 1; });
  call.set(0, expand_dims(call.upstream(), axes));
}

void infer_broadcast_to(Inference& call) {
  const DescView x = call.input(0);
  const Shape shape = copy_of(call.ints("shape"));
  if (!broadcasts_to(x.shape(), shape) ||
      std::ranges::any_of(shape, [](int64_t e) { return e < 0; })) {
    fail(OD_INVALID_ARGUMENT, "shape ", x.shape(), " does not broadcast to ", shape);
  }
  Shape sources(shape.size(), kNew);
  for (int axis = 0, at = std::ssize(shape) - x.rank(); axis < x.rank(); ++axis, ++at) {
    if (x.extent(axis) == shape[at]) sources[at] = axis;
  }
  add_result(call, rearranged(x, sources, shape), shape);
}

Shape resolve_shape(Ints asked, const DescView& x) {
  Shape shape = copy_of(asked);
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  const bool valid = std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; });
  const int64_t known = valid ? element_count(shape) : 0;
  if (open != shape.end() && known > 0) *open = x.elements() / known;
  if (!valid || (open != shape.end() && known == 0) || element_count(shape) != x.elements()) {
    fail(OD_INVALID_ARGUMENT, "shape ", x.shape(), " has ", x.elements(),
         " elements, which do not make shape ", asked);
  }
  return shape;
}

// Pairs off runs of old and new axes that have the same number of elements. Each old run must be
// contiguous in itself, and a blocked axis must stay whole.
std::optional<Desc> regrouped(const DescView& x, const Shape& shape) {
  Shape strides(shape.size());
  std::vector<od_tile> tiles(x.tiles().begin(), x.tiles().end());
  int old_axis = x.rank() - 1;
  int64_t left = 1;  // of the old run, to be given to new axes
  int64_t stride = 0;
  for (int axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    while (left % shape[axis] != 0) {
      while (x.extent(old_axis) == 1) --old_axis;
      const bool starts_run = left == 1;
      if (x.block(old_axis) > 1) {
        if (!starts_run || x.extent(old_axis) != shape[axis]) return std::nullopt;
        for (size_t i = 0; i < tiles.size(); ++i) {
          if (x.tiles()[i].axis == old_axis) tiles[i].axis = axis;
        }
      }
      if (starts_run) stride = x.stride(old_axis);
      if (x.stride(old_axis) != stride * left) return std::nullopt;
      left *= x.extent(old_axis--);
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return Desc(x.dtype(), shape, std::move(strides), tiles);
}

std::optional<Desc> reshaped(const DescView& x, const Shape& shape) {
  if (std::ranges::equal(x.shape(), shape)) return Desc(x);
  if (x.is_opaque()) return std::nullopt;
  if (x.elements() == 0) return Desc(x.dtype(), shape, {});
  if (x.is_blocked()) {
    if (const std::optional<Desc> simpler = without_outer_tile(x)) {
      if (std::optional<Desc> view = reshaped(*simpler, shape)) return view;
    }
    if (std::ranges::any_of(x.tiles(), [&](od_tile tile) { return x.extent(tile.axis) == 1; })) {
      return std::nullopt;
    }
  }
  return regrouped(x, shape);
}

void infer_reshape(Inference& call) {
  const Shape shape = resolve_shape(call.ints("shape"), call.input(0));
  add_result(call, reshaped(call.input(0), shape), shape);
}

void derive_reshape(Derivation& call) {
  call.set(0, reshape(call.upstream(), call.input(0).shape()));
}

}  // namespace

void add_views(Registrar& registrar) {
  const auto add = [&](const char* name, const char* summary, const AttributeDef& attribute,
                       void (*infer)(Inference&), void (*derive)(Derivation&)) {
    add_operator(registrar, {.name = name,
                             .summary = summary,
                             .attributes = {attribute},
                             .flags = OD_OP_VIEW,
                             .infer = infer,
                             .gradient = derive,
                             .saves = {kSavesNothing}});
  };
  const AttributeDef shape = AttributeDef::required("shape", OD_INTS);
  add("transpose", "Permutes the axes", {"axes", OD_INTS}, infer_transpose, derive_transpose);
  add("expand_dims", "Adds axes of extent 1", AttributeDef::required("axes", OD_INTS),
      infer_expand_dims, derive_expand_dims);
  add("squeeze", "Drops axes of extent 1", {"axes", OD_INTS}, infer_squeeze, derive_squeeze);
  add("broadcast_to", "Repeats along new axes and those of extent 1", shape, infer_broadcast_to,
      pass_through);
  add("reshape", "The same elements, in plain order, in another shape", shape, infer_reshape,
      derive_reshape);
}

}  // namespace opdock::ops
