// cross_entropy and its gradient, a sample at a time while its logits are in the cache.
#include "simd/costs.hpp"
#include "simd/micro/training.hpp"
#include "simd/ops/ops.hpp"

namespace opdock::simd {
namespace {

double cross_entropy_ns(const Signature& call) {
  return instructions_ns(call.machine(), cost::kSoftmax, call.input(0).elements()) +
         cost::kLossSampleNs * call.input(1).elements();
}

class CrossEntropy {
 public:
  static void query(Query& query) {
    const DescView logits = query.input(0);
    if (size_of(logits.dtype()) == 2) return query.decline("it takes float32 and float64");
    Layout by_sample = Layout::plain(logits.rank());
    const auto classes = by_sample.order.begin() + query.integer("axis");
    std::rotate(classes, classes + 1, by_sample.order.end());
    Offer offer{common::threaded_ns(query.machine(), cross_entropy_ns(query)), OD_OFFER_REAL_TIME};
    offer.inputs = {Desc::dense(logits, by_sample), Desc::plain(query.input(1))};
    const bool is_gradient = query.input_count() > 2;
    if (is_gradient) offer.inputs.emplace_back(Desc::plain(query.input(2)));
    offer.outputs = {is_gradient ? offer.inputs[0] : Desc::plain(query.output())};
    query.offer(offer);
  }

  explicit CrossEntropy(const Signature& call)
      : samples_(call.input(1).elements()),
        classes_(call.input(0).extent(static_cast<int>(call.integer("axis")))),
        is_double_(call.output().dtype() == DType::kFloat64),
        is_gradient_(call.input_count() > 2),
        reduces_(call.string("reduction") != "none"),
        divisor_(call.string("reduction") == "mean" ? static_cast<double>(samples_) : 1),
        threads_(common::threads_for(call.machine(), cross_entropy_ns(call))),
        kernels_(find_training_kernels(call.output().dtype())) {}

  int64_t scratch_bytes() const { return is_gradient_ ? 0 : samples_ * int64_t{sizeof(double)}; }

  void run(const Frame& frame) const {
    check_labels(frame.input<int64_t>(1));
    is_double_ ? run_as<double>(frame) : run_as<float>(frame);
  }

 private:
  void check_labels(const int64_t* labels) const {
    for (int64_t i = 0; i < samples_; ++i) {
      if (labels[i] < 0 || labels[i] >= classes_) [[unlikely]] {
        fail(OD_OUT_OF_RANGE, "sample ", i, " has label ", labels[i], ", but the classes are 0 to ",
             classes_ - 1);
      }
    }
  }

  template <class T>
  void run_as(const Frame& frame) const {
    const auto* labels = frame.input<int64_t>(1);
    auto* losses = frame.scratch<double>();
    frame.parallel_for(threads_, [&](int thread) {
      const int64_t end = samples_ * (thread + 1) / threads_;
      for (int64_t i = samples_ * thread / threads_; i < end; ++i) {
        const int64_t start = i * classes_ * int64_t{sizeof(T)};
        if (is_gradient_) {
          const double weight = frame.input<T>(2)[reduces_ ? 0 : i] / divisor_;
          kernels_.cross_entropy_gradient(frame.input(0) + start, classes_, labels[i], weight,
                                          frame.output() + start);
        } else {
          losses[i] = kernels_.cross_entropy(frame.input(0) + start, classes_, labels[i]);
        }
      }
    });
    if (is_gradient_) return;
    // Summed here, so that the thread count changes no bit.
    if (reduces_) {
      *frame.output<T>() =
          static_cast<T>(std::accumulate(losses, losses + samples_, 0.0) / divisor_);
    } else {
      std::copy_n(losses, samples_, frame.output<T>());
    }
  }

  int64_t samples_;
  int64_t classes_;
  bool is_double_;
  bool is_gradient_;
  bool reduces_;
  double divisor_;
  int threads_;
  TrainingKernels kernels_;
};

}  // namespace

void add_cross_entropy_kernels(Registrar& registrar) {
  registrar.add_kernel<CrossEntropy>("cross_entropy", "fused");
  registrar.add_kernel<CrossEntropy>("cross_entropy_gradient", "fused");
}

}  // namespace opdock::simd
