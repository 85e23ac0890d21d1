// Chains of elementwise operators on float32 or float64, fused into one pass over memory.
//
// The operator simd.chain takes their inputs, and `steps` on those.
#include "simd/ops/chain.hpp"
#include "simd/loops/map.hpp"
#include "simd/loops/steps.hpp"
#include "simd/ops/elementwise.hpp"
#include "simd/ops/pass.hpp"

namespace opdock::simd {
namespace {

std::vector<Step> chain_steps(const Signature& call) {
  std::vector<Step> steps =
      read_steps(call.ints("steps"), std::vector<DType>(call.input_count(), DType::kFloat32));
  if (steps.empty() || steps.size() > kMostChainSteps)
    fail(OD_INVALID_ARGUMENT, "it takes 1 to ", kMostChainSteps, " steps");
  return steps;
}

// The first input has the result's shape.
void infer_chain(Inference& call) {
  chain_steps(call);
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
  static double instructions(const Signature& call) { return instructions_of(chain_steps(call)); }

  static RowProgram compile(const Signature& call) {
    const DType dtype = call.output().dtype();
    RowProgram program(std::vector<DType>(call.input_count(), dtype));
    for (const Step& step : chain_steps(call))
      program.apply(step.function(dtype), step.arguments(), dtype);
    return program;
  }
};

}  // namespace

bool has_one_float_dtype(const Signature& call) {
  const DType dtype = call.input(0).dtype();
  for (int i = 1; i < call.input_count(); ++i) {
    if (call.input(i).dtype() != dtype) return false;
  }
  return dtype == DType::kFloat32 || dtype == DType::kFloat64;
}

void add_chains(Registrar& registrar) {
  add_operator(registrar, {.name = "simd.chain",
                           .summary = "Several elementwise operators in one pass",
                           .max_inputs = kMostChainInputs,
                           .attributes = {AttributeDef::required("steps", OD_INTS)},
                           .infer = infer_chain});
  registrar.add_kernel<Chain>("simd.chain", "map");
}

}  // namespace opdock::simd
