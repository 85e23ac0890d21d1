// The runtime's own descriptors: checked, canonical, immutable, hashed and shared.
#pragma once

#include <boost/container/small_vector.hpp>

#include "opdock/cpp/desc.hpp"
#include "registry/counted.hpp"
#include "registry/device.hpp"

namespace opdock::registry {

template <class T, size_t N = 4>
using Few = boost::container::small_vector<T, N>;

template <class T, size_t N>
std::span<const T> span_of(const Few<T, N>& items) {
  return {items.data(), items.size()};
}

constexpr uint64_t mix(uint64_t hash, uint64_t word) {
  const uint64_t product = (hash ^ word) * 0x9e3779b97f4a7c15U;
  return product ^ product >> 29U;
}

class Descriptor;
using DescriptorRef = Ref<const Descriptor>;

class Descriptor : public DescView, public Counted<Descriptor> {
 public:
  // Throws if `desc` is malformed or its size overflows. `desc`'s own device is ignored.
  Descriptor(const od_desc* desc, const Device* device);

  static DescriptorRef make(const DescView& desc, const Device* device) {
    return make_ref<const Descriptor>(desc.get(), device);
  }

  const Device* device() const { return static_cast<const Device*>(raw_.device); }
  uint64_t hash() const { return hash_; }
  // Whether an extent is OD_UNKNOWN. What follows is then zero.
  bool is_dynamic() const { return dynamic_; }
  bool is_empty() const { return bytes_ == 0 && !dynamic_; }
  int64_t bytes() const { return bytes_; }

  // The range of memory that it touches, in bytes from its first element.
  int64_t span_begin() const { return span_begin_; }
  int64_t span_end() const { return span_end_; }
  int64_t span_bytes() const { return span_end_ - span_begin_; }

  // Whether two indices might name the same memory, so that writing through it is unsafe.
  bool may_repeat() const;

  // All but the device.
  bool same_format(const Descriptor& other) const;
  bool equals(const Descriptor& other) const {
    return this == &other ||
           (hash_ == other.hash_ && device() == other.device() && same_format(other));
  }

  // "float32 (1, 16, 6, 6) nChw8c"
  std::string summary() const;

 private:
  void adopt_layout(const od_desc& desc);
  void measure();

  od_desc raw_;
  uint64_t hash_ = 0;
  int64_t bytes_ = 0;
  int64_t span_begin_ = 0;
  int64_t span_end_ = 0;
  bool dynamic_ = false;
  Few<int64_t, 10> words_;  // the shape, then any strides
  Few<od_tile, 2> tiles_;
  std::string opaque_;
};

// Whether some layout fits both, whatever their extents and gaps.
inline bool in_same_layout(const Descriptor& a, const Descriptor& b) {
  if (a.is_opaque() || b.is_opaque()) return a.equals(b);
  if (!std::ranges::equal(a.tiles(), b.tiles())) return false;
  for (int i = 0; i < a.rank(); ++i) {
    for (int j = 0; j < i; ++j) {
      if (a.stride(i) != 0 && a.stride(j) != 0 && b.stride(i) != 0 && b.stride(j) != 0 &&
          (std::abs(a.stride(i)) > std::abs(a.stride(j))) !=
              (std::abs(b.stride(i)) > std::abs(b.stride(j)))) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace opdock::registry
