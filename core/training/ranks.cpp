#include "core/training/ranks.hpp"

#include "core/eager/call.hpp"
#include "core/eager/host_data.hpp"
#include "core/eager/numbers.hpp"
#include "core/gradients/host_call.hpp"
#include "opdock/cpp/call.hpp"

namespace opdock::core {
namespace {

void together(Context& context, const char* purpose, const char* op, Outputs tensors,
              const od_value& attribute) {
  if (tensors.empty()) return;
  try {
    update_attached(context, context.runtime().op(op), tensors, {}, {&attribute, 1});
  } catch (const Error& error) {
    fail(error.code(), "the ranks cannot ", purpose, ": ", error.what());
  }
}

}  // namespace

bool share_weights(Context& context, std::span<const Weight> weights,
                   std::set<std::string>& in_common) {
  std::vector<const Weight*> fresh;
  std::vector<TensorRef> values;
  for (const Weight& weight : weights) {
    if (weight.is_deferred() || in_common.contains(weight.path)) continue;
    fresh.push_back(&weight);
    values.push_back(weight.value());
  }
  if (fresh.empty()) return true;
  int64_t differs = 0;
  together(context, "share their parameters", "broadcast_from", values, Attribute("root", 0));
  for (size_t i = 0; i < fresh.size(); ++i) {
    Tensor* value = values[i].get();
    if (differs == 0 && fresh[i]->is_tracked) {
      differs = Numbers(context, *value).count_unlike(Numbers(context, *fresh[i]->value()), 0);
    }
    // An assignment keeps the parameter's mode and gradient.
    const std::array<od_value, 3> whole{Attribute("begin", Ints()), Attribute("end", Ints()),
                                        Attribute("step", Ints())};
    fresh[i]->update([&](TensorRef& parameter) {
      update_attached(context, *context.runtime().ops().slice_update, {&parameter, 1}, {&value, 1},
                      whole);
    });
    values[i] = nullptr;
    in_common.insert(fresh[i]->path);
  }
  TensorRef most = create(context, OD_INT64, {}, &differs);
  together(context, "compare their parameters", "all_reduce", {&most, 1},
           Attribute("reduction", "max"));
  return Numbers(context, *most)[0] == 0;
}

std::vector<bool> agree_on_gradients(Context& context, const std::vector<bool>& has_gradient,
                                     int64_t steps) {
  Shape facts(has_gradient.begin(), has_gradient.end());
  facts.insert(facts.end(), {-steps, steps});
  TensorRef tensor = create(context, OD_INT64, Shape{std::ssize(facts)}, facts.data());
  together(context, "tell which parameters have gradients", "all_reduce", {&tensor, 1},
           Attribute("reduction", "max"));
  read(context, *tensor, std::as_writable_bytes(std::span(facts)));
  const int64_t fewest = -facts[has_gradient.size()];
  if (fewest != facts.back()) {
    fail(OD_INVALID_ARGUMENT, "one rank has taken ", fewest, " steps and another ", facts.back(),
         "; every rank must load the checkpoint");
  }
  return {facts.begin(), facts.end() - 2};
}

void share_gradients(Context& context, Outputs gradients, bool averages) {
  std::vector<TensorRef> present;
  std::vector<TensorRef*> places;
  for (TensorRef& gradient : gradients) {
    if (!gradient) continue;
    present.push_back(std::move(gradient));
    places.push_back(&gradient);
  }
  together(context, "average their gradients", averages ? "all_reduce" : "broadcast_from", present,
           averages ? Attribute("reduction", "mean") : Attribute("root", 0));
  for (size_t i = 0; i < places.size(); ++i) *places[i] = std::move(present[i]);
}

}  // namespace opdock::core
