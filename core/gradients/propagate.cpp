#include <unordered_set>

#include "core/gradients/backward.hpp"
#include "core/gradients/planned.hpp"
#include "core/perform.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

bool is_broadcast_of(Ints wide, Ints narrow) {
  return wide.size() >= narrow.size() &&
         std::ranges::equal(wide.last(narrow.size()), narrow,
                            [](int64_t extent, int64_t own) { return own == extent || own == 1; });
}

class Pass {
 public:
  Pass(Context& context, std::span<const Seed> seeds, const PassOptions& options)
      : context_(context), options_(options) {
    std::vector<Link> outputs;
    for (const Seed& seed : seeds) outputs.push_back(seed.output);
    for (Step* step : steps_behind(outputs, [](const Step& /*step*/) { return false; }))
      visits_.push_back({step});
  }

  std::vector<TensorRef> run(std::span<const Seed> seeds, std::span<const Link> targets) {
    mark_needed(targets);
    for (const Seed& seed : seeds) {
      if (is_needed(seed.output)) add(seed.output, seed.upstream);
    }
    std::vector<TensorRef> found(targets.size());
    for (auto visit = visits_.rbegin(); visit != visits_.rend(); ++visit) {
      if (visit->upstream.empty()) continue;
      if (visit->is_target && visit->step->kind == Step::Kind::kPlanned) {
        for (size_t i = 0; i < targets.size(); ++i) {
          if (targets[i].step != visit->step) continue;
          found[i] = gradient_of_result(context_, targets[i], visit->upstream);
        }
      }
      if (visit->derives) derive(*visit);
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      const Visit* visit = find(targets[i]);
      if (!found[i] && visit != nullptr && !visit->upstream.empty())
        found[i] = visit->upstream[targets[i].output];
    }
    return found;
  }

 private:
  struct Visit {
    Step* step;
    bool is_target = false;
    bool derives = false;               // whether it follows from a target
    std::vector<TensorRef> upstream{};  // empty until the first gradient arrives
  };

  Visit* find(const Link& link) {
    if (!link.step) return nullptr;
    const auto found = std::ranges::lower_bound(
        visits_, link.step->order, {}, [](const Visit& visit) { return visit.step->order; });
    return found != visits_.end() && found->step == link.step ? &*found : nullptr;
  }

  bool is_needed(const Link& link) {
    const Visit* visit = find(link);
    return visit != nullptr && (visit->is_target || visit->derives);
  }

  void mark_needed(std::span<const Link> targets) {
    for (const Link& target : targets) {
      if (Visit* visit = find(target)) visit->is_target = true;
    }
    for (Visit& visit : visits_) {
      visit.derives = std::ranges::any_of(visit.step->inputs,
                                          [&](const Link& input) { return is_needed(input); });
      if (visit.derives) visit.step->check();
    }
  }

  void derive(Visit& visit) {
    Step& step = *visit.step;
    Few<uint8_t, 8> wanted;
    for (const Link& input : step.inputs) wanted.push_back(is_needed(input) ? 1 : 0);
    Few<TensorRef> gradients(step.inputs.size());
    {
      // Both go before the sums, which can then often be made in place.
      Saved saved = step.take_saved(options_.keeps_record);
      const std::vector<TensorRef> upstream =
          visit.is_target ? visit.upstream : std::exchange(visit.upstream, {});
      for (TensorRef& tensor : saved) {
        if (tensor && options_.stand_in) tensor = options_.stand_in(tensor);
      }
      step.derive(context_, {span_of(saved), upstream, span_of(wanted)},
                  {gradients.data(), gradients.size()});
    }
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (wanted[i] != 0 && gradients[i])
        add(step.inputs[i], conformed(step, i, std::move(gradients[i])));
    }
  }

  TensorRef conformed(const Step& step, size_t input, TensorRef gradient) {
    const Descriptor& desc = desc_of(step.inputs[input]);
    if (!std::ranges::equal(gradient->desc().shape(), desc.shape())) {
      if (!is_broadcast_of(gradient->desc().shape(), desc.shape())) {
        fail(OD_FAILED, "the gradient of ", step.name(), ": its rule gave shape ",
             gradient->desc().shape(), " for operand ", input, ", which has ", desc.shape());
      }
      gradient = perform(context_, "sum_to_shape", *gradient, Attribute("shape", desc.shape()));
    }
    if (gradient->desc().dtype() != desc.dtype())
      gradient = perform(context_, "cast", *gradient, Attribute("dtype", desc.dtype()));
    const Device* device = desc.device()->processor();
    return gradient->device().processor() == device
               ? gradient
               : perform_to(context_, *gradient, device, nullptr);
  }

  void add(const Link& link, TensorRef gradient) {
    Visit& visit = *find(link);
    visit.upstream.resize(visit.step->outputs.size());
    TensorRef& sum = visit.upstream[link.output];
    if (!sum) {
      sum = std::move(gradient);
      return;
    }
    if (gradient->placeholder() == nullptr && gradient->is_writable()) sum.swap(gradient);
    Tensor* other = gradient.get();
    perform_update(context_, context_.runtime().op("add"), {&sum, 1}, {&other, 1}, {});
  }

  Context& context_;
  const PassOptions& options_;
  std::vector<Visit> visits_;  // the earliest first
};

}  // namespace

std::vector<Step*> steps_behind(std::span<const Link> links, bool (*is_boundary)(const Step&)) {
  std::vector<Step*> steps;
  std::unordered_set<const Step*> seen;
  const auto add = [&](const Link& link) {
    if (link.step && seen.insert(link.step.get()).second) steps.push_back(link.step.get());
  };
  std::ranges::for_each(links, add);
  for (size_t next = 0; next < steps.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows
    if (!is_boundary(*steps[next])) std::ranges::for_each(steps[next]->inputs, add);
  }
  std::ranges::sort(steps, {}, &Step::order);
  return steps;
}

std::vector<TensorRef> propagate(Context& context, std::span<const Seed> seeds,
                                 std::span<const Link> targets, const PassOptions& options) {
  return Pass(context, seeds, options).run(seeds, targets);
}

}  // namespace opdock::core
