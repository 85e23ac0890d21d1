// Tensor descriptors: DescView borrows one and Desc owns one, like string_view and string.
#pragma once

#include <cstdlib>
#include <utility>

#include "opdock/cpp/dtype.hpp"
#include "opdock/cpp/layout.hpp"

namespace opdock {

using Shape = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

inline int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail(OD_INVALID_ARGUMENT, "a size of ", a, " times ", b, " overflows 64 bits");
  }
  return product;
}

inline int64_t element_count(Ints shape) {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, checked_product);
}

class DescView {
 public:
  DescView(const od_desc* desc) : desc_(desc) {}  // NOLINT(google-explicit-constructor)

  const od_desc* get() const { return desc_; }
  DType dtype() const { return static_cast<DType>(desc_->dtype); }
  const od_device* device() const { return desc_->device; }
  int rank() const { return desc_->rank; }
  Ints shape() const { return {desc_->shape, static_cast<size_t>(rank())}; }
  int64_t extent(int axis) const { return desc_->shape[axis]; }
  int64_t elements() const { return element_count(shape()); }
  // Of the elements alone, without gaps or padding.
  int64_t bytes() const { return checked_product(elements(), size_of(dtype())); }

  // False for an output whose layout is the kernel's choice. All that follows needs a layout.
  bool has_layout() const { return desc_->strides != nullptr || is_opaque(); }
  bool is_opaque() const { return desc_->opaque != nullptr; }
  std::string_view opaque() const { return is_opaque() ? desc_->opaque : ""; }

  Ints strides() const {
    return {desc_->strides, desc_->strides == nullptr ? 0 : static_cast<size_t>(rank())};
  }
  int64_t stride(int axis) const { return desc_->strides[axis]; }
  std::span<const od_tile> tiles() const {
    return {desc_->tiles, static_cast<size_t>(desc_->tile_count)};
  }
  bool is_blocked() const { return desc_->tile_count > 0; }

  // How many indices of `axis` one block holds.
  int64_t block(int axis) const {
    int64_t size = 1;
    for (const od_tile tile : tiles()) size *= tile.axis == axis ? tile.size : 1;
    return size;
  }
  int64_t block_elements() const {
    int64_t size = 1;
    for (const od_tile tile : tiles()) size = checked_product(size, tile.size);
    return size;
  }
  int64_t outer_extent(int axis) const {
    return is_blocked() ? ceil_div(extent(axis), block(axis)) : extent(axis);
  }
  bool has_padding() const {
    return std::ranges::any_of(
        tiles(), [&](od_tile tile) { return extent(tile.axis) % block(tile.axis) != 0; });
  }

  // What index `index` of `axis` adds to an element's offset. The axes' shares simply add up.
  int64_t offset(int axis, int64_t index) const {
    int64_t inside = 0;
    int64_t step = 1;
    for (int i = desc_->tile_count - 1; i >= 0; --i) {
      const od_tile tile = desc_->tiles[i];
      if (tile.axis == axis) {
        inside += index % tile.size * step;
        index /= tile.size;
      }
      step *= tile.size;
    }
    return index * stride(axis) + inside;
  }

  // Whether it has the tiles and the order of axes of `layout`. It may still have gaps.
  bool matches(const Layout& layout) const {
    if (is_opaque() || layout.rank() != rank() || !std::ranges::equal(tiles(), layout.tiles)) {
      return false;
    }
    int64_t previous = INT64_MAX;
    for (const int axis : layout.order) {
      if (stride(axis) == 0) continue;
      if (std::abs(stride(axis)) > previous) return false;
      previous = std::abs(stride(axis));
    }
    return true;
  }

  // Whether it is `layout` exactly: no gaps, repeats or reversed axes.
  bool is_dense(const Layout& layout) const {
    if (!matches(layout)) return false;
    if (elements() == 0) return true;
    int64_t expected = block_elements();
    for (int i = rank() - 1; i >= 0; --i) {
      const int axis = layout.order[i];
      if (outer_extent(axis) > 1 && stride(axis) != expected) return false;
      expected *= outer_extent(axis);
    }
    return true;
  }
  bool is_dense() const { return !is_opaque() && is_dense(layout()); }
  bool is_plain() const { return is_dense(Layout::plain(rank())); }

  // Where size-1 axes leave the order open, this prefers plain, then channels-last.
  Layout layout() const {
    Layout layout = Layout::plain(rank());
    layout.tiles.assign(tiles().begin(), tiles().end());
    if (is_opaque() || matches(layout)) return layout;
    layout.order = Layout::channels_last(rank()).order;
    if (matches(layout)) return layout;
    // An axis without a stride goes right after the axis before it.
    Shape keys(shape().size());
    for (int axis = 0; axis < rank(); ++axis) {
      keys[axis] = stride(axis) != 0 ? std::abs(stride(axis))
                   : axis > 0        ? keys[axis - 1]
                                     : INT64_MAX;
    }
    std::ranges::sort(layout.order,
                      [&](int a, int b) { return keys[a] != keys[b] ? keys[a] > keys[b] : a < b; });
    return layout;
  }

  std::string tag() const { return is_opaque() ? std::string(opaque()) : layout().tag(); }

  friend bool operator==(const DescView& a, const DescView& b) {
    return a.dtype() == b.dtype() && a.device() == b.device() && a.opaque() == b.opaque() &&
           std::ranges::equal(a.shape(), b.shape()) &&
           std::ranges::equal(a.strides(), b.strides()) && std::ranges::equal(a.tiles(), b.tiles());
  }

 private:
  const od_desc* desc_;
};

// Always canonical.
class Desc : public DescView {
 public:
  // With its layout left open.
  Desc(DType dtype, Ints shape) : DescView(&own_), shape_(shape.begin(), shape.end()) {
    own_.dtype = raw(dtype);
    link();
  }

  Desc(DType dtype, Shape shape, Shape strides, std::span<const od_tile> tiles = {},
       const od_device* device = nullptr)
      : DescView(&own_),
        shape_(std::move(shape)),
        strides_(std::move(strides)),
        tiles_(tiles.begin(), tiles.end()),
        strided_(true) {
    own_.dtype = raw(dtype);
    own_.device = device;
    strides_.resize(shape_.size());
    link();
    const bool empty = std::ranges::find(shape_, 0) != shape_.end();
    for (int axis = 0; axis < rank(); ++axis) {
      if (empty || outer_extent(axis) == 1) strides_[axis] = 0;
    }
  }

  explicit Desc(const DescView& other)
      : DescView(&own_),
        own_(*other.get()),
        shape_(other.shape().begin(), other.shape().end()),
        strides_(other.strides().begin(), other.strides().end()),
        tiles_(other.tiles().begin(), other.tiles().end()),
        opaque_(other.opaque()),
        strided_(other.get()->strides != nullptr) {
    link();
  }

  static Desc dense(DType dtype, Ints shape, const Layout& layout,
                    const od_device* device = nullptr) {
    if (layout.order.size() != shape.size()) {
      fail(OD_INVALID_ARGUMENT, "layout ", layout.tag(), " has ", layout.rank(),
           " axes, but the shape is ", shape);
    }
    Desc desc(dtype, Shape(shape.begin(), shape.end()), {}, layout.tiles, device);
    int64_t step = element_count(shape) == 0 ? 0 : desc.block_elements();
    for (int i = layout.rank() - 1; i >= 0; --i) {
      const int axis = layout.order[i];
      desc.strides_[axis] = desc.outer_extent(axis) == 1 ? 0 : step;
      step = checked_product(step, desc.outer_extent(axis));
    }
    return desc;
  }

  // With the dtype, shape and device of `like`.
  static Desc dense(const DescView& like, const Layout& layout) {
    return dense(like.dtype(), like.shape(), layout, like.device());
  }
  static Desc plain(const DescView& like) { return dense(like, Layout::plain(like.rank())); }
  static Desc opaque_like(const DescView& like, std::string name, int64_t bytes) {
    Desc desc(like.dtype(), Shape(like.shape().begin(), like.shape().end()), {}, {}, like.device());
    desc.opaque_ = std::move(name);
    desc.own_.opaque_bytes = bytes;
    desc.link();
    return desc;
  }

  Desc(const Desc& other) : Desc(static_cast<const DescView&>(other)) {}
  Desc(Desc&& other) noexcept : DescView(&own_) { swap(other); }
  Desc& operator=(Desc other) noexcept {
    swap(other);
    return *this;
  }
  ~Desc() = default;

  Desc on(const od_device* device) const {
    Desc moved(*this);
    moved.own_.device = device;
    return moved;
  }

 private:
  void swap(Desc& other) noexcept {
    std::swap(own_, other.own_);
    shape_.swap(other.shape_);
    strides_.swap(other.strides_);
    tiles_.swap(other.tiles_);
    opaque_.swap(other.opaque_);
    std::swap(strided_, other.strided_);
    link();
    other.link();
  }

  void link() noexcept {
    static constexpr int64_t kNoStrides = 0;  // rank 0 has a layout too
    own_.struct_size = sizeof(od_desc);
    own_.rank = static_cast<int32_t>(shape_.size());
    own_.tile_count = static_cast<int32_t>(tiles_.size());
    own_.shape = shape_.data();
    own_.strides = !strided_ ? nullptr : strides_.empty() ? &kNoStrides : strides_.data();
    own_.tiles = tiles_.data();
    own_.opaque = opaque_.empty() ? nullptr : opaque_.c_str();
  }

  od_desc own_{};
  Shape shape_;
  Shape strides_;
  std::vector<od_tile> tiles_;
  std::string opaque_;
  bool strided_ = false;
};

}  // namespace opdock
