#include "simd/micro/along_time.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/along_time.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/sums-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

using Floats = Vec<float>;
constexpr int64_t kStep = kLanes<float>;

// Unless it `kIsWhole`, it is one vector, of which `lanes` are real.
template <int kRows, int kVectors, bool kIsWhole>
HWY_INLINE void sum_tile(const LineSums& all, int64_t first, int64_t frame, int64_t lanes) {
  const auto load = [&](const float* from, int v) HWY_ATTR {
    return kIsWhole ? hn::LoadU(Tag<float>(), from + v * kStep)
                    : load_first(Tag<float>(), from, lanes);
  };
  Sums<Tag<float>, kRows, kVectors> sums;
  for (const LineTerms& conv : all.convolutions) {
    const int64_t terms = std::ssize(conv.starts);
    const float* weights = conv.weights + first * terms;
    const float* x = conv.x + frame;
    for (const int64_t start : conv.starts) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        Floats samples = load(x + start, v);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
        asm("" : "+v"(samples.raw));  // or GCC loads it again for each filter
#endif
#pragma GCC unroll 6
        for (int r = 0; r < kRows; ++r)
          sums.all[r][v] = hn::MulAdd(splat(weights[r * terms]), samples, sums.all[r][v]);
      }
      ++weights;
    }
  }
  for (const LineAddend& addend : all.addends) {
    const float* values = addend.values + first * addend.pitch;
    const int64_t pitch = addend.pitch;
    if (addend.is_line) {
      sums.for_each([&](Floats& sum, int r, int v)
                        HWY_ATTR { sum = hn::Add(sum, load(values + r * pitch + frame, v)); });
    } else {
      sums.for_each([&](Floats& sum, int r, int /*vector*/)
                        HWY_ATTR { sum = hn::Add(sum, splat(values[r * pitch])); });
    }
  }
  Destination<float, kRows, kVectors> to{all.y, {}, {}, frame, lanes, false};
  for (int r = 0; r < kRows; ++r) to.rows[r] = (first + r) * all.y_pitch;
  for (int v = 0; v < kVectors; ++v) to.vectors[v] = frame + v * kStep;
  sums.template finish<kIsWhole>(all.finish, to);
}

template <int kRows>
HWY_FLATTEN void sum_lines(const LineSums& all, int64_t first, Interval frames) {
  constexpr int kVectors = kRows <= 3 || kRegisters == 32 ? 4 : 2;
  constexpr int64_t kWidth = kVectors * kStep;
  // The last tile steps back, and computes some frames again.
  for (int64_t at = frames.begin; frames.size() >= kWidth && at < frames.end; at += kWidth)
    sum_tile<kRows, kVectors, true>(all, first, std::min(at, frames.end - kWidth), kStep);
  for (int64_t at = frames.begin; frames.size() < kWidth && at < frames.end; at += kStep)
    sum_tile<kRows, 1, false>(all, first, at, std::min(kStep, frames.end - at));
}

constexpr std::array<LineKernel, kMostLineFilters> kLineKernels{
    sum_lines<1>, sum_lines<2>, sum_lines<3>, sum_lines<4>, sum_lines<5>, sum_lines<6>};

const std::array<LineKernel, kMostLineFilters>* own_line_kernels() { return &kLineKernels; }

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(own_line_kernels);

const std::array<LineKernel, kMostLineFilters>& line_kernels() {
  return *HWY_DYNAMIC_DISPATCH(own_line_kernels)();
}

}  // namespace opdock::simd
#endif
