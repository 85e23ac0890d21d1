// Which of Highway's targets the micro-kernels are taken from.
#pragma once

namespace opdock::simd {

// The best that the processor has, or the one that OPDOCK_SIMD_TARGET names. It holds for the whole
// process.
void choose_target();

}  // namespace opdock::simd
