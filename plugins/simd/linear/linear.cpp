#include "simd/linear/linear.hpp"

#include "simd/linear/channelwise.hpp"
#include "simd/linear/conv.hpp"
#include "simd/linear/matmul.hpp"
#include "simd/linear/panel_matmul.hpp"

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
