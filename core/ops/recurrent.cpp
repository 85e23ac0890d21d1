// Recurrent layers. Gates are in the order of model files, so that their weights need no copy.
#include "core/ops/parts.hpp"
#include "core/ops/rules.hpp"
#include "core/ops/standard.hpp"
#include "opdock/cpp/definitions.hpp"
#include "opdock/cpp/linear.hpp"
#include "opdock/cpp/movement.hpp"

namespace opdock::ops {
namespace {

enum Operand { kX, kW, kR, kWBias, kRBias, kH, kC };

void infer_recurrent(Inference& call, int64_t gates) {
  const DescView x = call.input(kX);
  if (x.rank() != 3 || call.input(kR).rank() != 2) {
    fail(OD_INVALID_ARGUMENT, "x has shape ", x.shape(), " and r ", call.input(kR).shape(),
         ", but they must be (steps, batch, features) and (", gates, " * hidden, hidden)");
  }
  const int64_t hidden = call.input(kR).extent(1);
  const int64_t width = checked_product(gates, hidden);
  const Shape state{x.extent(1), hidden};
  const std::array<std::pair<const char*, Shape>, 6> expected{{{"w", {width, x.extent(2)}},
                                                               {"r", {width, hidden}},
                                                               {"w_bias", {width}},
                                                               {"r_bias", {width}},
                                                               {"h", state},
                                                               {"c", state}}};
  for (int i = kW; i < call.input_count(); ++i) {
    const auto& [name, shape] = expected[i - kW];
    if (!std::ranges::equal(call.input(i).shape(), shape)) {
      fail(OD_INVALID_ARGUMENT, name, " has shape ", call.input(i).shape(), ", but must have ",
           shape, " for x of shape ", x.shape(), " and ", hidden, " hidden features");
    }
  }
  const DType dtype = unify(call, Domain::kFloats);
  call.add_output(dtype, Shape{x.extent(0), x.extent(1), hidden});
  for (int i = kH; i < call.input_count(); ++i) call.add_output(dtype, state);
}

// step(from_x, in) replaces the states in `in`, which has the operands.
template <class TapeEntry>
Results unroll(const Signature& call, Results in, const TapeEntry& step) {
  const DType dtype = call.output().dtype();
  for (Tensor& operand : in) operand = widened(cast(operand, dtype));
  const int64_t steps = in[kX].extent(0);
  Results ys(steps);
  if (steps > 0) {
    const Results from_x = split(matmul(in[kX], transpose(in[kW])) + in[kWBias], Shape(steps, 1));
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t t = call.flag("reverse") ? steps - 1 - i : i;
      step(squeeze(from_x[t], 0), in);
      ys[t] = in[kH];
    }
  }
  Results results{steps > 0 ? stack(ys) : filled(call, in[kX], 0)};
  results.insert(results.end(), in.begin() + kH, in.end());
  for (Tensor& result : results) result = cast(result, dtype);
  return results;
}

Tensor from_state(const Tensor& h, const Results& in) {
  return matmul(h, transpose(in[kR])) + in[kRBias];
}

Results gates_of(const Tensor& sums, int64_t count) {
  return split(sums, Shape(count, sums.extent(1) / count), 1);
}

Results decompose_lstm(const Signature& call, const Results& inputs) {
  return unroll(call, inputs, [](const Tensor& from_x, Results& in) {
    const Results gates = gates_of(from_x + from_state(in[kH], in), 4);
    in[kC] = sigmoid(gates[2]) * in[kC] + sigmoid(gates[0]) * tanh(gates[3]);
    in[kH] = sigmoid(gates[1]) * tanh(in[kC]);
  });
}

Results decompose_gru(const Signature& call, const Results& inputs) {
  return unroll(call, inputs, [&](const Tensor& from_x, Results& in) {
    const Results x = gates_of(from_x, 3);
    const Results h = gates_of(from_state(in[kH], in), 3);
    const Tensor reset = sigmoid(x[1] + h[1]);
    const Tensor recalled =
        call.flag("reset_first") ? gates_of(from_state(reset * in[kH], in), 3)[2] : reset * h[2];
    const Tensor fresh = tanh(x[2] + recalled);
    in[kH] = fresh + sigmoid(x[0] + h[0]) * (in[kH] - fresh);
  });
}

Results decompose_rnn(const Signature& call, const Results& inputs) {
  return unroll(call, inputs, [&](const Tensor& from_x, Results& in) {
    const Tensor sums = from_x + from_state(in[kH], in);
    in[kH] = call.flag("relu") ? relu(sums) : tanh(sums);
  });
}

}  // namespace

void add_recurrent(Registrar& registrar) {
  const AttributeDef reverse{"reverse", OD_FLAG, false};
  constexpr uint64_t kWeights = 0b11110;
  add_operator(registrar, {.name = "lstm",
                           .summary = "A long short-term memory over a sequence, in one direction",
                           .min_inputs = kC + 1,
                           .attributes = {reverse},
                           .weights = kWeights,
                           .infer = [](Inference& call) { infer_recurrent(call, 4); },
                           .decompose = decompose_lstm});
  add_operator(registrar, {.name = "gru",
                           .summary = "A gated recurrent unit over a sequence, in one direction",
                           .min_inputs = kH + 1,
                           .attributes = {reverse, {"reset_first", OD_FLAG, false}},
                           .weights = kWeights,
                           .infer = [](Inference& call) { infer_recurrent(call, 3); },
                           .decompose = decompose_gru});
  add_operator(registrar, {.name = "rnn",
                           .summary = "A plain recurrent layer over a sequence, in one direction",
                           .min_inputs = kH + 1,
                           .attributes = {reverse, {"relu", OD_FLAG, false}},
                           .weights = kWeights,
                           .infer = [](Inference& call) { infer_recurrent(call, 1); },
                           .decompose = decompose_rnn});
}

}  // namespace opdock::ops
