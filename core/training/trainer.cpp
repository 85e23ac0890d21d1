#include "core/training/trainer.hpp"

#include <cstring>

#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/gradients/host_call.hpp"
#include "core/gradients/tape.hpp"
#include "core/training/clipping.hpp"
#include "core/training/ranks.hpp"

namespace opdock::core {
namespace {

bool is_alone(const Context& context) { return world_of(context.dispatcher().catalog()).size == 1; }

// Null for each weight that has none. With several ranks, one that others have counts as zeros.
std::vector<TensorRef> take_gradients(Context& context, std::span<const Weight> weights,
                                      int64_t steps, std::set<std::string>& in_common) {
  std::vector<bool> is_due(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    is_due[i] = weights[i].is_tracked && gradient_of(*weights[i].value());
  }
  const bool shares = !is_alone(context);
  if (shares) is_due = agree_on_gradients(context, is_due, steps);
  // Otherwise only the gradients of rank 0 belong to the weights that all now have.
  const bool averages = shares && share_weights(context, weights, in_common);
  std::vector<TensorRef> gradients(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    const Weight& weight = weights[i];
    if (!is_due[i] || !weight.is_tracked) continue;
    gradients[i] = take_gradient(*weight.value());
    if (!gradients[i]) gradients[i] = zeros_like(context, *weight.desc, weight.desc->dtype());
  }
  if (shares) share_gradients(context, gradients, averages);
  return gradients;
}

}  // namespace

void TrainerProgress::State::fit(Context& context, const Descriptor& parameter, size_t count) {
  const DType dtype = size_of(parameter.dtype()) == 2 ? DType::kFloat32 : parameter.dtype();
  const auto has_shape = [&](const TensorRef& moment) {
    return !moment || std::ranges::equal(moment->desc().shape(), parameter.shape());
  };
  if (!std::ranges::all_of(moments, has_shape)) *this = {};
  moments.resize(count);
  for (TensorRef& moment : moments) {
    if (!moment) {
      moment = zeros_like(context, parameter, dtype);
    } else if (!moment->desc().equals(parameter)) {
      moment = placed_like(context, *moment, parameter);
    }
  }
}

Trainer::Trainer(Context& context, Block& block, Optimizer optimizer)
    : block_(&block), progress_{std::move(optimizer)} {
  configure(Value::map());
  if (!is_alone(context)) share_weights(context, weights_of(block), in_common_);
}

void Trainer::configure(const Value& settings) {
  Optimizer changed = progress_.optimizer;
  changed.configure(settings);
  if (settings.items().empty() || settings.find("groups") != nullptr) {
    std::vector<std::string> paths;
    for (Weight& weight : weights_of(*block_)) paths.push_back(std::move(weight.path));
    changed.check_groups(paths);
  }
  progress_.optimizer = std::move(changed);
}

void Trainer::step(Context& context) {
  context.stop_if_cancelled();
  const Override uninterrupted(context.is_cancelled, nullptr);  // or half a model would be updated
  const std::vector<Weight> weights = weights_of(*block_);
  std::vector<TensorRef> gradients = take_gradients(context, weights, progress_.steps, in_common_);
  if (std::ranges::count(gradients, TensorRef()) == std::ssize(gradients)) {
    fail(OD_INVALID_ARGUMENT, "no parameter of ", block_->type(),
         " has a gradient; record a call and run backward before each step");
  }
  try {
    const double most = progress_.optimizer.setting("clip_norm");
    gradient_norm_ = most > 0 ? std::optional(clip_norm(context, gradients, most)) : std::nullopt;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (gradients[i]) descend(context, weights[i], gradients[i]);
      gradients[i] = nullptr;
    }
  } catch (...) {
    // So that another step does just what is left of this one.
    for (size_t i = 0; i < weights.size(); ++i) {
      Leaf* leaf = gradients[i] ? leaf_of(*weights[i].value()) : nullptr;
      if (leaf != nullptr) leaf->exchange(std::move(gradients[i]));
    }
    throw;
  }
  ++progress_.steps;
}

void Trainer::descend(Context& context, const Weight& weight, TensorRef gradient) {
  const Optimizer own = progress_.optimizer.of_parameter(weight.path);
  if (const double most = own.setting("clip_value"); most > 0 || own.gradient_decay() > 0)
    gradient = clipped_and_decayed(context, *gradient, most, *weight.value(), own.gradient_decay());
  TrainerProgress::State& state = progress_.states[weight.path];
  state.fit(context, *weight.desc, own.moments().size());
  const TensorRef settings =
      settings_on(context, *weight.desc->device(), own.operand(progress_.steps, state.steps + 1));
  const std::array<Tensor*, 2> others{gradient.get(), settings.get()};
  const Operator& op = context.runtime().op(own.op());
  std::vector<TensorRef>& targets = state.moments;
  weight.update([&](TensorRef& parameter) {
    targets.insert(targets.begin(), nullptr);
    targets[0].swap(parameter);
    const auto give_back = [&] {
      targets[0].swap(parameter);
      targets.erase(targets.begin());
    };
    try {
      update_attached(context, op, targets, others, {});
    } catch (...) {
      give_back();
      throw;
    }
    give_back();
  });
  ++state.steps;
}

TensorRef Trainer::settings_on(Context& context, const Device& device,
                               const std::vector<double>& values) {
  const size_t bytes = values.size() * sizeof(double);
  if (!settings_ || std::memcmp(settings_->data(), values.data(), bytes) != 0) {
    // An upload may still be reading the old values.
    if (settings_ && !remote_settings_ && settings_->is_writable()) {
      settings_->storage().raise_version();
      std::memcpy(settings_->data(), values.data(), bytes);
    } else {
      settings_ = create(context, OD_FLOAT64, Shape{std::ssize(values)}, values.data());
    }
    remote_settings_ = nullptr;
  }
  if (device.is_host()) return settings_;
  if (!remote_settings_ || &remote_settings_->device() != &device) {
    remote_settings_ = to(context, *settings_, &device, nullptr);
  }
  return remote_settings_;
}

}  // namespace opdock::core
