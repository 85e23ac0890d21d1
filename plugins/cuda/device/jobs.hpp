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
  kLessEqual, kGreater, kGreaterEqual, kAnd, kOr, kXor, kWhere, kAtan2, kGelu, kGeluByTanh,
  kBitNot, kBitAnd, kBitOr, kBitXor, kShiftLeft, kShiftRight,
};
// clang-format on

// A source is the number of an input, or the complement of a register's.
struct MapStep {
  MapOp op;
  int count;
  int sources[3];
  int target;  // a register
};

inline constexpr int kMapRegisters = 3;

// The output is the result of the last step.
template <int kMostInputs, int kMostSteps>
struct MapJob {
  static constexpr int kOperands = 1 + kMostInputs;
  static constexpr int kSteps = kMostSteps;

  int inputs;
  int count;
  MapStep steps[kMostSteps];
  Array arrays[kOperands];  // the output, then the inputs
  Walk<kOperands> walk;
};
using OperatorJob = MapJob<3, 1>;
using ChainJob = MapJob<7, 12>;  // on float32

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
template <int kOperands>
struct Reduction {
  ReduceOp op;
  Array x, out;
  Walk<kOperands> kept;     // x, out
  Walk<kOperands> reduced;  // x, and the plain index among the reduced axes; for softmax, out
  bool by_columns;          // neighbours in memory belong to different results
  int along;
  int splits;  // blocks that share a result, and leave their parts of it in `partials`
  void* partials;
};
using ReduceJob = Reduction<2>;

// Divides by the root of a mean of squares. Its walks are those of a softmax, and then have the
// scale and the bias. An array that is left out has no data.
struct NormJob : Reduction<4> {
  Array scale, bias;
  bool centers;
  double epsilon;
  // One element each, from a norm that is spelled out.
  Array stored_epsilon, exponent, numerator;
};

enum class WindowOp { kConv, kConvTranspose, kMaxPool, kAvgPool, kAvgPoolWithPadding };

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

struct IntegersJob {
  static constexpr int kMostValues = 128;

  int64_t* out;
  int count;
  int64_t values[kMostValues];
};

struct ArangeJob {
  Array out, start, step;
  int64_t count;
};

// `along` threads share a line, of which each sums one piece.
struct CumsumJob {
  Array out, x;
  Walk<2> lines;  // out, x
  Stride out_step, x_step;
  int64_t length;
  int along;
};

// Makes pairs to sort: for each element a key, and its position.
struct KeysJob {
  enum class Order { kAscending, kDescending, kAsIndices };

  Order order;
  Array x;
  Walk<2> walk;  // the position, x
  uint64_t* keys;
  int64_t* positions;
  int64_t extent;  // that indices have to lie in. A bad one gets this as its key
  Fault* fault;
};

// Gives each position the number of its line as a key.
struct LinesJob {
  uint64_t* keys;
  const int64_t* positions;
  int64_t count, length;
};

// Writes each sorted position as an index within its line.
struct RanksJob {
  Array out;
  Walk<2> walk;  // out, the position
  const int64_t* positions;
  int64_t length;
};

enum class ScatterOp { kReplace, kAdd, kMultiply, kMax, kMin };

// Its indices are sorted, so one thread applies all the updates of an element, in their order.
struct ScatterJob {
  ScatterOp op;
  Array out, updates;
  Walk<2> others;  // out, updates: along the axes that are not indexed
  Walk<2> picks;   // the position, updates
  Stride axis;     // of out
  int64_t extent, count;
  const uint64_t* indices;
  const int64_t* positions;
};

// Writes a row of indices for each axis of a plain tensor.
struct UnravelJob {
  int64_t* out;
  const int64_t* positions;
  int64_t count;
  int rank;
  int64_t extents[32];
};

enum class Zeroes { kBlind, kNan, kNone };

struct AttentionJob {
  // Operands of `heads`.
  enum { kOut, kQueries, kKeys, kValues, kMask, kOperands };
  struct Matrix {
    Array array;
    Stride row, column;
  };

  Matrix matrices[kOperands];
  Walk<kOperands> heads;
  int64_t queries, keys, size, value_size;
  int64_t first_key;  // those before it lie outside every window, and are not read
  int64_t window;
  bool is_causal;
  Zeroes zeroes;
  double scale;
};

// Between the two products of an attention, for some queries of a row of its heads.
struct ScoresJob {
  AttentionJob whole;
  int64_t row, first_query, queries;
  Array scores;  // heads by queries by keys
  bool* is_blind;
  bool blanks;  // it zeroes the results of blind queries; otherwise it turns scores into weights
};

// All are plain. Without scales, the weights are 16-bit floats.
struct QuantizedJob {
  Array out, x, weight, scale, zero;
  int64_t rows, columns, depth, block;
  int bits;
  bool widens;  // it writes the weights to `out` as float32, and multiplies nothing
};

void launch(Stream stream, const OperatorJob& job);
void launch(Stream stream, const ChainJob& job);
void launch(Stream stream, const NormJob& job);
void launch(Stream stream, const IntegersJob& job);
void launch(Stream stream, const ArangeJob& job);
void launch(Stream stream, const CumsumJob& job);
void launch(Stream stream, const KeysJob& job);
void launch(Stream stream, const LinesJob& job);
void launch(Stream stream, const RanksJob& job);
void launch(Stream stream, const ScatterJob& job);
void launch(Stream stream, const UnravelJob& job);
void launch(Stream stream, const AttentionJob& job);
void launch(Stream stream, const ScoresJob& job);
void launch(Stream stream, const QuantizedJob& job);
void launch(Stream stream, const RandomJob& job);
void launch(Stream stream, const SmallMoveJob& job);
void launch(Stream stream, const LargeMoveJob& job);
void launch(Stream stream, const TransposeJob& job);
void launch(Stream stream, const GatherJob& job);
void launch(Stream stream, const ReduceJob& job);
void launch(Stream stream, const WindowJob& job);
void launch(Stream stream, const MatmulJob& job);

}  // namespace opdock::cuda
