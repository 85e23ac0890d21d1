#include "cuda/elementwise.hpp"

namespace opdock::cuda {
namespace {

using enum MapOp;

struct MapOperator {
  std::string_view name;
  MapOp op;
  int link_inputs = 0;  // how many it takes as a link of a chain, if it can be one
};

// clang-format off
constexpr MapOperator kOperators[] = {
    {"negative", kNegative, 1}, {"abs", kAbs, 1}, {"sign", kSign, 1}, {"relu", kRelu, 1},
    {"floor", kFloor, 1}, {"ceil", kCeil, 1}, {"round", kRound, 1}, {"sqrt", kSqrt, 1},
    {"exp", kExp, 1}, {"expm1", kExpm1, 1}, {"log", kLog, 1}, {"log1p", kLog1p, 1},
    {"tanh", kTanh, 1}, {"sigmoid", kSigmoid, 1}, {"erf", kErf, 1}, {"sin", kSin, 1},
    {"cos", kCos, 1}, {"gelu", kGelu, 1},
    {"add", kAdd, 2}, {"subtract", kSubtract, 2}, {"multiply", kMultiply, 2},
    {"divide", kDivide, 2}, {"floor_divide", kFloorDivide, 2}, {"remainder", kRemainder, 2},
    {"pow", kPow, 2}, {"maximum", kMaximum, 2}, {"minimum", kMinimum, 2}, {"prelu", kPrelu, 2},
    {"gate", kGate, 2}, {"atan2", kAtan2, 2},
    {"cast", kCast}, {"isnan", kIsNan}, {"where", kWhere},
    {"equal", kEqual}, {"not_equal", kNotEqual}, {"less", kLess}, {"less_equal", kLessEqual},
    {"greater", kGreater}, {"greater_equal", kGreaterEqual},
    {"logical_not", kNot}, {"logical_and", kAnd}, {"logical_or", kOr}, {"logical_xor", kXor},
    {"bitwise_invert", kBitNot}, {"bitwise_and", kBitAnd}, {"bitwise_or", kBitOr},
    {"bitwise_xor", kBitXor}, {"bitwise_left_shift", kShiftLeft},
    {"bitwise_right_shift", kShiftRight},
};
// clang-format on

MapOp op_in(const Signature& call, MapOp listed) {
  return listed == kGelu && call.string("approximate") == "tanh" ? kGeluByTanh : listed;
}

// A link's result has a register until the last link that reads it.
std::vector<MapStep> steps_of(std::span<const Link> links) {
  std::array<int, kMapRegisters> busy_until{};
  std::vector<MapStep> steps;
  for (int index = 0; const Link& link : links) {
    MapStep step{link.op, static_cast<int>(link.sources.size()), {}, 0};
    std::ranges::transform(link.sources, step.sources, [&](int source) {
      return source >= 0 ? source : ~steps[~source].target;
    });
    auto* const free = std::ranges::min_element(busy_until);
    if (*free > index) decline("it holds more than ", kMapRegisters, " results at once");
    step.target = static_cast<int>(free - busy_until.begin());
    for (int reader = index + 1; reader < std::ssize(links); ++reader) {
      if (std::ranges::count(links[reader].sources, ~index) > 0) *free = reader;
    }
    steps.push_back(step);
    ++index;
  }
  return steps;
}

template <class Job>
Work plan_map(const DescView& out, std::span<const ChainOperand> operands,
              std::span<const Link> links) {
  if (std::ssize(operands) >= Job::kOperands || std::ssize(links) > Job::kSteps)
    decline("the chain is too long");
  Job planned{};
  planned.inputs = static_cast<int>(operands.size());
  planned.count = static_cast<int>(links.size());
  std::ranges::copy(steps_of(links), planned.steps);
  Nest nest;
  for (int axis = 0; axis < out.rank(); ++axis) {
    Nest::Strides strides{stride_of(out, axis)};
    for (int i = 0; i < planned.inputs; ++i)
      strides[i + 1] = broadcast_stride(operands[i].desc, axis, out.rank());
    nest.add(out.extent(axis), strides);
  }
  planned.walk = nest.walk<Job::kOperands>();
  std::array<int, Job::kOperands> inputs{};
  std::ranges::transform(operands, inputs.begin(), &ChainOperand::input);
  return {[planned, inputs](const Launch& launch) {
    Job job = planned;
    job.arrays[0] = launch.output();
    for (int i = 0; i < job.inputs; ++i)
      job.arrays[i + 1] =
          inputs[i] == ChainOperand::kOutput ? job.arrays[0] : launch.input(inputs[i]);
    cuda::launch(launch.stream(), job);
  }};
}

std::vector<ChainOperand> operands_of(const Call& call) {
  std::vector<ChainOperand> operands;
  for (int i = 0; const DescView& input : call.inputs) operands.push_back({i++, input});
  return operands;
}

Work single_operator(const Call& call, MapOp listed) {
  Link link{op_in(call.signature, listed), std::vector<int>(call.inputs.size())};
  std::iota(link.sources.begin(), link.sources.end(), 0);
  return plan_map<OperatorJob>(call.output, operands_of(call), {&link, 1});
}

Work fused_chain(const Call& call) {
  return plan_chain(call.output, operands_of(call), links_of(call.signature));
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

std::optional<MapOp> link_op(const Signature& call) {
  const auto* found = std::ranges::find(kOperators, call.op(), &MapOperator::name);
  if (found == std::end(kOperators) || found->link_inputs == 0) return std::nullopt;
  return op_in(call, found->op);
}

// Each link is its operator, followed by as many sources as that takes.
Shape encoded(std::span<const Link> links) {
  Shape codes;
  for (const Link& link : links) {
    codes.push_back(static_cast<int64_t>(link.op));
    codes.insert(codes.end(), link.sources.begin(), link.sources.end());
  }
  return codes;
}

std::vector<Link> links_of(const Signature& call) {
  std::vector<Link> links;
  for (Ints codes = call.ints("links"); links.empty() || !codes.empty();) {
    const auto* found = std::ranges::find_if(kOperators, [&](const MapOperator& known) {
      const bool is_gelu =
          known.op == kGelu && !codes.empty() && codes[0] == static_cast<int64_t>(kGeluByTanh);
      return known.link_inputs > 0 && std::ssize(codes) > known.link_inputs &&
             (codes[0] == static_cast<int64_t>(known.op) || is_gelu);
    });
    if (found == std::end(kOperators)) fail(OD_INVALID_ARGUMENT, "the links are not a chain");
    Link link{static_cast<MapOp>(codes[0]), {}};
    for (const int64_t source : codes.subspan(1, found->link_inputs)) {
      if (source >= call.input_count() || ~source >= std::ssize(links))
        fail(OD_INVALID_ARGUMENT, "link ", links.size(), " reads what is not there");
      link.sources.push_back(static_cast<int>(source));
    }
    codes = codes.subspan(1 + found->link_inputs);
    links.push_back(std::move(link));
  }
  return links;
}

Work plan_chain(const DescView& out, std::span<const ChainOperand> operands,
                std::span<const Link> links) {
  return plan_map<ChainJob>(out, operands, links);
}

Work plan_epilogue(const Call& call, std::span<const int> addends) {
  std::vector<ChainOperand> operands{{ChainOperand::kOutput, call.output}};
  std::vector<Link> links;
  const auto so_far = [&] { return links.empty() ? 0 : ~static_cast<int>(links.size() - 1); };
  for (const int addend : addends) {
    links.push_back({kAdd, {so_far(), static_cast<int>(operands.size())}});
    operands.push_back({addend, call.inputs[addend]});
  }
  if (const std::optional<MapOp> activation = activation_of(call.signature))
    links.push_back({*activation, {so_far()}});
  return links.empty() ? Work{[](const Launch& /*launch*/) {}}
                       : plan_chain(call.output, operands, links);
}

std::optional<MapOp> activation_of(const Signature& call) {
  const std::string_view name = call.op().starts_with("cuda.") ? call.string("activation") : "";
  if (name.empty()) return std::nullopt;
  if (name != "relu" && name != "gelu_tanh")
    fail(OD_INVALID_ARGUMENT, "the activation is \"", name, "\", but must be relu or gelu_tanh");
  return name == "relu" ? kRelu : kGeluByTanh;
}

void add_elementwise(Registrar& registrar) {
  for (const MapOperator& entry : kOperators) {
    const auto plan = [op = entry.op](const Call& call) { return single_operator(call, op); };
    add_kernel(registrar, entry.name, "map", {in_place, plan});
  }
  add_kernel(registrar, "cuda.map", "map", {in_place, fused_chain});
  add_kernel(registrar, "random_like", "philox", {like_first_input, random_like});
}

}  // namespace opdock::cuda
