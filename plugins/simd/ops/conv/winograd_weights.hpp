// The weights of a 3x3 layer as Winograd's 36 points: [panel][point][channel][filter]. The taps
// follow, as [panel][tap][channel][filter]. It is an opaque layout, so the runtime packs them once.
#pragma once

#include "simd/gemm/panels.hpp"

namespace opdock::simd {

// Of those panels.
inline int64_t winograd_width(int64_t filters) {
  return panel_width(gemm_target().panels, filters);
}
Desc winograd_layout(const DescView& weight);

}  // namespace opdock::simd
