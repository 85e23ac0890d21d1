#include "reference/operand.hpp"

namespace opdock::reference {
namespace {

// The offset of each position of `axis` within a block, found by laying the tiles inside out.
std::vector<int64_t> lanes_of(const DescView& desc, int axis) {
  std::vector<int64_t> lanes{0};
  int64_t step = 1;
  for (auto tile = desc.tiles().rbegin(); tile != desc.tiles().rend(); ++tile) {
    const std::vector<int64_t> inner = lanes;
    for (int repeat = 1; tile->axis == axis && repeat < tile->size; ++repeat) {
      for (const int64_t lane : inner) lanes.push_back(repeat * step + lane);
    }
    step *= tile->size;
  }
  if (lanes.size() == 1) lanes.clear();
  return lanes;
}

}  // namespace

Shape first_axes(size_t count) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

float narrowed_to_odd(long double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  const uint32_t toward_zero =
      std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0);
  return std::bit_cast<float>(toward_zero | 1U);
}

Operand::Operand(const od_operand& raw)
    : first_(static_cast<std::byte*>(raw.buffer) + raw.offset),
      dtype_(DescView(raw.desc).dtype()),
      shape_(DescView(raw.desc).shape()) {
  for (int axis = 0; axis < rank(); ++axis) {
    axes_.push_back({raw.desc->strides[axis], lanes_of(raw.desc, axis)});
  }
}

void Operand::set(Ints index, const Operand& source, Ints source_index) const {
  std::memcpy(address(offset(index)), source.address(source.offset(source_index)), size_of(dtype_));
}

void Operand::zero_padding() const {
  Shape padded(shape_.begin(), shape_.end());
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t block = std::ssize(axes_[axis].lanes);
    if (block > 0) padded[axis] = ceil_div(extent(axis), block) * block;
  }
  for (int ragged = 0; ragged < rank(); ++ragged) {
    Shape beyond = padded;
    beyond[ragged] -= extent(ragged);
    for_each_index(beyond, [&](const Index& index) {
      int64_t at = 0;
      for (int axis = 0; axis < rank(); ++axis) {
        at += offset(axis, index[axis] + (axis == ragged ? extent(axis) : 0));
      }
      std::memset(address(at), 0, size_of(dtype_));
    });
  }
}

}  // namespace opdock::reference
