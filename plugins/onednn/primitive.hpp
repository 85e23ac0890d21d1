// What the kernels of this plugin share: each one is a oneDNN primitive.
#pragma once

#include "onednn/memory.hpp"
#include "opdock/cpp/registrar.hpp"

namespace opdock::onednn {

void add_conv(Registrar& registrar, const dnnl::engine& engine);
void add_conv_transpose(Registrar& registrar, const dnnl::engine& engine);
void add_matmul(Registrar& registrar, const dnnl::engine& engine);
void add_pools(Registrar& registrar, const dnnl::engine& engine);
void add_reorder(Registrar& registrar, const dnnl::engine& engine);
void add_fusion(Registrar& registrar, const dnnl::engine& engine);

// Declines, and returns false, unless every operand is float32, not empty, and of a rank and size
// that oneDNN can index.
bool accept_operands(Query& query);

// The window of a conv, max_pool or avg_pool; none if it overflows oneDNN's 32-bit arithmetic.
std::optional<Window> window_of(const Signature& call);

// A convolution's source and result: in the layout of its input, or in the one that oneDNN prefers.
// Either is missing if oneDNN does not know that layout.
enum Variant : int64_t { kOwnLayout, kPreferredLayout };
std::array<std::optional<MemoryDesc>, 2> activations_of(const Signature& call, Variant variant);

// Whether there is an implementation, other than the reference ones: they are hundreds of times
// slower than the rest.
bool is_tuned(const PrimitiveDesc& desc);
bool is_named(const PrimitiveDesc& desc, std::string_view part);

// How many threads to give work of about `serial_ns`. A primitive is described and run with them.
int threads_for(const Signature& call, double serial_ns);
// One thread's time to pass over the source, weights and result.
double traffic_ns(const od_machine& machine, const PrimitiveDesc& desc);
// The cost of running a primitive that takes one thread `serial_ns`.
double cost_ns(const Signature& call, double serial_ns, int threads);

// A primitive whose arguments are the call's source, weights and bias, and its output.
class Primitive {
 public:
  Primitive(const dnnl::engine& engine, const PrimitiveDesc& desc, int inputs, int threads);

  int64_t scratch_bytes() const { return static_cast<int64_t>(scratch_.get_size()); }
  // The source is the frame's input `first`.
  void run(const Frame& frame, int first = 0) const;

 private:
  dnnl::engine engine_;
  dnnl::primitive primitive_;
  std::vector<MemoryDesc> inputs_;
  MemoryDesc output_;
  MemoryDesc scratch_;
  int threads_;
};

// A convolution or a matrix product, alone or with an epilogue. A product may then have a bias too.
struct Product {
  std::vector<Offer> (*offers)(const Signature& call, const dnnl::engine& engine,
                               const Epilogue& epilogue);
  Primitive (*prepare)(const Signature& call, const dnnl::engine& engine, const Epilogue& epilogue);
};
Product conv_product();
Product matmul_product();

// The kernel of one that stands alone.
class ProductKernel : public Primitive {
 public:
  static void query(Query& query, const dnnl::engine& engine, const Product& product) {
    if (!accept_operands(query)) return;
    const std::vector<Offer> offers = product.offers(query, engine, {});
    for (const Offer& offer : offers) query.offer(offer);
    if (offers.empty()) query.decline("oneDNN has no tuned ", query.op(), " for it");
  }

  ProductKernel(const Signature& call, const dnnl::engine& engine, const Product& product)
      : Primitive(product.prepare(call, engine, {})) {}
};

}  // namespace opdock::onednn
