// Each of our kernels takes one job, by value. So a launch allocates nothing and copies no memory,
// and can be captured in a graph.
#pragma once

#include "cuda/device/walk.hpp"

struct CUstream_st;

namespace opdock::cuda {

using Stream = CUstream_st*;

// Throws unless `status`, a cudaError_t, is success.
void check_status(int status, const char* doing);

// clang-format off
enum class MapOp {
  kCast, kNegative, kAbs, kSign, kRelu, kFloor, kCeil, kRound, kSqrt, kExp, kExpm1, kLog, kLog1p,
  kTanh, kSigmoid, kErf, kSin, kCos, kIsNan, kNot, kAdd, kSubtract, kMultiply, kDivide,
  kFloorDivide, kRemainder, kPow, kMaximum, kMinimum, kPrelu, kGate, kEqual, kNotEqual, kLess,
  kLessEqual, kGreater, kGreaterEqual, kAnd, kOr, kXor, kWhere,
};
// clang-format on

struct MapJob {
  MapOp op;
  int inputs;
  Array arrays[4];  // the output, then the inputs
  Walk<4> walk;
};

struct RandomJob {
  Array out;
  Walk<2> walk;  // the output, and the plain index
  uint64_t seed;
  uint64_t counter;
};

// One box of elements to copy. Parts that differ only in their innermost extent share a walk.
struct Part {
  char* to;
  const char* from;  // null for zeros
  int64_t run;
  uint32_t walk;
  uint32_t end_block;  // it gets the blocks from the previous part's end to here
};

template <int kParts, int kWalks>
struct MoveJob {
  static constexpr int kMostParts = kParts;
  static constexpr int kMostWalks = kWalks;

  int size;  // of an element
  int count;
  Walk<2> walks[kWalks];  // target, source
  Part parts[kParts];
};
using SmallMoveJob = MoveJob<4, 2>;
using LargeMoveJob = MoveJob<768, 8>;
static_assert(sizeof(LargeMoveJob) <= 32764, "the most that a kernel's arguments may hold");

// A copy whose target is contiguous along one loop and whose source is along another.
struct TransposeJob {
  int size;
  char* to;
  const char* from;
  int64_t width;       // the target's contiguous extent
  int64_t height;      // the source's
  int64_t to_pitch;    // along the height
  int64_t from_pitch;  // along the width
  Walk<2> planes;
};

// Where a kernel reports an index that is out of range. It lies in pinned host memory.
struct Fault {
  int64_t raised;
  int64_t index;
};

struct GatherJob {
  Array out, x, indices;
  Walk<3> walk;
  Stride axis;  // of x
  int64_t extent;
  int lanes;
  Fault* fault;
};

enum class ReduceOp { kSum, kMean, kProd, kMax, kMin, kArgMax, kArgMin, kSoftmax };

inline constexpr int kPartialBytes = 24;

// A block is `along` threads that share each result, times kThreads / along that have their own.
struct ReduceJob {
  ReduceOp op;
  Array x, out;
  Walk<2> kept;     // x, out
  Walk<2> reduced;  // x, and the plain index among the reduced axes; for softmax, out
  bool by_columns;  // neighbours in memory belong to different results
  int along;
  int splits;  // blocks that share a result, and leave their parts of it in `partials`
  void* partials;
};

enum class WindowOp { kConv, kMaxPool, kAvgPool, kAvgPoolWithPadding };

// Tensors have five axes here: missing spatial ones have extent 1.
struct WindowJob {
  struct Axis {
    int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, before = 0, after = 0;
  };

  WindowOp op;
  Array out, x, weight, bias;
  Stride out_strides[5], x_strides[5], weight_strides[5], bias_stride;
  Axis axes[3];
  int64_t batch, groups;
  int64_t channels, filters;  // of one group
  bool channels_last;         // whether the output's are its innermost axis
};

struct MatmulJob {
  Array out, a, b;
  Walk<3> batches;
  int64_t rows, columns, depth;
  Stride out_row, out_column, a_row, a_depth, b_depth, b_column;
};

void launch(Stream stream, const MapJob& job);
void launch(Stream stream, const RandomJob& job);
void launch(Stream stream, const SmallMoveJob& job);
void launch(Stream stream, const LargeMoveJob& job);
void launch(Stream stream, const TransposeJob& job);
void launch(Stream stream, const GatherJob& job);
void launch(Stream stream, const ReduceJob& job);
void launch(Stream stream, const WindowJob& job);
void launch(Stream stream, const MatmulJob& job);

}  // namespace opdock::cuda
