// Chains of elementwise operators, which one launch computes.
#pragma once

#include "cuda/kernel.hpp"

namespace opdock::cuda {

// None unless it is a call that gives floats of floats, and so may be a link.
std::optional<MapOp> link_op(const Signature& call);

// One operator of a chain. A source is the number of an operand, or the complement of an earlier
// link's.
struct Link {
  MapOp op;
  std::vector<int> sources;
};

// As the attribute of "cuda.map", and back. The latter throws unless they are a chain.
Shape encoded(std::span<const Link> links);
std::vector<Link> links_of(const Signature& call);

struct ChainOperand {
  static constexpr int kOutput = -1;

  int input;      // of the call
  DescView desc;  // it is broadcast to the output
};

// On float32.
Work plan_chain(const DescView& out, std::span<const ChainOperand> operands,
                std::span<const Link> links);

// Of a call of a product, fused or not.
std::optional<MapOp> activation_of(const Signature& call);

// What a fused product has to do with its output where a library has not: add those inputs, and
// apply its activation. It enqueues nothing if there is nothing to do.
Work plan_epilogue(const Call& call, std::span<const int> addends);

}  // namespace opdock::cuda
