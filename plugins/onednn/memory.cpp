#include "onednn/memory.hpp"

#include <oneapi/dnnl/dnnl_debug.h>

#include <charconv>

namespace opdock::onednn {
namespace {

constexpr auto kFloat32 = dnnl::memory::data_type::f32;

// An opaque layout is named "onednn.GROUPS.TAG", which is all that it takes to rebuild it.
constexpr std::string_view kOpaquePrefix = "onednn.";

template <class Predicate>
std::optional<Tag> find_tag(const Predicate& matches) {
  for (int tag = dnnl_a; tag < dnnl_format_tag_last; ++tag) {
    if (matches(static_cast<Tag>(tag))) return static_cast<Tag>(tag);
  }
  return std::nullopt;
}

std::string_view name_of_tag(Tag tag) {
  return dnnl_fmt_tag2str(static_cast<dnnl_format_tag_t>(tag));
}

std::optional<MemoryDesc> from_opaque(const DescView& desc) {
  const std::string_view name = desc.opaque();
  if (!name.starts_with(kOpaquePrefix)) return std::nullopt;
  int64_t groups = 1;
  std::from_chars(name.data() + kOpaquePrefix.size(), name.data() + name.size(), groups);
  const std::string_view wanted = name.substr(name.rfind('.') + 1);
  const auto tag = find_tag([&](Tag candidate) { return name_of_tag(candidate) == wanted; });
  if (!tag) return std::nullopt;
  return MemoryDesc(grouped(dims_of(desc), groups), kFloat32, *tag);
}

std::optional<Desc> to_opaque(const MemoryDesc& chosen, const DescView& like) {
  const Dims dims = blocking_of(chosen).dims;
  const auto tag = find_tag([&](Tag candidate) {
    // A tag starts with one letter for each axis.
    return name_of_tag(candidate).find_first_of("0123456789") == dims.size() &&
           MemoryDesc(dims, kFloat32, candidate, true) == chosen;
  });
  if (!tag) return std::nullopt;
  const int64_t groups = std::ssize(dims) > like.rank() ? dims[0] : 1;
  return Desc::opaque_like(like, text(kOpaquePrefix, groups, '.', name_of_tag(*tag)),
                           static_cast<int64_t>(chosen.get_size()));
}

std::optional<MemoryDesc> from_channel_blocked(const DescView& desc) {
  constexpr std::array<std::array<Tag, 3>, 3> kTags{{{Tag::nCw4c, Tag::nChw4c, Tag::nCdhw4c},
                                                     {Tag::nCw8c, Tag::nChw8c, Tag::nCdhw8c},
                                                     {Tag::nCw16c, Tag::nChw16c, Tag::nCdhw16c}}};
  for (int i = 0; i < 3 && desc.rank() >= 3 && desc.rank() <= 5; ++i) {
    if (desc.is_dense(Layout::channel_blocked(desc.rank(), 4 << i))) {
      return MemoryDesc(dims_of(desc), type_of(desc.dtype()), kTags[i][desc.rank() - 3]);
    }
  }
  return std::nullopt;
}

// With leading axes of extent 1, up to `rank`. oneDNN recognizes a layout by its strides, even
// those of such axes.
MemoryDesc in_order(Dims dims, DType dtype, const Layout& layout, int rank) {
  Dims strides(dims.size());
  int64_t step = 1;
  for (auto axis = layout.order.rbegin(); axis != layout.order.rend(); ++axis) {
    strides[*axis] = std::exchange(step, step * dims[*axis]);
  }
  const int added = std::max(rank - layout.rank(), 0);
  dims.insert(dims.begin(), added, 1);
  strides.insert(strides.begin(), added, step);
  return {dims, type_of(dtype), strides};
}

// Joins the axis of groups with that of each group's filters, if one stride can step through both.
bool join_groups(Blocking& layout) {
  int64_t filter_block = 1;
  bool groups_tiled = false;
  for (size_t i = 0; i < layout.tile_axes.size(); ++i) {
    if (layout.tile_axes[i] == 1) filter_block *= layout.tile_sizes[i];
    groups_tiled = groups_tiled || layout.tile_axes[i] == 0;
    layout.tile_axes[i] = std::max<int64_t>(layout.tile_axes[i] - 1, 0);
  }
  const int64_t filters = layout.dims[1];
  if (layout.padded_dims[1] != filters || (groups_tiled && filters > 1)) return false;
  const int64_t blocks = filters / filter_block;
  if (blocks > 1 && layout.strides[0] != blocks * layout.strides[1]) return false;
  layout.strides.erase(layout.strides.begin() + (blocks > 1 ? 0 : 1));
  return true;
}

}  // namespace

dnnl::memory::data_type type_of(DType dtype) {
  using Type = dnnl::memory::data_type;
  if (is_float(dtype)) return dtype == DType::kBFloat16 ? Type::bf16 : Type::f32;
  return dtype == DType::kInt32 ? Type::s32 : dtype == DType::kInt8 ? Type::s8 : Type::u8;
}

MemoryDesc any_layout(const Dims& dims, DType dtype) { return {dims, type_of(dtype), Tag::any}; }

MemoryDesc plain_layout(const Dims& dims) {
  return in_order(dims, DType::kFloat32, Layout::plain(static_cast<int>(dims.size())), 0);
}

int64_t padded_bytes(const DescView& desc) {
  if (desc.is_opaque()) return desc.get()->opaque_bytes;
  int64_t bytes = desc.block_elements() * size_of(desc.dtype());
  for (int axis = 0; axis < desc.rank(); ++axis) bytes *= desc.outer_extent(axis);
  return bytes;
}

std::optional<MemoryDesc> to_onednn(const DescView& desc, int rank) {
  if (desc.is_opaque()) return from_opaque(desc);
  if (desc.is_blocked()) return from_channel_blocked(desc);
  if (!desc.is_dense()) return std::nullopt;
  return in_order(dims_of(desc), desc.dtype(), desc.layout(), rank);
}

Activations::Activations(const DescView& x, const DescView& y)
    : have_channels_last_(x.is_dense(Layout::channels_last(x.rank())) &&
                          y.is_dense(Layout::channels_last(y.rank()))) {}

std::optional<MemoryDesc> Activations::describe(const DescView& part) const {
  if (!have_channels_last_) return to_onednn(part);
  const Layout layout = Layout::channels_last(part.rank());
  return part.is_dense(layout) ? std::optional(in_order(dims_of(part), part.dtype(), layout, 0))
                               : std::nullopt;
}

std::optional<Desc> in_layout_of(const MemoryDesc& chosen, const DescView& whole) {
  const Blocking blocking = blocking_of(chosen);
  const int rank = whole.rank();
  if (blocking.tile_axes == Dims{1}) {
    return Desc::dense(whole,
                       Layout::channel_blocked(rank, static_cast<int>(blocking.tile_sizes[0])));
  }
  for (const Layout& layout : {Layout::channels_last(rank), Layout::plain(rank)}) {
    if (chosen == in_order(blocking.dims, whole.dtype(), layout, 0))
      return Desc::dense(whole, layout);
  }
  return std::nullopt;
}

std::optional<Desc> with_parts_like(const Desc& part, const DescView& whole) {
  const auto axis = static_cast<int>(std::ranges::mismatch(part.shape(), whole.shape()).in1 -
                                     part.shape().begin());
  if (axis == part.rank()) return part;
  if (part.is_opaque()) return std::nullopt;
  Shape strides(part.strides().begin(), part.strides().end());
  strides[axis] = padded_bytes(part) / size_of(part.dtype()) / part.outer_extent(axis);
  Desc joined(whole.dtype(), dims_of(whole), strides, part.tiles(), whole.device());
  return joined.is_dense() ? std::optional(joined) : std::nullopt;
}

Dims grouped(Dims weights, int64_t groups) {
  if (groups == 1) return weights;
  weights[0] /= groups;
  weights.insert(weights.begin(), groups);
  return weights;
}

std::optional<Desc> from_onednn(const MemoryDesc& chosen, const DescView& like) {
  Blocking layout = blocking_of(chosen);
  if (std::ssize(layout.dims) > like.rank() && !join_groups(layout)) return to_opaque(chosen, like);
  std::vector<od_tile> tiles;
  for (size_t i = 0; i < layout.tile_axes.size(); ++i) {
    tiles.push_back(
        {static_cast<int32_t>(layout.tile_axes[i]), static_cast<int32_t>(layout.tile_sizes[i])});
  }
  Desc desc(like.dtype(), dims_of(like), layout.strides, tiles, like.device());
  if (desc.is_dense() && padded_bytes(desc) == static_cast<int64_t>(chosen.get_size())) return desc;
  return to_opaque(chosen, like);
}

}  // namespace opdock::onednn
