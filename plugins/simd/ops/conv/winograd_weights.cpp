#include "simd/ops/conv/winograd_weights.hpp"

#include <cstring>

#include "simd/costs.hpp"
#include "simd/micro/winograd.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

constexpr int kTaps = kPatchTaps;
// Filters are taken so many at a time, as the vector that every instruction set has.
constexpr int kBatchFilters = 4;
struct Batch {
  float __attribute__((vector_size(kBatchFilters * sizeof(float)))) lanes;
};
// The points lie in the same cache sets, so each is written in runs of so many floats.
constexpr int64_t kPackingRun = 144;

template <size_t kRows, size_t kColumns>
using Matrix = std::array<std::array<float, kColumns>, kRows>;
template <size_t kSide>
using Square = std::array<std::array<Batch, kSide>, kSide>;

constexpr float kA = kPointA;
constexpr float kB = kPointB;
constexpr Matrix<kPatch, kTaps> kToPoints{{{1 / kAtZero, 0, 0},
                                           {1 / kAtA, kA / kAtA, kA* kA / kAtA},
                                           {1 / kAtA, -kA / kAtA, kA* kA / kAtA},
                                           {1 / kAtB, kB / kAtB, kB* kB / kAtB},
                                           {1 / kAtB, -kB / kAtB, kB* kB / kAtB},
                                           {0, 0, 1}}};

// transpose(matrix * lines). Unrolled, so that the zeros of the matrix cost nothing.
template <auto& kMatrix, size_t kRows, size_t kColumns>
auto turned(const std::array<std::array<Batch, kColumns>, kRows>& lines) {
  std::array<std::array<Batch, kMatrix.size()>, kColumns> result;
  for (size_t j = 0; j < kColumns; ++j) {
#pragma GCC unroll 6
    for (size_t i = 0; i < kMatrix.size(); ++i) {
      Batch sum{};
#pragma GCC unroll 6
      for (size_t k = 0; k < kRows; ++k) {
        if (kMatrix[i][k] != 0) sum.lanes += kMatrix[i][k] * lines[k][j].lanes;
      }
      result[j][i] = sum;
    }
  }
  return result;
}

// matrix * square * transpose(matrix)
template <auto& kMatrix, size_t kSide>
Square<kMatrix.size()> sandwich(const Square<kSide>& square) {
  return turned<kMatrix>(turned<kMatrix>(square));
}

bool is_3x3(const DescView& weight) {
  return weight.dtype() == DType::kFloat32 && weight.rank() == 4 && weight.extent(2) == kTaps &&
         weight.extent(3) == kTaps;
}

class WinogradPacking {
 public:
  static void query(Query& query) {
    const bool packs = query.output().is_opaque();
    const DescView packed = packs ? query.output() : query.input(0);
    if (!packed.is_opaque() || !is_3x3(packed) || gemm_target().panels.lanes < kBatchFilters ||
        packed.opaque() != winograd_layout(packed).opaque()) {
      return query.decline("it converts only weights for Winograd");
    }
    const Desc plain = Desc::plain(packed);
    query.offer({.cost_ns = common::threaded_ns(query.machine(), serial_ns(packed)),
                 .flags = OD_OFFER_REAL_TIME,
                 .inputs = {packs ? plain : Desc(packed)},
                 .outputs = {packs ? Desc(packed) : plain}});
  }

  explicit WinogradPacking(const Signature& call)
      : packs_(call.output().is_opaque()),
        filters_(call.output().extent(0)),
        channels_(call.output().extent(1)),
        width_(winograd_width(filters_)),
        point_floats_(channels_ * width_),
        threads_(common::threads_for(call.machine(), serial_ns(call.output()))) {}

  void run(const Frame& frame) const {
    frame.parallel_for(threads_, [&](int thread) {
      const auto mine = Interval{0, columns()}.share(thread, threads_);
      for (int64_t column = mine.begin; column < mine.end; ++column) {
        packs_ ? pack(frame.input<float>(0), column, frame.output<float>())
               : unpack(frame.input<float>(0), column, frame.output<float>());
      }
    });
  }

 private:
  static double serial_ns(const DescView& weight) {
    return cost::kWinogradWeightNs * static_cast<double>(weight.elements());
  }

  // Calls visit(line, column, f, offset) for each tap of the batch that the plain weights have.
  template <class Visit>
  void for_each_tap(int64_t first, int64_t channel, const Visit& visit) const {
    for (int f = 0; channel < channels_ && f < kBatchFilters && first + f < filters_; ++f) {
      const int64_t start = ((first + f) * channels_ + channel) * kTaps * kTaps;
#pragma GCC unroll 9
      for (int tap = 0; tap < kTaps * kTaps; ++tap) visit(tap / kTaps, tap % kTaps, f, start + tap);
    }
  }

  int64_t columns() const { return ceil_div(filters_, width_); }
  // Where the floats of a tap start in the packed weights.
  int64_t tap_start(int64_t column, int tap) const {
    return (columns() * kPatchPoints + column * kTaps * kTaps + tap) * point_floats_;
  }

  void pack(const float* plain, int64_t column, float* packed) const {
    constexpr int kPlanes = kPatchPoints + kTaps * kTaps;
    std::array<float, kPlanes * kPackingRun> run;
    for (int64_t at = 0; at < point_floats_; at += kPackingRun) {
      const int64_t count = std::min(kPackingRun, point_floats_ - at);
      for (int64_t i = 0; i < count; i += kBatchFilters) {
        transform(plain, column * width_ + (at + i) % width_, (at + i) / width_, &run[i]);
      }
      for (int plane = 0; plane < kPlanes; ++plane) {
        const int64_t start = plane < kPatchPoints ? (column * kPatchPoints + plane) * point_floats_
                                                   : tap_start(column, plane - kPatchPoints);
        std::copy_n(&run[plane * kPackingRun], count, packed + start + at);
      }
    }
  }

  // Writes the points of a batch and then its taps, kPackingRun apart.
  void transform(const float* plain, int64_t filter, int64_t channel, float* target) const {
    Square<kTaps> taps{};
    for_each_tap(filter, channel,
                 [&](int i, int j, int f, int64_t at) { taps[i][j].lanes[f] = plain[at]; });
    const Square<kPatch> points = sandwich<kToPoints>(taps);
#pragma GCC unroll 36
    for (int point = 0; point < kPatchPoints; ++point, target += kPackingRun) {
      std::memcpy(target, &points[point / kPatch][point % kPatch], sizeof(Batch));
    }
    for (int tap = 0; tap < kTaps * kTaps; ++tap, target += kPackingRun) {
      std::memcpy(target, &taps[tap / kTaps][tap % kTaps], sizeof(Batch));
    }
  }

  void unpack(const float* packed, int64_t column, float* plain) const {
    for (int64_t first = 0; first < point_floats_; first += kBatchFilters) {
      for_each_tap(column * width_ + first % width_, first / width_,
                   [&](int i, int j, int f, int64_t at) {
                     plain[at] = packed[tap_start(column, i * kTaps + j) + first + f];
                   });
    }
  }

  bool packs_;
  int64_t filters_;
  int64_t channels_;
  int64_t width_;
  int64_t point_floats_;
  int threads_;
};

}  // namespace

Desc winograd_layout(const DescView& weight) {
  const int64_t width = winograd_width(weight.extent(0));
  const int64_t pairs =
      checked_product(ceil_div(weight.extent(0), width) * width, weight.extent(1));
  return Desc::opaque_like(
      weight, text("simd.winograd", width),
      checked_product(pairs, (kPatchPoints + kTaps * kTaps) * size_of(DType::kFloat32)));
}

void add_winograd_packing(Registrar& registrar) {
  registrar.add_kernel<WinogradPacking>("copy", "winograd");
}

}  // namespace opdock::simd
