#include "simd/linear/linear.hpp"

#include "simd/ops/channelwise.hpp"
#include "simd/ops/conv/direct.hpp"
#include "simd/ops/matmul/tiles.hpp"
#include "simd/ops/matmul/panels.hpp"

namespace opdock::simd {

void add_linear_kernels(Registrar& registrar) {
  registrar.add_kernel<linear::Matmul>("matmul", "tiles");
  registrar.add_kernel<linear::PanelMatmul>("matmul", "panels");
  registrar.add_kernel<linear::DirectConv>("conv", "direct");
  registrar.add_kernel<linear::Channelwise>("conv", "depthwise");
  registrar.add_kernel<linear::DirectConv>("conv_transpose", "direct");
  registrar.add_kernel<linear::Channelwise>("conv_transpose", "depthwise");
  registrar.add_kernel<linear::Channelwise>("max_pool", "direct");
  registrar.add_kernel<linear::Channelwise>("avg_pool", "direct");
}

}  // namespace opdock::simd
