// Chains of elementwise operators on float32 or float64, fused into one pass over memory.
//
// The operator simd.chain takes their inputs, and `steps` on those.
#include "opdock/cpp/fusion.hpp"
#include "simd/loops/map.hpp"
#include "simd/ops/elementwise.hpp"
#include "simd/ops/pass.hpp"
#include "simd/loops/steps.hpp"

namespace opdock::simd {
namespace {

constexpr int kMostInputs = kMaxOperands - 1;
// Each step has a buffer, and all of them should stay in the first-level cache.
constexpr size_t kMostSteps = 6;

bool has_one_float_dtype(const Signature& call) {
  const DType dtype = call.input(0).dtype();
  for (int i = 1; i < call.input_count(); ++i) {
    if (call.input(i).dtype() != dtype) return false;
  }
  return dtype == DType::kFloat32 || dtype == DType::kFloat64;
}

std::vector<Step> steps_of(const Signature& call) {
  std::vector<Step> steps =
      parse_steps(call.string("steps"), std::vector<DType>(call.input_count(), DType::kFloat32));
  if (steps.empty() || steps.size() > kMostSteps)
    fail(OD_INVALID_ARGUMENT, "it takes 1 to ", kMostSteps, " steps");
  return steps;
}

// The first input has the result's shape.
void infer_chain(Inference& call) {
  steps_of(call);
  if (!has_one_float_dtype(call))
    fail(OD_WRONG_TYPE, "the operands must all be float32, or all float64");
  const Ints shape = call.input(0).shape();
  for (int i = 1; i < call.input_count(); ++i) {
    const Ints other = call.input(i).shape();
    const auto fits = [](int64_t extent, int64_t whole) { return extent == 1 || extent == whole; };
    if (other.size() > shape.size() || !std::ranges::equal(other, shape.last(other.size()), fits)) {
      fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", other,
           ", which does not broadcast to ", shape);
    }
  }
  call.add_output(call.input(0).dtype(), shape);
}

class Chain : public Map {
 public:
  static void query(Query& query) { offer_map(query, instructions(query)); }

  explicit Chain(const Signature& call)
      : Map(call, compile(call), compute_ns(call, instructions(call))) {}

 private:
  static double instructions(const Signature& call) { return instructions_of(steps_of(call)); }

  static Program compile(const Signature& call) {
    const DType dtype = call.output().dtype();
    Program program(std::vector<DType>(call.input_count(), dtype));
    for (const Step& step : steps_of(call))
      program.apply(find_step(step.op, dtype), step.arguments, dtype);
    return program;
  }
};

// `nodes` are in order, and all have the shape of the result. None if too many inputs come from
// outside, or none of them has that shape.
std::optional<Claim> claim_of(const Fusion& fusion, const std::vector<int32_t>& nodes) {
  Claim claim{nodes, "simd.chain"};
  bool has_whole = false;
  for (const int32_t index : nodes) {
    const GraphNode node = fusion.node(index);
    for (int i = 0; i < node.input_count(); ++i) {
      const int32_t edge = node.input_edges()[i];
      if (std::ranges::count(nodes, fusion.edge(edge).producer) +
              std::ranges::count(claim.inputs, edge) >
          0)
        continue;
      const bool leads =
          !has_whole && std::ranges::equal(node.input(i).shape(), node.output().shape());
      claim.inputs.insert(leads ? claim.inputs.begin() : claim.inputs.end(), edge);
      has_whole = has_whole || leads;
    }
  }
  if (!has_whole || std::ssize(claim.inputs) > kMostInputs) return std::nullopt;

  std::vector<int32_t> values = claim.inputs;
  std::string steps;
  for (const int32_t index : nodes) {
    const GraphNode node = fusion.node(index);
    steps += text(steps.empty() ? "" : ";", step_name(node));
    for (const int32_t edge : node.input_edges())
      steps += text(' ', std::ranges::find(values, edge) - values.begin());
    values.push_back(node.output_edge());
  }
  claim.attributes = {named("steps", steps)};
  return claim;
}

bool can_chain(const GraphNode& node) {
  return arity_of(node.op()) > 0 && node.op() != "where" && has_one_float_dtype(node);
}

// The latest node that feeds `nodes` and nothing else, and has their shape; or -1.
int32_t feeder_of(const Fusion& fusion, const std::vector<int32_t>& nodes) {
  std::vector<int32_t> used;
  for (const int32_t index : nodes)
    std::ranges::copy(fusion.node(index).input_edges(), std::back_inserter(used));
  int32_t latest = -1;
  for (const int32_t id : used) {
    const od_edge& edge = fusion.edge(id);
    if (edge.producer > latest && std::ranges::count(nodes, edge.producer) == 0 &&
        std::ranges::count(used, id) == edge.uses && can_chain(fusion.node(edge.producer)) &&
        std::ranges::equal(fusion.node(edge.producer).output().shape(),
                           fusion.node(nodes.back()).output().shape())) {
      latest = edge.producer;
    }
  }
  return latest;
}

// Every length that ends at each node is claimed, since another plugin may take the head of a
// chain.
void claim_chains(Fusion& fusion) {
  for (int32_t last = 0; last < fusion.node_count(); ++last) {
    if (!can_chain(fusion.node(last))) continue;
    std::vector<int32_t> nodes{last};
    for (int32_t feeder = 0;
         nodes.size() < kMostSteps && (feeder = feeder_of(fusion, nodes)) >= 0;) {
      nodes.insert(std::ranges::lower_bound(nodes, feeder), feeder);
      if (const std::optional<Claim> claim = claim_of(fusion, nodes)) fusion.add(*claim);
    }
  }
}

}  // namespace

void add_chains(Registrar& registrar) {
  add_operator(registrar, {.name = "simd.chain",
                           .summary = "Several elementwise operators in one pass",
                           .max_inputs = kMostInputs,
                           .attributes = {AttributeDef::required("steps", OD_STRING)},
                           .infer = infer_chain});
  registrar.add_kernel<Chain>("simd.chain", "map");
  add_fuser(registrar, "chains", claim_chains);
}

}  // namespace opdock::simd
