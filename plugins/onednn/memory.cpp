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
      return MemoryDesc(dims_of(desc), kFloat32, kTags[i][desc.rank() - 3]);
    }
  }
  return std::nullopt;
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

MemoryDesc any_layout(const Dims& dims) { return {dims, kFloat32, Tag::any}; }

std::optional<MemoryDesc> to_onednn(const DescView& desc, int rank) {
  if (desc.is_opaque()) return from_opaque(desc);
  if (desc.is_blocked()) return from_channel_blocked(desc);
  if (!desc.is_dense()) return std::nullopt;
  // oneDNN recognizes a layout by its strides, even those of axes of extent 1.
  Dims strides(desc.rank());
  int64_t step = 1;
  const std::vector<int> order = desc.layout().order;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = std::exchange(step, step * desc.extent(*axis));
  }
  Dims dims = dims_of(desc);
  const int added = std::max(rank - desc.rank(), 0);
  dims.insert(dims.begin(), added, 1);
  strides.insert(strides.begin(), added, step);
  return MemoryDesc(dims, kFloat32, strides);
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
  int64_t bytes = desc.block_elements() * size_of(desc.dtype());
  for (int axis = 0; axis < desc.rank(); ++axis) bytes *= desc.outer_extent(axis);
  if (desc.is_dense() && bytes == static_cast<int64_t>(chosen.get_size())) return desc;
  return to_opaque(chosen, like);
}

}  // namespace opdock::onednn
