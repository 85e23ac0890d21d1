// Boxes of a call's inputs to copy into its output, in as few launches as hold them.
#pragma once

#include "cuda/kernel.hpp"

namespace opdock::cuda {

class Moves {
 public:
  static constexpr int kZeros = -1;

  explicit Moves(DType dtype) : size_(static_cast<int>(size_of(dtype))) {}

  // Operand 0 of the nest is the output, and operand 1 that input. Boxes must not overlap.
  void add(int input, Nest& nest);
  void enqueue(const Launch& launch) const;

 private:
  struct Box {
    int input;
    int64_t to;
    int64_t from;
    Part part;  // without its addresses
  };
  struct Batch {
    std::vector<Walk<2>> walks;
    std::vector<Box> boxes;
  };

  template <class Job>
  void enqueue(const Launch& launch, const Batch& batch) const;
  void add_to_batch(Box box, Walk<2> walk);

  int size_;
  std::vector<Batch> batches_;
};

// All of input `input`, or of a box of it, in one launch. The nest is as for Moves::add.
Work plan_copy(DType dtype, int input, Nest nest);
// Of a first input that has the output's shape.
Work copy_of_first(const Call& call);

}  // namespace opdock::cuda
