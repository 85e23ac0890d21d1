// What the kernels of this plugin share: each one is a oneDNN primitive.
#pragma once

#include <functional>

#include "onednn/memory.hpp"
#include "opdock/cpp/registrar.hpp"

namespace opdock::onednn {

void add_conv(Registrar& registrar, const dnnl::engine& engine);
void add_conv_transpose(Registrar& registrar, const dnnl::engine& engine);
void add_conv_weights(Registrar& registrar, const dnnl::engine& engine);
void add_matmul(Registrar& registrar, const dnnl::engine& engine);
void add_norms(Registrar& registrar, const dnnl::engine& engine);
void add_pools(Registrar& registrar, const dnnl::engine& engine);
void add_reorder(Registrar& registrar, const dnnl::engine& engine);
void add_fusion(Registrar& registrar, const dnnl::engine& engine);

// Declines, and returns false, unless every operand is float32, not empty, and of a rank and size
// that oneDNN can index.
bool accept_operands(Query& query);

// The window of a conv, max_pool or avg_pool; none if it overflows oneDNN's 32-bit arithmetic.
std::optional<Window> window_of(const Signature& call);
// The same for one of their gradients, where the window takes `x` to `y`.
std::optional<Window> window_of(const Signature& call, const DescView& x, const DescView& y);

// As it is if oneDNN knows its layout; otherwise dense, and channels-last if it has odd blocks.
Desc known_layout(const DescView& x);

// Some primitives let an infinity or a NaN reach the padding of a last block of channels.
void zero_channel_padding(const DescView& desc, float* data);

// A convolution's source and result: in the layout of its input, or in the one that oneDNN prefers.
// Either is missing if oneDNN does not know that layout.
enum Variant : int64_t { kOwnLayout, kPreferredLayout };
std::array<std::optional<MemoryDesc>, 2> activations_of(const Signature& call, Variant variant);

// Whether there is an implementation, other than the reference ones: they are hundreds of times
// slower than the rest.
bool is_tuned(const PrimitiveDesc& desc);
bool is_named(const PrimitiveDesc& desc, std::string_view part);

// An offer for each variant that has a tuned primitive, in layouts that a Desc can describe.
std::vector<Offer> variant_offers(const std::function<PrimitiveDesc(Variant)>& desc_of,
                                  const std::function<Offer(const PrimitiveDesc&)>& offer_of);
void offer_or_decline(Query& query, const std::vector<Offer>& offers);

// How many threads to give work of about `serial_ns`. A primitive is described and run with them.
int threads_for(const Signature& call, double serial_ns);
// One thread's time to pass over the source, weights and result.
double traffic_ns(const od_machine& machine, const PrimitiveDesc& desc);
// The cost of running a primitive that takes one thread `serial_ns`.
double cost_ns(const Signature& call, double serial_ns, int threads);

// A primitive with the arguments that it is run on, as DNNL_ARG_* ids.
class Executable {
 public:
  Executable(const dnnl::engine& engine, const PrimitiveDesc& desc, const std::vector<int>& ids,
             int threads);

  int64_t scratch_bytes() const { return static_cast<int64_t>(scratch_.get_size()); }
  // `data` has an address for each id.
  void execute(std::span<const std::byte* const> data, std::byte* scratch) const;
  void execute(std::initializer_list<const std::byte*> data, std::byte* scratch) const {
    execute(std::span(data), scratch);
  }

 private:
  dnnl::engine engine_;
  dnnl::primitive primitive_;
  std::vector<std::pair<int, MemoryDesc>> arguments_;
  MemoryDesc scratch_;
  int threads_;
};

// The room that a temporary takes in scratch, so that what follows it is aligned too.
inline int64_t room_for(const MemoryDesc& desc) {
  return ceil_div(static_cast<int64_t>(desc.get_size()), 64) * 64;
}

// A primitive whose arguments are the call's source, weights and bias, and its output.
class Primitive : public Executable {
 public:
  Primitive(const dnnl::engine& engine, const PrimitiveDesc& desc, int inputs, int threads);

  // The source is the frame's input `first`.
  void run(const Frame& frame, int first = 0) const;

 private:
  int inputs_;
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
    if (accept_operands(query)) offer_or_decline(query, product.offers(query, engine, {}));
  }

  ProductKernel(const Signature& call, const dnnl::engine& engine, const Product& product)
      : Primitive(product.prepare(call, engine, {})) {}
};

}  // namespace opdock::onednn
