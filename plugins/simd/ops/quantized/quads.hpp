// Weights as the integer micro-kernels read them: signed, by tap and then by channel, in the panels
// of IntegerTile. It is an opaque layout, so the runtime packs them once.
#pragma once

#include "simd/micro/integers.hpp"
#include "simd/ops/quantized/product.hpp"

namespace opdock::simd {

// Whether the call asks for its rows of floats to be rounded to bytes, and its weights suit that.
inline bool rounds_rows(const Signature& call) {
  return head_count(call) == Head::kInputScale && call.string("compute") == "int8" &&
         call.integer("bits") == 8 && call.integer("block") == 0;
}

struct Quads {
  // Rows that are rounded have a scale for each block. Other sums are one block.
  Quads(const DescView& weight, bool has_blocks)
      : terms(element_count(weight.shape().subspan(1))),
        blocks(has_blocks ? ceil_div(terms, kStagedTerms) : 1),
        quads(has_blocks ? kStagedTerms / 4 : ceil_div(terms, 4)),
        panels(ceil_div(weight.extent(0), width)),
        name(text("simd.quads", width, has_blocks ? "_in_blocks" : "")) {}

  int64_t panel_bytes() const { return blocks * (1 + quads) * width * 4; }
  Desc layout(const DescView& weight) const {
    return Desc::opaque_like(weight, name, checked_product(panels, panel_bytes()));
  }

  int64_t width = integer_target().width;
  int64_t terms;
  int64_t blocks;
  int64_t quads;  // of a block
  int64_t panels;
  std::string name;
};

}  // namespace opdock::simd
