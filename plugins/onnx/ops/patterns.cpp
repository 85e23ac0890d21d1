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

bool is_plain(const NodeCall& io, size_t input) {
  const Datum& datum = io.datum(input);
  return datum.small ? !datum.small->is_traced() : is_real(io.tensor(input));
}

// The same, if some of the three are traced.
Size traced_range_length(NodeCall& io) {
  constexpr int64_t kFar = int64_t{1} << 61U;
  const auto is_near = [](const Size& size) { return size > -kFar && size < kFar; };
  if (!(io.datum(0).small || Small::holds(io.dtype(0)))) {
    const auto wide = [&](size_t input) { return cast(io.tensor(input), DType::kFloat64); };
    const Tensor length = ceil((wide(1) - wide(0)) / wide(2));
    const Tensor is_endless = logical_or(equal(wide(2), 0), isnan(length));
    const Size count = cast(where(is_endless, HUGE_VAL, length), DType::kInt64).to_sizes().at(0);
    if (count >= 2 * kFar) fail(OD_INVALID_ARGUMENT, "its range does not end");
    return maximum(count, 0);
  }
  const std::array sizes{io.size(0), io.size(1), io.size(2)};
  const auto& [start, limit, delta] = sizes;
  if (delta == 0 || !std::ranges::all_of(sizes, is_near)) return range_length(io);
  return maximum((limit - start + delta - (delta > 0 ? 1 : -1)) / delta, 0);
}

int64_t block_size(NodeReader& node) {
  const int64_t size = node.required_integer("blocksize");
  if (size < 1 || size > INT32_MAX) {
    fail(OD_BAD_FILE, "attribute \"blocksize\" is ", size, ", not from 1 to ", INT32_MAX);
  }
  return size;
}

Size divided(const Tensor& x, int axis, int64_t divisor) {
  if (x.size(axis) % divisor != 0) {
    fail(OD_INVALID_ARGUMENT, "axis ", axis, " of shape ", x.shape(), " is no multiple of ",
         divisor);
  }
  return x.size(axis) / divisor;
}

}  // namespace

Step range_step(NodeReader& node, const char* /*op*/) {
  node.accept("stash_type", AttributeType::kInt);  // arange computes in 64 bits
  return [](NodeCall& io) {
    const Size count = is_plain(io, 0) && is_plain(io, 1) && is_plain(io, 2)
                           ? range_length(io)
                           : traced_range_length(io);
    const auto as_scalar = [](const Tensor& x) { return x.rank() == 0 ? x : reshape(x, {}); };
    io.give(arange(as_scalar(io.tensor(0)), as_scalar(io.tensor(2)), count));
  };
}

Step tile_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    const Sizes& repeats = io.sizes(1);
    const auto rank = static_cast<int>(repeats.size());
    const Tensor& x = ranked(io, 0, rank, rank);
    if (std::ranges::any_of(repeats, [](const Size& count) { return count < 0; }))
      fail(OD_INVALID_ARGUMENT, "repeats ", examples_of(repeats), " must not be negative");
    Sizes shape = x.sizes();
    Sizes once;
    Sizes repeated;
    // Repeating only axes of extent 1 is a broadcast, which copies nothing.
    bool is_broadcast = true;
    for (int axis = 0; axis < rank; ++axis) {
      const Size& count = repeats[axis];
      is_broadcast = is_broadcast && ((!count.is_traced() && count == 1) || shape[axis] == 1);
      once.insert(once.end(), {1, shape[axis]});
      repeated.insert(repeated.end(), {count, shape[axis]});
      shape[axis] = product_of(std::span(repeated).last(2));
    }
    if (is_broadcast) return io.give(broadcast_to(x, shape));
    if (std::ranges::none_of(repeats, &Size::is_traced))
      return io.give(tile(x, values_of(repeats)));
    io.give(reshape(call("copy", {broadcast_to(reshape(x, once), repeated)}, {{"layout", "plain"}}),
                    shape));
  };
}

Step trilu_step(NodeReader& node, const char* /*op*/) {
  return [upper = node.flag("upper", true)](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 2);
    const Size k = io.has(1) ? io.size(1) : 0;
    if (!k.is_traced()) return io.give(upper ? triu(x, k.value()) : tril(x, k.value()));
    const Tensor diagonals = counting(x, x.size(-1)) - along(counting(x, x.size(-2)), 0, 2);
    io.give(where(upper ? diagonals >= scalar_of(k, x) : diagonals <= scalar_of(k, x), x, false));
  };
}

Step eye_like_step(NodeReader& node, const char* /*op*/) {
  const std::optional<int64_t> type = node.integer("dtype");
  return [dtype = type ? std::optional(dtype_for(*type)) : std::nullopt,
          k = node.integer("k").value_or(0)](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 2, 2);
    const Tensor diagonals = counting(x, x.size(1)) - along(counting(x, x.size(0)), 0, 2);
    io.give_as(dtype.value_or(io.dtype(0)), equal(diagonals, k));
  };
}

Step depth_to_space_step(NodeReader& node, const char* /*op*/) {
  return [size = block_size(node),
          channels_first = node.choice("mode", {"DCR", "CRD"}) == 1](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 4, 4);
    const Size n = x.size(0);
    const Size c = divided(x, 1, size * size);
    const Size h = x.size(2);
    const Size w = x.size(3);
    const Tensor blocks =
        channels_first ? transpose(reshape(x, Sizes{n, c, size, size, h, w}), {0, 1, 4, 2, 5, 3})
                       : transpose(reshape(x, Sizes{n, size, size, c, h, w}), {0, 3, 4, 1, 5, 2});
    io.give(reshape(blocks, Sizes{n, c, product_of(Sizes{h, size}), product_of(Sizes{w, size})}));
  };
}

Step space_to_depth_step(NodeReader& node, const char* /*op*/) {
  return [size = block_size(node)](NodeCall& io) {
    const Tensor& x = ranked(io, 0, 4, 4);
    const Size n = x.size(0);
    const Size c = x.size(1);
    const Size h = divided(x, 2, size);
    const Size w = divided(x, 3, size);
    const Tensor blocks = transpose(reshape(x, Sizes{n, c, h, size, w, size}), {0, 3, 5, 1, 2, 4});
    io.give(reshape(blocks, Sizes{n, product_of(Sizes{c, size * size}), h, w}));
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
