// One pass over a loader's batches, which workers may make ahead of time.
#pragma once

#include "core/data/loader.hpp"

struct od_epoch {};

namespace opdock::core {

class Epoch : public od_epoch {
 public:
  Epoch(Loader& loader, int64_t number, int64_t first_batch);
  Epoch(const Epoch&) = delete;
  Epoch& operator=(const Epoch&) = delete;
  ~Epoch();

  // OD_NONE after the last. A batch that throws is used up. The context is within an Entry.
  OwnedValue next(Context& context);

 private:
  class Workers;

  void forget_a_parents_workers() noexcept;

  Ref<Loader> loader_;
  Loader::Order order_;
  int64_t next_;
  int64_t process_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace opdock::core
