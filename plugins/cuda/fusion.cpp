// The fused operators, and the fuser that finds them. Their kernels stand with those of the
// operators that they fuse.
#include "common/spelled_norms.hpp"
#include "cuda/elementwise.hpp"

namespace opdock::cuda {
namespace {

class DeviceFinder : common::Matcher {
 public:
  using Matcher::Matcher;

  void claim_from(int32_t index) const {
    if (node(index).output_count() != 1 || !is(index, node(index).op()) ||
        node(index).output().device()->space != std::string_view("cuda")) {
      return;
    }
    if (link_op(node(index))) claim_chains(index);
    if (is(index, "conv") && node(index).input_count() == 3)
      claim_epilogues(claim_of(index, "cuda.conv"));
    if (is(index, "matmul") && node(index).input(0).rank() >= 2 && node(index).input(1).rank() == 2)
      claim_dense(index);
    for (Claim& norm : common::spelled_norms(*this, index, "cuda.norm")) {
      add(norm);
      if (take_factor(norm, "multiply", index)) take_factor(norm, "add", norm.nodes.back());
    }
  }

 private:
  void claim_chains(int32_t first) const {
    Claim claim{.op = "cuda.map"};
    std::vector<Link> links;
    const auto source_of = [&](int32_t edge) {
      const auto maker = std::ranges::find(claim.nodes, fusion().edge(edge).producer);
      if (maker != claim.nodes.end()) return ~static_cast<int>(maker - claim.nodes.begin());
      if (std::ranges::count(claim.inputs, edge) == 0) claim.inputs.push_back(edge);
      return static_cast<int>(std::ranges::find(claim.inputs, edge) - claim.inputs.begin());
    };
    const auto take = [&](int32_t index) {
      const std::optional<MapOp> op = link_op(node(index));
      if (!op || std::ssize(links) == ChainJob::kSteps) return false;
      links.push_back({*op, {}});
      for (const int32_t edge : node(index).input_edges())
        links.back().sources.push_back(source_of(edge));
      if (std::ssize(claim.inputs) >= ChainJob::kOperands) return false;
      claim.nodes.push_back(index);
      claim.attributes = {named("links", encoded(links))};
      if (links.size() > 1) add(claim);
      return true;
    };
    if (take(first)) follow(first, take);
  }

  void claim_dense(int32_t index) const {
    Claim claim = claim_of(index, "cuda.matmul");
    const int32_t bias = take_addend(claim, node(index).output().shape().last(1));
    if (bias == kNone) return;
    claim.inputs.push_back(bias);
    add(claim);
    claim_epilogues(std::move(claim));
  }

  // Of a product that has its bias.
  void claim_epilogues(Claim claim) const {
    const int32_t residual = take_addend(claim, node(claim.nodes[0]).output().shape());
    if (residual != kNone) {
      claim.inputs.push_back(residual);
      add(claim);
    }
    const int32_t relu = sole_user(claim.nodes.back(), "relu");
    const int32_t gelu = sole_user(claim.nodes.back(), "gelu");
    if (relu == kNone && (gelu == kNone || link_op(node(gelu)) != MapOp::kGeluByTanh)) return;
    claim.nodes.push_back(relu != kNone ? relu : gelu);
    claim.attributes.push_back(named("activation", relu != kNone ? "relu" : "gelu_tanh"));
    add(claim);
  }

  // Takes in the `op` that alone reads node `last`, if it keeps the shape, and makes that claim.
  bool take_factor(Claim& claim, std::string_view op, int32_t last) const {
    const int32_t user = sole_user(last, op);
    if (user == kNone ||
        !std::ranges::equal(node(user).output().shape(), node(last).output().shape()))
      return false;
    claim.nodes.push_back(user);
    claim.inputs.push_back(input(user, input(user, 0) == node(last).output_edge() ? 1 : 0));
    add(claim);
    return true;
  }
};

void require_singles(const Signature& call) {
  for (int i = 0; i < call.input_count(); ++i) {
    if (call.input(i).dtype() != DType::kFloat32)
      fail(OD_WRONG_TYPE, "operand ", i, " is ", name_of(call.input(i).dtype()), ", not float32");
  }
}

void require_shape(const Signature& call, int input, Ints shape) {
  if (input < call.input_count() && !std::ranges::equal(call.input(input).shape(), shape)) {
    fail(OD_INVALID_ARGUMENT, "operand ", input, " has shape ", call.input(input).shape(),
         ", but must have ", shape);
  }
}

// That of all the operands, broadcast together.
Shape joint_shape(const Signature& call) {
  Shape shape;
  for (int i = 0; i < call.input_count(); ++i) {
    const Ints own = call.input(i).shape();
    if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
    for (auto joint = shape.end() - std::ssize(own); const int64_t extent : own) {
      if (extent != 1 && *joint != 1 && extent != *joint)
        fail(OD_INVALID_ARGUMENT, "operand ", i, " has shape ", own, ", which does not broadcast");
      if (extent != 1) *joint = extent;
      ++joint;
    }
  }
  return shape;
}

void infer_chain(Inference& call) {
  require_singles(call);
  links_of(call);
  call.add_output(DType::kFloat32, joint_shape(call));
}

void infer_spelled_norm(Inference& call) {
  require_singles(call);
  const int64_t scalars = call.integer("scalars");
  const int64_t least = call.flag("powers") ? 2 : 1;
  const int64_t axis = call.integer("first_axis");
  if (scalars < least || scalars > least + 1 || call.input_count() <= scalars ||
      call.input_count() > scalars + 3 || axis < 0 || axis >= call.input(0).rank()) {
    fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe a norm");
  }
  for (int i = 1; i <= scalars; ++i) require_shape(call, i, Shape(call.input(i).rank(), 1));
  require_shape(call, 0, joint_shape(call));
  call.add_output(DType::kFloat32, call.input(0).shape());
}

void infer_fused_product(Inference& call) {
  require_singles(call);
  activation_of(call);
  if (standard_op(call) == "conv")
    return require_shape(call, 3, call.reuse("conv", {0, 1, 2}).shape());
  if (call.input(0).rank() < 2 || call.input(1).rank() != 2)
    fail(OD_INVALID_ARGUMENT, "it multiplies rows by one matrix");
  const DescView result = call.reuse("matmul", {0, 1});
  require_shape(call, 2, result.shape().last(1));
  require_shape(call, 3, result.shape());
}

}  // namespace

void add_fusion(Registrar& registrar) {
  const auto required = AttributeDef::required;
  add_operator(registrar, {.name = "cuda.map",
                           .summary = "A chain of elementwise operators",
                           .max_inputs = ChainJob::kOperands - 1,
                           .attributes = {required("links", OD_INTS)},
                           .infer = infer_chain});
  add_operator(registrar,
               {.name = "cuda.norm",
                .summary = "A layer norm or an RMS norm that was spelled out",
                .min_inputs = 2,
                .max_inputs = 6,
                .attributes = {required("first_axis", OD_INT), required("scalars", OD_INT),
                               required("centers", OD_FLAG), required("powers", OD_FLAG)},
                .infer = infer_spelled_norm});
  OperatorDef product{.name = "cuda.matmul",
                      .summary = "A product with a bias, and perhaps a residual and an activation",
                      .min_inputs = 3,
                      .max_inputs = 4,
                      .attributes = {{"activation", OD_STRING, ""}},
                      .weights = 0b110,
                      .infer = infer_fused_product};
  add_operator(registrar, product);
  product.name = "cuda.conv";
  for (const char* name : {"stride", "padding", "dilation"})
    product.attributes.push_back(required(name, OD_INTS));
  product.attributes.push_back(required("groups", OD_INT));
  add_operator(registrar, product);

  const auto claim = [](Fusion& fusion) {
    const DeviceFinder finder(fusion);
    for (int32_t index = 0; index < fusion.node_count(); ++index) finder.claim_from(index);
  };
  add_fuser(registrar, "device", claim, OD_FUSER_ANY_SIZE);
}

}  // namespace opdock::cuda
