// ONNX Runtime's operators that are a float operator on what their integers stand for.
#include "onnx/ops/quantized.hpp"

namespace opdock::onnx {
namespace {

// That input, with the scale and the zero point that follow it.
Tensor dequantized(const NodeCall& io, size_t input) {
  const Tensor& q = needed(io, input);
  return dequantize({q, single(needed(io, input + 1)), single(zero_point(io, input + 2, q))});
}

// To the dtype of input `like`.
void give_quantized(NodeCall& io, const Tensor& y, size_t scale, size_t like = 0) {
  io.give(quantize_to(y, single(needed(io, scale)),
                      single(zero_point(io, scale + 1, io.tensor(like)))));
}

Step on_floats(Step step, bool is_channels_last = false) {
  return [step = std::move(step), is_channels_last](NodeCall& io) {
    Tensor x = dequantized(io, 0);
    if (is_channels_last) x = move_axis(x, ranked(io, 0, 3).rank() - 1, 1);
    const Tensor y = run_within(io, step, {{x}})[0].tensor;
    give_quantized(io, is_channels_last ? move_axis(y, 1, y.rank() - 1) : y, 3);
  };
}

}  // namespace

Step qlinear_unary_step(NodeReader& node, const char* op) {
  const std::string_view name = op;
  if (name == "prelu") return on_floats(leaky_relu_step(node, op));
  if (name == "sigmoid") return on_floats(float_unary_step(node, op));
  return on_floats(name == "mean" ? global_pool_step(node, op) : pool_step(node, op),
                   node.flag("channels_last"));
}

Step qlinear_softmax_step(NodeReader& node, const char* /*op*/) {
  return on_floats([axis = node.integer("axis").value_or(-1),
                    flattens = node.required_integer("opset") < 13](NodeCall& io) {
    const Tensor& x = io.tensor(0);
    io.give(softmax(x, flattens ? axes_from(axis_in(axis, x), x) : Shape{axis}));
  });
}

Step qlinear_mean_step(NodeReader& node, const char* /*op*/) {
  return on_floats(
      [axes = node.integers("axes"), keeps = node.flag("keepdims", true)](NodeCall& io) {
        io.give(mean(io.tensor(0), axes.value_or(axes_from(0, io.tensor(0))), keeps));
      });
}

Step qlinear_binary_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    give_quantized(io, call(op, {dequantized(io, 0), dequantized(io, 3)}), 6);
  };
}

Step qlinear_where_step(NodeReader& /*node*/, const char* /*op*/) {
  return [](NodeCall& io) {
    give_quantized(io, where(io.tensor(0), dequantized(io, 1), dequantized(io, 4)), 7, 1);
  };
}

Step qlinear_concat_step(NodeReader& node, const char* /*op*/) {
  return [axis = node.required_integer("axis")](NodeCall& io) {
    std::vector<Tensor> parts;
    for (size_t input = 2; input < io.input_count(); input += 3)
      parts.push_back(
          quantize_to(dequantized(io, input), single(io.tensor(0)), single(io.tensor(1))));
    io.give(concat(parts, axis));
  };
}

// Its weights are transposed, and have a scale for each direction or for each of their columns. The
// states stay floats, where ONNX Runtime rounds them at each step.
Step quantized_lstm_step(NodeReader& node, const char* op) {
  return [lstm = recurrent_step(node, op)](NodeCall& io) {
    constexpr size_t kFirstScale = 8;
    std::vector<Datum> inputs(kFirstScale);
    for (size_t i = 0; i < kFirstScale; ++i) inputs[i] = io.has(i) ? io.datum(i) : Datum();
    for (const size_t i : {1, 2}) {
      const Tensor& q = ranked(io, i, 3, 3);
      const auto factors = [&](size_t input) {
        return reshape(needed(io, input), {q.extent(0), 1, -1});
      };
      const size_t scale = kFirstScale + 2 * (i - 1);
      inputs[i] = {transpose(dequantize({q, factors(scale), factors(scale + 1)}), {0, 2, 1})};
    }
    for (size_t i = 0; Datum & result : run_within(io, lstm, std::move(inputs), 3))
      io.give(std::move(result), i++);
  };
}

}  // namespace opdock::onnx
