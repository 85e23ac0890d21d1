// Regular patterns: ranges, repeats, triangles and blocks of pixels.
#include <cmath>

#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

template <class T>
T number(const Tensor& x) {
  return cast(x, dtype_of<T>()).template item<T>();
}

// Of start, limit and delta.
int64_t range_length(const NodeCall& io) {
  constexpr double kLongest = 0x1p62;
  const auto delta = number<double>(io.tensor(2));
  const double length =
      std::ceil((number<double>(io.tensor(1)) - number<double>(io.tensor(0))) / delta);
  if (delta == 0 || !(length < kLongest)) fail(OD_INVALID_ARGUMENT, "its range does not end");
  if (is_float(io.tensor(0).dtype())) return static_cast<int64_t>(std::max(length, 0.0));
  // A double does not hold every int64.
  const auto start = number<int64_t>(io.tensor(0));
  const auto limit = number<int64_t>(io.tensor(1));
  const auto step = number<uint64_t>(io.tensor(2));
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const uint64_t span = static_cast<uint64_t>(limit) - static_cast<uint64_t>(start);
  return static_cast<int64_t>(delta > 0 ? (span - 1) / step : (-span - 1) / -step) + 1;
}

int64_t block_size(NodeReader& node) {
  const int64_t size = node.required_integer("blocksize");
  if (size < 1 || size > INT32_MAX) {
    fail(OD_BAD_FILE, "attribute \"blocksize\" is ", size, ", not from 1 to ", INT32_MAX);
  }
  return size;
}

int64_t divided(const Tensor& x, int axis, int64_t divisor) {
  if (x.extent(axis) % divisor != 0) {
    fail(OD_INVALID_ARGUMENT, "axis ", axis, " of shape ", x.shape(), " is no multiple of ",
         divisor);
  }
  return x.extent(axis) / divisor;
}

}  // namespace

Step range_step(NodeReader& node, const char* /*op*/) {
  node.accept("stash_type", AttributeType::kInt);  // arange computes in 64 bits
  return [](NodeCall& io) {
    io.give(arange(reshape(io.tensor(0), {}), reshape(io.tensor(2), {}), range_length(io)));
  };
}

Step tile_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Ints repeats = io.ints(1);
    const auto rank = static_cast<int>(repeats.size());
    const Tensor& x = ranked(io, 0, rank, rank);
    // Repeating only axes of extent 1 is a broadcast, which copies nothing.
    Shape shape = x.shape();
    for (int axis = 0; axis < rank; ++axis) {
      if (repeats[axis] == 1) continue;
      if (shape[axis] != 1 || repeats[axis] < 0) return io.give(tile(x, repeats));
      shape[axis] = repeats[axis];
    }
    io.give(broadcast_to(x, shape));
  };
}

Step trilu_step(NodeReader& node, const char* /*op*/) {
  return [upper = node.flag("upper", true)](NodeCall& io) {
    const int64_t k = io.has(1) ? io.integer(1) : 0;
    io.give(upper ? triu(io.tensor(0), k) : tril(io.tensor(0), k));
  };
}

Step eye_like_step(NodeReader& node, const char* /*op*/) {
  const std::optional<int64_t> type = node.integer("dtype");
  return [dtype = type ? std::optional(dtype_for(*type)) : std::nullopt,
          k = node.integer("k").value_or(0)](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 2, 2);
    const Tensor diagonals = counting(x, x.extent(1)) - along(counting(x, x.extent(0)), 0, 2);
    io.give_as(dtype.value_or(io.dtype(0)), equal(diagonals, k));
  };
}

Step depth_to_space_step(NodeReader& node, const char* /*op*/) {
  return [size = block_size(node),
          channels_first = node.choice("mode", {"DCR", "CRD"}) == 1](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 4, 4);
    const int64_t n = x.extent(0);
    const int64_t c = divided(x, 1, size * size);
    const int64_t h = x.extent(2);
    const int64_t w = x.extent(3);
    const Tensor blocks = channels_first
                              ? transpose(reshape(x, {n, c, size, size, h, w}), {0, 1, 4, 2, 5, 3})
                              : transpose(reshape(x, {n, size, size, c, h, w}), {0, 3, 4, 1, 5, 2});
    io.give(reshape(blocks, {n, c, checked_product(h, size), checked_product(w, size)}));
  };
}

Step space_to_depth_step(NodeReader& node, const char* /*op*/) {
  return [size = block_size(node)](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 4, 4);
    const int64_t n = x.extent(0);
    const int64_t c = x.extent(1);
    const int64_t h = divided(x, 2, size);
    const int64_t w = divided(x, 3, size);
    const Tensor blocks = transpose(reshape(x, {n, c, h, size, w, size}), {0, 3, 5, 1, 2, 4});
    io.give(reshape(blocks, {n, checked_product(c, size * size), h, w}));
  };
}

Step center_crop_pad_step(NodeReader& node, const char* /*op*/) {
  return [given = node.integers("axes")](NodeCall& io) {
    Tensor x = io.tensor(0);
    const Shape axes = given.value_or(axes_from(0, x));
    const Ints extents = io.ints(1);
    if (extents.size() != axes.size() ||
        std::ranges::any_of(extents, [](int64_t extent) { return extent < 0; })) {
      fail(OD_INVALID_ARGUMENT, extents, " is not an extent for each of axes ", axes);
    }
    Shape before(x.rank());
    Shape after(x.rank());
    for (size_t i = 0; i < axes.size(); ++i) {
      const int axis = axis_in(axes[i], x);
      const int64_t excess = x.extent(axis) - extents[i];
      if (excess > 0) x = slice_axis(x, axis, excess / 2, excess / 2 + extents[i]);
      before[axis] = std::max<int64_t>(-excess, 0) / 2;
      after[axis] = std::max<int64_t>(-excess, 0) - before[axis];
    }
    io.give(std::ranges::count(after, 0) == x.rank() ? x : pad(x, before, after));
  };
}

}  // namespace opdock::onnx
