// Losses over classes, which are axis 1 of the scores.
#include "onnx/ops/parts.hpp"

namespace opdock::onnx {
namespace {

// Inputs 1 and 2 are the labels and the classes' weights.
class Likelihood {
 public:
  explicit Likelihood(NodeReader& node)
      : reduction_(node.choice("reduction", {"mean", "sum", "none"})),
        ignored_(node.integer("ignore_index")) {}

  Tensor loss(const Tensor& logarithms, const NodeCall& io) const {
    const Tensor& given = ranked(io, 1, logarithms.rank() - 1, logarithms.rank() - 1);
    const Tensor counts = ignored_ ? not_equal(cast(given, DType::kInt64), *ignored_) : Tensor();
    const Tensor labels = counts ? where(counts, given, 0) : given;
    Tensor losses = -squeeze(take_along_axis(logarithms, expand_dims(labels, 1), 1), 1);
    Tensor weights = io.has(2) ? gather(widened(ranked(io, 2, 1, 1)), labels) : Tensor();
    if (weights) losses *= weights;
    if (counts) {
      losses = where(counts, losses, 0);
      weights = where(counts, weights ? weights : scalar(1, losses), 0);
    }
    if (reduction_ == kNone) return losses;
    if (reduction_ == kSum) return sum(losses);
    return weights ? sum(losses) / sum(weights) : mean(losses);
  }

 private:
  enum Reduction : size_t { kMean, kSum, kNone };

  size_t reduction_;
  std::optional<int64_t> ignored_;
};

}  // namespace

Step likelihood_loss_step(NodeReader& node, const char* /*op*/) {
  return [likelihood = Likelihood(node)](NodeCall& io) {
    const DType dtype = floats_of(io, 0).dtype();
    io.give(cast(likelihood.loss(widened(ranked(io, 0, 2)), io), dtype));
  };
}

Step cross_entropy_step(NodeReader& node, const char* /*op*/) {
  return [likelihood = Likelihood(node)](NodeCall& io) {
    const DType dtype = floats_of(io, 0).dtype();
    const Tensor logarithms = log_softmax(widened(ranked(io, 0, 2)), 1);
    io.give(cast(likelihood.loss(logarithms, io), dtype));
    if (io.wants(1)) io.give(cast(logarithms, dtype), 1);
  };
}

}  // namespace opdock::onnx
