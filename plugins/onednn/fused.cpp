#include "onednn/fused.hpp"

#include <cstring>

#include "common/conv_shape.hpp"
#include "common/cost.hpp"
#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

struct Form {
  const char* op;  // the standard one inside
  Product product;
  bool adds;

  int first() const { return adds ? 1 : 0; }
  bool is_conv() const { return std::string_view(op) == "conv"; }
};

// The product within a fused call.
class Inner {
 public:
  Inner(const Signature& call, const Form& form) : output_(call.output().get()) {
    for (int i = form.first(); i < call.input_count(); ++i) inputs_.push_back(call.input(i).get());
    raw_ = {sizeof raw_,
            static_cast<int32_t>(inputs_.size()),
            1,
            static_cast<int32_t>(call.attributes().size()),
            form.op,
            inputs_.data(),
            &output_,
            call.attributes().data(),
            &call.machine(),
            call.variant(),
            call.expected_runs()};
    epilogue = {form.adds, activation_of(call.string("activation"))};
  }
  Inner(const Inner&) = delete;
  Inner& operator=(const Inner&) = delete;

  Signature call() const { return Signature(&raw_); }

  Epilogue epilogue;

 private:
  std::vector<const od_desc*> inputs_;
  const od_desc* output_;
  od_signature raw_{};
};

class Fused {
 public:
  static void query(Query& query, const dnnl::engine& engine, const Form& form) {
    if (!accept_operands(query)) return;
    const Inner inner(query, form);
    std::vector<Offer> offers = form.product.offers(inner.call(), engine, inner.epilogue);
    for (Offer& offer : offers) {
      if (form.adds) {
        offer.inputs.insert(offer.inputs.begin(), offer.outputs[0]);
        offer.flags |= OD_OFFER_IN_PLACE;
        const auto bytes = static_cast<double>(query.output().bytes());
        offer.cost_ns += common::traffic_ns(query.machine(), bytes) / query.threads();
      }
      query.offer(offer);
    }
    if (offers.empty()) query.decline("oneDNN has no tuned ", form.op, " for it");
  }

  Fused(const Signature& call, const dnnl::engine& engine, const Form& form)
      : primitive_(prepare(Inner(call, form), engine, form)), first_(form.first()) {
    const DescView y = call.output();
    residual_bytes_ = form.adds ? y.block_elements() * size_of(y.dtype()) : 0;
    for (int axis = 0; axis < y.rank(); ++axis) residual_bytes_ *= y.outer_extent(axis);
  }

  int64_t scratch_bytes() const { return primitive_.scratch_bytes(); }

  // oneDNN adds to what the output holds. Where the residual dies here, it is the output already.
  void run(const Frame& frame) const {
    if (residual_bytes_ > 0 && frame.output() != frame.input(0)) {
      std::memcpy(frame.output(), frame.input(0), residual_bytes_);
    }
    primitive_.run(frame, first_);
  }

 private:
  static Primitive prepare(const Inner& inner, const dnnl::engine& engine, const Form& form) {
    return form.product.prepare(inner.call(), engine, inner.epilogue);
  }

  Primitive primitive_;
  int first_;
  int64_t residual_bytes_ = 0;
};

// The extents of a bias, and those of a matrix product, are left for oneDNN to refuse.
void infer(Inference& call, const Form& form) {
  const Ints shape = call.ints("shape");
  const DescView x = call.input(form.first());
  const DescView weight = call.input(form.first() + 1);
  const std::string_view activation = call.string("activation");
  bool valid =
      (activation.empty() || activation_of(activation) != dnnl::algorithm::undef) &&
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
      .summary = text("A fused ", form.op, " with a bias, ", form.adds ? "a residual " : "",
                      "and an activation"),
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

dnnl::algorithm activation_of(std::string_view op) {
  return op == "relu"      ? dnnl::algorithm::eltwise_relu
         : op == "tanh"    ? dnnl::algorithm::eltwise_tanh
         : op == "sigmoid" ? dnnl::algorithm::eltwise_logistic
                           : dnnl::algorithm::undef;
}

void add_fusion(Registrar& registrar, const dnnl::engine& engine) {
  for (const bool adds : {false, true}) {
    add_form(registrar, engine, {"conv", conv_product(), adds});
    add_form(registrar, engine, {"matmul", matmul_product(), adds});
  }
  add_fuser(registrar, "products", claim_products);
}

}  // namespace opdock::onednn
