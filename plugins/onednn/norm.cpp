// Batch normalization by the batch's statistics, and its gradient.
#include "common/cost.hpp"
#include "common/openmp.hpp"
#include "onednn/primitive.hpp"

namespace opdock::onednn {
namespace {

bool is_gradient(const Signature& call) { return call.op() == "batch_norm_gradient"; }

double serial_ns(const Signature& call) {
  const double passes = is_gradient(call) ? 5 : 4;
  return common::traffic_ns(call.machine(), passes * static_cast<double>(call.output().bytes()));
}

// As it is if it is plain, channels-last or in blocks of channels.
Desc readable(const DescView& x) {
  Desc known = known_layout(x);
  const bool is_usual = known.is_blocked() || known.is_dense(Layout::channels_last(x.rank()));
  return is_usual ? known : Desc::plain(x);
}

// Positions are all alike here, and oneDNN has the most kernels for images.
MemoryDesc as_image(const DescView& x) {
  const Shape shape{x.extent(0), x.extent(1), 1, element_count(x.shape().subspan(2))};
  const auto dtype = dnnl::memory::data_type::f32;
  if (!x.is_blocked()) {
    return {shape, dtype, x.is_dense(Layout::channels_last(x.rank())) ? Tag::nhwc : Tag::nchw};
  }
  return {shape, dtype,
          x.block(1) == 4   ? Tag::nChw4c
          : x.block(1) == 8 ? Tag::nChw8c
                            : Tag::nChw16c};
}

PrimitiveDesc describe(const Signature& call, const dnnl::engine& engine, const DescView& x) {
  const common::OpenMpScope scope(threads_for(call, serial_ns(call)));
  const auto epsilon = static_cast<float>(call.real("epsilon"));
  NormDesc forward = norm_desc(engine, as_image(x), epsilon);
  if (forward && is_gradient(call)) return norm_backward_desc(forward, epsilon);
  return forward;
}

// In the order of the operator's inputs and results.
std::vector<int> ids_of(const Signature& call) {
  if (!is_gradient(call)) {
    return {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT,
            DNNL_ARG_DST, DNNL_ARG_MEAN,  DNNL_ARG_VARIANCE};
  }
  std::vector ids{DNNL_ARG_SRC,      DNNL_ARG_DIFF_DST, DNNL_ARG_SCALE,      DNNL_ARG_MEAN,
                  DNNL_ARG_VARIANCE, DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT};
  if (kNormBackwardTakesShift) ids.push_back(DNNL_ARG_SHIFT);
  return ids;
}

class Norm : public Executable {
 public:
  static void query(Query& query, const dnnl::engine& engine) {
    if (!accept_operands(query)) return;
    const Desc x = readable(query.input(0));
    if (!is_tuned(describe(query, engine, x))) {
      return query.decline("oneDNN has no tuned batch norm for it");
    }
    const Desc vector = Desc::plain(query.output(1));
    const double ns = serial_ns(query);
    Offer offer{.cost_ns = cost_ns(query, ns, threads_for(query, ns)),
                .inputs = {x},
                .outputs = {x, vector, vector}};
    if (is_gradient(query)) offer.inputs.emplace_back(x);
    offer.inputs.resize(query.input_count(), vector);
    query.offer(offer);
  }

  Norm(const Signature& call, const dnnl::engine& engine)
      : Executable(engine, describe(call, engine, call.input(0)), ids_of(call),
                   threads_for(call, serial_ns(call))) {}

  void run(const Frame& frame) const {
    std::array<const std::byte*, 9> data{};
    data.back() = frame.input(2);  // stands in for a shift
    for (int i = 0; i < frame.input_count(); ++i) data[i] = frame.input(i);
    for (int i = 0; i < 3; ++i) data[frame.input_count() + i] = frame.output(i);
    execute(data, frame.scratch());
    zero_channel_padding(frame.output_desc(), frame.output<float>());
  }
};

}  // namespace

void add_norms(Registrar& registrar, const dnnl::engine& engine) {
  registrar.add_kernel<Norm>("batch_norm", "normalization", engine);
  registrar.add_kernel<Norm>("batch_norm_gradient", "normalization", engine);
}

}  // namespace opdock::onednn
