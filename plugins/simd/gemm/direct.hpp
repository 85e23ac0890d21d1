// Runs a product on operands of any strides, all read where they lie, in float32 or float64.
#pragma once

#include "simd/gemm/epilogue.hpp"
#include "simd/gemm/strategy.hpp"

namespace opdock::simd {

class DirectGemm {
 public:
  // The input and the weights are the call's inputs `x` and the next.
  DirectGemm(const Signature& call, int x, const Product& product, Epilogue epilogue);

  int64_t scratch_bytes() const { return strategy_.tasks() * task_scratch_bytes_; }
  int64_t prepared_bytes() const;
  void run(const Frame& frame) const;

 private:
  // The filters that one vector of weights serves.
  struct Column {
    int64_t first_filter;  // within the group
    int64_t first_segment;
  };

  struct Group {
    int64_t first_filter = 0;
    // The rows are the input, its gathered copy and the weights, in that order.
    Runs down, gathered, across;
    std::vector<Column> columns;  // and one more, which marks the end
    std::vector<int64_t> w_columns;
    std::vector<Segment> segments;
    std::vector<int64_t> w_filters, y_filters;
  };

  template <class T>
  class Task;

  static void list_columns(const Product& product, int lanes, Group& group);

  const GemmTarget& target_ = gemm_target();
  int x_;
  DType dtype_;
  Epilogue epilogue_;
  Strategy strategy_;
  Grid batch_;
  std::vector<Region> regions_;
  std::vector<Grid> vectors_;  // of each region that is taken across
  std::vector<Group> groups_;
  int64_t task_scratch_bytes_;
};

}  // namespace opdock::simd
