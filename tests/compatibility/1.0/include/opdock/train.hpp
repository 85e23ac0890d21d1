// Training, for C++ hosts: losses, trainers, and working with other processes.
#pragma once

#include "opdock/opdock.hpp"

namespace opdock {

// A loss's `reduction` is "mean", "sum" or "none". The classes are on axis 1, or on a vector's one.
inline Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                            const char* reduction = "mean", std::optional<int64_t> axis = {}) {
  return call("cross_entropy", {logits, labels}, {{"reduction", reduction}, {"axis", axis}});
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

  // `optimizer` is "sgd" or "adamw", as in Trainer(net, "sgd", {{"lr", 0.1}, {"momentum", 0.9}}).
  Trainer(const Block& block, const std::string& optimizer, const Attributes& settings = {})
      : Handle(ContextScope::current().api(), nullptr) {
    check(api(), api()->trainer_create(context(), block.get(), optimizer.c_str(), settings.data(),
                                       settings.count(), slot()));
  }

  void configure(const Attributes& settings) const {
    check(table(), table()->trainer_configure(get(), settings.data(), settings.count()));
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
