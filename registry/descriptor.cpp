#include "registry/descriptor.hpp"

#include "registry/foreign.hpp"
#include "registry/limits.hpp"

namespace opdock::registry {
namespace {

// Far above any memory, and low enough that sums of offsets cannot overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 60U;

int64_t bounded_product(int64_t a, int64_t b, Ints shape) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxBytes || product < -kMaxBytes) {
    fail(OD_INVALID_ARGUMENT, "the size of a tensor of shape ", shape, " overflows");
  }
  return product;
}

}  // namespace

Descriptor::Descriptor(const od_desc* desc, const Device* device)
    : DescView(&raw_), raw_(read_sized(desc, "the descriptor")) {
  if (name_of(dtype()) == "unknown") fail(OD_WRONG_TYPE, "dtype ", raw_.dtype, " is not known");
  const Ints extents = given(raw_.shape, raw_.rank, "the extents");
  if (rank() > kMaxRank) {
    fail(OD_INVALID_ARGUMENT, "rank ", rank(), " is above the limit of ", kMaxRank);
  }
  const od_desc foreign = raw_;
  // Rank 0 has only one layout, so it is never open.
  const bool strided = foreign.strides != nullptr || foreign.opaque != nullptr || rank() == 0;
  words_.resize(extents.size() * (strided ? 2 : 1));
  for (int axis = 0; axis < rank(); ++axis) {
    words_[axis] = extents[axis];
    dynamic_ = dynamic_ || extents[axis] == OD_UNKNOWN;
    if (extents[axis] < (strided ? 0 : OD_UNKNOWN)) {
      fail(OD_INVALID_ARGUMENT, "shape ", extents, " has a negative extent");
    }
  }
  raw_ = {sizeof raw_, raw_.dtype, raw_.rank, 0,       words_.data(),
          nullptr,     nullptr,    device,    nullptr, 0};
  if (!dynamic_ && std::ranges::find(extents, 0) == extents.end()) {
    bytes_ = size_of(dtype());
    for (const int64_t extent : extents) bytes_ = bounded_product(bytes_, extent, extents);
  }
  if (strided) {
    adopt_layout(foreign);
    measure();
  }

  hash_ = mix(raw_.dtype, reinterpret_cast<uintptr_t>(device));
  for (const int64_t word : words_) hash_ = mix(hash_, word);
  for (const od_tile tile : tiles_) hash_ = mix(hash_, tile.axis + tile.size * kMaxRank);
}

void Descriptor::adopt_layout(const od_desc& desc) {
  int64_t* strides = words_.data() + rank();
  raw_.strides = strides;
  if (desc.opaque != nullptr) {
    if (desc.opaque_bytes < 0) fail(OD_INVALID_ARGUMENT, "opaque_bytes is negative");
    opaque_ = desc.opaque;
    raw_.opaque = opaque_.c_str();
    raw_.opaque_bytes = desc.opaque_bytes;
    return;
  }
  for (const od_tile tile : given(desc.tiles, desc.tile_count, "the tiles")) {
    if (tile.axis < 0 || tile.axis >= rank() || tile.size < 1 || desc.tile_count > kMaxTiles) {
      fail(OD_INVALID_ARGUMENT, "a layout has at most ", kMaxTiles,
           " tiles, each with a positive size and an axis of shape ", shape());
    }
    if (tile.size == 1) continue;
    if (!tiles_.empty() && tiles_.back().axis == tile.axis &&
        int64_t{tiles_.back().size} * tile.size <= INT32_MAX) {
      tiles_.back().size *= tile.size;
    } else {
      tiles_.push_back(tile);
    }
  }
  raw_.tiles = tiles_.data();
  raw_.tile_count = static_cast<int32_t>(tiles_.size());
  bounded_product(block_elements(), size_of(dtype()), shape());
  for (int axis = 0; axis < rank() && bytes_ > 0; ++axis) {
    if (outer_extent(axis) > 1) strides[axis] = desc.strides[axis];
  }
}

void Descriptor::measure() {
  if (bytes_ == 0 || is_opaque()) {
    span_end_ = raw_.opaque_bytes;
    return;
  }
  const int64_t size = size_of(dtype());
  span_end_ = block_elements() * size;
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t reach = bounded_product(stride(axis), (outer_extent(axis) - 1) * size, shape());
    (reach < 0 ? span_begin_ : span_end_) += reach;
    bounded_product(span_bytes(), 1, shape());
  }
}

bool Descriptor::same_format(const Descriptor& other) const {
  return raw_.dtype == other.raw_.dtype && raw_.rank == other.raw_.rank && words_ == other.words_ &&
         tiles_ == other.tiles_ && opaque_ == other.opaque_;
}

bool Descriptor::may_repeat() const {
  if (is_opaque() || is_empty()) return false;
  Few<std::pair<int64_t, int64_t>, 6> steps;
  for (int axis = 0; axis < rank(); ++axis) {
    if (outer_extent(axis) > 1) steps.emplace_back(std::abs(stride(axis)), outer_extent(axis));
  }
  std::sort(steps.begin(), steps.end());
  int64_t covered = block_elements();
  for (const auto& [step, count] : steps) {
    if (step < covered) return true;
    covered += step * (count - 1);
  }
  return false;
}

std::string Descriptor::summary() const {
  return text(name_of(dtype()), ' ', shape(), has_layout() ? " " + tag() : "",
              device() == device()->cpu ? "" : text(" on ", device()->name));
}

}  // namespace opdock::registry
