// Everything that differs between oneDNN 2.6 and 3.x. A primitive that it lacks comes back empty.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#if DNNL_CPU_RUNTIME != DNNL_RUNTIME_OMP && DNNL_CPU_RUNTIME != DNNL_RUNTIME_SEQ
#error "oneDNN must be built for OpenMP: any other runtime would start threads of its own"
#endif

namespace opdock::onednn {

using Dims = dnnl::memory::dims;
using MemoryDesc = dnnl::memory::desc;
using PrimitiveDesc = dnnl::primitive_desc_base;
using Tag = dnnl::memory::format_tag;

// In oneDNN's terms, where a dilation of 0 means none.
struct Window {
  Dims taps, stride, dilation, before, after;
};

// A layout of strides and tiles.
struct Blocking {
  Dims dims, padded_dims, strides, tile_axes, tile_sizes;
};

// Only a scratchpad of the caller's lets several threads run one primitive. With `adds_output`, it
// adds its result to what the output holds.
inline dnnl::primitive_attr attributes(bool adds_output = false) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  dnnl::post_ops steps;
  if (adds_output) steps.append_sum();
  attributes.set_post_ops(steps);
  return attributes;
}

inline constexpr auto kInference = dnnl::prop_kind::forward_inference;
inline constexpr auto kTraining = dnnl::prop_kind::forward_training;
inline constexpr auto kDirect = dnnl::algorithm::convolution_direct;

#if DNNL_VERSION_MAJOR >= 3

inline Blocking blocking_of(const MemoryDesc& desc) {
  return {desc.get_dims(), desc.get_padded_dims(), desc.get_strides(), desc.get_inner_idxs(),
          desc.get_inner_blks()};
}

inline PrimitiveDesc conv_desc(const dnnl::engine& engine, const MemoryDesc& x, const MemoryDesc& w,
                               const MemoryDesc& bias, const MemoryDesc& y, const Window& window,
                               bool adds_output) {
  return dnnl::convolution_forward::primitive_desc(engine, kInference, kDirect, x, w, bias, y,
                                                   window.stride, window.dilation, window.before,
                                                   window.after, attributes(adds_output), true);
}

inline PrimitiveDesc deconv_desc(const dnnl::engine& engine, const MemoryDesc& x,
                                 const MemoryDesc& w, const MemoryDesc& bias, const MemoryDesc& y,
                                 const Window& window) {
  return dnnl::deconvolution_forward::primitive_desc(
      engine, kInference, dnnl::algorithm::deconvolution_direct, x, w, bias, y, window.stride,
      window.dilation, window.before, window.after, attributes(), true);
}

inline PrimitiveDesc conv_weights_desc(const dnnl::engine& engine, const MemoryDesc& x,
                                       const MemoryDesc& dw, const MemoryDesc& dy,
                                       const Window& window) {
  const dnnl::convolution_forward::primitive_desc forward(
      engine, kTraining, kDirect, x, dw, dy, window.stride, window.dilation, window.before,
      window.after, attributes(), true);
  if (!forward) return {};
  return dnnl::convolution_backward_weights::primitive_desc(
      engine, kDirect, x, dw, dy, window.stride, window.dilation, window.before, window.after,
      forward, attributes(), true);
}

using PoolDesc = dnnl::pooling_forward::primitive_desc;

inline PoolDesc pool_desc(const dnnl::engine& engine, dnnl::prop_kind kind,
                          dnnl::algorithm algorithm, const MemoryDesc& x, const MemoryDesc& y,
                          const Window& window) {
  return {engine,
          kind,
          algorithm,
          x,
          y,
          window.stride,
          window.taps,
          window.dilation,
          window.before,
          window.after,
          attributes(),
          true};
}

inline PrimitiveDesc pool_backward_desc(const PoolDesc& forward, dnnl::algorithm algorithm,
                                        const Window& window) {
  return dnnl::pooling_backward::primitive_desc(
      forward.get_engine(), algorithm, forward.src_desc(), forward.dst_desc(), window.stride,
      window.taps, window.dilation, window.before, window.after, forward, attributes(), true);
}

inline PrimitiveDesc matmul_desc(const dnnl::engine& engine, const MemoryDesc& a,
                                 const MemoryDesc& b, const MemoryDesc& bias, const MemoryDesc& y,
                                 bool adds_output) {
  return dnnl::matmul::primitive_desc(engine, a, b, bias, y, attributes(adds_output), true);
}

#else

inline Blocking blocking_of(const MemoryDesc& desc) {
  const dnnl_memory_desc_t& raw = desc.data;
  const dnnl_blocking_desc_t& blocking = raw.format_desc.blocking;
  const auto first = [](const dnnl_dim_t* dims, int count) { return Dims(dims, dims + count); };
  return {first(raw.dims, raw.ndims), first(raw.padded_dims, raw.ndims),
          first(blocking.strides, raw.ndims), first(blocking.inner_idxs, blocking.inner_nblks),
          first(blocking.inner_blks, blocking.inner_nblks)};
}

inline PrimitiveDesc conv_desc(const dnnl::engine& engine, const MemoryDesc& x, const MemoryDesc& w,
                               const MemoryDesc& bias, const MemoryDesc& y, const Window& window,
                               bool adds_output) {
  const dnnl::convolution_forward::desc desc(kInference, kDirect, x, w, bias, y, window.stride,
                                             window.dilation, window.before, window.after);
  return dnnl::convolution_forward::primitive_desc(desc, attributes(adds_output), engine, true);
}

inline PrimitiveDesc deconv_desc(const dnnl::engine& engine, const MemoryDesc& x,
                                 const MemoryDesc& w, const MemoryDesc& bias, const MemoryDesc& y,
                                 const Window& window) {
  const dnnl::deconvolution_forward::desc desc(kInference, dnnl::algorithm::deconvolution_direct, x,
                                               w, bias, y, window.stride, window.dilation,
                                               window.before, window.after);
  return dnnl::deconvolution_forward::primitive_desc(desc, attributes(), engine, true);
}

inline PrimitiveDesc conv_weights_desc(const dnnl::engine& engine, const MemoryDesc& x,
                                       const MemoryDesc& dw, const MemoryDesc& dy,
                                       const Window& window) {
  const dnnl::convolution_forward::primitive_desc forward(
      {kTraining, kDirect, x, dw, dy, window.stride, window.dilation, window.before, window.after},
      attributes(), engine, true);
  if (!forward) return {};
  return dnnl::convolution_backward_weights::primitive_desc(
      {kDirect, x, dw, dy, window.stride, window.dilation, window.before, window.after},
      attributes(), engine, forward, true);
}

using PoolDesc = dnnl::pooling_v2_forward::primitive_desc;

inline PoolDesc pool_desc(const dnnl::engine& engine, dnnl::prop_kind kind,
                          dnnl::algorithm algorithm, const MemoryDesc& x, const MemoryDesc& y,
                          const Window& window) {
  const dnnl::pooling_v2_forward::desc desc(kind, algorithm, x, y, window.stride, window.taps,
                                            window.dilation, window.before, window.after);
  return {desc, attributes(), engine, true};
}

inline PrimitiveDesc pool_backward_desc(const PoolDesc& forward, dnnl::algorithm algorithm,
                                        const Window& window) {
  const dnnl::pooling_v2_backward::desc desc(algorithm, forward.src_desc(), forward.dst_desc(),
                                             window.stride, window.taps, window.dilation,
                                             window.before, window.after);
  return dnnl::pooling_v2_backward::primitive_desc(desc, attributes(), forward.get_engine(),
                                                   forward, true);
}

inline PrimitiveDesc matmul_desc(const dnnl::engine& engine, const MemoryDesc& a,
                                 const MemoryDesc& b, const MemoryDesc& bias, const MemoryDesc& y,
                                 bool adds_output) {
  return dnnl::matmul::primitive_desc(dnnl::matmul::desc(a, b, bias, y), attributes(adds_output),
                                      engine, true);
}

#endif

}  // namespace opdock::onednn
