#include "simd/micro/cells.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/micro/cells.cpp"
#include <hwy/foreach_target.h>

#include "simd/micro/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opdock::simd::HWY_NAMESPACE {
namespace {

enum class Cell { kLstm, kGru, kReset, kGruAfterReset, kTanh, kRelu };

template <class D, Cell kCell>
void step(const Cells& given) {
  const Cells cells = given;  // which no store can then change
  const D d;
  for (int64_t sample = 0; sample < cells.batch; ++sample) {
    for (int64_t i = 0; i < cells.hidden; i += kLanesOf<D>) {
      const int64_t state = sample * cells.state_row + i;
      const auto load = [&](const float* sums, int index) HWY_ATTR {
        return hn::LoadU(d, sums + sample * cells.sums_row + index * cells.hidden + i);
      };
      const auto sum = [&](int index) HWY_ATTR {
        return hn::Add(load(cells.from_x, index), load(cells.from_h, index));
      };
      const auto gate = [&](int index) HWY_ATTR {
        return hn::Div(hn::Set(d, 1.0F), inverse_sigmoid(sum(index)));
      };
      auto h = hn::LoadU(d, cells.h + state);
      if constexpr (kCell == Cell::kReset) {
        hn::StoreU(hn::Mul(gate(1), h), d, cells.reset_h + state);
        continue;
      } else if constexpr (kCell == Cell::kLstm) {
        const auto c = hn::MulAdd(gate(2), hn::LoadU(d, cells.c + state),
                                  hn::Mul(gate(0), tanh<float>(sum(3))));
        hn::StoreU(c, d, cells.c + state);
        h = hn::Mul(gate(1), tanh<float>(c));
      } else if constexpr (kCell == Cell::kTanh) {
        h = tanh<float>(sum(0));
      } else if constexpr (kCell == Cell::kRelu) {
        h = raised(sum(0), hn::Zero(d));
      } else {
        const auto fresh = tanh<float>(
            kCell == Cell::kGru ? hn::MulAdd(gate(1), load(cells.from_h, 2), load(cells.from_x, 2))
                                : hn::Add(load(cells.from_reset_h, 2), load(cells.from_x, 2)));
        h = hn::MulAdd(gate(0), hn::Sub(h, fresh), fresh);
      }
      hn::StoreU(h, d, cells.h + state);
      float* y = cells.y + sample * cells.y_row + i;
      if (i + kLanesOf<D> <= cells.hidden) {
        hn::StoreU(h, d, y);
      } else {
        Part<D>(0, cells.hidden - i).store(h, y);
      }
    }
  }
}

template <class D>
CellKernels cell_kernels_in() {
  return {step<D, Cell::kLstm>,          step<D, Cell::kGru>,  step<D, Cell::kReset>,
          step<D, Cell::kGruAfterReset>, step<D, Cell::kTanh>, step<D, Cell::kRelu>};
}

// A load that straddles two recent stores stalls, so small layers take vectors that divide them.
CellKernels cell_kernels(int64_t hidden) {
  if (hidden % kLanes<float> != 0 && hidden < 32 && (hidden % 4 == 0 || hidden < 4)) {
    return cell_kernels_in<hn::CappedTag<float, 4>>();
  }
  return cell_kernels_in<Tag<float>>();
}

}  // namespace
}  // namespace opdock::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdock::simd {

HWY_EXPORT(cell_kernels);

CellKernels find_cell_kernels(int64_t hidden) { return HWY_DYNAMIC_DISPATCH(cell_kernels)(hidden); }

}  // namespace opdock::simd
#endif
