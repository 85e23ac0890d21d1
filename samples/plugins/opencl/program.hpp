// The code that runs on the device. It is written to be read: one work-item makes one element.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace opencl {

inline constexpr int kMaxRank = 8;

// Where each element of a shape lies in an operand. The program has the same struct.
struct Walk {
  int64_t rank = 0;
  std::array<int64_t, kMaxRank> extents{};
  std::array<int64_t, kMaxRank> strides{};

  void add_axis(int64_t extent, int64_t stride) {
    extents[rank] = extent;
    strides[rank++] = stride;
  }
};

enum class Family { kMap, kProduct, kReduction };

struct Operator {
  const char* name;
  Family family;
};

// In the order of the program's enum.
inline constexpr std::array<Operator, 13> kOperators{{{"copy", Family::kMap},
                                                      {"relu", Family::kMap},
                                                      {"exp", Family::kMap},
                                                      {"tanh", Family::kMap},
                                                      {"sigmoid", Family::kMap},
                                                      {"add", Family::kMap},
                                                      {"subtract", Family::kMap},
                                                      {"multiply", Family::kMap},
                                                      {"divide", Family::kMap},
                                                      {"maximum", Family::kMap},
                                                      {"matmul", Family::kProduct},
                                                      {"sum", Family::kReduction},
                                                      {"max", Family::kReduction}}};

inline constexpr std::string_view kSource = R"(
enum { COPY, RELU, EXP, TANH, SIGMOID, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MATMUL, SUM, MAX };

typedef struct { long rank, extents[8], strides[8]; } Walk;

long place(const Walk* walk, long index) {
  long at = 0;
  for (int axis = walk->rank - 1; axis >= 0; --axis) {
    at += index % walk->extents[axis] * walk->strides[axis];
    index /= walk->extents[axis];
  }
  return at;
}

float greater(float a, float b) { return a > b || isnan(a) ? a : b; }

float map(int op, float a, float b) {
  switch (op) {
    case RELU: return a < 0 ? 0 : a;
    case EXP: return exp(a);
    case TANH: return tanh(a);
    case SIGMOID: return a < 0 ? exp(a) / (1 + exp(a)) : 1 / (1 + exp(-a));
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case DIVIDE: return a / b;
    case MAXIMUM: return greater(a, b);
    default: return a;
  }
}

// Over the `depth` elements that make one result. Sums are compensated, as Kahan's are.
float fold(int op, long depth, global const float* a, const Walk* a_inner,
           global const float* b, const Walk* b_inner) {
  float total = op == MAX ? -INFINITY : 0, excess = 0;
  for (long k = 0; k < depth; ++k) {
    float term = a[place(a_inner, k)];
    if (op == MATMUL) term *= b[place(b_inner, k)];
    if (op == MAX) {
      total = greater(total, term);
    } else {
      const float next = total + (term - excess);
      excess = isfinite(next) ? (next - total) - (term - excess) : 0;
      total = next;
    }
  }
  return total;
}

kernel void compute(global float* y, long y_first, global const float* a, long a_first,
                    global const float* b, long b_first, int op, long count, long depth,
                    Walk y_walk, Walk a_walk, Walk b_walk, Walk a_inner, Walk b_inner) {
  const long i = get_global_id(0);
  if (i >= count) return;
  a += a_first + place(&a_walk, i);
  b += b_first + place(&b_walk, i);
  y[y_first + place(&y_walk, i)] =
      op < MATMUL ? map(op, *a, *b) : fold(op, depth, a, &a_inner, b, &b_inner);
}
)";

}  // namespace opencl
