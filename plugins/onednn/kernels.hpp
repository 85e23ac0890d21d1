// What the kernels of this plugin share.
#pragma once

#include "onednn/primitive.hpp"
#include "opdock/cpp/registrar.hpp"

namespace opdock::onednn {

void add_conv(Registrar& registrar, const dnnl::engine& engine);
void add_conv_transpose(Registrar& registrar, const dnnl::engine& engine);
void add_conv_weights(Registrar& registrar, const dnnl::engine& engine);
void add_matmul(Registrar& registrar, const dnnl::engine& engine);
void add_narrow_products(Registrar& registrar, const dnnl::engine& engine);
void add_pools(Registrar& registrar, const dnnl::engine& engine);
void add_reorder(Registrar& registrar, const dnnl::engine& engine);
void add_fusion(Registrar& registrar, const dnnl::engine& engine);

// Declines, and returns false, unless every operand is float32, not empty, and of a rank and size
// that oneDNN can index.
bool accept_operands(Query& query);
// Likewise unless oneDNN, which adds terms one after another, may be given so many.
bool accept_sum(Query& query, int64_t terms);

// How many times faster than float32 this CPU multiplies weights of that dtype; 0 if it has no
// instruction for them. oneDNN's sums of bytes would then saturate.
double speedup_of(DType dtype);

// The call's inputs, and then its result.
std::vector<Desc> operands_of(const Signature& call);

// The window of a conv, or of an operator with its attributes that takes `x` to `y`. None if it
// overflows oneDNN's 32-bit arithmetic.
std::optional<Window> window_of(const Signature& call, const DescView& x, Ints taps,
                                const DescView& y);

// For prepare: the division that the query found.
Division found_again(std::optional<Division> division);

// A convolution or a matrix product, alone or with an epilogue. A product may then have a bias too.
struct Product {
  // `call` is the query, or the product within it. With no offer, this has declined the query.
  std::vector<Offer> (*offers)(Query& query, const Signature& call, const dnnl::engine& engine,
                               const Epilogue& epilogue);
  DividedKernel (*prepare)(const Signature& call, const dnnl::engine& engine,
                           const Epilogue& epilogue);
};
Product conv_product();
Product matmul_product();

// The kernel of one that stands alone.
class ProductKernel : public DividedKernel {
 public:
  static void query(Query& query, const dnnl::engine& engine, const Product& product) {
    if (!accept_operands(query)) return;
    for (const Offer& offer : product.offers(query, query, engine, {})) query.offer(offer);
  }

  ProductKernel(const Signature& call, const dnnl::engine& engine, const Product& product)
      : DividedKernel(product.prepare(call, engine, {})) {}
};

}  // namespace opdock::onednn
