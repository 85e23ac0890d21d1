// Running oneDNN's primitives.
#pragma once

#include "onednn/division.hpp"

namespace opdock::onednn {

// The room that a temporary takes in scratch, so that what follows it is aligned too.
inline int64_t room_for(const MemoryDesc& desc) {
  return ceil_div(static_cast<int64_t>(desc.get_size()), 64) * 64;
}

// In bytes, from the operand's first element.
int64_t offset_of(const DescView& operand, const Box& box);

// A primitive for one thread, with the arguments that it is run on, as DNNL_ARG_* ids.
class Primitive {
 public:
  Primitive(const dnnl::engine& engine, const PrimitiveDesc& desc, const std::vector<int>& ids);

  int64_t scratch_bytes() const { return room_for(scratch_); }
  // `data` has an address for each id.
  void execute(std::span<const std::byte* const> data, std::byte* scratch) const;
  void execute(std::initializer_list<const std::byte*> data, std::byte* scratch) const {
    execute(std::span(data), scratch);
  }

 private:
  dnnl::engine engine_;
  dnnl::primitive primitive_;
  std::vector<std::pair<int, MemoryDesc>> arguments_;
  MemoryDesc scratch_;
  mutable bool has_run_ = false;  // used atomically
};

// What happens to a product's result before it is final, in this order.
struct Epilogue {
  bool adds_residual = false;  // which is then the frame's first input
  bool rectifies = false;
  bool operator==(const Epilogue&) const = default;
};

// A kernel whose pieces each write their own part of its one result.
class DividedKernel {
 public:
  // `operands` are those of the pieces' boxes, and `ids` has an id for each. By default they are
  // the source, any weights and bias, and the result.
  DividedKernel(const dnnl::engine& engine, const Division& division,
                std::span<const Desc> operands, const Epilogue& epilogue = {},
                std::vector<int> ids = {});

  int64_t scratch_bytes() const { return threads_ * thread_scratch_bytes_; }
  int64_t prepared_bytes() const { return bytes_; }
  void run(const Frame& frame) const;

 private:
  static constexpr size_t kMostOperands = 4;
  struct Job {
    size_t kind;
    std::array<int64_t, kMostOperands> offsets;
    int64_t runs;  // of adjacent elements, in its part of the result
    int64_t run_bytes;
  };

  void run(const Job& job, const Frame& frame, std::byte* scratch) const;

  std::vector<Primitive> primitives_;
  std::vector<Job> jobs_;
  Epilogue epilogue_;
  size_t inputs_;
  int threads_;
  int64_t bytes_;
  int64_t run_pitch_ = 0;
  int64_t thread_scratch_bytes_ = 0;
};

}  // namespace opdock::onednn
