// Runs a thin layer, as in a stream: so little work that finding it would take as long as doing it.
// All its tiles are listed at prepare, and run on one thread.
#pragma once

#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/product.hpp"

namespace opdock::simd {

// The micro-kernels that suit a thin layer. Its weights are packed by tap and then by channel, in
// panels of `width` filters.
struct Cut {
  // None if it has too much work, or its groups fill no vectors. `rows` is how many positions have
  // the same taps.
  static std::optional<Cut> of(const DescView& weight, const DescView& y, int64_t rows,
                               int64_t groups, int64_t channels, int64_t filters);

  double serial_ns(const Product& product, const od_machine& machine) const;

  const MicroKernels<float>* kernels;
  int64_t width;
  bool needs_adjacent_channels;
};

class Script {
 public:
  // The input and the weights are the call's inputs `x` and the next. Neither x nor y is blocked.
  Script(const Signature& call, int x, const Product& product, const Cut& cut, Epilogue epilogue);
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;

  int64_t prepared_bytes() const { return static_cast<int64_t>(std::span(entries_).size_bytes()); }
  void run(const Frame& frame) const;

 private:
  struct Entry {
    MicroKernels<float>::Kernel kernel;  // null if the window has several planes
    Tile tile;
    Interval rows;
    Interval segments;  // none if the kernel stores its results itself
    int64_t planes;
  };

  void add_tiles(const Product& product, const Cut& cut, Interval filters);
  void multiply(const Entry& entry, const TileData<float>& data) const;

  const InPlaceKernels<float>& in_place_ = gemm_target().floats;
  const MicroKernels<float>& kernels_;
  int x_;
  int64_t filters_;
  Offsets plane_step_;
  Epilogue epilogue_;
  Runs runs_;
  std::vector<int64_t> x_rows_;
  std::vector<int64_t> y_rows_;
  std::vector<Segment> segments_;
  std::vector<Entry> entries_;
};

}  // namespace opdock::simd
