// Training, for C++ hosts: losses, trainers, and working with other processes.
#pragma once

#include "opdock/opdock.hpp"

namespace opdock {

// A loss's `reduction` is "mean", "sum" or "none". The classes are on axis 1, or on a vector's one.
inline Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                            const char* reduction = "mean", std::optional<int64_t> axis = {}) {
  return call("cross_entropy", {logits, labels}, {{"reduction", reduction}, {"axis", axis}});
}

struct CrossEntropyOptions {
  std::string reduction = "mean";
  std::optional<int64_t> axis{};
  std::optional<int64_t> ignore_index{};  // samples with this label do not count
  double label_smoothing = 0;
};

inline Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                            const CrossEntropyOptions& options) {
  return call("cross_entropy", {logits, labels},
              {{"reduction", options.reduction.c_str()},
               {"axis", options.axis},
               {"ignore_index", options.ignore_index},
               {"label_smoothing", options.label_smoothing}});
}

inline Tensor binary_cross_entropy(const Tensor& probability, const Tensor& target,
                                   const char* reduction = "mean") {
  return call("binary_cross_entropy", {probability, target}, {{"reduction", reduction}});
}

inline Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                               const char* reduction = "mean") {
  return call("binary_cross_entropy", {logits, target},
              {{"reduction", reduction}, {"logits", true}});
}

inline Tensor absolute_error(const Tensor& prediction, const Tensor& target,
                             const char* reduction = "mean") {
  return call("absolute_error", {prediction, target}, {{"reduction", reduction}});
}

inline Tensor squared_error(const Tensor& prediction, const Tensor& target,
                            const char* reduction = "mean") {
  return call("squared_error", {prediction, target}, {{"reduction", reduction}});
}

// This process's number among those that train together, and how many they are.
struct World {
  int64_t rank;
  int64_t size;
};

inline World world() {
  const ContextScope& context = ContextScope::current();
  const Value report = Value::made_by(context.api(), [&](od_value* result) {
    return context.api()->runtime_report(context.runtime(), "world", result);
  });
  return {report["rank"].integer(), report["size"].integer()};
}

// Every rank calls these two together. `reduction` is "sum", "mean", "max" or "min".
inline Tensor all_reduce(const Tensor& x, const char* reduction = "sum") {
  return call("all_reduce", {x}, {{"reduction", reduction}});
}

inline Tensor broadcast_from(const Tensor& x, int64_t root = 0) {
  return call("broadcast_from", {x}, {{"root", root}});
}

// A shared handle: copies are the same trainer. See od_trainer_*.
class Trainer
    : public detail::Handle<od_trainer, &od_api::trainer_retain, &od_api::trainer_release> {
 public:
  using Handle::Handle;

  // `optimizer` is "sgd", "adam" or "adamw", as in Trainer(net, "sgd", {{"lr", 0.1}}).
  Trainer(const Block& block, const std::string& optimizer, const Attributes& settings = {})
      : Handle(ContextScope::current().api(), nullptr) {
    check(api(), api()->trainer_create(context(), block.get(), optimizer.c_str(), settings.data(),
                                       settings.count(), slot()));
  }

  void configure(const Attributes& settings) const {
    check(table(), table()->trainer_configure(get(), settings.data(), settings.count()));
  }
  // For the parameters that `pattern` names, in the place of the trainer's own settings.
  void configure_group(const std::string& pattern, const Attributes& settings) const {
    const od_value group{pattern.c_str(), OD_MAP, settings.count(), {.items = settings.data()}};
    const od_value groups{"groups", OD_MAP, 1, {.items = &group}};
    check(table(), table()->trainer_configure(get(), &groups, 1));
  }
  void step() const { check(table(), table()->trainer_step(context(), get())); }

  Value report() const {
    return Value::made_by(table(),
                          [&](od_value* result) { return api()->trainer_report(get(), result); });
  }
  int64_t steps() const { return report()["steps"].integer(); }

  // `extra` is a map of tensors and strings, which load gives back.
  void save(const std::string& path, const Value& extra = Value::map()) const {
    check(table(), table()->trainer_save(context(), get(), path.c_str(), LentValues(extra).data()));
  }
  Value load(const std::string& path) const {
    return Value::made_by(table(), [&](od_value* extra) {
      return api()->trainer_load(context(), get(), path.c_str(), extra);
    });
  }

 private:
  static od_context* context() { return ContextScope::current().get(); }
  const od_api* table() const {
    if (!*this) fail(OD_INVALID_ARGUMENT, "the trainer is null");
    return api();
  }
};

}  // namespace opdock
