// A layer's parameters, and their first values.
#pragma once

#include "nn/options.hpp"
#include "opdock/cpp/block.hpp"

namespace opdock::nn {

struct Initializer {
  enum class Kind { kConstant, kUniform, kNormal };
  // What the numbers are divided by: the square root of a fan, as PyTorch counts it.
  enum class Fan { kNone, kIn, kMean };

  static Initializer constant(double value) { return {Kind::kConstant, value}; }
  // PyTorch's default for the weights and biases of dense and convolution layers.
  static Initializer linear() { return {Kind::kUniform, -1, 1, Fan::kIn}; }
  // See docs/blocks.md for the spellings.
  static Initializer read(const Options& options, std::string_view name, Initializer fallback);

  Kind kind;
  double first = 0;   // the constant, the lower bound or the mean
  double second = 0;  // the upper bound or the standard deviation
  Fan fan = Fan::kNone;
};

// A shape may have one OD_UNKNOWN extent, which the first call fills in. The values follow from the
// shapes and from a key that is drawn here, so it makes no difference when they are computed.
class Parameter {
 public:
  // `weight_shape` gives the fans. It is the parameter's own when empty.
  Parameter(std::string name, Shape shape, DType dtype, Initializer initializer,
            Shape weight_shape = {});
  // With the layer's dtype, and the initializer in its option NAME_init.
  Parameter(const Options& options, const std::string& name, Shape shape, Initializer fallback,
            Shape weight_shape = {});

  // Gives the block its value, or defers that.
  void add_to(const Block& block) const;
  // For forward. `inferred` stands in for an unknown extent.
  Tensor of(const Block& block, int64_t inferred) const;

 private:
  Tensor make(int64_t inferred) const;

  std::string name_;
  Shape shape_;
  Shape weight_shape_;
  DType dtype_;
  Initializer initializer_;
  uint64_t key_;
};

// The bias of a dense or convolution layer, unless its option `bias` is false.
std::optional<Parameter> bias_of(const Options& options, int64_t size, const Shape& weight_shape);

}  // namespace opdock::nn
