// Elementwise operators, and chains of them. An operator is a run-time code, so one kernel serves
// them all.
#include "cuda/device/elements.cuh"

namespace opdock::cuda {
namespace {

template <class T>
__device__ bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

// Integers wrap.
template <class T>
using Wrapping = std::conditional_t<kIsReal<T>, T, uint64_t>;

template <class T>
__device__ T negated(T x) {
  return static_cast<T>(-static_cast<Wrapping<T>>(x));
}

// With Python's signs.
template <class T>
__device__ T divide_down(T a, T b, bool gives_rest) {
  T quotient = 0;
  T rest = 0;
  if constexpr (kIsReal<T>) {
    rest = std::fmod(a, b);
    if (b == 0) return gives_rest ? rest : a / b;
    quotient = std::round((a - rest) / b);
  } else {
    if (b == 0) return 0;
    if (is_negative(b) && negated(b) == 1) return gives_rest ? 0 : negated(a);
    quotient = a / b;
    rest = a % b;
  }
  if (rest == 0 || is_negative(rest) == is_negative(b)) return gives_rest ? rest : quotient;
  return gives_rest ? rest + b : quotient - 1;
}

template <class T>
__device__ T power(T base, T exponent) {
  if constexpr (kIsReal<T>) {
    return std::pow(base, exponent);
  } else {
    if (is_negative(exponent) && base != 1 && negated(base) != 1) return 0;
    uint64_t result = 1;
    uint64_t square = base;
    for (uint64_t bits = exponent; bits != 0; bits /= 2, square *= square) {
      if (bits % 2 == 1) result *= square;
    }
    return static_cast<T>(result);
  }
}

// The operators whose code is too long to repeat for each lane.
template <class T>
__device__ __noinline__ T evaluate(MapOp op, T a, T b) {
  if (op == MapOp::kPow) return power(a, b);
  if (op == MapOp::kFloorDivide || op == MapOp::kRemainder) {
    return divide_down(a, b, op == MapOp::kRemainder);
  }
  if constexpr (kIsReal<T>) {
    if (op == MapOp::kExpm1) return std::expm1(a);
    if (op == MapOp::kLog) return std::log(a);
    if (op == MapOp::kLog1p) return std::log1p(a);
    if (op == MapOp::kErf) return std::erf(a);
    if (op == MapOp::kSin) return std::sin(a);
    if (op == MapOp::kCos) return std::cos(a);
    if (op == MapOp::kAtan2) return std::atan2(a, b);
    if (op == MapOp::kGelu) return a * (1 + std::erf(a * T(0.70710678118654752))) / 2;
    if (op == MapOp::kGeluByTanh)
      return a * (1 + std::tanh(T(0.79788456080286536) * (a + T(0.044715) * a * a * a))) / 2;
  } else {
    // A narrower integer is widened here, so a shift by its width leaves nothing of it either.
    const bool is_far = static_cast<uint64_t>(b) > 63;
    if (op == MapOp::kBitNot) return ~a;
    if (op == MapOp::kBitAnd) return a & b;
    if (op == MapOp::kBitOr) return a | b;
    if (op == MapOp::kBitXor) return a ^ b;
    if (op == MapOp::kShiftLeft) return is_far ? 0 : static_cast<T>(static_cast<uint64_t>(a) << b);
    if (op == MapOp::kShiftRight) return !is_far ? a >> b : is_negative(a) ? ~T{0} : 0;
  }
  return a;
}

// Leaves the results in `a`. It branches once for all lanes.
template <class T, int kLanes>
__device__ __forceinline__ void apply(MapOp op, T (&a)[kLanes], const T (&b)[kLanes],
                                      const T (&c)[kLanes]) {
  using W = Wrapping<T>;
#define OD_LANES(name, result)                           \
  case MapOp::name:                                      \
    _Pragma("unroll") for (int i = 0; i < kLanes; ++i) { \
      [[maybe_unused]] const T x = a[i], y = b[i];       \
      a[i] = static_cast<T>(result);                     \
    }                                                    \
    return;

  if constexpr (kIsReal<T>) {
    switch (op) {
      OD_LANES(kFloor, std::floor(x))
      OD_LANES(kCeil, std::ceil(x))
      OD_LANES(kRound, std::rint(x))
      OD_LANES(kSqrt, std::sqrt(x))
      OD_LANES(kExp, std::exp(x))
      OD_LANES(kTanh, std::tanh(x))
      OD_LANES(kSigmoid, 1 / (1 + std::exp(-x)))
      OD_LANES(kIsNan, x != x)
      OD_LANES(kDivide, x / y)
      OD_LANES(kPrelu, x < 0 ? x * y : x)
      OD_LANES(kGate, y <= 0 ? 0 : x)
      default:
        break;
    }
  }
  switch (op) {
    OD_LANES(kCast, x)
    OD_LANES(kNegative, negated(x))
    OD_LANES(kAbs, is_negative(x) ? negated(x) : x == 0 ? 0 : x)
    OD_LANES(kSign, is_negative(x) ? negated(T{1}) : x > 0 ? 1 : x)
    OD_LANES(kRelu, is_negative(x) ? 0 : x)
    OD_LANES(kNot, x == 0)
    OD_LANES(kAdd, static_cast<W>(x) + static_cast<W>(y))
    OD_LANES(kSubtract, static_cast<W>(x) - static_cast<W>(y))
    OD_LANES(kMultiply, static_cast<W>(x) * static_cast<W>(y))
    OD_LANES(kMaximum, x > y || x != x ? x : y)
    OD_LANES(kMinimum, x < y || x != x ? x : y)
    OD_LANES(kEqual, x == y)
    OD_LANES(kNotEqual, x != y)
    OD_LANES(kLess, x < y)
    OD_LANES(kLessEqual, x <= y)
    OD_LANES(kGreater, x > y)
    OD_LANES(kGreaterEqual, x >= y)
    OD_LANES(kAnd, x != 0 && y != 0)
    OD_LANES(kOr, x != 0 || y != 0)
    OD_LANES(kXor, (x != 0) != (y != 0))
    OD_LANES(kWhere, x != 0 ? y : c[i])
    default:
#pragma unroll
      for (int i = 0; i < kLanes; ++i) a[i] = evaluate(op, a[i], b[i]);
  }
#undef OD_LANES
}

// Registers are picked by unrolled comparisons, since indexing would move them to memory.
template <class T, int kLanes, class Job>
__global__ void __launch_bounds__(kThreads) map(OD_ARGUMENT(Job) job) {
  const int64_t items = job.walk.items(kLanes);
  for (int64_t item = first_item(); item < items; item += item_step()) {
    const Spot<Job::kOperands> spot = job.walk.spot(item, kLanes);
    const auto run = [&](int operand) {
      int64_t row = 0;
#pragma unroll
      for (int i = 0; i < Job::kOperands; ++i) row = i == operand ? spot.row[i] : row;
      return Run{job.arrays[operand], job.walk.stride[0][operand], row, spot.first, spot.count};
    };
    T registers[kMapRegisters][kLanes] = {};
    const auto fetch = [&](int source, T(&values)[kLanes]) {
      if (Job::kSteps == 1 || source >= 0) {
        run(1 + source).load(values);
      } else {
#pragma unroll
        for (int r = 0; r < kMapRegisters; ++r) {
          for (int i = 0; i < kLanes; ++i) values[i] = r == ~source ? registers[r][i] : values[i];
        }
      }
    };
    T a[kLanes] = {}, b[kLanes] = {}, c[kLanes] = {};
#pragma unroll 1
    for (int index = 0; index < (Job::kSteps == 1 ? 1 : job.count); ++index) {
      const MapStep& step = job.steps[index];
      fetch(step.sources[0], a);
      if (step.count > 1) fetch(step.sources[1], b);
      if (step.count > 2) fetch(step.sources[2], c);
      apply(step.op, a, b, c);
#pragma unroll
      for (int r = 0; r < kMapRegisters; ++r) {
        for (int i = 0; i < kLanes; ++i)
          registers[r][i] = r == step.target ? a[i] : registers[r][i];
      }
    }
    run(0).store(a);
  }
}

}  // namespace

void launch(Stream stream, const OperatorJob& job) {
  with_lanes(job.arrays[job.inputs], [&](auto lanes) {
    using L = decltype(lanes);
    start(map<typename L::Wide, L::kLanes, OperatorJob>, grid_for_items(job.walk.items(L::kLanes)),
          stream, job);
  });
}

void launch(Stream stream, const ChainJob& job) {
  constexpr int kLanes = kVectorBytes / sizeof(float);
  start(map<float, kLanes, ChainJob>, grid_for_items(job.walk.items(kLanes)), stream, job);
}

}  // namespace opdock::cuda
