#include "onednn/primitive.hpp"

#include <atomic>
#include <cstring>

#include "common/openmp.hpp"
#include "os/os.hpp"

namespace opdock::onednn {
namespace {

// oneDNN generates code as it makes a primitive, and as it first runs one, and crashes if it cannot
// map memory for that. A product took under 30 MiB, and glibc may take 64 for the thread's heap.
void require_room_for_code() {
  constexpr int64_t kMebibytes = 96;
  if (!os::has_address_space(kMebibytes << 20U)) {
    fail(OD_OUT_OF_MEMORY, "oneDNN needs ", kMebibytes,
         " MiB of free address space; raise the process's limit, or disable the onednn plugin");
  }
}

// oneDNN's own relu makes NaN 0.
void rectify(float* values, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) values[i] = values[i] < 0 ? 0 : values[i];
}

// oneDNN leaves the padding to the zeros in its weights, which an infinity or a NaN gets past.
void zero_channel_padding(const DescView& desc, float* data) {
  if (desc.tiles().size() != 1 || desc.tiles()[0].axis != 1 || !desc.has_padding()) return;
  const int64_t block = desc.block(1);
  const int64_t used = desc.extent(1) % block;
  const int64_t positions = element_count(desc.shape().subspan(2));
  for (int64_t sample = 0; sample < desc.extent(0); ++sample) {
    float* last = data + desc.offset(0, sample) + desc.offset(1, desc.extent(1) - used);
    for (int64_t position = 0; position < positions; ++position, last += block) {
      std::fill(last + used, last + block, 0.0F);
    }
  }
}

}  // namespace

int64_t offset_of(const DescView& operand, const Box& box) {
  int64_t offset = 0;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (box.origin[axis] != 0) offset += operand.offset(axis, box.origin[axis]);
  }
  return offset * size_of(operand.dtype());
}

Primitive::Primitive(const dnnl::engine& engine, const PrimitiveDesc& desc,
                     const std::vector<int>& ids)
    : engine_(engine), scratch_(desc.scratchpad_desc()) {
  require_room_for_code();
  const common::WithoutOpenMp one_thread;
  primitive_ = dnnl::primitive(desc.get());
  for (const int id : ids) arguments_.emplace_back(id, desc.query_md(dnnl::query::exec_arg_md, id));
}

// Streams and memory objects are not thread-safe, so each run has its own.
void Primitive::execute(std::span<const std::byte* const> data, std::byte* scratch) const {
  constexpr size_t kMostArguments = 5;
  const std::atomic_ref has_run(has_run_);
  if (!has_run.load(std::memory_order_relaxed)) require_room_for_code();
  const common::WithoutOpenMp one_thread;
  std::array<dnnl::memory, kMostArguments> memories;
  std::array<dnnl_exec_arg_t, kMostArguments> arguments{};
  int count = 0;
  const auto add = [&](int id, const MemoryDesc& desc, const std::byte* address) {
    memories.at(count) = dnnl::memory(desc, engine_, const_cast<std::byte*>(address));
    arguments[count] = {id, memories[count].get()};
    ++count;
  };
  for (const auto& [id, desc] : arguments_) add(id, desc, data[count]);
  if (scratch_bytes() > 0) add(DNNL_ARG_SCRATCHPAD, scratch_, scratch);

  dnnl::stream stream(engine_);
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(primitive_.get(), stream.get(), count, arguments.data()),
      "oneDNN could not run a primitive");
  stream.wait();
  if (!has_run.load(std::memory_order_relaxed)) has_run.store(true, std::memory_order_relaxed);
}

DividedKernel::DividedKernel(const dnnl::engine& engine, const Division& division,
                             std::span<const Desc> operands, const Epilogue& epilogue,
                             std::vector<int> ids)
    : epilogue_(epilogue),
      inputs_(operands.size() - 1),
      threads_(division.threads),
      bytes_(division.bytes() + static_cast<int64_t>(division.pieces.size() * sizeof(Job))) {
  if (ids.empty()) {
    ids = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS};
    ids.resize(inputs_);
    ids.push_back(DNNL_ARG_DST);
  }
  for (const PrimitiveDesc& kind : division.kinds) {
    thread_scratch_bytes_ = std::max(thread_scratch_bytes_,
                                     primitives_.emplace_back(engine, kind, ids).scratch_bytes());
  }
  const Desc& y = operands.back();
  for (size_t i = 0; i < division.pieces.size(); ++i) {
    const std::vector<Box>& boxes = division.pieces[i].boxes;
    Job& job = jobs_.emplace_back(Job{division.kind_of[i], {}, 0, 0});
    for (size_t j = 0; j < boxes.size(); ++j) job.offsets[j] = offset_of(operands[j], boxes[j]);
    if (epilogue == Epilogue()) continue;
    // Only some columns of a matrix have gaps.
    const Desc part = part_of(y, boxes.back());
    job.runs = part.is_dense() ? 1 : part.extent(0);
    job.run_bytes = padded_bytes(part) / job.runs;
    run_pitch_ = y.stride(0) * size_of(y.dtype());
  }
}

void DividedKernel::run(const Frame& frame) const {
  frame.parallel_for(threads_, [&](int thread) {
    const size_t end = jobs_.size() * (thread + 1) / threads_;
    for (size_t i = jobs_.size() * thread / threads_; i < end; ++i) {
      run(jobs_[i], frame, frame.scratch() + thread * thread_scratch_bytes_);
    }
  });
  if (inputs_ > 1) zero_channel_padding(frame.output_desc(), frame.output<float>());
}

void DividedKernel::run(const Job& job, const Frame& frame, std::byte* scratch) const {
  const int first = epilogue_.adds_residual ? 1 : 0;
  std::array<const std::byte*, kMostOperands> data{};
  for (size_t i = 0; i < inputs_; ++i)
    data[i] = frame.input(first + static_cast<int>(i)) + job.offsets[i];
  std::byte* y = frame.output() + job.offsets[inputs_];
  data[inputs_] = y;
  // oneDNN adds to what the output holds. Where the residual dies here, it is the output already.
  if (epilogue_.adds_residual && frame.output() != frame.input(0)) {
    const std::byte* residual = frame.input(0) + job.offsets[inputs_];
    for (int64_t i = 0; i < job.runs; ++i) {
      std::memcpy(y + i * run_pitch_, residual + i * run_pitch_, job.run_bytes);
    }
  }
  primitives_[job.kind].execute(data, scratch);
  for (int64_t i = 0; epilogue_.rectifies && i < job.runs; ++i) {
    rectify(reinterpret_cast<float*>(y + i * run_pitch_), job.run_bytes / size_of(DType::kFloat32));
  }
}

}  // namespace opdock::onednn
