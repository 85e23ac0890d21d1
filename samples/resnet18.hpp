// ResNet-18 from the standard blocks, with the parameter names of timm and torchvision.
#pragma once

#include "opdock/nn.hpp"
#include "opdock/opdock.hpp"

namespace sample {

namespace od = opdock;
namespace nn = opdock::nn;

// Its input channels are left out, so they come from the weights' file or the first call.
inline od::Block convolution(int64_t filters, int64_t size, int64_t stride) {
  return nn::conv2d(filters, size, {.stride = stride, .padding = size / 2, .bias = false});
}

inline od::Tensor through(const od::Block& parent, std::initializer_list<const char*> children,
                          od::Tensor x) {
  for (const char* name : children) x = parent.child(name)(x).tensor();
  return x;
}

inline od::Block residual_block(int64_t filters, int64_t stride) {
  od::Block block = od::Block::define("BasicBlock", [](const od::Block& self, const od::Value& in) {
    const od::Tensor& x = in[0].tensor();
    const od::Tensor shortcut = through(self, {"downsample"}, x);
    return od::relu(through(self, {"conv1", "bn1", "act1", "conv2", "bn2"}, x) + shortcut);
  });
  block.set_child("conv1", convolution(filters, 3, stride));
  block.set_child("bn1", nn::batch_norm());
  block.set_child("act1", nn::relu());
  block.set_child("conv2", convolution(filters, 3, 1));
  block.set_child("bn2", nn::batch_norm());
  block.set_child("downsample", stride == 1 ? nn::identity()
                                            : nn::sequential({convolution(filters, 1, stride),
                                                              nn::batch_norm()}));
  return block;
}

inline od::Block stage(int64_t filters, int64_t stride) {
  return nn::sequential({residual_block(filters, stride), residual_block(filters, 1)});
}

inline od::Block resnet18() {
  od::Block net = od::Block::define("ResNet18", [](const od::Block& self, const od::Value& in) {
    const od::Tensor stem = through(self, {"conv1", "bn1", "act1", "maxpool"}, in[0].tensor());
    return through(self, {"layer1", "layer2", "layer3", "layer4", "global_pool", "fc"}, stem);
  });
  net.set_child("conv1", convolution(64, 7, 2));
  net.set_child("bn1", nn::batch_norm());
  net.set_child("act1", nn::relu());
  net.set_child("maxpool", nn::max_pool(3, {.stride = 2, .padding = 1}));
  net.set_child("layer1", stage(64, 1));
  net.set_child("layer2", stage(128, 2));
  net.set_child("layer3", stage(256, 2));
  net.set_child("layer4", stage(512, 2));
  net.set_child("global_pool", nn::sequential({nn::global_avg_pool(), nn::flatten()}));
  net.set_child("fc", nn::dense(1000));
  return net;
}

}  // namespace sample
