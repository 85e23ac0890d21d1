#include "cli/check/models.hpp"

#include <sstream>

#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/quantized.hpp"

namespace opdock::cli::checker {
namespace {

// A residual sum and a pooling, as a quantized network has them. Nothing in it is inexact.
Tensor between_bytes(const Tensor& x) {
  const auto through = [&](const Tensor& y, double scale, int zero, DType dtype) {
    Quantized bytes{{}, scalar(scale, x), cast(scalar(zero, x), dtype)};
    bytes.values = quantize(y, bytes.scale, bytes.zero, dtype);
    return dequantize(bytes);
  };
  const Tensor sum =
      through(x, 1.0 / 64, 120, DType::kUInt8) + through(-x, 1.0 / 8, -3, DType::kInt8);
  const Tensor pooled = call("max_pool", {through(call("relu", {sum}), 1.0 / 32, 9, DType::kUInt8)},
                             {{"window", 3}, {"stride", 2}, {"padding", 1}});
  return through(pooled, 1.0 / 16, -100, DType::kInt8);
}

Tensor mean_of_rows(const Tensor& x) {
  return call("mean", {x}, {{"axes", x.rank() - 1}, {"keepdims", true}});
}

Tensor quantized_layer(Weights format, const Tensor& x, const Tensor& weight) {
  if (format == Weights::kWithRounding) {
    const Tensor rounded = cast(cast(x, DType::kBFloat16), DType::kFloat32);
    const Quantized narrow{cast(weight, DType::kBFloat16)};
    return weight.rank() > 2 ? quantized_conv(rounded, narrow, {.padding = {1}}, "bfloat16")
                             : quantized_matmul(rounded, narrow, "bfloat16");
  }
  if (format == Weights::kBFloat16 || format == Weights::kFloat16) {
    const DType dtype = format == Weights::kFloat16 ? DType::kFloat16 : DType::kBFloat16;
    return quantized_matmul(x, {cast(weight, dtype)});
  }
  const Tensor rows = reshape(weight, {weight.extent(0), -1});
  if (format == Weights::kInt4) return quantized_matmul(x, quantize_rows(rows, 4, 32));
  Quantized bytes = quantize_rows(rows, 8);
  if (format == Weights::kInt8) return quantized_matmul(x, bytes);
  bytes.values = reshape(bytes.values, weight.shape());
  Quantized input{{}, scalar(1.0 / 64, x), cast(scalar(120, x), DType::kUInt8)};
  input.values = quantize(x, input.scale, input.zero, DType::kUInt8);
  return weight.rank() > 2 ? quantized_conv(input, bytes, {.padding = {1}})
                           : quantized_matmul(input, bytes);
}

}  // namespace

std::vector<Graph> heads() {
  return {
      {"conv", {2, 19, 5, 6}, {11, 19, 3, 3}, 1},
      {"conv_wide", {1, 32, 10, 9}, {32, 32, 3, 3}, 1, 1, 1, true},
      {"conv_many_places", {1, 16, 22, 23}, {16, 16, 3, 3}, 1, 1, 1, true},
      {"conv_one_window", {9, 67, 3, 3}, {227, 67, 3, 3}, 0, 1, 1, true},
      {"conv_strided", {1, 3, 9, 9}, {16, 3, 3, 3}, 0, 2},
      {"conv_pointwise", {2, 16, 3, 5}, {21, 16, 1, 1}},
      {"conv_expanding", {2, 8, 4, 9}, {32, 8, 1, 1}},
      {"conv_depthwise", {1, 19, 6, 7}, {19, 1, 3, 3}, 1, 1, 19},
      {"conv_thin_line", {2, 3, 77}, {5, 3, 4}},
      {"matmul", {13, 19}, {19, 21}},
      {"matmul_few_rows", {3, 19}, {19, 21}},
      {"matmul_batched", {2, 16, 32}, {32, 48}},
      {"matmul_wide", {13, 19}, {19, 83}},  // more than four vectors of 512 bits
      {.name = "bfloat16", .x = {13, 19}, .weight = {21, 19}, .weights = Weights::kBFloat16},
      {.name = "float16", .x = {1, 19}, .weight = {21, 19}, .weights = Weights::kFloat16},
      {.name = "int8", .x = {2, 3, 19}, .weight = {21, 19}, .weights = Weights::kInt8},
      {.name = "int4", .x = {3, 64}, .weight = {21, 64}, .weights = Weights::kInt4},
      {.name = "matmul_bytes", .x = {13, 19}, .weight = {21, 19}, .weights = Weights::kWithBytes},
      {.name = "conv_bytes",
       .x = {2, 19, 5, 6},
       .weight = {11, 19, 3, 3},
       .weights = Weights::kWithBytes},
      {.name = "matmul_rounded",
       .x = {13, 19},
       .weight = {21, 19},
       .weights = Weights::kWithRounding},
      {.name = "conv_rounded",
       .x = {2, 19, 5, 6},
       .weight = {11, 19, 3, 3},
       .weights = Weights::kWithRounding},
      {.name = "between_bytes", .x = {2, 19, 5, 6}, .weights = Weights::kNoneButBytes},
      {"map", {2, 19, 3, 5}},
      {"map_matrix", {7, 33}}};
}

Block Model::make() const {
  Block block = Block::define("Model", [this](const Block& self, const Value& arguments) -> Value {
    return forward(self, arguments[size_t{0}].tensor());
  });
  for (const char* name :
       {"weight", "filter_bias", "bias", "scale", "residual", "depthwise", "project"}) {
    block.defer_parameter({name});
  }
  return block;
}

Tensor Model::forward(const Block& self, const Tensor& x) const {
  const auto parameter = [&](const char* name, const Shape& shape, double bound) {
    return self.parameter(name, [&] {
      Random random = random_for(name, seed_);
      return draw(dtype_, shape, {-bound, bound}, random).tensor();
    });
  };
  const bool convolves = graph_.weight.size() > 2;
  Tensor y = x;
  if (graph_.weights == Weights::kNoneButBytes) {
    y = between_bytes(x);
  } else if (graph_.weights != Weights::kFloat32) {
    y = quantized_layer(graph_.weights, x, parameter("weight", graph_.weight, 0.125));
  } else if (convolves) {
    y = call("conv",
             {x, parameter("weight", graph_.weight, 0.125),
              parameter("filter_bias", {graph_.weight[0]}, 1)},
             {{"padding", graph_.padding}, {"stride", graph_.stride}, {"groups", graph_.groups}});
  } else if (!graph_.weight.empty()) {
    y = call("matmul", {x, parameter("weight", graph_.weight, 0.25)});
  }
  std::istringstream steps(tail_);
  for (std::string step; std::getline(steps, step, '-');) {
    const Shape channels = y.rank() == 4 ? Shape{y.extent(1), 1, 1} : Shape{y.extent(-1)};
    if (step == "bias" || step == "residual") {
      y = call("add", {y, parameter(step.c_str(), step == "bias" ? channels : y.shape(), 1)});
    } else if (step == "scale") {
      y = call("multiply", {y, parameter("scale", channels, 1)});
    } else if (step == "depthwise" || step == "project") {
      if (y.rank() != 4) continue;
      const int64_t count = y.extent(1);
      y = step == "project" ? call("conv", {y, parameter("project", {count, count, 1, 1}, 0.125)})
                            : call("conv", {y, parameter("depthwise", {count, 1, 3, 3}, 0.25)},
                                   {{"padding", 1}, {"groups", count}});
    } else if (step == "fork" || step == "detour") {
      // No partition has a change of layout in it.
      const Tensor left = call("relu", {y}).to_layout("plain");
      y = call("add", {call("multiply", {left, left}), step == "fork" ? y.to_layout("plain") : y});
    } else if (step == "max_pool" || step == "avg_pool") {
      if (y.rank() == 4 && std::min(y.extent(2), y.extent(3)) > 1)
        y = call(step.c_str(), {y}, {{"window", 2}});
    } else if (step == "mean") {
      if (y.rank() == 4) y = call("mean", {y}, {{"axes", Ints(Shape{2, 3})}, {"keepdims", true}});
    } else if (step == "center") {
      y = call("subtract", {y, mean_of_rows(y)});
    } else if (step == "normalize") {
      const Tensor variance = mean_of_rows(call("multiply", {y, y}));
      y = call("divide", {y, call("sqrt", {call("add", {variance, scalar(0.25, y)})})});
    } else if (step == "flatten") {
      y = reshape(y, {y.extent(0), -1});
    } else if (step == "clip") {
      y = call("minimum", {call("maximum", {y, scalar(0, y)}), scalar(1, y)});
    } else if (step == "gate") {
      y = call("multiply", {y, call("sigmoid", {y})});
    } else if (step == "sqrt") {  // away from 0, where it would magnify errors
      y = call("sqrt", {call("add", {y, scalar(1, y)})});
    } else {
      y = call(step.c_str(), {y});
    }
  }
  return y;
}

}  // namespace opdock::cli::checker
