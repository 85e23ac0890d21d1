// What the shape rules of several families share.
#pragma once

#include "opdock/cpp/operator.hpp"

namespace opdock::ops {

using Results = std::vector<Tensor>;

inline Shape copy_of(Ints list) { return {list.begin(), list.end()}; }

// From 0, of a tensor with `rank` axes that errors show as `shape`.
int resolve_axis(int64_t axis, int rank, Ints shape);
inline int resolve_axis(int64_t axis, Ints shape) {
  return resolve_axis(axis, static_cast<int>(shape.size()), shape);
}
// The same for each, in the order given. None may repeat.
Shape resolve_axes(Ints axes, int rank, Ints shape);

// 0, 1, ..., count - 1.
Shape first_axes(int count);

// These resolve the attribute "axis" or "axes" (sorted; all by default) against operand 0.
int canonical_axis(Inference& call);
Shape canonical_axes(Inference& call);

// Operand `operand` must be of integers.
void require_indices(const Signature& call, int operand);
// Unless there are no indices, `axis` of `x` must have something for them to name.
void require_choice(const DescView& x, int axis, Ints indices);
// Checks the operands and the axis of a gather, or of its inverse, and gives the shape it reads.
Shape gathered_shape(Inference& call);

int64_t checked_sum(int64_t a, int64_t b);

// Null if they do not broadcast.
std::optional<Shape> broadcast(Ints a, Ints b);
bool broadcasts_to(Ints from, Ints to);

DType promote(DType a, DType b);

// The dtypes that an operator computes in.
enum class Domain { kAll, kNumbers, kFloats, kBool, kIntegers, kIntegersOrBool };

// Promotes the inputs from `first` on to one dtype of `domain`, has them cast, and returns it.
DType unify(Inference& call, Domain domain, int first = 0);

}  // namespace opdock::ops
