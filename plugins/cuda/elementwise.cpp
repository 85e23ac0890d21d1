// Elementwise operators, and random_like.
#include "cuda/kernel.hpp"

namespace opdock::cuda {
namespace {

using enum MapOp;

constexpr std::pair<std::string_view, MapOp> kOperators[] = {
    {"cast", kCast},
    {"negative", kNegative},
    {"abs", kAbs},
    {"sign", kSign},
    {"relu", kRelu},
    {"floor", kFloor},
    {"ceil", kCeil},
    {"round", kRound},
    {"sqrt", kSqrt},
    {"exp", kExp},
    {"expm1", kExpm1},
    {"log", kLog},
    {"log1p", kLog1p},
    {"tanh", kTanh},
    {"sigmoid", kSigmoid},
    {"erf", kErf},
    {"sin", kSin},
    {"cos", kCos},
    {"isnan", kIsNan},
    {"logical_not", kNot},
    {"add", kAdd},
    {"subtract", kSubtract},
    {"multiply", kMultiply},
    {"divide", kDivide},
    {"floor_divide", kFloorDivide},
    {"remainder", kRemainder},
    {"pow", kPow},
    {"maximum", kMaximum},
    {"minimum", kMinimum},
    {"prelu", kPrelu},
    {"gate", kGate},
    {"equal", kEqual},
    {"not_equal", kNotEqual},
    {"less", kLess},
    {"less_equal", kLessEqual},
    {"greater", kGreater},
    {"greater_equal", kGreaterEqual},
    {"logical_and", kAnd},
    {"logical_or", kOr},
    {"logical_xor", kXor},
    {"where", kWhere},
};

Work map(const Call& call, MapOp op) {
  const DescView out = call.output;
  MapJob planned{};
  planned.op = op;
  planned.inputs = static_cast<int>(call.inputs.size());
  Nest nest;
  for (int axis = 0; axis < out.rank(); ++axis) {
    Nest::Strides strides{stride_of(out, axis)};
    for (int i = 0; i < planned.inputs; ++i) {
      strides[i + 1] = broadcast_stride(call.inputs[i], axis, out.rank());
    }
    nest.add(out.extent(axis), strides);
  }
  planned.walk = nest.walk<4>();
  return {[planned](const Launch& launch) {
    MapJob job = planned;
    job.arrays[0] = launch.output();
    for (int i = 0; i < job.inputs; ++i) job.arrays[i + 1] = launch.input(i);
    cuda::launch(launch.stream(), job);
  }};
}

Work random_like(const Call& call) {
  const DescView out = call.output;
  const Desc plain = Desc::plain(out);
  Nest nest;
  for (int axis = 0; axis < out.rank(); ++axis) {
    nest.add(out.extent(axis), {stride_of(out, axis), stride_of(plain, axis)});
  }
  return {[walk = nest.walk<2>()](const Launch& launch) {
    cuda::launch(launch.stream(), RandomJob{launch.output(), walk, launch.frame.random_seed,
                                            launch.frame.random_counter});
  }};
}

}  // namespace

void add_elementwise(Registrar& registrar) {
  for (const auto& entry : kOperators) {
    const auto plan = [op = entry.second](const Call& call) { return map(call, op); };
    add_kernel(registrar, entry.first, "map", {in_place, plan});
  }
  add_kernel(registrar, "random_like", "philox", {like_first_input, random_like});
}

}  // namespace opdock::cuda
