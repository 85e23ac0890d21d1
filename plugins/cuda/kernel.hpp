// What all the plugin's kernels share. Each is a Recipe, which plans Work for a call.
#pragma once

#include <functional>

#include "cuda/nest.hpp"
#include "cuda/space.hpp"
#include "opdock/cpp/registrar.hpp"

namespace opdock::cuda {

inline std::string_view standard_op(const Signature& call) {
  return call.op().substr(call.op().find('.') + 1);
}

// A call with the layouts that its kernel has chosen.
struct Call {
  const Signature& signature;
  std::vector<DescView> inputs;
  DescView output;

  int64_t device() const { return inputs[0].device()->index; }
  // That of a fused operator's product, such as "conv" for "cuda.conv".
  std::string_view op() const { return standard_op(signature); }
};

// One run, on the thread's current device.
struct Launch {
  const od_frame& frame;
  Queue& queue;
  const Frame& typed_frame;

  template <class T = char>
  T* scratch(int64_t offset) const {
    return reinterpret_cast<T*>(static_cast<char*>(frame.scratch) + offset);
  }
  Stream stream() const { return queue.stream(); }
  // `base` elements further on.
  static Array array(const od_operand& operand, int64_t base) {
    const od_dtype dtype = operand.desc->dtype;
    const int64_t offset = operand.offset + base * size_of(static_cast<DType>(dtype));
    return {static_cast<char*>(operand.buffer) + offset, dtype};
  }
  Array input(int index, int64_t base = 0) const { return array(frame.inputs[index], base); }
  Array output(int64_t base = 0) const { return array(frame.outputs[0], base); }
};

// Shares out a kernel's scratch.
class ScratchLayout {
 public:
  // Gives the offset.
  int64_t add(int64_t bytes) {
    constexpr int64_t kAlignment = 256;  // what NVIDIA's libraries want
    return std::exchange(bytes_, bytes_ + ceil_div(bytes, kAlignment) * kAlignment);
  }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// It writes the output's elements; their padding is zeroed for it. It waits for the device only if
// data decides the output's shape.
struct Work {
  std::function<void(const Launch&)> enqueue;
  int64_t scratch_bytes = 0;
};

// Either may decline().
struct Recipe {
  std::function<Offer(const Signature&)> offer;
  std::function<Work(const Call&)> plan;
};

void add_kernel(Registrar& registrar, std::string_view op, std::string_view name, Recipe recipe);

// Estimates for a data-centre GPU. They have to rank only the kernels of this plugin.
double cost_ns(const Signature& call, double flops = 0, double flops_per_ns = 1);
// Takes the inputs as they are. An open output gets the layout of the largest input of its rank.
Offer like_largest_input(const Signature& call);
Offer like_first_input(const Signature& call);
Offer in_place(const Signature& call);
Offer updating(const Signature& call);
// Takes and gives only the plain layout.
Offer all_plain(const Signature& call);

template <class Library>
class PerDevice;

void add_elementwise(Registrar& registrar);
void add_movement(Registrar& registrar);
void add_reductions(Registrar& registrar);
void add_sequences(Registrar& registrar);
void add_sorting(Registrar& registrar);
void add_direct(Registrar& registrar);
void add_fusion(Registrar& registrar);
void add_cublas(Registrar& registrar, PerDevice<Blas>& handles, bool prefers_tf32);
void add_attention(Registrar& registrar, PerDevice<Blas>& handles);
void add_quantized(Registrar& registrar, PerDevice<Blas>& handles);
void add_cudnn(Registrar& registrar, bool prefers_tf32);

}  // namespace opdock::cuda
