// Copies between views, and zeroes padding.
#pragma once

#include "simd/loops/walk.hpp"
#include "simd/micro/rectangle_copy.hpp"

namespace opdock::simd {

// Whether a result is so large that it would leave the cache before anyone read it.
inline bool should_stream(const od_machine& machine, DescView output) {
  return output.bytes() >= machine.l3_bytes / 2;
}

// In bytes. The partial lines at the ends of shorter rows would cost more than streaming saves.
inline constexpr int64_t kShortestStreamedRow = 1024;

class Copy {
 public:
  struct Options {
    bool streaming;
    bool zeroes_padding;  // of the whole target, in the same pass where it can
  };

  Copy() = default;
  // Of the indices in `shape`.
  Copy(Ints shape, const View& to, const View& from, Options options = {});

  // Makes it also zero the padding of its target.
  void zero_padding(DescView target);

  bool empty() const { return sweeps_.empty(); }
  // Of both sides; see Walk::footprint.
  int64_t footprint() const { return footprint_; }

  void run(std::byte* to, const std::byte* from, Share share = {}) const {
    if (sweeps_.size() == 1 && sweeps_[0].walk.rectangle_count() == 1) {
      if (share.begin < 1 && share.end == 1)
        sweeps_[0].run(to, from, sweeps_[0].walk.first_rectangle());
    } else if (!empty()) {
      run_rectangles(to, from, share);
    }
  }

 private:
  struct Sweep {
    void run(std::byte* to, const std::byte* from, const Rectangle& rectangle) const {
      static constexpr std::array<std::byte, 8> kZero{};
      copy(to + rectangle.at[0], zeroes ? kZero.data() : from + rectangle.at[1], rectangle.rows,
           rectangle.columns);
    }

    Walk walk;
    RectangleCopy copy;
    bool zeroes;
  };

  void add(const Nest& nest, RectangleCopy::Geometry geometry, bool zeroes, bool streaming);
  void run_rectangles(std::byte* to, const std::byte* from, Share share) const;

  std::vector<Sweep> sweeps_;
  int64_t footprint_ = 0;
};

}  // namespace opdock::simd
