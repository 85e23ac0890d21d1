#include "simd/gemm/draw.hpp"

#include <cmath>

namespace opdock::test {

// Calls visit(offset, is_padding) in plain order.
template <class Visit>
void Placed::each_lane(const Visit& visit) const {
  const int rank = desc_.rank();
  Shape padded(rank);
  std::vector<Shape> offsets(rank);
  for (int axis = 0; axis < rank; ++axis) {
    padded[axis] = desc_.outer_extent(axis) * desc_.block(axis);
    for (int64_t i = 0; i < padded[axis]; ++i) offsets[axis].push_back(desc_.offset(axis, i));
  }
  Shape index(rank);
  do {
    int64_t offset = first_;
    bool padding = false;
    for (int axis = 0; axis < rank; ++axis) {
      offset += offsets[axis][index[axis]];
      padding = padding || index[axis] >= desc_.extent(axis);
    }
    visit(offset, padding);
  } while (next_index(index, padded));
}

Placed::Placed(const Desc& desc) : desc_(desc), size_(desc.block_elements()) {
  for (int axis = 0; axis < desc.rank(); ++axis) {
    const int64_t reach = (desc.outer_extent(axis) - 1) * desc.stride(axis);
    first_ += std::max<int64_t>(-reach, 0);
    size_ += std::abs(reach);
  }
  const int64_t element = size_of(desc.dtype());
  memory_ = std::make_shared<std::vector<std::byte>>(size_ * element, std::byte{0xff});
  tensor_ = wrap(desc_, memory_->data() + first_ * element, memory_);
}

Placed::Placed(const Desc& desc, const std::vector<double>& elements) : Placed(desc) {
  size_t next = 0;
  each_lane([&](int64_t offset, bool padding) { set(offset, padding ? 0 : elements[next++]); });
}

double Placed::get(int64_t offset) const {
  const void* data = memory_->data();
  return desc_.dtype() == DType::kFloat32 ? static_cast<const float*>(data)[offset]
                                          : static_cast<const double*>(data)[offset];
}

void Placed::set(int64_t offset, double value) {
  void* data = memory_->data();
  if (desc_.dtype() == DType::kFloat32) {
    static_cast<float*>(data)[offset] = static_cast<float>(value);
  } else {
    static_cast<double*>(data)[offset] = value;
  }
}

::testing::AssertionResult Placed::holds(const Array& expected, double tolerance) const {
  std::string wrong;
  size_t next = 0;
  int64_t gaps = size_;
  each_lane([&](int64_t offset, bool padding) {
    const double wanted = padding ? 0 : expected.values[next++];
    if (wrong.empty() && !(std::abs(get(offset) - wanted) <= tolerance)) {
      wrong = text(padding ? "padding after element " : "element ", next - 1, " is ", get(offset),
                   ", not ", wanted);
    }
    --gaps;
  });
  for (int64_t offset = 0; offset < size_; ++offset) gaps -= std::isnan(get(offset)) ? 1 : 0;
  if (wrong.empty() && gaps != 0) wrong = text(gaps, " elements outside the tensor were written");
  return wrong.empty() ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << wrong;
}

Array Draw::array(const Shape& shape) {
  Array drawn{shape, std::vector<double>(element_count(shape))};
  for (double& value : drawn.values) value = static_cast<double>(between(-16, 16)) / 8;
  return drawn;
}

Desc Draw::desc(DType dtype, const Shape& shape, int blocked_axis) {
  const int rank = static_cast<int>(shape.size());
  Layout layout = Layout::plain(rank);
  const int64_t kind = between(0, 9);
  if (kind < 2) {
    layout = Layout::channels_last(rank);
  } else if (kind < 3) {
    for (int i = 1; i < rank; ++i) std::swap(layout.order[i], layout.order[between(0, i)]);
  } else if (kind < 6) {
    layout.tiles.push_back({blocked_axis, static_cast<int32_t>(among({3, 4, 8, 8, 16, 16, 32}))});
  }

  const Desc dense = Desc::dense(dtype, shape, layout);
  const bool view = one_in(2);
  Shape strides(rank);
  int64_t step = dense.block_elements() * (view && one_in(8) ? 2 : 1);
  for (int i = rank - 1; i >= 0; --i) {
    const int axis = layout.order[i];
    strides[axis] = view && one_in(10) ? -step : step;
    step *= dense.outer_extent(axis) + (view && one_in(2) ? between(1, 3) : 0);
  }
  return {dtype, shape, strides, layout.tiles};
}

std::string describe(const DescView& desc) {
  return text(name_of(desc.dtype()), desc.shape(), ' ', desc.tag(), " by ", desc.strides(), '\n');
}

}  // namespace opdock::test
