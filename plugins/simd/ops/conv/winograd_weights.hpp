// The weights of a 3x3 layer as Winograd's 36 points: [column][point][channel][filter], with the
// channels padded to whole blocks. The taps follow, as [column][tap][channel][filter]. It is an
// opaque layout, so the runtime packs them once.
#pragma once

#include "opdock/cpp/registrar.hpp"

namespace opdock::simd::layers {

Desc winograd_layout(const DescView& weight);

// The kernel that converts to it and back.
void add_winograd_packing(Registrar& registrar);

}  // namespace opdock::simd::layers
