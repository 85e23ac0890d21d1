// Weights as the micro-kernels of words read them, in the panels of WordTile: by tap and then by
// channel, and signed if they are bytes. It is an opaque layout, so the runtime packs them once.
#pragma once

#include "simd/micro/words.hpp"
#include "simd/ops/quantized/product.hpp"

namespace opdock::simd {

// Whether the call asks for its rows of floats to be rounded, and this CPU has the instructions
// that its weights then need.
bool rounds_rows(const Signature& call);

struct WordPanels {
  // What is padded to whole words: the channels of a tap, all taps of a window's line, or a block
  // of kRoundedTerms.
  enum class Unit { kTap, kLine, kBlock };

  WordPanels(const DescView& weight, Unit own_unit);
  explicit WordPanels(const Signature& call);

  bool are_integers() const { return format.word_terms == 4; }
  int64_t block_bytes() const { return ((are_integers() ? 1 : 0) + words) * format.width * 4; }
  int64_t panel_bytes() const { return blocks * block_bytes(); }
  Desc layout(const DescView& weight) const;

  const WordFormat& format;
  Unit unit;
  int64_t channels;
  int64_t taps;
  int64_t unit_taps;
  int64_t unit_terms;  // with the padding. For blocks it is that of all of them.
  int64_t blocks;
  int64_t words;  // of a block
  int64_t panels;
};

}  // namespace opdock::simd
