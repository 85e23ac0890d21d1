// Batch, instance, layer, RMS and group normalization.
#include <cmath>

#include "nn/layer.hpp"
#include "opdock/cpp/movement.hpp"
#include "opdock/cpp/numeric.hpp"
#include "opdock/cpp/reduce.hpp"

namespace opdock::nn {
namespace {

double epsilon_of(const Options& options) { return options.real("eps", 1e-5, 0, INFINITY); }

// The weight and bias that follow a normalization, if they do.
struct Affine {
  Affine(const Options& options, const Shape& shape, bool has_weight, bool has_bias) {
    if (has_weight) weight.emplace(options, "weight", shape, Initializer::constant(1));
    if (has_bias) bias.emplace(options, "bias", shape, Initializer::constant(0));
  }
  Affine(const Options& options, int64_t channels, bool usually = true)
      : Affine(options, {channels}, options.flag("affine", usually),
               options.flag("affine", usually)) {}

  std::optional<Parameter> weight;
  std::optional<Parameter> bias;
};

// Of x, then perhaps a weight and a bias.
Tensor normalized(const std::vector<Tensor>& operands, const Shape& axes, double epsilon) {
  return call("layer_norm", operands, {{"axes", axes}, {"epsilon", epsilon}});
}

// An instance norm is one in which each sample has statistics of its own.
class BatchNorm {
 public:
  explicit BatchNorm(const Options& options)
      : is_by_sample_(options.type() == "nn.InstanceNorm"),
        channels_(options.size("num_features", OD_UNKNOWN)),
        epsilon_(epsilon_of(options)),
        momentum_(options.real("momentum", 0.1, 0, 1)),
        is_cumulative_(options.is_none("momentum")),
        is_tracking_(options.flag("track_running_stats", !is_by_sample_)),
        affine_(options, channels_, !is_by_sample_),
        mean_("running_mean", {channels_}, options.dtype(), Initializer::constant(0)),
        variance_("running_var", {channels_}, options.dtype(), Initializer::constant(1)) {}

  static Block make(const Options& options) {
    const BatchNorm norm(options);
    Block block = layer(options, norm, {norm.affine_.weight, norm.affine_.bias});
    if (norm.is_tracking_) {
      norm.mean_.add_to(block);
      norm.variance_.add_to(block);
      block.set_parameter("num_batches_tracked", zeros({}, DType::kInt64));
      block.attach_grad("running_mean", GradMode::kNever);
      block.attach_grad("running_var", GradMode::kNever);
    }
    return block;
  }

  Tensor operator()(const Block& self, const Tensor& x) const {
    check_channels(x, channels_);
    const bool infers = is_tracking_ && !ContextScope::current().training();
    if (infers) return narrowed(by_running_statistics(self, x), x);
    return narrowed(is_by_sample_ ? by_sample(self, x) : by_batch(self, x), x);
  }

 private:
  static Tensor read(const Parameter& parameter, const Block& self, const Tensor& x) {
    return widened(per_channel(parameter.of(self, x.extent(1)), x));
  }

  // One multiplication and one addition by constants, which a plan folds into a convolution.
  Tensor by_running_statistics(const Block& self, const Tensor& x) const {
    const Tensor deviation = sqrt(read(variance_, self, x) + epsilon_);
    const Tensor factor =
        affine_.weight ? read(*affine_.weight, self, x) / deviation : 1 / deviation;
    const Tensor offset = read(mean_, self, x) * factor;
    Tensor y = x * factor;
    y += affine_.bias ? read(*affine_.bias, self, x) - offset : -offset;
    return y;
  }

  Tensor by_batch(const Block& self, const Tensor& x) const {
    const Size count = product_of(x.sizes()) / std::max<int64_t>(x.extent(1), 1);
    if (count < 2) {
      fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(),
           ", but a batch's statistics need more than one value for each channel");
    }
    const Tensor wide = widened(x);
    const auto vector = [&](const std::optional<Parameter>& parameter, int otherwise) {
      if (!parameter) return broadcast_to(scalar(otherwise, wide), x.extent(1));
      Tensor values = parameter->of(self, x.extent(1));
      check_channels(x, values.elements());
      return values;
    };
    const std::vector<Tensor> results =
        call_many("batch_norm", 3, {wide, vector(affine_.weight, 1), vector(affine_.bias, 0)},
                  {{"epsilon", epsilon_}});
    if (is_tracking_) {
      track(self, x, results[1].detach(), results[2].detach() * unbiasing(count, wide));
    }
    return results[0];
  }

  Tensor by_sample(const Block& self, const Tensor& x) const {
    const Sizes shape = x.sizes();
    if (x.rank() < 3 || product_of(std::span(shape).subspan(2)) < 2) {
      fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(),
           ", but a sample's statistics need more than one value for each channel");
    }
    const Shape axes = axes_from(2, x);
    std::vector<Tensor> operands{widened(x)};
    if (is_tracking_) {
      const Tensor plain = operands[0].detach();
      track(self, x, mean(mean(plain, axes), 0), mean(var(plain, axes, false, 1), 0));
    }
    if (affine_.weight) operands.push_back(read(*affine_.weight, self, x));
    if (affine_.bias) operands.push_back(read(*affine_.bias, self, x));
    return normalized(operands, axes, epsilon_);
  }

  // count / (count - 1), beside `x`.
  static Tensor unbiasing(const Size& count, const Tensor& x) {
    const auto plain = static_cast<double>(count.example);
    if (!count.is_traced()) return scalar(plain / (plain - 1), x);
    const Tensor traced = cast(reshape(integers({count}), {}), DType::kFloat64)
                              .to_device(x.is_on_host() ? "cpu" : x.device());
    return cast(traced / (traced - 1), x.dtype());
  }

  void track(const Block& self, const Tensor& x, const Tensor& average,
             const Tensor& variance) const {
    const Tensor batches = self.parameter("num_batches_tracked") + 1;
    const Tensor share =
        is_cumulative_ ? 1 / cast(batches, average.dtype()) : scalar(momentum_, average);
    const auto moved = [&](const Parameter& parameter, const Tensor& target) {
      const Tensor old = parameter.of(self, x.extent(1));
      check_channels(x, old.elements());
      return cast(old * (1 - share) + target * share, old.dtype());
    };
    const Tensor new_mean = moved(mean_, average);
    const Tensor new_variance = moved(variance_, variance);
    self.set_parameter("running_mean", new_mean);
    self.set_parameter("running_var", new_variance);
    // PyTorch's instance norm has the counter, but leaves it alone.
    if (!is_by_sample_ || is_cumulative_) self.set_parameter("num_batches_tracked", batches);
  }

  bool is_by_sample_;
  int64_t channels_;
  double epsilon_;
  double momentum_;
  bool is_cumulative_;
  bool is_tracking_;
  Affine affine_;
  Parameter mean_;
  Parameter variance_;
};

// Without `centers` it is an RMS norm, spelled as the backends' fusers know it.
Block last_axes_norm(const Options& options, bool centers) {
  const Shape shape = options.integers("normalized_shape", 1, Shape{OD_UNKNOWN});
  const bool has_weight = options.flag("elementwise_affine", true);
  const Affine affine(options, shape, has_weight,
                      centers && options.flag("bias", true) && has_weight);
  const bool has_epsilon = centers || options.find("eps") != nullptr;
  const auto forward = [=, epsilon = epsilon_of(options)](const Block& self, const Tensor& x) {
    const int64_t last = x.extent(-1);
    const Tensor weight = affine.weight ? affine.weight->of(self, last) : Tensor();
    const Shape expected = weight ? weight.shape() : shape[0] == OD_UNKNOWN ? Shape{last} : shape;
    const int first = x.rank() - static_cast<int>(expected.size());
    const Sizes given = x.sizes();
    if (first < 0 || !std::equal(expected.begin(), expected.end(), given.begin() + first)) {
      fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(), ", but must end in ", expected,
           ", the layer's normalized_shape");
    }
    if (!centers) {
      const Tensor wide = widened(x);
      const double gap_above_one = wide.dtype() == DType::kFloat64 ? 0x1p-52 : 0x1p-23;
      const Tensor y = wide / sqrt(mean(wide * wide, axes_from(first, x), true) +
                                   (has_epsilon ? epsilon : gap_above_one));
      return narrowed(weight ? y * weight : y, x);
    }
    std::vector<Tensor> operands{x};
    if (weight) operands.push_back(weight);
    if (affine.bias) operands.push_back(affine.bias->of(self, last));
    return narrowed(normalized(operands, axes_from(first, x), epsilon), x);
  };
  return layer(options, forward, {affine.weight, affine.bias});
}

Block group_norm(const Options& options) {
  const int64_t groups = options.size("num_groups");
  const int64_t channels = options.size("num_channels", OD_UNKNOWN);
  if (channels != OD_UNKNOWN && channels % groups != 0) {
    options.refuse("num_groups", "a divisor of num_channels");
  }
  const Affine affine(options, channels);
  const auto forward = [=, epsilon = epsilon_of(options)](const Block& self, const Tensor& x) {
    check_channels(x, channels);
    if (x.extent(1) % groups != 0) {
      fail(OD_INVALID_ARGUMENT, "the input has shape ", x.shape(),
           ", but its channels must divide into ", groups, " groups");
    }
    // Splitting just the channels is a view of any unblocked layout.
    Sizes split = x.sizes();
    split[1] = x.extent(1) / groups;
    split.insert(split.begin() + 1, groups);
    const Tensor grouped = reshape(x, split);
    Tensor y = reshape(normalized({widened(grouped)}, axes_from(2, grouped), epsilon), x.sizes());
    if (affine.weight) y *= per_channel(affine.weight->of(self, x.extent(1)), x);
    if (affine.bias) y += per_channel(affine.bias->of(self, x.extent(1)), x);
    return narrowed(y, x);
  };
  return layer(options, forward, {affine.weight, affine.bias});
}

}  // namespace

void add_norms(Registrar& registrar) {
  for (const char* name : {"BatchNorm", "InstanceNorm"}) {
    add_type(registrar, name,
             {"num_features", "eps", "momentum", "affine", "track_running_stats", "weight_init",
              "bias_init", "dtype"},
             BatchNorm::make);
  }
  add_type(registrar, "LayerNorm",
           {"normalized_shape", "eps", "elementwise_affine", "bias", "weight_init", "bias_init",
            "dtype"},
           [](const Options& options) { return last_axes_norm(options, true); });
  add_type(registrar, "RMSNorm",
           {"normalized_shape", "eps", "elementwise_affine", "weight_init", "dtype"},
           [](const Options& options) { return last_axes_norm(options, false); });
  add_type(registrar, "GroupNorm",
           {"num_groups", "num_channels", "eps", "affine", "weight_init", "bias_init", "dtype"},
           group_norm);
}

}  // namespace opdock::nn
