#include "onednn/fused.hpp"

#include "common/conv_shape.hpp"
#include "common/cost.hpp"
#include "onednn/inner_call.hpp"
#include "onednn/kernels.hpp"

namespace opdock::onednn {
namespace {

struct Form {
  const char* op;  // the standard one inside
  Product product;
  bool adds;

  int first() const { return adds ? 1 : 0; }
  bool is_conv() const { return std::string_view(op) == "conv"; }
};

InnerCall product_within(const Signature& call, const Form& form) {
  std::vector<Desc> operands = operands_of(call);
  operands.erase(operands.begin(), operands.begin() + form.first());
  return {call, form.op, std::move(operands)};
}

Epilogue epilogue_of(const Signature& call, const Form& form) {
  return {form.adds, call.string("activation") == "relu"};
}

class Fused : public DividedKernel {
 public:
  static void query(Query& query, const dnnl::engine& engine, const Form& form) {
    if (!accept_operands(query)) return;
    const InnerCall inner = product_within(query, form);
    const Epilogue epilogue = epilogue_of(query, form);
    const auto bytes = static_cast<double>(query.output().bytes());
    const double pass_ns = common::traffic_ns(query.machine(), bytes) / query.threads();
    for (Offer& offer : form.product.offers(query, inner.call(), engine, epilogue)) {
      if (form.adds) {
        offer.inputs.insert(offer.inputs.begin(), offer.outputs[0]);
        offer.flags |= OD_OFFER_IN_PLACE;
        offer.cost_ns += pass_ns;
      }
      if (epilogue.rectifies) offer.cost_ns += pass_ns;
      query.offer(offer);
    }
  }

  Fused(const Signature& call, const dnnl::engine& engine, const Form& form)
      : DividedKernel(form.product.prepare(product_within(call, form).call(), engine,
                                           epilogue_of(call, form))) {}
};

// The extents of a bias, and those of a matrix product, are left for oneDNN to refuse.
void infer(Inference& call, const Form& form) {
  const Ints shape = call.ints("shape");
  const DescView x = call.input(form.first());
  const DescView weight = call.input(form.first() + 1);
  const std::string_view activation = call.string("activation");
  bool valid =
      (activation.empty() || activation == "relu") &&
      (!form.adds || std::ranges::equal(call.input(0).shape(), shape)) &&
      (call.input_count() == form.first() + 2 || call.input(form.first() + 2).rank() == 1) &&
      std::min(x.rank(), weight.rank()) >= 2 &&
      std::max(x.rank(), weight.rank()) == std::ssize(shape);
  if (valid && form.is_conv()) {
    valid = common::conv_shape(call, x, weight) == Shape(shape.begin(), shape.end());
  }
  if (!valid)
    fail(OD_INVALID_ARGUMENT, "the operands and attributes do not describe a ", form.op,
         " of shape ", shape);
  call.add_output(x.dtype(), shape);
}

void add_form(Registrar& registrar, const dnnl::engine& engine, const Form& form) {
  OperatorDef op{
      .name = text("onednn.", form.op, form.adds ? "_add" : ""),
      .summary =
          text("A fused ", form.op, " with a bias, ", form.adds ? "a residual " : "", "and a relu"),
      .min_inputs = form.first() + 2,
      .max_inputs = form.first() + 3,
      .attributes = {AttributeDef::required("shape", OD_INTS), {"activation", OD_STRING, ""}},
      .weights = uint64_t{0b110} << form.first(),
      .infer = [form](Inference& call) { infer(call, form); }};
  if (form.is_conv()) {
    for (const char* name : {"stride", "padding", "dilation"})
      op.attributes.push_back(AttributeDef::required(name, OD_INTS));
    op.attributes.push_back(AttributeDef::required("groups", OD_INT));
  }
  add_operator(registrar, op);
  registrar.add_kernel<Fused>(op.name, "fused", engine, form);
}

}  // namespace

void add_fusion(Registrar& registrar, const dnnl::engine& engine) {
  for (const bool adds : {false, true}) {
    add_form(registrar, engine, {"conv", conv_product(), adds});
    add_form(registrar, engine, {"matmul", matmul_product(), adds});
  }
  add_fuser(registrar, "products", claim_products, OD_FUSER_ANY_SIZE);
}

}  // namespace opdock::onednn
