// Walks the input of a reduction: for each rectangle of totals, the slabs that fold into it.
#pragma once

#include "simd/loops/copy.hpp"
#include "simd/loops/program.hpp"
#include "simd/micro/reduce.hpp"

namespace opdock::simd {

class Reduction {
 public:
  struct Options {
    View kept;     // operand 0 along the kept axes, by the input's axes
    View reduced;  // and along the reduced ones: an output of the input's shape, or an index
    DType dtype;   // what is folded
    int64_t max_across;
    // The slabs are visited several times, and each is written to operand 0.
    bool rewrites = false;
  };

  // The reduced indices of one nest, for the totals of one region.
  struct Pass {
    Walk walk;
    Slab::Strides input;
    Slab::Strides output;
    bool staged;  // slabs are single rows, in a buffer
    int64_t ahead = 0;
    int64_t pitch = 0;  // of that buffer, in elements
    RectangleCopy load{};
    RectangleCopy store{};
  };

  // One nest of kept indices. The total of a rectangle's row and column is at `row * pitch +
  // column`.
  struct Region {
    int64_t slots(const Rectangle& rectangle) const {
      return (rectangle.rows - 1) * pitch + rectangle.columns;
    }
    // Whether each rectangle of totals has just one slab, which is shallow and not staged.
    bool has_lone_slabs() const;

    Walk walk;
    bool across;
    int64_t pitch;
    std::vector<Pass> passes{};
  };

  // Where a slab belongs.
  struct Place {
    const Pass& pass;
    int64_t slot;
    int64_t output;  // the offset in operand 0, along both kinds of axis
  };

  // A rectangle has at most kBufferElements slots.
  Reduction(DescView input, Ints axes, const Options& options);

  const std::vector<Region>& regions() const { return regions_; }
  int64_t rectangle_count() const;
  int64_t reduced_count() const { return reduced_count_; }
  static constexpr int64_t kScratchBytes = 3 * kBufferBytes;

  // Calls visit(slab, place). A staged slab lies in `scratch`, and may be overwritten.
  template <class Visit>
  void for_each_slab(const Region& region, const Rectangle& kept, Share share,
                     const std::byte* input, std::byte* scratch, const Visit& visit) const {
    for (const Pass& pass : region.passes) {
      pass.walk.for_each_rectangle(share, [&](const Rectangle& rectangle) {
        Slab slab{input + kept.at[1] + rectangle.at[1],
                  region.across ? kept.columns : kept.rows,
                  region.across ? rectangle.rows : rectangle.columns,
                  region.across ? rectangle.columns : kept.columns,
                  pass.input,
                  region.pitch,
                  rectangle.at[0],
                  pass.output.depth,
                  pass.output.column,
                  pass.ahead};
        Place place{pass, 0, kept.at[0] + rectangle.at[0]};
        if (!pass.staged) return visit(slab, place);
        for (int64_t row = 0; row < slab.rows; ++row) {
          visit(stage(pass, slab, row, scratch), place);
          place.slot += region.across ? 1 : region.pitch;
          place.output += pass.output.row;
        }
      });
    }
  }

 private:
  Region plan_region(const Nest& kept, const std::vector<Nest>& reduced,
                     const Options& options) const;
  Pass plan_pass(const Region& region, const Nest& reduced, const Options& options) const;
  Slab stage(const Pass& pass, Slab slab, int64_t row, std::byte* scratch) const;

  int64_t input_size_;
  int64_t working_size_;
  int64_t reduced_count_ = 1;
  RowProgram widen_;
  std::vector<Region> regions_;
};

}  // namespace opdock::simd
