// A product, prepared to run: its tables of offsets, and the loops around the tiles.
#pragma once

#include "simd/gemm/product.hpp"
#include "simd/ops/conv/roles.hpp"

namespace opdock::simd::linear {

class Multiplier {
 public:
  Multiplier(const Product& product, const Signature& call);

  int64_t scratch_bytes() const { return strategy_.tasks() * task_scratch_bytes_; }
  int64_t prepared_bytes() const;
  void run(const Frame& frame) const;

 private:
  // The filters that one vector of weights serves.
  struct Column {
    int64_t w;
    int64_t first_filter;  // within the group
    int64_t first_run;
  };

  struct Group {
    int64_t first_filter = 0;
    // One line of taps. The rows are the input, its gathered copy and the weights, in that order.
    std::vector<Term> down, gathered, across;
    std::vector<Column> columns;  // and one more, which marks the end
    std::vector<Run> runs;
    std::vector<Offsets> filters;
  };

  template <class T>
  class Task;

  void list_terms(const Product& product, int64_t index, Group& group) const;
  void list_columns(const Product& product, int lanes, Group& group) const;
  template <class T>
  void run_as(const Frame& frame) const;

  Roles roles_;
  DType dtype_;
  Strategy strategy_;
  Grid batch_;
  Windows windows_;
  std::vector<Grid> vectors_;  // of each region that is taken across
  std::vector<Group> groups_;
  int64_t channels_;
  int64_t task_scratch_bytes_;
  const void* down_tiles_ = nullptr;  // both are Tiles of the dtype
  const void* across_tiles_ = nullptr;
};

}  // namespace opdock::simd::linear
