// Pooling, over however many spatial axes the input has.
#include "nn/layer.hpp"
#include "opdock/cpp/linear.hpp"

namespace opdock::nn {
namespace {

PoolOptions sliding_of(const Options& options) {
  return {.stride = options.integers("stride", 1, Shape{}),
          .padding = options.integers("padding", 0, Shape{0}),
          .dilation = options.integers("dilation", 1, Shape{1}),
          .ceil_mode = options.flag("ceil_mode", false)};
}

Block max_pooling(const Options& options) {
  return layer(options,
               [window = options.integers("kernel_size", 1), sliding = sliding_of(options)](
                   const Block&, const Tensor& x) { return max_pool(x, window, sliding); });
}

Block average_pooling(const Options& options) {
  return layer(options, [window = options.integers("kernel_size", 1), sliding = sliding_of(options),
                         count_padding = options.flag("count_include_pad", true)](const Block&,
                                                                                  const Tensor& x) {
    return avg_pool(x, window, sliding, count_padding);
  });
}

Block global_pooling(const Options& options, const char* reduction) {
  return layer(options, [reduction](const Block&, const Tensor& x) {
    if (x.rank() < 3) {
      fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(),
           ", but must have a batch axis, a channel axis and at least one more");
    }
    const Shape axes = axes_from(2, x);
    return call(reduction, {x}, {{"axes", axes}, {"keepdims", true}});
  });
}

}  // namespace

void add_pools(Registrar& registrar) {
  add_type(registrar, "MaxPool", {"kernel_size", "stride", "padding", "dilation", "ceil_mode"},
           max_pooling);
  add_type(registrar, "AvgPool",
           {"kernel_size", "stride", "padding", "ceil_mode", "count_include_pad"}, average_pooling);
  add_type(registrar, "GlobalMaxPool", {},
           [](const Options& options) { return global_pooling(options, "max"); });
  add_type(registrar, "GlobalAvgPool", {},
           [](const Options& options) { return global_pooling(options, "mean"); });
}

}  // namespace opdock::nn
