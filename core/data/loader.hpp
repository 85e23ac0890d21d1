// A data set, and how it is cut into batches. Thread-safe.
#pragma once

#include "core/data/order.hpp"
#include "core/memory/values.hpp"
#include "core/runtime/context.hpp"

struct od_loader {};

namespace opdock::core {

class Loader : public od_loader, public registry::Counted<Loader> {
 public:
  // What an epoch's number decides.
  struct Order {
    uint64_t seed;
    std::vector<int64_t> indices;  // none unless it is shuffled
  };

  Loader(Context& context, const od_loader_def& definition);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  Runtime& runtime() const { return *runtime_; }
  int64_t batches() const { return batching_.batches(); }
  int64_t workers() const { return definition_.workers; }
  int64_t prefetch() const { return definition_.prefetch != 0 ? definition_.prefetch : 2; }

  Order order(int64_t epoch) const;
  // It gives the same on whichever context, which is within an Entry.
  OwnedValue make_batch(Context& context, const Order& order, int64_t batch) const;

 private:
  bool shuffles() const { return (definition_.flags & OD_LOADER_SHUFFLE) != 0; }
  OwnedValue fetch(Context& context, Ints indices, uint64_t seed) const;
  void fetch_into(Context& context, Ints indices, od_value* samples) const;

  RuntimeRef runtime_;
  od_loader_def definition_;
  const Device* device_;
  OwnedValue arrays_;
  Batching batching_{};
  // Once two samples of a batch have lain at one address, each is copied before the next is made.
  mutable std::atomic<bool> reuses_memory_{false};
};

}  // namespace opdock::core
