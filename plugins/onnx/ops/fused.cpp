// What ONNX Runtime's optimizers make of several nodes. Each is taken apart again, so that any
// backend can fuse it in its own way.
#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

using FusedActivation = std::function<Tensor(const Tensor&)>;

FusedActivation activation_of(NodeReader& node, std::vector<float> numbers) {
  const size_t kind = node.choice(
      "activation", {"", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip"});
  if (numbers.size() < std::array<size_t, 7>{0, 0, 0, 0, 1, 2, 2}[kind])
    fail(OD_BAD_FILE, "its activation has only ", numbers.size(), " parameters");
  numbers.resize(2);
  return [kind, a = numbers[0], b = numbers[1]](const Tensor& x) {
    if (kind <= 3)
      return kind == 0 ? x : call(std::array{"relu", "sigmoid", "tanh"}[kind - 1], {x});
    if (kind == 4) return call("prelu", {x, scalar(a, x)});
    return kind == 5 ? minimum(maximum(x * a + b, 0), 1) : minimum(maximum(x, a), b);
  };
}

// Its first three inputs are those of `step`, and a fourth is added before the activation.
Step activated(Step step, FusedActivation activation) {
  return [step = std::move(step), activation = std::move(activation)](NodeCall& io) {
    const Tensor y =
        run_within(io, step, {{io.tensor(0)}, {io.tensor(1)}, {if_given(io, 2)}})[0].tensor;
    io.give(activation(io.has(3) ? y + io.tensor(3) : y));
  };
}

Tensor plus_if_given(const Tensor& x, const NodeCall& io, size_t input) {
  return io.has(input) ? x + io.tensor(input) : x;
}

}  // namespace

Step fused_conv_step(NodeReader& node, const char* /*op*/) {
  return activated(
      conv_step(node, "conv"),
      activation_of(node, node.reals("activation_params").value_or(std::vector<float>())));
}

Step fused_gemm_step(NodeReader& node, const char* op) {
  std::vector<float> numbers;
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (const std::optional<float> number = node.real(name)) numbers.push_back(*number);
  }
  return activated(gemm_step(node, op), activation_of(node, std::move(numbers)));
}

Step fused_matmul_step(NodeReader& node, const char* /*op*/) {
  const auto arranging = [&](const char* transposes, const char* batch_is_inside) {
    return [transposes = node.flag(transposes), is_inside = node.flag(batch_is_inside)](Tensor x) {
      if (is_inside && x.rank() > 2) x = move_axis(x, 0, x.rank() - 2);
      return transposes && x.rank() > 1 ? move_axis(x, x.rank() - 1, x.rank() - 2) : x;
    };
  };
  return [left = arranging("transA", "transBatchA"), right = arranging("transB", "transBatchB"),
          alpha = node.real("alpha").value_or(1)](NodeCall& io) {
    const Tensor y = matmul(left(io.tensor(0)), right(io.tensor(1)));
    io.give(alpha == 1 ? y : y * alpha);
  };
}

// `op` is the approximation.
Step biased_gelu_step(NodeReader& /*node*/, const char* op) {
  return [op](NodeCall& io) {
    io.give(call("gelu", {plus_if_given(floats_of(io, 0), io, 1)}, {{"approximate", op}}));
  };
}

Step quick_gelu_step(NodeReader& node, const char* /*op*/) {
  return [alpha = node.real("alpha").value_or(1.702F)](NodeCall& io) {
    const Tensor& x = floats_of(io, 0);
    io.give(x * sigmoid(alpha == 1 ? x : x * alpha));
  };
}

// `op` is empty for the simplified form, which neither centers nor shifts.
Step skip_norm_step(NodeReader& node, const char* op) {
  return [centers = *op != '\0', epsilon = node.real("epsilon").value_or(1e-12F)](NodeCall& io) {
    if (io.wants(1) || io.wants(2))
      fail(OD_UNSUPPORTED, "its statistics are not supported as outputs");
    // The bias is that of the product before, which can take it in.
    const Tensor x = widened(plus_if_given(floats_of(io, 0), io, centers ? 4 : 3) + io.tensor(1));
    io.give(centers ? layer_norm(x, io.tensor(2), if_given(io, 3), -1, epsilon)
                    : x / sqrt(mean(x * x, -1, true) + epsilon) * io.tensor(2));
    io.give(x, 3);
  };
}

Step embed_norm_step(NodeReader& node, const char* /*op*/) {
  node.accept("mask_index_type", AttributeType::kInt);
  return [epsilon = node.real("epsilon").value_or(1e-12F)](NodeCall& io) {
    const Tensor& words = ranked(io, 0, 2, 2);
    const auto looked_up = [&](size_t table, const Tensor& indices) {
      return widened(gather(needed(io, table), indices));
    };
    Tensor x = looked_up(2, words) +
               looked_up(3, io.has(8) ? io.tensor(8) : counting(words, words.size(1)));
    if (io.has(1)) x += looked_up(4, io.tensor(1));
    io.give(layer_norm(x, needed(io, 5), needed(io, 6), -1, epsilon));
    if (io.wants(1)) {
      const Tensor lengths = io.has(7) ? sum(equal(io.tensor(7), 1), 1)
                                       : broadcast_to(scalar(0, words), Sizes{words.size(0)});
      io.give(cast(lengths, DType::kInt32), 1);
    }
    io.give(x, 2);
  };
}

}  // namespace opdock::onnx
