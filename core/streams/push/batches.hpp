// A stage for several streams at once, so that they share one pass over its weights.
#pragma once

#include <map>

#include "core/streams/push/model.hpp"

namespace opdock::core {

// Its plan takes and gives what the stage's graph does, dense and with a first axis of streams. Of
// a loop it takes only the history.
struct Batch {
  int64_t width;
  StagePlan plan;
  // In the work memory: where each argument and then each result is, and a stream's share of it.
  std::vector<int64_t> offsets{};
  std::vector<int64_t> pitches{};
  int64_t work_bytes = 0;
};

// They are planned when they are first needed. Thread-safe.
class Batches {
 public:
  static constexpr int64_t kWide = 16;
  static constexpr int64_t kNarrow = 4;

  // Null if an operator cannot be batched, or gathering the streams' frames would not pay.
  const Batch* find(Context& context, const StreamModel& model, const Stage& stage,
                    const SizedStage& size, int64_t width);

 private:
  std::mutex mutex_;
  std::map<std::pair<int, int64_t>, std::optional<Batch>> known_;
  Folds folds_;
};

}  // namespace opdock::core
