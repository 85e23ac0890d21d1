// sgd_update and adamw_update: one pass over operands that all have the parameter's layout.
#include "simd/costs.hpp"
#include "simd/loops/copy.hpp"
#include "simd/micro/training.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

double update_ns(const Signature& call) {
  const int arrays = call.input_count() - 1 + call.output_count();
  return common::traffic_ns(call.machine(), static_cast<double>(arrays * call.output().bytes()));
}

int64_t elements_with_padding(const DescView& desc) {
  int64_t elements = 1;
  for (int axis = 0; axis < desc.rank(); ++axis) elements *= padded_extent(desc, axis);
  return elements;
}

class Update {
 public:
  static void query(Query& query) {
    const DescView parameter = query.input(0);
    if (size_of(parameter.dtype()) == 2) return query.decline("it takes float32 and float64");
    const Desc dense = Desc::dense(parameter, parameter.layout());
    Offer offer{common::threaded_ns(query.machine(), update_ns(query)),
                OD_OFFER_REAL_TIME | OD_OFFER_IN_PLACE | OD_OFFER_ALL_IN_PLACE};
    const int settings = query.input_count() - 1;
    offer.inputs.assign(settings, dense);
    offer.inputs.emplace_back(Desc::plain(query.input(settings)));
    offer.outputs.assign(query.output_count(), dense);
    query.offer(offer);
  }

  explicit Update(const Signature& call)
      : targets_(call.output_count()),
        elements_(elements_with_padding(call.output())),
        threads_(common::threads_for(call.machine(), update_ns(call))),
        update_(find_training_kernels(call.output().dtype()).update[targets_ - 1]) {
    padding_.zero_padding(call.output());
  }

  void run(const Frame& frame) const {
    UpdateOperands operands{.gradient = frame.input(targets_),
                            .settings = frame.input<double>(targets_ + 1)};
    for (int i = 0; i < targets_; ++i) {
      operands.inputs[i] = frame.input(i);
      operands.outputs[i] = frame.output(i);
    }
    // No two threads write to one cache line.
    constexpr int64_t kLine = kCacheLine / sizeof(float);
    const int64_t each = ceil_div(elements_, threads_ * kLine) * kLine;
    frame.parallel_for(threads_, [&](int thread) {
      update_(operands, thread * each, std::min((thread + 1) * each, elements_));
    });
    // Settings such as an epsilon of zero would have left NaN there.
    for (int i = 0; i < targets_; ++i) padding_.run(frame.output(i), nullptr, Share{});
  }

 private:
  int targets_;
  int64_t elements_;
  int threads_;
  TrainingKernels::Update update_;
  Copy padding_;
};

}  // namespace

void add_optimizer_kernels(Registrar& registrar) {
  registrar.add_kernel<Update>("sgd_update", "fused");
  registrar.add_kernel<Update>("adamw_update", "fused");
}

}  // namespace opdock::simd
